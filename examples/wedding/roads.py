"""The road map, and the quickest way between any two places on it."""

from __future__ import annotations

import heapq
from typing import NamedTuple


class Way(NamedTuple):
    """A drive, as its length and each road on it: where that road ends, and its minutes."""

    minutes: int
    roads: tuple[tuple[str, int], ...]


def quickest_ways(roads: dict[str, dict[str, int]]) -> dict[str, dict[str, Way]]:
    """Map each place to those that it can reach. A road listed one way also leads back."""
    exits: dict[str, dict[str, int]] = {}
    for start, ends in roads.items():
        for end, minutes in ends.items():
            exits.setdefault(start, {})[end] = int(minutes)
            exits.setdefault(end, {}).setdefault(start, int(minutes))
    return {start: _ways_from(start, exits) for start in exits}


def _ways_from(start: str, exits: dict[str, dict[str, int]]) -> dict[str, Way]:
    ways: dict[str, Way] = {}
    queue = [(Way(0, ()), start)]
    while queue:
        way, place = heapq.heappop(queue)
        if place in ways:
            continue
        ways[place] = way
        for end, minutes in exits[place].items():
            longer = Way(way.minutes + minutes, (*way.roads, (end, minutes)))
            heapq.heappush(queue, (longer, end))
    return ways
