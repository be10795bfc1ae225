"""One form for the plans under judgement, whether a person or the swarm wrote them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from dataset import Json, Place

MEALS = ("breakfast", "lunch", "dinner")


class Leg(NamedTuple):
    mode: str
    start: str
    end: str
    flight: str | None = None


@dataclass(frozen=True)
class Day:
    start: str
    end: str
    leg: Leg | None
    meals: tuple[Place, ...]
    attractions: tuple[Place, ...]
    hotel: Place | None

    @property
    def travels(self) -> bool:
        return self.start != self.end


Plan = list[Day]


def from_swarm(days: list[Json]) -> Plan:
    """Read the example's result. Its prices are ignored: the judge looks them up itself."""
    return [_swarm_day(day) for day in days]


def _swarm_day(day: Json) -> Day:
    def places(*fields: str) -> tuple[Place, ...]:
        return tuple(Place.of(day[field], day["city"]) for field in fields if field in day)

    travel = day.get("travel")
    leg = (
        Leg(travel["mode"], travel["from"], travel["to"], travel.get("number")) if travel else None
    )
    return Day(
        start=leg.start if leg else day["city"],
        end=day["city"],
        leg=leg,
        meals=places(*MEALS),
        attractions=places("attraction"),
        hotel=next(iter(places("hotel")), None),
    )


def from_human(days: list[Json]) -> Plan:
    """Read the data set's notation, in which "-" is nothing and a city may carry "(State)"."""
    return [_human_day(day) for day in days]


def _human_day(day: Json) -> Day:
    start, end = _ends(day["current_city"])
    return Day(
        start=start,
        end=end,
        leg=_leg(day["transportation"]),
        meals=_places(*(day[meal] for meal in MEALS)),
        attractions=_places(*day["attraction"].split(";")),
        hotel=next(iter(_places(day["accommodation"])), None),
    )


def _leg(text: str) -> Leg | None:
    if text == "-":
        return None
    if flight := re.match(r"Flight Number: (\w+)", text):
        return Leg("flight", *_ends(text), flight[1])
    return Leg(text.partition(",")[0].lower(), *_ends(text))


def _ends(text: str) -> tuple[str, str]:
    match = re.search(r"from (.+?) to ([^,]+)", text)
    return (_city(match[1]), _city(match[2])) if match else (_city(text), _city(text))


def _places(*texts: str) -> tuple[Place, ...]:
    parts = (text.rpartition(",") for text in texts if text.strip() not in ("", "-"))
    return tuple(Place.of(name, _city(city)) for name, _, city in parts)


def _city(text: str) -> str:
    return text.partition("(")[0].strip()
