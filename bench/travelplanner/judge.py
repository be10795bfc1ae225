"""TravelPlanner's rules, one function each. A plan passes only if it keeps them all."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dataset import Hotel, Place, Query, Tables
from plans import MEALS, Leg, Plan

ROOM_TYPES = {
    "entire room": {"Entire home/apt"},
    "private room": {"Private room"},
    "shared room": {"Shared room"},
    "not shared room": {"Entire home/apt", "Private room"},
}


@dataclass(frozen=True)
class Case:
    """A plan, with all that it is judged against."""

    tables: Tables
    query: Query
    plan: Plan

    @property
    def legs(self) -> list[Leg]:
        return [day.leg for day in self.plan if day.leg]

    @property
    def meals(self) -> list[Place]:
        return [meal for day in self.plan for meal in day.meals]

    @property
    def attractions(self) -> list[Place]:
        return [attraction for day in self.plan for attraction in day.attractions]

    @property
    def nights(self) -> list[Hotel]:
        """The hotel of each night. One that is not in the tables is `hotels_exist`'s concern."""
        hotels = self.tables.hotels
        return [hotels[day.hotel] for day in self.plan if day.hotel and day.hotel in hotels]

    @property
    def visited(self) -> set[str]:
        return {city for day in self.plan for city in (day.start, day.end)} - {self.query.origin}


Rule = Callable[[Case], bool]


def day_count(case: Case) -> bool:
    return len(case.plan) == len(case.query.dates)


def city_count(case: Case) -> bool:
    return len(case.visited) == case.query.cities


def closed_loop(case: Case) -> bool:
    home = case.query.origin
    return [home, *(day.end for day in case.plan)] == [*(day.start for day in case.plan), home]


def no_city_twice(case: Case) -> bool:
    return _distinct([day.end for day in case.plan if day.travels])


def within_destination(case: Case) -> bool:
    if case.query.cities == 1:
        return case.visited <= {case.query.destination}
    return all(case.tables.states.get(city) == case.query.destination for city in case.visited)


def flights_exist(case: Case) -> bool:
    for day, date in zip(case.plan, case.query.dates):
        if day.leg and day.leg.mode == "flight":
            flight = case.tables.flights.get(day.leg.flight or "")
            if not flight or (flight.start, flight.end, flight.date) != (day.start, day.end, date):
                return False
    return True


def roads_exist(case: Case) -> bool:
    return all(
        leg.mode in ("self-driving", "taxi") and (leg.start, leg.end) in case.tables.kilometres
        for leg in case.legs
        if leg.mode != "flight"
    )


def restaurants_exist(case: Case) -> bool:
    return all(meal in case.tables.restaurants for meal in case.meals)


def attractions_exist(case: Case) -> bool:
    return case.tables.attractions.issuperset(case.attractions)


def hotels_exist(case: Case) -> bool:
    return all(day.hotel in case.tables.hotels for day in case.plan if day.hotel)


def meals_in_city(case: Case) -> bool:
    return all(meal.city in (day.start, day.end) for day in case.plan for meal in day.meals)


def hotel_in_city(case: Case) -> bool:
    return all(day.hotel.city == day.end for day in case.plan if day.hotel)


def travel_day_attractions_in_city(case: Case) -> bool:
    days = [day for day in case.plan if day.travels]
    return all(sight.city in (day.start, day.end) for day in days for sight in day.attractions)


def full_day_attractions_in_city(case: Case) -> bool:
    days = [day for day in case.plan if not day.travels]
    return all(sight.city == day.end for day in days for sight in day.attractions)


def no_restaurant_twice(case: Case) -> bool:
    return _distinct(case.meals)


def no_attraction_twice(case: Case) -> bool:
    return _distinct(case.attractions)


def transport_on_travel_days(case: Case) -> bool:
    return all(
        day.leg and (day.leg.start, day.leg.end) == (day.start, day.end)
        for day in case.plan
        if day.travels
    )


def bed_every_night(case: Case) -> bool:
    return all(day.hotel for day in case.plan[:-1])


def meals_on_full_days(case: Case) -> bool:
    return all(day.travels or len(day.meals) == len(MEALS) for day in case.plan)


def attraction_on_full_days(case: Case) -> bool:
    return all(day.travels or day.attractions for day in case.plan)


def driving_is_not_mixed(case: Case) -> bool:
    modes = {leg.mode for leg in case.legs}
    return "self-driving" not in modes or len(modes) == 1


def minimum_nights(case: Case) -> bool:
    return all(
        len(list(nights)) >= case.tables.hotels[hotel].minimum_nights
        for hotel, nights in itertools.groupby(day.hotel for day in case.plan)
        if hotel and hotel in case.tables.hotels
    )


def budget(case: Case) -> bool:
    return cost(case) <= case.query.budget


def house_rule(case: Case) -> bool:
    wish = case.query.house_rule
    return wish is None or all(f"No {wish}" not in hotel.house_rules for hotel in case.nights)


def room_type(case: Case) -> bool:
    wish = case.query.room_type
    return wish is None or all(hotel.room_type in ROOM_TYPES[wish] for hotel in case.nights)


def cuisines(case: Case) -> bool:
    known = case.tables.restaurants
    away = [known[meal] for meal in case.meals if meal in known and meal.city != case.query.origin]
    return all(any(wish in place.cuisines for place in away) for wish in case.query.cuisines)


def banned_transport(case: Case) -> bool:
    return all(leg.mode != case.query.banned_mode for leg in case.legs)


def cost(case: Case) -> float:
    """Price the plan from the tables. What is not in them breaks a rule of its own."""
    people, tables = case.query.people, case.tables
    total = sum(hotel.price * math.ceil(people / hotel.occupancy) for hotel in case.nights)
    total += people * sum(
        tables.restaurants[m].price for m in case.meals if m in tables.restaurants
    )
    for leg in case.legs:
        kilometres = tables.kilometres.get((leg.start, leg.end), 0)
        if leg.mode == "self-driving":
            total += int(kilometres * 0.05) * math.ceil(people / 5)
        elif leg.mode == "taxi":
            total += int(kilometres) * math.ceil(people / 4)
        elif leg.flight in tables.flights:
            total += tables.flights[leg.flight].price * people
    return total


def _distinct(items: Sequence[object]) -> bool:
    return len(set(items)) == len(items)


RULES: tuple[Rule, ...] = (
    day_count,
    city_count,
    closed_loop,
    no_city_twice,
    within_destination,
    flights_exist,
    roads_exist,
    restaurants_exist,
    attractions_exist,
    hotels_exist,
    meals_in_city,
    hotel_in_city,
    travel_day_attractions_in_city,
    no_restaurant_twice,
    no_attraction_twice,
    transport_on_travel_days,
    bed_every_night,
    meals_on_full_days,
    attraction_on_full_days,
    driving_is_not_mixed,
    minimum_nights,
    budget,
    house_rule,
    room_type,
    cuisines,
    banned_transport,
)

# One human-written plan sees other cities' sights on days without travel, and the evaluator that
# came with it lets that through. The swarm's plans get no such allowance.
STRICT_RULES: tuple[Rule, ...] = (*RULES, full_day_attractions_in_city)


def broken_rules(case: Case, rules: Sequence[Rule] = STRICT_RULES) -> list[str]:
    return [rule.__name__ for rule in rules if not rule(case)]
