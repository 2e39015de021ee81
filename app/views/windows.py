"""Window rows: the open ones from the rules' state, and the recent ones from NAME.windows."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from agents.runtime.task import Record
from app.views.known import RULES_TABLE
from app.views.mirror import Mirror, Tail
from app.views.paging import (
    BadRequest,
    Cursor,
    Listing,
    NotFound,
    Page,
    Place,
    Shown,
    decode_cursor,
    encode_cursor,
    first_after,
    place_of,
    places_by_key,
)
from app.views.surveys import Survey, Surveys
from models.config import Config
from models.faults import suggest
from models.outputs import public
from models.topics import Topics
from rules.pieces import owner
from rules.ruleset import RuleSet

RECENT_RECORDS = 200_000
_SORTS = "key, end or values.NAME"

State = Literal["open", "closed"] | None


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


class _Held(Struct, gc=False):
    """What one key's rows are worked out from."""

    stored_key: bytes
    piece: bytes | None
    sent: tuple[bytes, ...]


_decode_owner = msgspec.json.Decoder(_Owner).decode


class _Pieces(Mirror):
    """For each window rule and key, the one piece of state that holds its open rows."""

    def __init__(self, config: Config, rules: RuleSet) -> None:
        self._rules = rules
        super().__init__(config.kafka, Topics(config).rule_state)

    def clear(self) -> None:
        self.stored_keys: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self.values: dict[bytes, bytes] = {}
        self.surveys = Surveys()

    def take(self, partition: int, records: Sequence[Record]) -> None:
        values = self.values
        for record in records:
            key, value = record.key or b"", record.value
            if value is not None and key in values:
                values[key] = value
            elif key.startswith(RULES_TABLE):
                self._add_or_remove(key, value)

    def _add_or_remove(self, stored_key: bytes, value: bytes | None) -> None:
        piece = stored_key.removeprefix(RULES_TABLE)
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
        keys = self._pieces.stored_keys[rule] | self._sent.rows[rule]
        held_by: Callable[[str], _Held] = partial(self._held, rule, newest=listing.latest)
        if listing.sort == "key":
            ordered = places_by_key(keys, listing)
        else:
            survey = await self._survey(rule, keys, listing)
            ordered = survey.of_keys_containing(listing.q)
            held_by = survey.records.__getitem__ if listing.latest else held_by
        rows: list[tuple[Place, Shown]] = []
        for place, row in self._rows_in_order(rule, held_by, ordered, listing):
            if len(rows) == listing.limit:
                cursor = encode_cursor((rows[-1][0], _age(rows[-1][1])))
                return Page([row for _, row in rows], len(ordered), cursor)
            rows.append((place, row))
        return Page([row for _, row in rows], len(ordered), None)

    async def of_key(self, rule: str, key: str, listing: KeyListing) -> Page[Shown]:
        await self._refresh(rule)
        rows = self._rows(rule, self._held(rule, key), listing.state)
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
        self,
        rule: str,
        held_by: Callable[[str], _Held],
        ordered: list[Place],
        listing: WindowListing,
    ) -> Iterator[tuple[Place, Shown]]:
        after: Place | None = None
        if listing.cursor:
            after, last = decode_cursor(listing.cursor, tuple[Place, tuple[str, str]])
            if after and not listing.latest:
                rest = self._rows(rule, held_by(after[2]), listing.state)
                yield from ((after, row) for row in rest if _age(row) < last)
        # A key may have no row to show, so look further each time, and finish in a few passes.
        count = listing.limit + 1
        while chosen := first_after(ordered, after, listing, count):
            for place in chosen:
                rows = self._rows(rule, held_by(place[2]), listing.state)
                yield from ((place, row) for row in (rows[:1] if listing.latest else rows))
            after, count = chosen[-1], count * 8

    def _held(self, rule: str, key: str, newest: bool = False) -> _Held:
        """With `newest`, only as much as the newest row needs."""
        stored_key = self._pieces.stored_keys[rule].get(key, b"")
        sent = self._sent.rows[rule].get(key, ())
        piece = self._pieces.values.get(stored_key)
        return _Held(stored_key, piece, tuple(sent[-2:] if newest else sent))

    def _rows(self, rule: str, held: _Held, state: State) -> list[Shown]:
        """Newest first, each in its last revision."""
        rows = {row["id"]: row | {"open": False} for row in map(msgspec.json.decode, held.sent)}
        if held.piece:
            for row in self._rules.open_rows(held.stored_key.removeprefix(RULES_TABLE), held.piece):
                superseded = row.id in rows and rows[row.id]["revision"] >= row.revision
                if row.rule == rule and not superseded:
                    rows[row.id] = public(row) | {"open": True}
        wanted = (row for row in rows.values() if not state or row["open"] == (state == "open"))
        return sorted(wanted, key=_age, reverse=True)

    async def _survey(
        self, rule: str, keys: Collection[str], listing: WindowListing
    ) -> Survey[_Held, Place]:
        sort, state, name = listing.sort, listing.state, listing.sort.removeprefix("values.")
        if sort != "end" and (name == sort or name not in self._config.rules[rule].compute):
            raise BadRequest(f"cannot sort by {sort!r}; use {_SORTS}")

        def place(key: str, held: _Held) -> Place:
            row = next(iter(self._rows(rule, held, state)), None)
            value = row and (row["end"] if sort == "end" else row["values"].get(name))
            return place_of(value, key, listing)

        held_by = partial(self._held, rule, newest=True)
        return await self._pieces.surveys.of(
            (rule, sort, state, listing.order), keys, held_by, place
        )


def _age(row: Shown) -> tuple[str, str]:
    return row["end"], row["id"]
