"""Window rows: the open ones from the rules' state, and the closed ones from NAME.windows."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing
from operator import itemgetter
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from agents.rules.tables import state_prefix
from app.dashboard.store.errors import BadRequest, NotFound
from app.dashboard.store.follower import ViewStore
from app.dashboard.store.index import ALL_TIME, NewestRow, Period
from app.dashboard.store.tables import key_states
from app.dashboard.views.history import History, Hit, Hits, overlaps
from app.dashboard.views.paging import (
    CURRENT,
    OLD,
    Page,
    PeriodListing,
    Place,
    Shown,
    containing,
    decode_cursor,
    encode_cursor,
    period_of,
    place_of,
    place_of_key,
    places_after,
)
from app.dashboard.views.series import KeySeries, SeriesCursor, SeriesQuery
from models.faults import suggest
from models.outputs import public
from models.times import now_ms, parse_time, to_ms
from rules.plan import RulePlan
from rules.previews import newest_open, open_rows, state_in
from rules.ruleset import RuleSet
from rules.state import KeyState

State = Literal["open", "closed"] | None

_SORTS = "key, end or values.NAME"
_CSV_ENVELOPE = ("rule", "key", "start", "end", "open", "revision", "partial")
_MEMOS_KEPT = 4
_time = itemgetter(0)


class WindowListing(PeriodListing, kw_only=True):
    """The filter and order of a request for a rule's window rows."""

    state: State = None
    latest: Annotated[bool, Meta(description="Only each key's newest row.")] = False
    sort: Annotated[str, Meta(description=f"Of the keys, by the newest row: {_SORTS}.")] = "key"


class KeyListing(SeriesQuery, kw_only=True):
    """A request for one key's window rows."""

    state: State = None
    limit: Annotated[int, Meta(ge=1, le=5_000)] = 100


class _RowSources(NamedTuple):
    """What each key's newest row is worked out from."""

    pieces: dict[str, bytes]  # Its short state.
    closed: dict[str, NewestRow]


_Top = tuple[int, bool, dict[str, Any]]  # A newest row's end, whether it is open, and its values.
_Tops = dict[str, tuple[bytes | None, NewestRow | None, _Top | None]]  # With their sources.


class WindowsView:
    """Answers queries about a rule's window rows."""

    def __init__(self, store: ViewStore, rules: RuleSet, history: History) -> None:
        self._rules, self._history = rules, history
        self._states, self._identities = store.follow(key_states), store.identities
        self._memos: dict[object, _Tops] = {}  # For the last few lists, by rule, period and state.

    async def page(self, rule: str, listing: WindowListing) -> Page[Shown]:
        """Key by key, and newest first within a key. The total is of keys."""
        plan, period = self._plan(rule), period_of(listing.from_, listing.to)
        column = listing.sort.removeprefix("values.")
        is_column = column != listing.sort and column in plan.rule.compute
        if listing.sort not in ("key", "end") and not is_column:
            raise BadRequest(f"cannot sort by {listing.sort!r}; use {_SORTS}")
        held = await self._held(plan, period, listing.state)
        closed = {} if listing.state == "open" else held.closed
        keys = containing(closed | held.pieces, listing.q)
        if listing.sort == "key" and period == ALL_TIME:
            places = list(map(place_of_key, keys))
        else:
            known = self._memos.get(name := (plan.name, period, listing.state), {})
            tops = await asyncio.to_thread(_tops, plan, keys, held, period, listing.state, known)
            if not listing.q:
                others = [it for it in self._memos.items() if it[0] != name]
                self._memos = dict([*others, (name, tops)][-_MEMOS_KEPT:])
            places = _places(plan, tops, listing, column if is_column else None)
        return await self._page(plan, places, held, period, listing)

    def series(self, rule: str, key: str, state: State = None) -> KeySeries:
        plan = self._plan(rule)
        return KeySeries(
            f"{rule}-{key}",
            lambda period, down: self._hits(plan, key, period, state, down),
            itemgetter(1),
            *(_CSV_ENVELOPE, "values", {name: plan.row_shape[name] for name in plan.rule.compute}),
            lambda hits, name: (row["values"].get(name) for _, row, _ in hits),
        )

    async def key_state(self, rule: str, key: str) -> KeyState | None:
        plan = self._rules.plans[rule]
        piece = (await self._states.read()).get(state_prefix(plan.table) + key.encode())
        return state_in(piece, plan.state_name) if piece else None

    def _plan(self, rule: str) -> RulePlan:
        if rule not in (known := self._rules.windowed):
            raise NotFound(f"there is no window rule {rule!r}; {suggest(rule, known)}")
        return self._rules.plans[rule]

    async def _held(self, plan: RulePlan, period: Period, state: State) -> _RowSources:
        history = self._history
        self._states.ask()
        history.reading_index.ask()
        closed = dict((await history.row_index.read()).newest[plan.name])
        pieces = (await self._states.read()).under(state_prefix(plan.table))
        if (
            closed
            and period != ALL_TIME
            and period.end <= to_ms(max(row.end for row in closed.values()))
        ):
            closed = await history.newest_rows(plan.name, period)
        for key, feed in history.reading_index.table.retired():
            is_ours = not feed or self._identities.current("feed", feed) in plan.feeds
            if is_ours and key not in pieces:
                closed.pop(key, None)
        if state == "closed":
            return _RowSources({}, closed)
        # A feed's rules share each piece, and this one's `where` may leave most of the keys out.
        name = plan.state_name.encode()
        return _RowSources(
            {key: piece for key, piece in pieces.items() if piece.find(name) >= 0}, closed
        )

    async def _page(
        self,
        plan: RulePlan,
        places: list[Place],
        held: _RowSources,
        period: Period,
        it: WindowListing,
    ) -> Page[Shown]:
        rows: list[Shown] = []

        async def add(place: Place, within: SeriesCursor | None) -> SeriesCursor | None:
            """Returns where the key's rows go on, if they do not all fit."""
            key, room, more = place[3], it.limit - len(rows), None
            if it.latest:
                state = state_in(held.pieces[key], plan.state_name) if key in held.pieces else None
                hits = _newest(plan, state, held.closed.get(key), period, it.state)
            else:
                series = self.series(plan.name, key, it.state)
                hits, more, _ = await series.after(period, within, room, True, 0)
            rows.extend(row | {"old": True} if abs(place[0]) == OLD else row for _, row, _ in hits)
            return more

        cursor = tuple[Place, SeriesCursor | None]
        last, more = decode_cursor(it.cursor, cursor) if it.cursor else (None, None)
        more = await add(last, more) if last and more else None
        for place in places_after(places, last, it):
            if len(rows) == it.limit:
                return Page(rows, len(places), encode_cursor((last, more)))
            last, more = place, await add(place, None)
        return Page(rows, len(places), more and encode_cursor((last, more)))

    async def _hits(
        self, plan: RulePlan, key: str, period: Period, state: State, descending: bool
    ) -> Hits:
        """A session's end moves, so its revisions can only be told apart when all are read."""
        self._history.row_index.ask()
        key_state = None if state == "closed" else await self.key_state(plan.name, key)
        held, sign = _open_hits(plan, key_state, period), -1 if descending else 1
        is_session = bool(plan.rule.window and plan.rule.window.session)
        if state == "open":
            period = Period(min((start for *_, start in held), default=period.end), period.end)
        async with aclosing(self._history.rows(plan.name, key, period, descending)) as chunks:
            async for sent in chunks:
                held += [_closed_hit(plan, stored) for _, stored, _ in sent[::sign]]
                if not is_session:
                    reached = sign * sent[-1][0]
                    ready = [hit for hit in held if sign * hit[0] <= reached]
                    held = [hit for hit in held if sign * hit[0] > reached]
                    yield _last_revisions(ready, state)[::sign]
        yield _last_revisions(held, state)[::sign]


