"""Open and recent alerts, each in its latest state, with what operators have done about it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from agents.runtime.task import Record
from app.views.mirror import Mirror, Tail
from app.views.paging import Listing, NotFound, Page, Shown, key_order, page_of, places
from clients.actions import apply_record
from models.actions import Action, Actions, public_action
from models.config import Config
from models.times import format_time
from models.topics import Topics

RECENT_RECORDS = 40_000
MOST_GROUPS = 200
ACTIVE_MINUTES = 30
_MINUTE = len("2026-01-01T00:00")
_SEVERITY_ORDER = {"info": 0, "warning": 1, "error": 2, "critical": 3}


ShownAlert = Annotated[Shown, Meta(title="alert")]


class AlertListing(Listing, kw_only=True):
    state: Literal["firing", "resolved", "matched", "past"] | None = None
    rule: str | None = None
    key: str | None = None
    severity: str | None = None
    label: Annotated[str, Meta(description="NAME=VALUE.", pattern="=")] | None = None
    handled: Annotated[bool, Meta(description="Acknowledged or muted.")] | None = None
    group: (
        Annotated[
            str,
            Meta(
                description="Count the alerts by rule, severity, key or label:NAME.",
                pattern="^(rule|severity|key|label:.+)$",
            ),
        ]
        | None
    ) = None
    sort: Literal["time", "severity", "rule", "key"] = "time"
    order: Literal["asc", "desc"] = "desc"


class Minute(Struct):
    time: str
    raised: dict[str, int]  # By severity.


class Group(Struct):
    name: str
    count: int


class AlertPage(Page[ShownAlert], kw_only=True):
    open: dict[str, int]  # All firing alerts by severity, whatever the filters.
    groups: list[Group]


class _Head(Struct, gc=False):
    """The part of an alert that lists are filtered and sorted by."""

    id: str
    rule: str
    key: str
    state: str
    time: str
    severity: str
    message: str
    labels: dict[str, Any] | None = None
    stored: bytes = b""
    written: int = 0

    def label(self, name: str) -> str:
        value = self.labels.get(name) if self.labels else None
        return "" if value is None else str(value)


_decode_head = msgspec.json.Decoder(_Head).decode
_SORT_VALUES: dict[str, Callable[[_Head], Any]] = {
    "time": attrgetter("time"),
    "severity": lambda head: f"{_SEVERITY_ORDER.get(head.severity, 1)}{head.time}",
    "rule": attrgetter("rule"),
    "key": lambda head: key_order(head.key),
}


def _head(value: bytes, written: int) -> _Head:
    head = _decode_head(value)
    head.stored, head.written, head.labels = value, written, head.labels or None
    return head


class _Open(Mirror):
    def clear(self) -> None:
        self.heads: dict[str, _Head] = {}

    def take(self, partition: int, records: Sequence[Record]) -> None:
        for record in records:
            with suppress(ValueError):
                if record.value:
                    head = _head(record.value, record.timestamp)
                    self.heads[head.id] = head
                elif record.key:
                    self.heads.pop(record.key.decode(), None)


class _Recent(Tail[str]):
    def clear(self) -> None:
        super().clear()
        self.histories: dict[str, list[_Head]] = {}

    def add(self, value: bytes, written: int) -> str:
        head = _head(value, written)
        self.histories.setdefault(head.id, []).append(head)
        return head.id

    def drop(self, added: str) -> None:
        del self.histories[added][0]
        if not self.histories[added]:
            del self.histories[added]


class ActionsMirror(Mirror):
    def clear(self) -> None:
        self.actions = Actions()

    def take(self, partition: int, records: Sequence[Record]) -> None:
        for record in records:
            apply_record(self.actions, record.key, record.value)


class Alerts:
    def __init__(self, config: Config, patience_s: float) -> None:
        topics = Topics(config)
        self._patience_s = patience_s
        self._open = _Open(config.kafka, topics.open_alerts)
        self._recent = _Recent(config.kafka, topics.alerts, RECENT_RECORDS)
        self._handled = ActionsMirror(config.kafka, topics.actions)
        self.mirrors: list[Mirror] = [self._open, self._recent, self._handled]

    async def page(self, listing: AlertListing, now: int) -> AlertPage:
        await self._refresh()
        heads = self._open.heads | {id_: h[-1] for id_, h in self._recent.histories.items()}
        found = self._matching(list(heads.values()), listing, now)
        ordered = places(map(_SORT_VALUES[listing.sort], found), [h.id for h in found], listing)
        page = page_of(ordered, listing, lambda id_: self._show(heads[id_], now))
        firing = Counter([head.severity for head in heads.values() if head.state == "firing"])
        groups = _groups(found, listing.group) if listing.group else []
        by_severity = dict(sorted(firing.items()))
        return AlertPage(page.items, page.total, page.next, open=by_severity, groups=groups)

    async def one(self, alert_id: str, now: int) -> Shown:
        """With its `history`: each record of the incident that is still at hand, oldest first."""
        await self._refresh(exact=alert_id not in self._recent.histories)
        still_open = self._open.heads.get(alert_id)
        history = self._recent.histories.get(alert_id) or ([still_open] if still_open else [])
        if not history:
            remedy = "for an older one, use `headwater explain` or `headwater query`"
            raise NotFound(f"no open or recent alert has the id {alert_id!r}; {remedy}")
        records = [
            msgspec.json.decode(head.stored) | {"written": format_time(head.written)}
            for head in history
        ]
        return self._show(history[-1], now) | {"history": records}

    async def activity(self, now: int) -> list[Minute]:
        """How many of the recent alerts fired or matched in each of the last minutes."""
        await self._recent.refresh(self._patience_s)
        firsts = (history[0] for history in self._recent.histories.values())
        raised = Counter((h.time[:_MINUTE], h.severity) for h in firsts if h.state != "resolved")
        starts = (format_time((now // 60_000 - n) * 60_000) for n in range(ACTIVE_MINUTES))
        minutes = {start[:_MINUTE]: Minute(start, {}) for start in sorted(starts)}
        for (minute, severity), count in sorted(raised.items()):
            if minute in minutes:
                minutes[minute].raised[severity] = count
        return list(minutes.values())

    async def actions(self) -> Actions:
        """Includes every action that was written before this call."""
        await self._handled.refresh(self._patience_s, exact=True)
        return self._handled.actions

    async def _refresh(self, exact: bool = False) -> None:
        """Whoever has just acknowledged an alert, on any worker, must see that."""
        alerts = (m.refresh(self._patience_s, exact=exact) for m in (self._open, self._recent))
        await asyncio.gather(self.actions(), *alerts)

    def _matching(self, heads: list[_Head], listing: AlertListing, now: int) -> list[_Head]:
        if listing.state == "past":
            heads = [head for head in heads if head.state != "firing"]
        elif listing.state:
            heads = [head for head in heads if head.state == listing.state]
        for name in ("rule", "key", "severity"):
            if (wanted := getattr(listing, name)) is not None:
                heads = [head for head in heads if getattr(head, name) == wanted]
        if listing.label:
            name, _, wanted = listing.label.partition("=")
            heads = [head for head in heads if head.label(name) == wanted]
        if text := listing.q.casefold():
            heads = [h for h in heads if text in f"{h.key}\n{h.rule}\n{h.message}".casefold()]
        if listing.handled is not None:
            ack, mute = self._handled.actions.ack, self._handled.actions.mute
            wanted = listing.handled
            heads = [h for h in heads if bool(ack(h.id, now) or mute(h.rule, h.key, now)) == wanted]
        return heads

    def _show(self, head: _Head, now: int) -> Shown:
        actions = self._handled.actions
        shown: Shown = msgspec.json.decode(head.stored)
        history = self._recent.histories.get(head.id)
        if head.state == "resolved" and history and history[0].state == "firing":
            shown["fired"] = {"time": history[0].time, "message": history[0].message}
        shown["ack"] = _public(actions.ack(head.id, now))
        shown["mute"] = _public(actions.mute(head.rule, head.key, now))
        return shown


def _public(action: Action | None) -> Shown | None:
    return public_action(action) if action else None


def _groups(heads: Iterable[_Head], by: str) -> list[Group]:
    kind, _, label = by.partition(":")
    names = (head.label(label) for head in heads) if label else map(attrgetter(kind), heads)
    largest = sorted(Counter(names).items(), key=lambda group: (-group[1], group[0]))
    return [Group(name, count) for name, count in largest[:MOST_GROUPS]]
