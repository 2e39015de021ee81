"""What a route task knows of its edges and feeds: the table that the ledger and views read."""

from collections.abc import Iterator, Mapping
from typing import Protocol

import msgspec

from feeds.intake.holes import fills_hole
from feeds.intake.parts import PartialMessages
from feeds.intake.shipments import Intake, Run
from feeds.intake.source_names import SourceNames, renamed_heartbeat
from models.identities import Identities
from models.losses import Loss
from models.outputs import Dead
from models.problems import refusal_among
from models.raw import Heartbeat, Shipment
from models.readings import Beat, Meta, Reading
from models.shares import Changes, PendingChanges
from models.status import ROUTE_STATUS, EdgeStatus, FeedCounts, FeedLedger, SourceStatus
from models.system_feed import system_reading
from models.times import HOUR_MS

_OVERDUE_SPANS = 1.5


class EdgeWatcher(Protocol):
    """Is told what each shipment shows of its edge, to find the problems in that."""

    def take_heartbeat(
        self, before: EdgeStatus, after: EdgeStatus, heartbeat: Heartbeat
    ) -> None: ...

    def take_events(self, status: EdgeStatus, heartbeat: Heartbeat) -> None: ...

    def take_shipment(self, shipment: Shipment, status: EdgeStatus) -> None: ...

    def lost(self, loss: Loss, status: EdgeStatus, time: int) -> None: ...


class RouteStatus:
    """One route task's stored state: each edge's status, and message and reading counts."""

    def __init__(
        self,
        partition: int,
        parts: PartialMessages,
        names: SourceNames | None = None,
        await_ms: int = HOUR_MS,
    ) -> None:
        self._names = names or SourceNames()
        self._await_ms = await_ms
        self.intake = Intake(parts, await_ms)
        self.edges: dict[str, EdgeStatus] = {}
        self._feeds = FeedLedger(partition)
        self._pending = PendingChanges[str, EdgeStatus | FeedLedger](
            str.encode, ROUTE_STATUS.encode
        )

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self.intake.restore(pieces)
        for status in map(ROUTE_STATUS.decode, pieces.values()):
            if isinstance(status, EdgeStatus):
                self.edges[status.edge] = status
                self._rename_sources(status)
            elif isinstance(status, FeedLedger):
                current, former = self._names.identities.current, self._names.identities.renamed
                self._feeds, stored = status, status.feeds
                for name in stored.keys() & former["feed"].keys():
                    self.count_readings({current("feed", name): stored.pop(name)})

    def _rename_sources(self, status: EdgeStatus) -> None:
        renamed = self._names.identities.renamed["source"]
        for name in status.sources.keys() & renamed.keys():
            status.sources[renamed[name]] = status.sources.pop(name)
            if (own := status.own_names.pop(name, name)) != renamed[name]:
                status.own_names[renamed[name]] = own
            self._keep(status)

    def changes(self) -> Changes:
        return self.intake.changes() + self._pending.take()

    def count_readings(self, counts: Mapping[str, FeedCounts]) -> None:
        for feed, more in counts.items():
            total = self._feeds.feeds.setdefault(feed, FeedCounts())
            total.kept += more.kept
            total.dropped += more.dropped
            total.dead += more.dead
            self._pending.put(f"feeds/{self._feeds.partition}", self._feeds)

    def open(
        self,
        shipment: Shipment,
        partition: int,
        offset: int,
        ingested: int,
        watcher: EdgeWatcher | None = None,
    ) -> Iterator[Run | Beat | Reading | Dead]:
        """What a shipment newly holds. A Dead is a message that its edge refused, and a Reading one
        of the feed `system`. The others are counted as taken. At its end, the ledger is settled.

        A heartbeat that was overtaken says nothing of the present, and passes no time.
        """
        edge = shipment.edge
        if not (overtaken := self._is_overtaken(shipment, ingested)):
            yield from self._break_before(shipment, ingested)
            self._heard(shipment, ingested)
        names = self._names.of(shipment)
        self.intake.ledger(edge, shipment.epoch).names = dict(names)
        for entry in self.intake.open(shipment, partition, offset, ingested, overtaken):
            if isinstance(entry, Heartbeat) and overtaken:
                if watcher:
                    watcher.take_events(self.edges[edge], renamed_heartbeat(entry, names))
                continue
            if isinstance(entry, Heartbeat):
                own_names = {names[name]: name for name in entry.sources if name in names}
                self.edges[edge].own_names = own_names
                entry = renamed_heartbeat(entry, names)
                before, beat = self._beat(shipment, entry)
                if watcher:
                    watcher.take_heartbeat(before, self.edges[edge], entry)
                yield beat
                yield from _system_readings(self.edges[edge], self._names.identities)
                continue
            taken = len(entry.messages) if isinstance(entry, Run) else 0
            self.intake.count(shipment, entry.source, taken, int(not taken))
            if today := names.get(entry.source):
                entry.source = today
                for _, meta in entry.messages if isinstance(entry, Run) else ():
                    meta.source = today
            if taken and not overtaken:
                sources = self.edges[edge].sources
                sources.setdefault(entry.source, SourceStatus()).since_heartbeat += taken
            yield entry
        if watcher and not overtaken:
            watcher.take_shipment(shipment, self.edges[edge])
        if (loss := self.intake.settle(shipment, overtaken=overtaken)) and watcher:
            watcher.lost(loss, self.edges[edge], ingested)

    def _is_overtaken(self, shipment: Shipment, ingested: int) -> bool:
        """Whether it is the backlog of a relay that its edge has left."""
        if not (shipment.via and (status := self.edges.get(shipment.edge))):
            return False
        if shipment.is_timed:
            is_older = ingested - shipment.held < status.last_sent
        else:
            is_older = shipment.all_moves <= status.all_moves
        ledger = self.intake.ledger(shipment.edge, shipment.epoch)
        return (is_older and shipment.path != status.path) or fills_hole(ledger, shipment)

    def _break_before(self, shipment: Shipment, ingested: int) -> Iterator[Beat]:
        """Tells the rules of messages that a relay still holds, or has lost."""
        status = self.edges.get(shipment.edge) if shipment.path else None
        if status and status.heartbeat_time and self.intake.skips_messages(shipment):
            time, interval = status.heartbeat_time, status.heartbeat_interval
            yield Beat(status.edge, time, interval, {}, merged_until=ingested + self._await_ms)

    def _heard(self, shipment: Shipment, ingested: int) -> None:
        status = self.edges.get(shipment.edge) or EdgeStatus(shipment.edge, ingested)
        status.last_seen, status.tags = ingested, shipment.tags
        if (path := shipment.path) != status.path:
            status.path, status.via, status.all_moves = path, shipment.relays, shipment.all_moves
        status.last_sent = ingested - shipment.held
        if shipment.same_clock:
            status.clock_error_ms = -self.intake.ledger(shipment.edge, shipment.epoch).clock_error
        self._keep(status)

    def _beat(self, shipment: Shipment, heartbeat: Heartbeat) -> tuple[EdgeStatus, Beat]:
        """Take a heartbeat. Returns the edge's status before it, and the time that it passes on."""
        before = self.edges[shipment.edge]
        passed = heartbeat.time - before.heartbeat_time
        # Any more was a step of the edge's clock, or a stop: no source was seen to be down in it.
        unseen = passed - min(max(passed, 0), 3 * heartbeat.interval)
        elapsed = max(passed, heartbeat.interval / 2)
        is_first = not before.heartbeat_time
        sources = {}
        for name, beat in heartbeat.sources.items():
            was = before.sources.get(name, SourceStatus())
            was.since_heartbeat += beat.shipments  # A relay's rate is of those.
            since = heartbeat.time if was.down_since is None else was.down_since + unseen
            down_since = since if beat.problem and not beat.waiting else None
            sources[name] = source = SourceStatus(beat.problem, down_since)
            source.edges, source.examples = beat.edges, beat.examples
            source.heartbeat_rate = round(was.since_heartbeat * 1000 / elapsed, 3)
            _follow_pace(source, was, heartbeat.interval if is_first else round(elapsed))
        after = msgspec.structs.replace(
            before,
            health=heartbeat.health,
            config_refused=refusal_among(heartbeat.problems),
            sources=sources,
            heartbeat_time=heartbeat.time,
            heartbeat_epoch=shipment.epoch,
            heartbeat_interval=heartbeat.interval,
        )
        self._keep(after)
        listened = {name: beat.listened for name, beat in heartbeat.sources.items()}
        if before.heartbeat_epoch not in (None, shipment.epoch):
            # Two edges with one id, as from a cloned SD card, must not make time run double.
            listened = {name: min(ms, max(0, passed)) for name, ms in listened.items()}
        return before, Beat(shipment.edge, heartbeat.time, heartbeat.interval, listened, True)

    def retire(self, edge: str) -> None:
        self.edges.pop(edge, None)
        self._pending.delete(f"edge/{edge}")

    def _keep(self, status: EdgeStatus) -> None:
        self.edges[status.edge] = status
        self._pending.put(f"edge/{status.edge}", status)


