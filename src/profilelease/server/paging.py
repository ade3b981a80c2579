"""The links between the pages of a list.

A list can only go on from a place, so a page's address also holds its number and the places that led to it.
"""

from typing import NamedTuple
from urllib.parse import urlencode

from starlette.datastructures import QueryParams

MAX_STEPS_BACK = 10  # further back, only the first page can be reached


class Links(NamedTuple):
    """Each is a query. The other lists of the page stay where they are."""

    number: int | None  # None if the address gives a place alone
    first: str | None
    previous: str | None
    next: str | None


def links(query: QueryParams, key: str, next_place: str | None) -> Links:
    """`key` is the parameter that holds this list's place."""
    page_key, from_key = f"{key}_page", f"{key}_from"
    others = [pair for pair in query.multi_items() if pair[0] not in (key, page_key, from_key, "result")]
    place, given = query.get(key, ""), query.get(page_key, "")
    number = (int(given) if given.isdecimal() and len(given) < 10 else None) if place else 1
    way = [*query.getlist(from_key), place] if place else []

    def to(places: list[str], pages_on: int) -> str:
        own = [(key, places[-1]), *((from_key, each) for each in places[-1 - MAX_STEPS_BACK : -1])]
        return urlencode([*others, *own, *([(page_key, number + pages_on)] if number else [])])

    first = urlencode(others) if place else None
    previous = to(way[:-1], -1) if len(way) > 1 else first if number == 2 else None
    return Links(
        number, None if previous == first else first, previous, next_place and to([*way, next_place], 1)
    )
