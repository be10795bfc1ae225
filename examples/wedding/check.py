"""Replay a schedule against the problem as it was given, and fail on any broken constraint.

This file imports nothing from the agents, so that a mistake of theirs cannot hide itself.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


def minutes(time: str) -> int:
    hour, minute = time.split(":")
    return int(hour) * 60 + int(minute)


@dataclass
class Car:
    """One car, part of the way through the replay."""

    seats: int
    place: str
    free_at: int
    aboard: list[str] = field(default_factory=list)


class Replay:
    def __init__(self, problem: Json) -> None:
        self.problem = problem
        self.waiting = {*problem["guests"], *problem["errands"]}
        self.cars = {
            driver: Car(car["seats"], car["place"], minutes(car["ready"]))
            for driver, car in problem["cars"].items()
        }

    def faults(self, schedule: list[Json], finish: str) -> Iterator[str]:
        for action in schedule:
            for fault in self._act(action):
                yield f"{action['car']} at {action['start']}: {fault}"
        for name in sorted(self.waiting):
            yield f"nobody collects {name}"
        for driver, car in self.cars.items():
            if car.place != self.problem["venue"]:
                yield f"{driver} does not end at the venue"
            for name in car.aboard:
                yield f"{driver} never delivers {name}"
        last = max(car.free_at for car in self.cars.values())
        if last != minutes(finish):
            yield f"the schedule does not finish at {finish}, as it claims"
        if last > minutes(self.problem["deadline"]):
            yield f"the schedule misses the deadline of {self.problem['deadline']}"

    def _act(self, action: Json) -> Iterator[str]:
        car = self.cars.get(action["car"])
        if car is None:
            yield "there is no such car"
            return
        start, end = minutes(action["start"]), minutes(action["end"])
        if start < car.free_at:
            yield "the car is not free yet"
        if end < start:
            yield "the action ends before it starts"
        car.free_at = end
        if "drive_to" in action:
            yield from self._drive(car, action["drive_to"], end - start)
        elif "collect" in action:
            yield from self._collect(car, action["collect"], start, end)
        else:
            yield from self._deliver(car, action["deliver"])

    def _drive(self, car: Car, to: str, allowed: int) -> Iterator[str]:
        roads = self.problem["roads"]
        needed = roads.get(car.place, {}).get(to, roads.get(to, {}).get(car.place))
        if needed is None:
            yield f"no road leads from {car.place} to {to}"
        elif allowed < needed:
            yield f"the drive from {car.place} to {to} takes {needed} minutes"
        car.place = to

    def _collect(self, car: Car, name: str, start: int, end: int) -> Iterator[str]:
        if name not in self.waiting:
            yield f"{name} is not waiting to be collected"
            return
        self.waiting.remove(name)
        car.aboard.append(name)
        guests = self.problem["guests"]
        if name in guests:
            wanted = guests[name]
            if start < minutes(wanted["lands"]) + self.problem["delays"].get(name, 0):
                yield f"{name} has not landed"
            if 1 + sum(rider in guests for rider in car.aboard) > car.seats:
                yield f"there is no seat for {name}"
        else:
            wanted = self.problem["errands"][name]
            if end - start < wanted["minutes"]:
                yield f"fetching {name} takes {wanted['minutes']} minutes"
            if "opens" in wanted and start < minutes(wanted["opens"]):
                yield f"{name} cannot be fetched before {wanted['opens']}"
            if "closes" in wanted and end > minutes(wanted["closes"]):
                yield f"{name} cannot be fetched after {wanted['closes']}"
        if car.place != wanted["place"]:
            yield f"{name} is at {wanted['place']}, and the car is at {car.place}"

    def _deliver(self, car: Car, names: list[str]) -> Iterator[str]:
        if car.place != self.problem["venue"]:
            yield "the car is not at the venue"
        for name in names:
            if name in car.aboard:
                car.aboard.remove(name)
            else:
                yield f"{name} is not in the car"


def main() -> None:
    args = json.load(sys.stdin.buffer)
    if faults := list(Replay(args["problem"]).faults(args["schedule"], args["finish"])):
        sys.exit("the schedule is wrong:\n" + "\n".join(faults))
    json.dump({"actions_checked": len(args["schedule"])}, sys.stdout)


if __name__ == "__main__":
    main()
