import pytest
from hubkit import Hub, Machine


class World:
    def __init__(self, folder):
        self.folder, self.hosts = folder, []

    def add(self, kind, name, *more):
        self.hosts.append(kind(self.folder / name, *more))
        return self.hosts[-1]

    def hub(self, account, **options):
        return self.add(Hub, account).serve(account, **options)

    def machine(self, hub, name):
        return self.add(Machine, name).link(hub, name)


@pytest.fixture
def world(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("w"))
    yield world
    for host in reversed(world.hosts):
        host.leave()


@pytest.fixture
def account(world):
    """A hub with two machines."""
    hub = world.hub("north")
    return hub, world.machine(hub, "laptop"), world.machine(hub, "build")
