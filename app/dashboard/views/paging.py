"""Sorted pages of a large set that keeps changing.

A cursor holds the place of the last item shown, not a count, so an item that comes or goes
between two requests makes no other one repeat or vanish.
"""

import base64
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from heapq import nlargest, nsmallest
from itertools import islice
from math import isfinite
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from app.dashboard.overview.workers import TaskId
from app.dashboard.store.errors import BadRequest
from app.dashboard.store.index import Period
from models.times import parse_time, to_ms

T = TypeVar("T")

Shown = dict[str, Any]
Cursor = Annotated[str, Meta(description="The `next` of the page before.")]
Limit = Annotated[int, Meta(ge=1, le=1_000)]
Search = Annotated[str, Meta(description="Text to look for, in any case.")]
Order = Literal["asc", "desc"]
# An item's group, the kind of its value, the value, and its id. Groups keep their order in a
# descending list, where they are negative.
Place = tuple[int, int, int | float | str, str]

CURRENT, OLD, VALUELESS = range(3)
_NUMBER, _TEXT = range(2)
# In a query, the + of an offset that was not escaped is read as a space.
_LOST_PLUS = re.compile(r"(:\d\d(?:\.\d+)?) (\d\d(?::?\d\d)?)$")
FOREIGN_CURSOR = "that cursor is not from this list; start again without it"


class Page(Struct, Generic[T]):
    """One page of a list. `next` is the cursor of the page after it, if there is one."""

    items: list[T]
    total: int | None
    next: str | None
    # False while some partitions have no worker. They are shown as they were last committed.
    complete: bool = True
    missing: list[TaskId] = []


class ListQuery(Struct, kw_only=True, forbid_unknown_fields=True):
    """The parameters that sorted lists share: search text, order, page size and cursor."""

    q: Search = ""
    order: Order = "asc"
    limit: Limit = 100
    cursor: Cursor = ""


From = Annotated[str, Meta(description="In ISO 8601, by the records' own times. By default, all.")]
To = Annotated[str, Meta(description="The first time that is left out. By default, none is.")]


class PeriodListing(ListQuery, kw_only=True):
    """The same, for a list of what has times."""

    from_: From = field(default="", name="from")
    to: To = ""


def period_of(start: str, end: str) -> Period:
    given = {name: _time(text) for name, text in (("start", start), ("end", end)) if text}
    if (period := Period(**given)).start > period.end:
        raise BadRequest(f"{end!r} is before {start!r}; swap `from` and `to`")
    return period


def _time(text: str) -> int:
    try:
        return parse_time(_LOST_PLUS.sub(r"\1+\2", text))
    except (ValueError, OverflowError):
        raise BadRequest(f"{text!r} is not a time; write it like 2026-01-01T12:00:00Z") from None


def whole(items: list[T]) -> Page[T]:
    return Page(items, len(items), None)


def encode_cursor(value: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(value)).decode().rstrip("=")


def decode_cursor(cursor: str, type_: Any) -> Any:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=type_)
    except ValueError:
        raise BadRequest(FOREIGN_CURSOR) from None


def place_of(value: Any, id_: str, order: Order = "asc", group: int = CURRENT) -> Place:
    """Numbers come before text, and items with no value come last in either order."""
    kind, sign = type(value), 1 if order == "asc" else -1
    if kind is int or (kind is float and isfinite(value)):
        return sign * group, _NUMBER, value, id_
    if kind is str:
        return sign * group, _TEXT, value, id_
    if isinstance(value, bool | datetime):
        number = to_ms(value) if isinstance(value, datetime) else int(value)
        return sign * group, _NUMBER, number, id_
    return sign * VALUELESS, _NUMBER, 0, id_


def key_order(key: str) -> int | str:
    """Puts the key 9 before the key 10."""
    return int(key) if key.isdecimal() and len(key) < 19 else key


@lru_cache(maxsize=2**18)
def place_of_key(key: str) -> Place:
    return place_of(key_order(key), key)


def containing(items: dict[str, T], text: str) -> dict[str, T]:
    """Those with this text in their key, in any case."""
    if not (text := text.strip().casefold()):
        return items
    return {key: item for key, item in items.items() if text in key.casefold()}


def places_after(
    places: Sequence[Place], after: Place | None, listing: ListQuery
) -> Iterator[Place]:
    """In order. It sorts only as many as are taken."""
    if after and (after[1] == _TEXT) != isinstance(after[2], str):
        raise BadRequest(FOREIGN_CURSOR)
    count, is_rising = listing.limit + 1, listing.order == "asc"
    while places:
        if after:
            places = list(filter(after.__lt__ if is_rising else after.__gt__, places))
        # They often come in rising order, which is the worst for the heap of a descending list.
        first = nsmallest(count, places) if is_rising else nlargest(count, reversed(places))
        yield from first
        if len(first) < count:
            return
        after, count = first[-1], 8 * count


def page_of(places: Sequence[Place], listing: ListQuery, show: Callable[[str], T]) -> Page[T]:
    after = decode_cursor(listing.cursor, Place) if listing.cursor else None
    chosen = list(islice(places_after(places, after, listing), listing.limit + 1))
    cursor = encode_cursor(chosen[-2]) if len(chosen) > listing.limit else None
    return Page([show(place[3]) for place in chosen[: listing.limit]], len(places), cursor)