def _tops(
    plan: RulePlan,
    keys: Iterable[str],
    held: _RowSources,
    period: Period,
    state: State,
    known: _Tops,
) -> _Tops:
    """Each key's newest row, worked out again only if what it rests on has changed."""
    newest_of, state_name, is_unbounded = newest_open(plan), plan.state_name, period == ALL_TIME

    def top(piece: bytes | None, sent: NewestRow | None) -> _Top | None:
        key_state = state_in(piece, state_name) if piece else None
        newest = newest_of(key_state) if key_state and is_unbounded else None
        if newest and (not sent or to_ms(sent.end) < newest[0]):
            return newest[0], True, newest[1]
        rows = _newest(plan, key_state, sent, period, state)
        return (rows[0][0], rows[0][1]["open"], rows[0][1]["values"]) if rows else None

    found: _Tops = {}
    for key in keys:
        piece, sent, it = held.pieces.get(key), held.closed.get(key), known.get(key)
        found[key] = (
            it if it and it[0] is piece and it[1] is sent else (piece, sent, top(piece, sent))
        )
    return found


def _open_hits(plan: RulePlan, state: KeyState | None, period: Period) -> list[Hit]:
    rows = open_rows(plan, state) if state else ()
    inside = (row for row in rows if overlaps(period, row.start, row.end))
    return [(row.end, public(row) | {"open": True}, row.start) for row in inside]


def _closed_hit(plan: RulePlan, stored: bytes) -> Hit:
    row = msgspec.json.decode(stored) | {"rule": plan.name, "open": False}
    return parse_time(row["end"]), row, parse_time(row["start"])


def _last_revisions(hits: list[Hit], state: State) -> list[Hit]:
    """Oldest first. Of equal revisions, the one that was sent last counts."""
    by_id = {hit[1]["id"]: hit for hit in sorted(hits, key=lambda hit: hit[1]["revision"])}
    wanted = (hit for hit in by_id.values() if not state or hit[1]["open"] == (state == "open"))
    return sorted(wanted, key=lambda hit: (hit[0], hit[1]["id"]))


def _newest(
    plan: RulePlan, key_state: KeyState | None, sent: NewestRow | None, period: Period, state: State
) -> list[Hit]:
    hits = _open_hits(plan, key_state, period)
    if sent and overlaps(period, (closed := _closed_hit(plan, sent.json))[2], closed[0]):
        hits.append(closed)
    return _last_revisions(hits, state)[-1:]


def _places(plan: RulePlan, tops: _Tops, listing: WindowListing, column: str | None) -> list[Place]:
    """By a value, keys whose newest window is over, or has slid by, come after the others."""
    found, order = {key: top for key, (_, _, top) in tops.items() if top}, listing.order
    if listing.sort == "key":
        return list(map(place_of_key, found))
    if column is None:
        return [place_of(end, key, order) for key, (end, _, _) in found.items()]
    window = plan.rule.window
    assert window
    newest = min(max(map(_time, found.values()), default=0), now_ms() + window.length)
    oldest, slides = newest - window.length, bool(window.sliding)
    return [
        place_of(values.get(column), key, order, OLD if is_old else CURRENT)
        for key, (end, is_open, values) in found.items()
        for is_old in [end < oldest and (slides or not is_open)]
    ]
