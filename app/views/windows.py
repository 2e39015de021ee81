"""Window rows: the open ones from the rules' state, and the recent ones from NAME.windows."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from agents.runtime.task import Record
from app.views.mirror import Mirror, Tail
from app.views.paging import (
    BadRequest,
    Cursor,
    Listing,
    NotFound,
    Page,
    Place,
    Shown,
    containing,
    decode_cursor,
    encode_cursor,
    first_after,
    key_order,
    map_in_turns,
    places,
)
from models.config import Config
from models.faults import suggest
from models.outputs import public
from models.topics import Topics
from rules.pieces import owner
from rules.ruleset import RuleSet

RECENT_RECORDS = 200_000
_TABLE = b"rules/"
_SORTS = "key, end or values.NAME"

State = Literal["open", "closed"] | None
SortValues = dict[str, tuple[int, Any]]  # By key: a hash of what it came from, and the value.


class WindowListing(Listing, kw_only=True):
    state: State = None
    latest: Annotated[bool, Meta(description="Only each key's newest row.")] = False
    sort: Annotated[str, Meta(description=f"Of the keys, by the newest row: {_SORTS}.")] = "key"


class KeyListing(Struct, kw_only=True, forbid_unknown_fields=True):
    state: State = None
    limit: Annotated[int, Meta(ge=1, le=1_000)] = 100
    cursor: Cursor = ""


class _Owner(Struct, gc=False):
    rule: str
    key: str
    id: str  # These are unused, but a record without them is no row.
    end: str
    revision: int


_decode_owner = msgspec.json.Decoder(_Owner).decode


class _Pieces(Mirror):
    """For each window rule and key, the one piece of state that holds its open rows."""

    def __init__(self, config: Config, rules: RuleSet) -> None:
        self._rules = rules
        super().__init__(config.kafka, Topics(config).rule_state)

    def clear(self) -> None:
        self.stored_keys: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self.values: dict[bytes, bytes] = {}
        self._sort_values: dict[str, tuple[object, SortValues]] = {}

    def sort_values(self, rule: str, order: object) -> SortValues:
        """Working out an open row is slow, so each rule's last order is remembered."""
        if rule not in self._sort_values or self._sort_values[rule][0] != order:
            self._sort_values[rule] = order, {}
        return self._sort_values[rule][1]

    def take(self, partition: int, records: Sequence[Record]) -> None:
        values = self.values
        for record in records:
            key, value = record.key or b"", record.value
            if value is not None and key in values:
                values[key] = value
            elif key.startswith(_TABLE):
                self._add_or_remove(key, value)

    def _add_or_remove(self, stored_key: bytes, value: bytes | None) -> None:
        piece = stored_key.removeprefix(_TABLE)
        if not (rules := self._rules.rows_rules(piece)) or (key := owner(piece)) is None:
            return
        if value is None:
            self.values.pop(stored_key, None)
            for rule in rules:
                self.stored_keys[rule].pop(key, None)
        else:
            self.values[stored_key] = value
            for rule in rules:
                self.stored_keys[rule][key] = stored_key


class _Sent(Tail[tuple[str, str]]):
    def clear(self) -> None:
        super().clear()
        self.rows: defaultdict[str, dict[str, list[bytes]]] = defaultdict(dict)

    def add(self, value: bytes, written: int) -> tuple[str, str]:
        row = _decode_owner(value)
        self.rows[row.rule].setdefault(row.key, []).append(value)
        return row.rule, row.key

    def drop(self, added: tuple[str, str]) -> None:
        rule, key = added
        del self.rows[rule][key][0]
        if not self.rows[rule][key]:
            del self.rows[rule][key]


