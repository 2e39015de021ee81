"""Sorted pages of a large set that keeps changing.

A cursor holds the place of the last item shown, not a count, so an item that comes or goes
between two requests makes no other one repeat or vanish.
"""

import base64
import heapq
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import repeat
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from app.views.workers import Share
from models.faults import UserError
from models.times import to_ms

T = TypeVar("T")

Shown = dict[str, Any]
Place = tuple[int, int | float | str, str]  # The kind of value, the value, and the item's id.
Cursor = Annotated[str, Meta(description="The `next` of the page before.")]

_KINDS: dict[type, int] = {int: 0, float: 0, str: 1}
_FOREIGN_CURSOR = "that cursor is not from this list; start again without it"


class BadRequest(UserError):
    pass


class NotFound(UserError):
    pass


class Page(Struct, Generic[T]):
    items: list[T]
    total: int | None
    next: str | None
    # False while some partitions have no worker. They are shown as they were last committed.
    complete: bool = True
    missing: list[Share] = []


class Listing(Struct, kw_only=True, forbid_unknown_fields=True):
    q: Annotated[str, Meta(description="Text to look for, in any case.")] = ""
    order: Literal["asc", "desc"] = "asc"
    limit: Annotated[int, Meta(ge=1, le=1_000)] = 100
    cursor: Cursor = ""


def encode_cursor(value: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(value)).decode().rstrip("=")


def decode_cursor(cursor: str, type_: Any) -> Any:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=type_)
    except ValueError:
        raise BadRequest(_FOREIGN_CURSOR) from None


def key_order(key: str) -> int | str:
    """Puts the key 9 before the key 10."""
    return int(key) if key.isdecimal() and len(key) < 19 else key


def place_of(value: Any, id_: str, listing: Listing) -> Place:
    """Numbers come before text, and items with no value come last in either order."""
    if (kind := _KINDS.get(type(value))) is not None:
        return kind, value, id_
    if isinstance(value, bool | datetime):
        return 0, to_ms(value) if isinstance(value, datetime) else int(value), id_
    return -1 if listing.order == "desc" else 2, 0, id_


def places(values: Iterable[Any], ids: Iterable[str], listing: Listing) -> list[Place]:
    return list(map(place_of, values, ids, repeat(listing)))


def places_by_key(keys: Iterable[str], listing: Listing) -> list[Place]:
    found = containing(listing.q, keys)
    return places(map(key_order, found), found, listing)


def first_after(all_: list[Place], after: Place | None, listing: Listing, n: int) -> list[Place]:
    if after and (after[0] == 1) != isinstance(after[1], str):
        raise BadRequest(_FOREIGN_CURSOR)
    if listing.order == "desc":
        return heapq.nlargest(n, [p for p in all_ if p < after] if after else all_)
    return heapq.nsmallest(n, [p for p in all_ if p > after] if after else all_)


def page_of(all_: list[Place], listing: Listing, show: Callable[[str], T]) -> Page[T]:
    after = decode_cursor(listing.cursor, Place) if listing.cursor else None
    chosen = first_after(all_, after, listing, listing.limit + 1)
    more = len(chosen) > listing.limit
    del chosen[listing.limit :]
    items = [show(id_) for _, _, id_ in chosen]
    return Page(items, len(all_), encode_cursor(chosen[-1]) if more else None)


def containing(text: str, keys: Iterable[str]) -> list[str]:
    wanted = text.casefold()
    return [key for key in keys if wanted in key.casefold()] if wanted else list(keys)
