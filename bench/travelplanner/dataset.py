"""TravelPlanner's queries and tables, read for the judge. Nothing is shared with the example."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]


class Place(NamedTuple):
    """How a plan names a restaurant, an attraction or a hotel."""

    name: str
    city: str

    @classmethod
    def of(cls, name: str, city: str) -> Place:
        return cls(" ".join(name.split()), city.strip())


class Hotel(NamedTuple):
    price: float
    room_type: str
    house_rules: list[str]
    minimum_nights: float
    occupancy: int


class Restaurant(NamedTuple):
    price: float
    cuisines: list[str]


class Flight(NamedTuple):
    price: float
    start: str
    end: str
    date: str


@dataclass(frozen=True)
class Query:
    """A request, the authors' labels for it, and the plan that a person wrote."""

    number: int
    text: str
    origin: str
    destination: str
    dates: list[str]
    cities: int
    people: int
    budget: float
    cuisines: list[str]
    house_rule: str | None
    room_type: str | None
    banned_mode: str | None
    human_plan: list[Json]


def read_queries(folder: Path) -> list[Query]:
    lines = (folder / "train.jsonl").read_text(encoding="utf-8-sig").splitlines()
    return [_query(json.loads(line)) for line in lines if line.strip()]


def _query(record: Json) -> Query:
    wishes = record["local_constraint"]
    return Query(
        number=record["idx"],
        text=record["query"],
        origin=record["org"],
        destination=record["dest"],
        dates=record["date"],
        cities=record["visiting_city_number"],
        people=record["people_number"],
        budget=record["budget"],
        cuisines=wishes["cuisine"] or [],
        house_rule=wishes["house rule"],
        room_type=wishes["room type"],
        banned_mode=wishes["transportation"] and wishes["transportation"].removeprefix("no "),
        human_plan=record["annotated_plan"],
    )


class Tables:
    """What a plan may use. Where rows share a name, the first one counts."""

    def __init__(self, folder: Path) -> None:
        cities = (folder / "citySet_with_states.txt").read_text(encoding="utf-8-sig")
        self.states = dict(line.split("\t") for line in cities.splitlines())
        self.attractions = {
            Place.of(row["Name"], row["City"]) for row in _rows(folder / "attractions.csv")
        }
        self.flights = {
            row["Flight Number"]: Flight(
                float(row["Price"]), row["OriginCityName"], row["DestCityName"], row["FlightDate"]
            )
            for row in _rows(folder / "flights_subset.csv")
        }

        self.restaurants: dict[Place, Restaurant] = {}
        for row in _rows(folder / "clean_restaurant_2022.csv"):
            restaurant = Restaurant(float(row["Average Cost"]), row["Cuisines"].split(", "))
            self.restaurants.setdefault(Place.of(row["Name"], row["City"]), restaurant)

        self.hotels: dict[Place, Hotel] = {}
        for row in _rows(folder / "clean_accommodations_2022.csv"):
            if all(row.values()):
                hotel = Hotel(
                    float(row["price"]),
                    row["room type"],
                    row["house_rules"].split(" & "),
                    float(row["minimum nights"]),
                    int(row["maximum occupancy"]),
                )
                self.hotels.setdefault(Place.of(row["NAME"], row["city"]), hotel)

        roads: dict[tuple[str, str], dict[str, str]] = {}
        for row in _rows(folder / "distance.csv"):
            roads.setdefault((row["origin"], row["destination"]), row)
        self.kilometres = {
            ends: float(row["distance"].removesuffix(" km").replace(",", ""))
            for ends, row in roads.items()
            if row["distance"] and "day" not in row["duration"]
        }


def _rows(path: Path) -> Iterator[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from csv.DictReader(file)
