"""Open and recent alerts, each in its latest state, with what operators have done about it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any, Literal

from aiokafka import TopicPartition
from msgspec import Meta, Struct, to_builtins

from app.dashboard.store.copies import Copy
from app.dashboard.store.incidents import MINUTE, Head, Incidents, Shelf
from app.dashboard.store.mirror import Mirror
from app.dashboard.store.order import Order
from app.dashboard.store.paging import Listing, NotFound, Page, Shown, page_of
from app.dashboard.store.story import Happening, Journal
from clients.actions import apply_record
from models.actions import Ack, Action, Actions, public_action
from models.config import Config
from models.identities import Identities
from models.inhibition import FOREVER
from models.kafka_record import KafkaRecord
from models.times import format_time
from models.topics import Topics

MOST_GROUPS = 200
ACTIVE_MINUTES = 30

ShownAlert = Annotated[Shown, Meta(title="alert")]


class AlertListing(Listing, kw_only=True):
    """The filters, grouping and order of a request for alerts."""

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
    """How many alerts fired or matched in one minute."""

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


class _Handled(Copy):
    """The acknowledgements and mutes in NAME.actions."""

    may_lack_topics = True

    def __init__(self, config: Config, identities: Identities) -> None:
        super().__init__(Topics(config).actions)
        self.actions = Actions(identities.renamed["rule"])

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        for record in records:
            apply_record(self.actions, record.key, record.value)


class AlertsView:
    """Answers queries about alerts, from mirrors of the alert and action topics."""

    def __init__(self, config: Config, identities: Identities) -> None:
        self._incidents = Mirror(config.kafka, partial(Incidents, config, identities))
        self._handled = Mirror(config.kafka, partial(_Handled, config, identities))
        self._journal = Mirror(config.kafka, partial(Journal, config, identities))
        self.mirrors: list[Mirror[Any]] = [self._incidents, self._handled, self._journal]

    async def page(self, listing: AlertListing, now: int) -> AlertPage:
        incidents, actions = await self._read()
        shelves = _shelves(incidents, listing.state)
        found = {shelf: _matching(shelf.heads.values(), listing, actions, now) for shelf in shelves}
        orders = (shelf.ordered(heads, listing.sort) for shelf, heads in found.items())
        order = Order(run for each in orders for run in each.runs)
        page = page_of(order, listing, partial(_show, incidents, actions, now))
        groups = _groups(chain(*found.values()), listing.group) if listing.group else []
        firing = dict(sorted((+incidents.firing.severities).items()))
        return AlertPage(page.items, page.total, page.next, open=firing, groups=groups)

    async def one(self, alert_id: str, now: int, exact: bool = False) -> Shown:
        """With its `history`, of the incident's records that are still at hand, and its `story`."""
        incidents, actions = await self._read(exact or not self._incidents.copy.latest(alert_id))
        if not (latest := incidents.latest(alert_id)):
            remedy = "for an older one, use `headwater explain` or `headwater query`"
            raise NotFound(f"no open or recent alert has the id {alert_id!r}; {remedy}")
        records = [
            head.shown() | {"written": format_time(head.written)}
            for head in incidents.histories.get(alert_id) or [latest]
        ]
        shown = _show(incidents, actions, now, alert_id) | {"history": records}
        return shown | {"story": to_builtins(await self.story(records, now))}

    async def story(self, history: Sequence[Shown], now: int) -> list[Happening]:
        """What was done about the incident that has these records."""
        journal = await self._journal.read(exact=True)
        return journal.story(history, await self.actions(), now)

    async def activity(self, now: int) -> list[Minute]:
        """How many of the recent alerts fired or matched in each of the last minutes."""
        raised = (await self._incidents.read()).raised
        starts = (format_time((now // 60_000 - n) * 60_000) for n in range(ACTIVE_MINUTES))
        minutes = {start[:MINUTE]: Minute(start, {}) for start in sorted(starts)}
        for minute, severity in sorted(when for when in raised if when[0] in minutes):
            minutes[minute].raised[severity] = raised[minute, severity]
        return list(minutes.values())

    async def actions(self) -> Actions:
        """Includes every action that was written before this call."""
        return (await self._handled.read(exact=True)).actions

    async def _read(self, exact: bool = False) -> tuple[Incidents, Actions]:
        """Whoever has just acknowledged an alert, on any worker, must see that."""
        self._incidents.ask()
        actions = await self.actions()
        return await self._incidents.read(exact=exact), actions


def _shelves(incidents: Incidents, state: str | None) -> list[Shelf]:
    if state is None:
        return [incidents.firing, incidents.past]
    return [incidents.firing if state == "firing" else incidents.past]


def _matching(
    heads: Collection[Head], listing: AlertListing, actions: Actions, now: int
) -> Collection[Head]:
    if listing.state in ("resolved", "matched"):
        heads = [head for head in heads if head.state == listing.state]
    for name in ("rule", "key", "severity"):
        if (wanted := getattr(listing, name)) is not None:
            heads = [head for head in heads if getattr(head, name) == wanted]
    if listing.label:
        name, _, wanted = listing.label.partition("=")
        heads = [head for head in heads if head.label(name) == wanted]
    if text := listing.q.casefold():
        heads = [h for h in heads if text in f"{h.key}\n{h.rule}\n{h.message}".casefold()]
    if (wanted := listing.handled) is not None:
        heads = [head for head in heads if any(_handling(head, actions, now)) == wanted]
    return heads


def _show(incidents: Incidents, actions: Actions, now: int, alert_id: str) -> Shown:
    head = incidents.firing.heads.get(alert_id) or incidents.past.heads[alert_id]
    shown = head.shown()
    history = incidents.histories.get(alert_id)
    if head.state == "resolved" and history and history[0].state == "firing":
        shown["fired"] = {"time": history[0].time, "message": history[0].message}
    shown["ack"], shown["mute"] = map(_public, _handling(head, actions, now))
    if holder := _holder(incidents, head, now):
        shown["inhibited_by"] = holder
    return shown


def _handling(head: Head, actions: Actions, now: int) -> tuple[Ack | None, Action | None]:
    """An acknowledgement from before a rise does not cover it."""
    ack = actions.ack(head.id, now)
    if ack and head.state == "firing" and head.rose_from:
        ack = ack if ack.covers_rise(head.severity, head.written) else None
    return ack, actions.mute(head.rule, head.key, now, head.labels)


def _holder(incidents: Incidents, head: Head, now: int) -> Shown | None:
    """The alert that holds this one now, or that held it when it ended."""
    span = (now, FOREVER) if head.state == "firing" else (head.written, head.written)
    if not (hold := incidents.causes.hold_on(head, *span)):
        return None
    cause, until = hold.cause, None if hold.until == FOREVER else format_time(hold.until)
    return {"id": cause.id, "rule": cause.rule, "key": cause.key, "until": until}


def _public(action: Action | None) -> Shown | None:
    return public_action(action) if action else None


def _groups(heads: Iterable[Head], by: str) -> list[AlertGroup]:
    kind, _, label = by.partition(":")
    names = (head.label(label) for head in heads) if label else map(attrgetter(kind), heads)
    largest = sorted(Counter(names).items(), key=lambda group: (-group[1], group[0]))
    return [AlertGroup(name, count) for name, count in largest[:MOST_GROUPS]]
