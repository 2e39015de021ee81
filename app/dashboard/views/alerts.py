"""Alerts, each in its latest state, with what operators have done about it."""

from collections.abc import AsyncIterator, Callable, Collection, Sequence
from functools import lru_cache, partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, to_builtins
from msgspec.structs import replace

from app.dashboard.store.actions import ActionSpan, ActionTable
from app.dashboard.store.errors import BadRequest, NotFound
from app.dashboard.store.follower import ViewStore
from app.dashboard.store.incidents import AMONG, AlertRecord, IncidentTable, listed
from app.dashboard.store.index import Period
from app.dashboard.views.alert_filters import (
    HANDLED,
    RANK,
    ROW_COLUMNS,
    ActivityQuery,
    AlertFilter,
    AlertListing,
    where,
)
from app.dashboard.views.paging import (
    FOREIGN_CURSOR,
    Page,
    Shown,
    decode_cursor,
    encode_cursor,
    period_of,
)
from app.dashboard.views.series import Download, download
from app.dashboard.views.story import StoryEvent, story_of
from models.actions import Ack, Action, Actions, Mute, public_action
from models.inhibition import FOREVER, Causes
from models.times import format_time, parse_time, to_ms

MOST_GROUPS, MOST_STEPS = 200, 2_000
ACTIVE_MINUTES = 30
_MINUTE_MS, _LAST_MS = 60_000, parse_time("9999-01-01")
_KEY_ORDER = (
    "CASE WHEN key NOT GLOB '*[^0-9]*' AND length(key) < 19 THEN CAST(key AS INT) ELSE key END"
)
_SORTS = {"time": ["time"], "severity": [RANK, "time"], "rule": ["rule"], "key": [_KEY_ORDER]}
_CSV = ("id", "rule", "key", "state", "severity", "since", "time", "message", "values", "labels")
_SortValue = Annotated[int, Meta(ge=-(2**62), le=2**62)] | str
_decode_labels = lru_cache(maxsize=4_096)(msgspec.json.decode)

ShownAlert = Annotated[Shown, Meta(title="alert")]


class ActivityStep(Struct):
    """How many alerts fired or matched in one stretch of time."""

    time: str
    raised: dict[str, int]  # By severity.


class AlertGroup(Struct):
    """How many of the listed alerts share one rule, severity, key or label."""

    name: str
    count: int


class AlertPage(Page[ShownAlert], kw_only=True):
    """One page of alerts, with counts that go beyond the page."""

    open: dict[str, int]  # All firing alerts by severity, whatever the filters.
    groups: list[AlertGroup]
    # By each group's name, its worst severity and how many of its alerts are not handled.
    group_states: dict[str, tuple[str, int]]


class IncidentRow(Struct, gc=False):
    """As much of an incident's row as handling and inhibition look at."""

    id: str
    rule: str
    key: str
    state: str
    severity: str
    labels_json: str
    began: int  # This and the next two are when Kafka had its records.
    ended: int | None
    rose: int | None

    @property
    def labels(self) -> dict[str, Any]:
        labels: dict[str, Any] = _decode_labels(self.labels_json)
        return labels


