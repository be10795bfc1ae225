"""An exact search for the schedule that has everyone and everything at the venue soonest.

Nothing changes cars on the way, so cars are independent once the pickups are shared out. The
search finds each car's best tour for every subset of the pickups, then the best way to share.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from roads import Way

# The work more than doubles with each further pickup.
MAX_PICKUPS = 10
MAX_CARS = 6

# A set of pickups: bit i stands for the pickup at index i.
Subset = int


@dataclass(frozen=True)
class Pickup:
    """A guest or a thing to bring to the venue. Times are minutes since midnight."""

    name: str
    place: str
    earliest: int
    done_by: int | None = None
    minutes: int = 0
    seats: int = 0


@dataclass(frozen=True)
class Car:
    driver: str
    place: str
    ready: int
    free_seats: int


class Stop(NamedTuple):
    """A pickup that ends at `end`, or, without one, a delivery of all that the car holds."""

    end: int
    place: str
    pickup: Pickup | None


class Tour(NamedTuple):
    """One car's stops. The last is at the venue."""

    end: int
    stops: tuple[Stop, ...]


class _State(NamedTuple):
    fetched: Subset
    place: str
    seats_taken: int


@dataclass(frozen=True)
class Problem:
    venue: str
    ways: dict[str, dict[str, Way]]
    cars: Sequence[Car]
    pickups: Sequence[Pickup]


def solve(problem: Problem) -> Sequence[Tour] | None:
    """Give each car a tour so that the last ends soonest, or None if a pickup cannot be made."""
    everything: Subset = (1 << len(problem.pickups)) - 1
    best: dict[Subset, tuple[Tour, ...]] = {0: ()}
    for car in problem.cars:
        tours = _best_tours(problem, car)
        with_car: dict[Subset, tuple[Tour, ...]] = {}
        for done, others in best.items():
            for share in _subsets(everything & ~done):
                if share not in tours:
                    continue
                plan, rival = (*others, tours[share]), with_car.get(done | share)
                if rival is None or _ends(plan) < _ends(rival):
                    with_car[done | share] = plan
        best = with_car
    return best.get(everything)


def _ends(tours: Sequence[Tour]) -> list[int]:
    """Rank plans by their last car, and ties by the car before it."""
    return sorted((tour.end for tour in tours), reverse=True)


def _subsets(whole: Subset) -> Iterator[Subset]:
    part = whole
    while part:
        yield part
        part = (part - 1) & whole
    yield 0


def _best_tours(problem: Problem, car: Car) -> dict[Subset, Tour]:
    """Run Dijkstra's algorithm over states. A car may wait, so sooner is never worse."""
    tours: dict[Subset, Tour] = {}
    start = _State(0, car.place, 0)
    reached = {start: Tour(car.ready, ())}
    queue = [(car.ready, start)]
    while queue:
        now, state = heapq.heappop(queue)
        so_far = reached[state]
        if now > so_far.end:
            continue
        for after, stop in _moves(problem, car, state, now):
            tour = Tour(stop.end, (*so_far.stops, stop))
            if stop.pickup is None:
                known = tours.get(after.fetched)
                if known is None or tour.end < known.end:
                    tours[after.fetched] = tour
            if after not in reached or tour.end < reached[after].end:
                reached[after] = tour
                heapq.heappush(queue, (tour.end, after))
    return tours


def _moves(problem: Problem, car: Car, state: _State, now: int) -> Iterator[tuple[_State, Stop]]:
    ways, venue = problem.ways[state.place], problem.venue
    yield _State(state.fetched, venue, 0), Stop(now + ways[venue].minutes, venue, None)
    for index, pickup in enumerate(problem.pickups):
        seats_taken = state.seats_taken + pickup.seats
        if state.fetched & (1 << index) or seats_taken > car.free_seats:
            continue
        end = max(now + ways[pickup.place].minutes, pickup.earliest) + pickup.minutes
        if pickup.done_by is None or end <= pickup.done_by:
            after = _State(state.fetched | (1 << index), pickup.place, seats_taken)
            yield after, Stop(end, pickup.place, pickup)