def _follow_pace(source: SourceStatus, was: SourceStatus, elapsed_ms: int) -> None:
    """A source that sends less often than the heartbeat keeps its rate until it is overdue."""
    waited = was.quiet_ms + max(1, elapsed_ms)
    if was.since_heartbeat:
        source.span_ms, source.rate = waited, was.since_heartbeat * 1000 / waited
    else:
        source.span_ms, source.quiet_ms = was.span_ms, waited
        if not source.problem and waited <= _OVERDUE_SPANS * was.span_ms:
            source.rate = was.rate


def _system_readings(status: EdgeStatus, identities: Identities) -> Iterator[Reading]:
    edge, time, health = status.edge, status.heartbeat_time, status.health
    meta = Meta(edge, "system", time, status.last_seen, tags=status.tags or None)
    yield system_reading(
        edge,
        meta,
        kind="edge",
        edge=edge,
        spool_bytes=health.spool_bytes,
        spool_percent=round(100 * health.spool_bytes / max(1, health.spool_limit_bytes), 3),
        disk_free_bytes=health.disk_free_bytes,
        memory_bytes=health.memory_bytes,
        clock_error_ms=status.clock_error_ms,
    )
    for name, source in status.sources.items():
        yield system_reading(
            f"{edge}/{identities.first_name('source', name)}",
            meta,
            kind="source",
            edge=edge,
            source=name,
            listening=source.problem is None,
            rate=float(source.heartbeat_rate),
        )
