"""Delivery to a `sql` sink, whose database may go back to a backup and is then refilled.

The bookmark says how far the database had got. To find it short of that, in a write or in a look
while there is nothing to write, sends the backlog back to where the database is. Neither offset nor
bookmark goes back with it, so a task that restarts in the middle finds the same gap again.
"""

import logging
import time
from collections import defaultdict

from agents.runtime.task import Batch
from agents.sinks.backlog import Backlog
from agents.sinks.delivery import SinkDelivery, SinkParts
from agents.sinks.interface import Position, Rewound
from agents.sinks.progress import SinkProgress
from agents.sinks.sql import NOTHING_STORED, SqlWriter
from models.problems import DATA_LOST, Problem

_log = logging.getLogger("headwater")

_LOOK_EVERY_S = 5


class SqlDelivery(SinkDelivery):
    """Delivery that rereads Kafka when the database turns out to have lost stored rows."""

    def __init__(self, progress: SinkProgress, parts: SinkParts, writer: SqlWriter) -> None:
        super().__init__(progress, parts, writer)
        self._writer = writer
        self._places: dict[str, tuple[str, str]] = {}  # By topic: its log, and itself.
        self._look_at: defaultdict[str, float] = defaultdict(float)
        self._last_seen: dict[str, Position] = {}

    async def _drain(self, batch: Batch, backlog: Backlog, log: str) -> None:
        place = log, batch.topic
        if self._places.get(batch.topic) != place:
            self._places[batch.topic] = place
            self._writer.partitions[log] = batch.task.partition
            self._writer.reached[place] = self._bookmarked(batch.topic)
        try:
            if not batch.records and not backlog:
                await self._look(batch, place)
            await super()._drain(batch, backlog, log)
        except Rewound as rewound:
            await self._rewind(batch, backlog, rewound.position)
        if not backlog:
            backlog.dead_ids = None
        self._note_reached(batch, backlog)

    async def _commit(self, batch: Batch, backlog: Backlog) -> None:
        self._note_reached(batch, backlog)
        await super()._commit(batch, backlog)

    def _bookmarked(self, topic: str) -> Position:
        bookmark = self._progress.bookmark
        if stored := bookmark.stored.get(topic):
            # Another table is no backup of the last: it may be the same one under a new name.
            return stored[1] if stored[0] == self._writer.table else NOTHING_STORED
        return bookmark.done.get(topic, (*NOTHING_STORED, 0))[:2]

    def _note_reached(self, batch: Batch, backlog: Backlog) -> None:
        if backlog.dead_ids is None:
            reached = self._writer.reached[self._places[batch.topic]]
            self._progress.note_stored(batch.topic, self._writer.table, reached)

    async def _look(self, batch: Batch, place: tuple[str, str]) -> None:
        reached = self._writer.reached[place]
        if reached == NOTHING_STORED or time.monotonic() < self._look_at[batch.topic]:
            return
        found = await self._retrier.insist(batch.task, self._writer.position, *place)
        self._look_at[batch.topic] = time.monotonic() + _LOOK_EVERY_S
        before, self._last_seen[batch.topic] = self._last_seen.get(batch.topic), found
        # Twice, since a database that is still being restored has no positions for a moment.
        if found == before and found < reached:
            del self._last_seen[batch.topic]
            raise Rewound(found)

    async def _rewind(self, batch: Batch, backlog: Backlog, position: Position) -> None:
        name = self._retrier.name
        _log.warning("sink %s: its database has gone back, and is refilled from Kafka", name)
        await self._commit(batch, backlog)  # So that every dead letter so far can be read.
        backlog.rewind(position, await self._parts.history.dead_ids(self._parts.names))
        self._retrier.forget(backlog.refusals, batch.task)
        self._writer.reached[self._places[batch.topic]] = position

    def _loss(self, batch: Batch, backlog: Backlog, records: int) -> Problem:
        if backlog.dead_ids is None:
            return super()._loss(batch, backlog, records)
        name = self._retrier.name
        return Problem(
            rule=DATA_LOST,
            key=name,
            cause="refill",
            what=f"the database of sink {name} went back to before the oldest record that "
            f"{batch.topic} still has, so it has a gap that cannot be refilled",
            remedy="restore a later backup, or load the gap from an archive",
            labels={"sink": name},
            count=records,
            unit="Kafka record",
        )
