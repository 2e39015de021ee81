"""Sorted pages of a large set that keeps changing.

A cursor holds the place of the last item shown, not a count, so an item that comes or goes
between two requests makes no other one repeat or vanish.
"""

import base64
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from app.dashboard.store.order import TEXT, Order, Place
from app.dashboard.workers import TaskId
from models.faults import UserError

T = TypeVar("T")

Shown = dict[str, Any]
Cursor = Annotated[str, Meta(description="The `next` of the page before.")]

_FOREIGN_CURSOR = "that cursor is not from this list; start again without it"


class BadRequest(UserError):
    """A request's parameters are wrong: HTTP 400."""


class NotFound(UserError):
    """A request names something that does not exist: HTTP 404."""


class Page(Struct, Generic[T]):
    """One page of a list. `next` is the cursor of the page after it, if there is one."""

    items: list[T]
    total: int | None
    next: str | None
    # False while some partitions have no worker. They are shown as they were last committed.
    complete: bool = True
    missing: list[TaskId] = []


class Listing(Struct, kw_only=True, forbid_unknown_fields=True):
    """The parameters that sorted lists share: search text, order, page size and cursor."""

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


def places_after(order: Order, after: Place | None, listing: Listing) -> Iterator[Place]:
    if after and (after[0] == TEXT) != isinstance(after[1], str):
        raise BadRequest(_FOREIGN_CURSOR)
    return order.after(after, descending=listing.order == "desc")


def page_of(order: Order, listing: Listing, show: Callable[[str], T]) -> Page[T]:
    after = decode_cursor(listing.cursor, Place) if listing.cursor else None
    places = places_after(order, after, listing)
    chosen = list(islice(places, listing.limit))
    cursor = encode_cursor(chosen[-1]) if next(places, None) else None
    return Page([show(id_) for _, _, id_ in chosen], len(order), cursor)
