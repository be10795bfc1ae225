"""For each rule, a way to break a good plan. A mutation returns None where it does not apply."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Optional

import judge
from dataset import Hotel, Place
from judge import Case, Rule
from plans import Leg

Mutation = Callable[[Case], Optional[Case]]

MUTATIONS: dict[Rule, Mutation] = {}


def breaks(rule: Rule) -> Callable[[Mutation], Mutation]:
    def register(mutation: Mutation) -> Mutation:
        MUTATIONS[rule] = mutation
        return mutation

    return register


@breaks(judge.day_count)
def stay_a_day_longer(case: Case) -> Case:
    return replace(case, plan=[*case.plan[:2], *case.plan[1:]])


@breaks(judge.city_count)
def add_a_city(case: Case) -> Case:
    return _edit(case, 0, end=_far_city(case))


@breaks(judge.closed_loop)
def never_come_home(case: Case) -> Case:
    return _edit(case, -1, end=case.plan[-1].start, leg=None)


@breaks(judge.no_city_twice)
def go_back_to_the_first_city(case: Case) -> Case | None:
    return _edit(case, -1, end=case.plan[0].end) if case.query.cities > 1 else None


@breaks(judge.within_destination)
def go_to_another_state(case: Case) -> Case:
    first, far = case.plan[0].end, _far_city(case)
    plan = [
        replace(
            day,
            start=far if day.start == first else day.start,
            end=far if day.end == first else day.end,
        )
        for day in case.plan
    ]
    return replace(case, plan=plan)


@breaks(judge.flights_exist)
def take_the_outbound_flight_home(case: Case) -> Case | None:
    out, home = case.legs[0], case.legs[-1]
    return (
        _edit(case, -1, leg=Leg("flight", home.start, home.end, out.flight)) if out.flight else None
    )


@breaks(judge.roads_exist)
def drive_where_no_road_leads(case: Case) -> Case:
    home, tables = case.query.origin, case.tables
    end = next(city for city in tables.states if (home, city) not in tables.kilometres)
    return _edit(case, 0, leg=Leg("self-driving", home, end))


@breaks(judge.restaurants_exist)
def invent_a_restaurant(case: Case) -> Case:
    return _edit(case, 0, meals=(Place("No Such Diner", case.plan[0].end),))


@breaks(judge.attractions_exist)
def invent_an_attraction(case: Case) -> Case:
    return _edit(case, 0, attractions=(Place("No Such Museum", case.plan[0].end),))


@breaks(judge.hotels_exist)
def invent_a_hotel(case: Case) -> Case:
    return _edit(case, 0, hotel=Place("No Such Inn", case.plan[0].end))


@breaks(judge.meals_in_city)
def eat_far_away(case: Case) -> Case:
    return _edit(case, 0, meals=(next(p for p in case.tables.restaurants if _is_far(case, p)),))


@breaks(judge.hotel_in_city)
def sleep_far_away(case: Case) -> Case:
    return _edit(case, 0, hotel=next(p for p in case.tables.hotels if _is_far(case, p)))


@breaks(judge.travel_day_attractions_in_city)
def see_a_far_sight_on_the_way(case: Case) -> Case:
    return _edit(case, 0, attractions=(_far_sight(case),))


@breaks(judge.full_day_attractions_in_city)
def see_a_far_sight_on_a_full_day(case: Case) -> Case:
    return _edit(case, _full_day(case), attractions=(_far_sight(case),))


@breaks(judge.no_restaurant_twice)
def repeat_a_restaurant(case: Case) -> Case:
    day = _full_day(case)
    return _edit(case, day - 1, meals=case.plan[day].meals[:1])


@breaks(judge.no_attraction_twice)
def repeat_an_attraction(case: Case) -> Case:
    day = _full_day(case)
    return _edit(case, day - 1, attractions=case.plan[day].attractions[:1])


@breaks(judge.transport_on_travel_days)
def drop_the_way_home(case: Case) -> Case:
    return _edit(case, -1, leg=None)


@breaks(judge.bed_every_night)
def drop_the_last_bed(case: Case) -> Case:
    return _edit(case, -2, hotel=None)


@breaks(judge.meals_on_full_days)
def skip_a_meal(case: Case) -> Case:
    day = _full_day(case)
    return _edit(case, day, meals=case.plan[day].meals[1:])


@breaks(judge.attraction_on_full_days)
def see_nothing(case: Case) -> Case:
    return _edit(case, _full_day(case), attractions=())


@breaks(judge.driving_is_not_mixed)
def switch_vehicles_for_the_way_home(case: Case) -> Case:
    home = case.legs[-1]
    mode = "taxi" if home.mode == "self-driving" else "self-driving"
    return _edit(case, -1, leg=Leg(mode, home.start, home.end))


@breaks(judge.minimum_nights)
def leave_a_hotel_too_soon(case: Case) -> Case | None:
    return _rebook(case, lambda hotel: hotel.minimum_nights > 1)


@breaks(judge.budget)
def overspend_by_a_dollar(case: Case) -> Case:
    return replace(case, query=replace(case.query, budget=judge.cost(case) - 1))


@breaks(judge.house_rule)
def book_a_hotel_that_forbids_it(case: Case) -> Case | None:
    return _rebook(case, lambda hotel: f"No {case.query.house_rule}" in hotel.house_rules)


@breaks(judge.room_type)
def book_another_kind_of_room(case: Case) -> Case | None:
    wish = case.query.room_type
    return _rebook(case, lambda h: h.room_type not in judge.ROOM_TYPES[wish]) if wish else None


@breaks(judge.cuisines)
def eat_a_cuisine_only_at_home(case: Case) -> Case | None:
    if not case.query.cuisines:
        return None
    serving = [
        p for p, r in case.tables.restaurants.items() if case.query.cuisines[0] in r.cuisines
    ]
    plan = [
        replace(day, meals=tuple(m for m in day.meals if m not in serving)) for day in case.plan
    ]
    at_home = tuple(place for place in serving if place.city == case.query.origin)
    return _edit(replace(case, plan=plan), 0, meals=at_home[:1])


@breaks(judge.banned_transport)
def use_the_banned_transport(case: Case) -> Case | None:
    mode = case.query.banned_mode
    return _edit(case, 0, leg=case.legs[0]._replace(mode=mode)) if mode else None


def _edit(case: Case, index: int, **changes: Any) -> Case:
    plan = list(case.plan)
    plan[index] = replace(plan[index], **changes)
    return replace(case, plan=plan)


def _rebook(case: Case, is_wrong: Callable[[Hotel], bool]) -> Case | None:
    """Spend the first night in another hotel of the same city."""
    first = case.plan[0]
    for place, hotel in case.tables.hotels.items():
        if place.city == first.end and place != first.hotel and is_wrong(hotel):
            return _edit(case, 0, hotel=place)
    return None


def _full_day(case: Case) -> int:
    return next(index for index, day in enumerate(case.plan) if not day.travels)


def _is_far(case: Case, place: Place) -> bool:
    states = case.tables.states
    return states.get(place.city) not in {states[c] for c in (case.query.origin, *case.visited)}


def _far_sight(case: Case) -> Place:
    return min(place for place in case.tables.attractions if _is_far(case, place))


def _far_city(case: Case) -> str:
    return _far_sight(case).city