class AlertsView:
    """Answers queries about alerts."""

    def __init__(
        self,
        store: ViewStore,
        rules_about: Callable[[str, bool], Collection[str]] = lambda feed, by_device: (),
        **only: Any,
    ) -> None:
        """`only` has the limits of `IncidentTable`, for a command."""
        self._store, self._db, self._rules_about = store, store.db, rules_about
        self._incidents = store.follow(partial(IncidentTable, **only))
        self._handled = store.follow(ActionTable)

    async def page(self, listing: AlertListing, now: int) -> AlertPage:
        condition, values = await self._where(listing, now)
        run, terms, is_rising = self._db.run, [*_SORTS[listing.sort], "id"], listing.order == "asc"
        sort, after, later = ", ".join(terms), [], ""
        if listing.cursor:
            after = decode_cursor(listing.cursor, list[_SortValue])
            if len(after) != len(terms):
                raise BadRequest(FOREIGN_CURSOR)
            later = f"AND ({sort}) {'>' if is_rising else '<'} ({', '.join('?' * len(after))})"
        order = ", ".join(f"{term} {listing.order}" for term in terms)
        select = f"SELECT {ROW_COLUMNS}, {sort} FROM incidents WHERE {condition} {later}"
        rows = run(f"{select} ORDER BY {order} LIMIT ?", *values, *after, listing.limit + 1)
        width = len(IncidentRow.__struct_fields__)
        cursor = encode_cursor(rows[-2][width:]) if len(rows) > listing.limit else None
        items = self._shown([IncidentRow(*row[:width]) for row in rows[: listing.limit]], now)
        ((total,),) = run(f"SELECT count(*) FROM incidents WHERE {condition}", *values)
        firing = run("SELECT severity, count(*) FROM incidents WHERE state = 'firing' GROUP BY 1")
        groups = self._groups(listing.group, condition, values) if listing.group else []
        return AlertPage(
            *(items, total, cursor),
            open=dict(firing),
            groups=[AlertGroup(name, count) for name, count, *_ in groups],
            group_states={name: (severity, left) for name, _, severity, left, _ in groups},
        )

    def download(self, listing: AlertListing, now: int) -> Download:
        async def pages(listing: AlertListing) -> AsyncIterator[list[Shown]]:
            while True:
                yield (page := await self.page(listing, now)).items
                if not page.next:
                    return
                listing = replace(listing, cursor=page.next)

        chunks = pages(replace(listing, limit=1_000, group=None))
        return download("alerts", chunks, (*_CSV, "handled_by"), "", {})

    async def one(self, alert_id: str, now: int) -> Shown:
        """With the `history` of its records, and its `story`."""
        [shown] = self._shown(await self.named([alert_id], exact=False), now)
        records = [it.as_written() for it in self._incidents.table.histories([alert_id])[alert_id]]
        return shown | {"history": records, "story": to_builtins(await self.story(records, now))}

    async def named(self, ids: Collection[str], exact: bool = True) -> list[IncidentRow]:
        """Raises NotFound unless all of them are known."""
        await self._read(exact)
        found = self._filed(f"id {AMONG}", listed(ids))
        if unknown := set(ids) - {it.id for it in found}:
            if not exact:
                return await self.named(ids)
            remedy = "Kafka keeps a past one for kafka.retention"
            raise NotFound(f"no open or recent alert has the id {min(unknown)!r}; {remedy}")
        return found

    async def matching(self, wanted: AlertFilter, now: int) -> list[IncidentRow]:
        condition, values = await self._where(wanted, now, exact=True)
        return self._filed(f"{condition} ORDER BY time DESC, id DESC", *values)

    async def under(self, mutes: Sequence[Mute], now: int) -> tuple[int, int, list[Shown]]:
        """How many open alerts they cover, how many of those no other does, and the first such."""
        rules = {mute.rule for mute in mutes}
        rule = rules.pop() if len(rules) == 1 else None
        found = await self.matching(AlertFilter(state="firing", rule=rule), now)
        given, others = Actions(), Actions()
        for mute in mutes:
            given.apply(mute.id, mute)
        for other in self._handled.table.actions.mutes(now):
            others.apply(other.id, None if given.get(other.id) else other)
        covered = [it for it in found if given.mute(it.rule, it.key, now, it.labels)]
        alone = [it for it in covered if not others.mute(it.rule, it.key, now, it.labels)]
        return len(covered), len(alone), self._shown(alone[:100], now)

    async def story(self, history: Sequence[Shown], now: int) -> list[StoryEvent]:
        """What was done about the incident that has these records, each with its `written`."""
        handled, first, last = await self._handled.read(exact=True), history[0], history[-1]
        began = msgspec.convert(
            first | {"written": parse_time(first["written"])}, AlertRecord
        ).began
        end = now if last["state"] == "firing" else parse_time(last["written"])
        about = last["id"], last["rule"], last["key"], last.get("labels")
        spans = handled.spans.of(*about, (began, end))
        return story_of(handled.of_sinks(last["id"]), spans, end, self._store.identities)

    async def activity(self, query: ActivityQuery, now: int) -> list[ActivityStep]:
        start, end = period_of(query.from_, query.to)
        end = min(end, _LAST_MS) if query.to else (now // _MINUTE_MS + 1) * _MINUTE_MS
        start = max(0, start if query.from_ else end - ACTIVE_MINUTES * _MINUTE_MS)
        step = query.step_ms or _MINUTE_MS * max(1, (end - start) // (60 * _MINUTE_MS))
        if len(starts := range(start // step * step, end, step)) > MOST_STEPS:
            raise BadRequest(f"that is over {MOST_STEPS:,} steps; give a longer step_ms")
        steps = {time: ActivityStep(format_time(time), {}) for time in starts}
        wanted = replace(query, from_="", to="")
        for _, time, severity, count in await self.firings(Period(start, end), step, wanted, now):
            steps[time].raised[severity] = steps[time].raised.get(severity, 0) + count
        return list(steps.values())

    async def firings(
        self, period: Period, step_ms: int, wanted: AlertFilter | None = None, now: int = 0
    ) -> list[tuple[str, int, str, int]]:
        """How many fired or matched: by rule, the start of a step of time, and severity."""
        condition, values = await self._where(wanted or AlertFilter(), now)
        return self._db.run(
            "SELECT rule, fired - (fired % ? + ?) % ?, severity, count(*) FROM incidents "
            f"WHERE fired >= ? AND fired < ? AND {condition} GROUP BY 3, 2, 1",
            *(step_ms, step_ms, step_ms, *period, *values),
        )

    async def by_rule(self) -> dict[str, tuple[int, int]]:
        """How many are open, and when the last one fired."""
        await self._incidents.read()
        select = "SELECT rule, sum(state = 'firing'), max(fired) FROM incidents GROUP BY 1"
        return {rule: (count, last) for rule, count, last in self._db.run(select)}

    async def alarms(self, rules: Collection[str]) -> dict[str, tuple[int, str, int]]:
        """By key, the rank and severity of its worst open alert, and how many it has."""
        await self._incidents.read()
        select = f"SELECT key, max({RANK}), severity, count(*) FROM incidents"
        rows = self._db.run(
            f"{select} WHERE state = 'firing' AND rule {AMONG} GROUP BY 1", listed(rules)
        )
        return {row[0]: row[1:] for row in rows}

    async def actions(self) -> Actions:
        """Includes every action that was written before this call."""
        return (await self._handled.read(exact=True)).actions

    async def _read(self, exact: bool) -> None:
        """Whoever has just acknowledged an alert, on any worker, must see that."""
        self._incidents.ask()
        await self.actions()
        await self._incidents.read(exact=exact)

    async def _where(self, wanted: AlertFilter, now: int, exact: bool = False) -> tuple[str, Any]:
        """It is to be run before anything else is awaited."""
        found = where(wanted, self._rules_about)
        await self._read(exact)

        def is_handled(ever: bool, *row: Any) -> bool:
            if (it := IncidentRow(*row)).ended is None and not ever:
                return any(self._in_force(it, now))
            return any(map(_counts, self._spans(it, now)))

        self._db.define("handled", is_handled)
        return found

    def _filed(self, condition: str, *values: Any) -> list[IncidentRow]:
        rows = self._db.run(f"SELECT {ROW_COLUMNS} FROM incidents WHERE {condition}", *values)
        return [IncidentRow(*row) for row in rows]

    def _groups(self, by: str, condition: str, values: Sequence[Any]) -> list[Any]:
        kind, _, label = by.partition(":")
        name = "coalesce((SELECT l.value FROM json_each(labels) l WHERE l.key = ?), '')"
        return self._db.run(
            f"SELECT {name if label else kind}, count(*), severity, sum(NOT {HANDLED.format(0)}), "
            f"max({RANK}) FROM incidents WHERE {condition} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?",
            *([label] if label else []),
            *(*values, MOST_GROUPS),
        )

    def _spans(self, it: IncidentRow, now: int) -> list[ActionSpan]:
        life = it.began, now if it.ended is None else it.ended
        return self._handled.table.spans.of(it.id, it.rule, it.key, it.labels, life)

    def _in_force(self, it: IncidentRow, now: int) -> tuple[Action | None, Action | None]:
        """An acknowledgement from before a rise does not cover it."""
        ack = (actions := self._handled.table.actions).ack(it.id, now)
        if ack and it.rose is not None and not ack.covers_rise(it.severity, it.rose):
            ack = None
        return ack, actions.mute(it.rule, it.key, now, it.labels)

    def _shown(self, found: list[IncidentRow], now: int) -> list[Shown]:
        incidents, causes, items = self._incidents.table, self._causes(found, now), []
        histories = incidents.histories([it.id for it in found])
        for it in (it for it in found if it.id in histories):
            first, shown = (history := histories[it.id])[0], incidents.latest(history).shown()
            if shown["state"] == "resolved" and first.state == "firing":
                shown["fired"] = {"time": format_time(to_ms(first.time)), "message": first.message}
            spans = self._spans(it, now)
            handling = self._in_force(it, now) if it.ended is None else _last_of_each(spans)
            shown["ack"], shown["mute"] = (each and public_action(each) for each in handling)
            if spans:
                shown["handled_by"] = list(map(_public_span, spans))
            if hold := causes.hold_on(it, *((now,) if it.ended is None else (it.ended, it.ended))):
                until = None if hold.until == FOREVER else format_time(hold.until)
                cause = {"id": hold.cause.id, "rule": hold.cause.rule, "key": hold.cause.key}
                shown["inhibited_by"] = cause | {"until": until}
            items.append(shown)
        return items

    def _causes(self, found: list[IncidentRow], now: int) -> Causes:
        """The alerts that may hold these now, or may have held them when they ended."""
        causes = Causes(self._store.config.inhibit)
        if ends := [it.ended or now for it in found if it.rule in causes.held_rules]:
            wanted = f"rule {AMONG} AND (ended IS NULL OR ended >= ?)"
            for it in self._filed(wanted, listed(causes.rules), min(ends) - causes.longest_grace):
                causes.take(replace(it, state="firing"), it.began)
                if it.ended is not None:
                    causes.take(it, it.ended)
        return causes


def _counts(span: ActionSpan) -> bool:
    """An acknowledgement that was taken back does not. A mute had its effect all the same."""
    return not (span.withdrawal and isinstance(span.action, Ack))


def _last_of_each(spans: list[ActionSpan]) -> tuple[Action | None, Action | None]:
    last = {isinstance(span.action, Ack): span.action for span in filter(_counts, spans)}
    return last.get(True), last.get(False)


def _public_span(span: ActionSpan) -> Shown:
    shown = {name: public_action(span.action)[name] for name in ("type", "by", "why")}
    until = None if span.ended == FOREVER else format_time(span.ended)
    return shown | {"time": format_time(span.began), "until": until}
