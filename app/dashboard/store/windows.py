"""Window rows: the open ones from the rules' state, and the recent ones from NAME.windows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct

from app.dashboard.store.mirror import Mirror
from app.dashboard.store.order import Order, Place, place_of
from app.dashboard.store.paging import (
    BadRequest,
    Cursor,
    Listing,
    NotFound,
    Page,
    Shown,
    decode_cursor,
    encode_cursor,
    places_after,
)
from app.dashboard.store.rows import KeyWindows, Rows, RuleRows, State, age_of
from app.dashboard.store.scans import Scan
from models.config import Config
from models.faults import suggest
from rules.ruleset import RuleSet

_SORTS = "key, end or values.NAME"


class WindowListing(Listing, kw_only=True):
    """The filter and order of a request for a rule's window rows."""

    state: State = None
    latest: Annotated[bool, Meta(description="Only each key's newest row.")] = False
    sort: Annotated[str, Meta(description=f"Of the keys, by the newest row: {_SORTS}.")] = "key"


class KeyListing(Struct, kw_only=True, forbid_unknown_fields=True):
    """A request for a page of one key's window rows."""

    state: State = None
    limit: Annotated[int, Meta(ge=1, le=1_000)] = 100
    cursor: Cursor = ""


class WindowsView:
    """Answers queries about a rule's open and recent window rows."""

    def __init__(self, config: Config, rules: RuleSet) -> None:
        self._config, self._rules = config, rules
        self._stored = Mirror(config.kafka, partial(Rows, config, rules))
        self.mirrors: list[Mirror[Any]] = [self._stored] if rules.windowed else []

    async def page(self, rule: str, listing: WindowListing) -> Page[Shown]:
        """Key by key, and newest first within a key. The total is of keys."""
        stored = await self._read(rule)
        its = stored.of_rule[rule]
        order: Order = its.keys
        held_by: Callable[[str], KeyWindows | None] = (
            its.lately_held if listing.latest else its.held
        )
        if listing.sort != "key":
            scan = await self._scan(stored, rule, listing)
            order, held_by = scan.order, scan.records.get if listing.latest else held_by
        order = order.containing(listing.q)
        rows: list[tuple[Place, Shown]] = []
        for place, row in _rows_in_order(its, held_by, order, listing):
            if len(rows) == listing.limit:
                cursor = encode_cursor((rows[-1][0], age_of(rows[-1][1])))
                return Page([row for _, row in rows], len(order), cursor)
            rows.append((place, row))
        return Page([row for _, row in rows], len(order), None)

    async def of_key(self, rule: str, key: str, listing: KeyListing) -> Page[Shown]:
        its = (await self._read(rule)).of_rule[rule]
        rows = its.rows(its.held(key), listing.state)
        total = len(rows)
        if listing.cursor:
            last = decode_cursor(listing.cursor, tuple[str, str])
            rows = [row for row in rows if age_of(row) < last]
        more = len(rows) > listing.limit
        del rows[listing.limit :]
        return Page(rows, total, encode_cursor(age_of(rows[-1])) if more else None)

    async def _read(self, rule: str) -> Rows:
        if rule not in self._rules.windowed:
            raise NotFound(
                f"there is no window rule {rule!r}; {suggest(rule, self._rules.windowed)}"
            )
        return await self._stored.read()

    async def _scan(self, stored: Rows, rule: str, listing: WindowListing) -> Scan[KeyWindows]:
        sort, column, its = listing.sort, listing.sort.removeprefix("values."), stored.of_rule[rule]
        if sort != "end" and (column == sort or column not in self._config.rules[rule].compute):
            raise BadRequest(f"cannot sort by {sort!r}; use {_SORTS}")
        value_of = its.newest(listing.state, None if sort == "end" else column)
        return await stored.scans.of(
            (rule, sort, listing.state),
            its.keys,
            its.lately_held,
            lambda key, held: place_of(value_of(held), key),
        )


def _rows_in_order(
    its: RuleRows, held_by: Callable[[str], KeyWindows | None], order: Order, listing: WindowListing
) -> Iterator[tuple[Place, Shown]]:
    def rows_at(place: Place) -> list[Shown]:
        held = held_by(place[2])
        if not held or (listing.state == "closed" and not held.sent):
            return []
        return its.rows(held, listing.state)[: 1 if listing.latest else None]

    after: Place | None = None
    if listing.cursor:
        after, last = decode_cursor(listing.cursor, tuple[Place, tuple[str, str]])
        if after and not listing.latest:
            yield from ((after, row) for row in rows_at(after) if age_of(row) < last)
    for place in places_after(order, after, listing):
        yield from ((place, row) for row in rows_at(place))