class Windows:
    def __init__(self, config: Config, rules: RuleSet, patience_s: float) -> None:
        self._config, self._rules, self._patience_s = config, rules, patience_s
        self._pieces = _Pieces(config, rules)
        self._sent = _Sent(config.kafka, Topics(config).windows, RECENT_RECORDS)
        self.mirrors: list[Mirror] = [self._pieces, self._sent]

    async def page(self, rule: str, listing: WindowListing) -> Page[Shown]:
        """Key by key, and newest first within a key. The total is of keys."""
        await self._refresh(rule)
        keys = self._sent.rows[rule].keys() | self._pieces.stored_keys[rule].keys()
        found = containing(listing.q, keys)
        ordered = places(await self._sort_values(rule, found, listing), found, listing)
        rows: list[tuple[Place, Shown]] = []
        for place, row in self._rows_in_order(rule, ordered, listing):
            if len(rows) == listing.limit:
                cursor = encode_cursor((rows[-1][0], _age(rows[-1][1])))
                return Page([row for _, row in rows], len(found), cursor)
            rows.append((place, row))
        return Page([row for _, row in rows], len(found), None)

    async def of_key(self, rule: str, key: str, listing: KeyListing) -> Page[Shown]:
        await self._refresh(rule)
        rows = self._rows(rule, key, listing.state)
        total = len(rows)
        if listing.cursor:
            last = decode_cursor(listing.cursor, tuple[str, str])
            rows = [row for row in rows if _age(row) < last]
        more = len(rows) > listing.limit
        del rows[listing.limit :]
        return Page(rows, total, encode_cursor(_age(rows[-1])) if more else None)

    async def _refresh(self, rule: str) -> None:
        if rule not in self._rules.windowed:
            raise NotFound(
                f"there is no window rule {rule!r}; {suggest(rule, self._rules.windowed)}"
            )
        await asyncio.gather(*(mirror.refresh(self._patience_s) for mirror in self.mirrors))

    def _rows_in_order(
        self, rule: str, ordered: list[Place], listing: WindowListing
    ) -> Iterator[tuple[Place, Shown]]:
        after: Place | None = None
        if listing.cursor:
            after, last = decode_cursor(listing.cursor, tuple[Place, tuple[str, str]])
            if after and not listing.latest:
                rest = self._rows(rule, after[2], listing.state)
                yield from ((after, row) for row in rest if _age(row) < last)
        # A key may have no row to show, so look further each time, and finish in a few passes.
        count = listing.limit + 1
        while chosen := first_after(ordered, after, listing, count):
            for place in chosen:
                if not listing.latest:
                    yield from ((place, row) for row in self._rows(rule, place[2], listing.state))
                elif row := self._newest(rule, place[2], listing.state):
                    yield place, row
            after, count = chosen[-1], count * 8

    def _rows(self, rule: str, key: str, state: State, most: int = 0) -> list[Shown]:
        """Newest first, each in its last revision. `most` limits how many sent rows are decoded."""
        sent = self._sent.rows[rule].get(key, [])[-most:]
        rows = {row["id"]: row | {"open": False} for row in map(msgspec.json.decode, sent)}
        if stored_key := self._pieces.stored_keys[rule].get(key):
            piece = stored_key.removeprefix(_TABLE), self._pieces.values[stored_key]
            for row in self._rules.open_rows(*piece):
                superseded = row.id in rows and rows[row.id]["revision"] >= row.revision
                if row.rule == rule and not superseded:
                    rows[row.id] = public(row) | {"open": True}
        wanted = (row for row in rows.values() if not state or row["open"] == (state == "open"))
        return sorted(wanted, key=_age, reverse=True)

    def _newest(self, rule: str, key: str, state: State) -> Shown | None:
        return next(iter(self._rows(rule, key, state, most=2)), None)

    async def _sort_values(self, rule: str, keys: list[str], listing: WindowListing) -> list[Any]:
        if listing.sort == "key":
            return list(map(key_order, keys))
        sort, state, name = listing.sort, listing.state, listing.sort.removeprefix("values.")
        if sort != "end" and (name == sort or name not in self._config.rules[rule].compute):
            raise BadRequest(f"cannot sort by {sort!r}; use {_SORTS}")
        remembered = self._pieces.sort_values(rule, (sort, state))
        pieces, stored_keys = self._pieces.values, self._pieces.stored_keys[rule]
        sent = self._sent.rows[rule]

        def value_of(key: str) -> Any:
            rows = sent.get(key)
            basis = hash((pieces.get(stored_keys.get(key, b"")), rows[-1] if rows else None))
            if (known := remembered.get(key)) is None or known[0] != basis:
                row = self._newest(rule, key, state)
                value = row and (row["end"] if sort == "end" else row["values"].get(name))
                known = remembered[key] = basis, value
            return known[1]

        return await map_in_turns(value_of, keys)


def _age(row: Shown) -> tuple[str, str]:
    return row["end"], row["id"]
