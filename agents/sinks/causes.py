"""Reads the alerts that inhibit others, from every partition, for all of a worker's sinks."""

import asyncio
from contextlib import suppress

from agents.runtime.stage import Shared
from agents.sinks.known_causes import KnownCauses
from clients.activity import advance
from clients.kafka.layout import GroupProgress
from clients.kafka.reader import Offsets, Reader
from models.config import Config
from models.config.sources import KafkaSource
from models.inhibition import Causes
from models.outputs import Alert, from_json
from models.times import HOUR_MS, now_ms
from models.topics import Topics

_PACE_MS = 500
_CLOCK_SKEW_MS = 60_000


class CauseReader:
    """Brings the known causes up to date. It reads only while some alert could be held."""

    def __init__(self, shared: Shared) -> None:
        self.known = KnownCauses(Causes(shared.config.inhibit))
        self._shared = shared
        self._topics = Topics(shared.config)
        self._reader = Reader(shared.config.kafka)
        self._judging = _Judging(shared.config, self._reader)
        self._offsets: Offsets = {}
        self._turn = asyncio.Lock()
        self._unjudged = 0  # For all callers, since the same one may come first every time.

    async def refresh(self, since: int, unjudged: int) -> None:
        """`since` is the earliest moment that will be asked about.

        `unjudged` is the time of the newest alert that still waits for a cause.
        """
        known = self.known
        self._unjudged = max(self._unjudged, min(unjudged, now_ms()))
        async with self._turn:
            if not known.causes.rules:
                known.as_of = now_ms()
            elif since < known.since or abs(now_ms() - known.as_of) >= _PACE_MS:
                try:
                    await self._read(since, self._unjudged)
                except BaseException:
                    self._offsets = {}
                    await self.close()
                    raise

    async def close(self) -> None:
        await self._judging.close()
        await self._reader.close()

    async def _read(self, since: int, unjudged: int) -> None:
        known, reader, began = self.known, self._reader, now_ms()
        judged = await self._judging.look(unjudged) if unjudged > known.judged else known.judged
        partitions = await reader.partitions(self._topics.alerts.name)
        causes, offsets, first = known.causes, self._offsets, known.since
        is_stale = began - known.as_of > max(_CLOCK_SKEW_MS, causes.longest_grace)
        if since < first or is_stale or offsets.keys() != set(partitions):
            # The table is read before the log, so a cause that changes meanwhile is in the log.
            causes, first = Causes(self._shared.config.inhibit), since - _CLOCK_SKEW_MS
            for value in (await reader.table(self._topics.open_alerts.name)).values():
                self._take(causes, value, 0)
            offsets = await reader.at_time(partitions, first - causes.longest_grace)
        elif min(since, began - HOUR_MS) > first + HOUR_MS:
            causes.forget(first := min(since, began - HOUR_MS))
        ends = await reader.ends(partitions)
        async for _, records in reader.read(offsets, ends):
            advance()
            for record in records:
                self._take(causes, record.value or b"", record.timestamp)
        self._offsets = ends
        known.causes, known.since, known.as_of, known.judged = causes, first, began, judged

    def _take(self, causes: Causes, value: bytes, written: int) -> None:
        with suppress(ValueError, TypeError, RecursionError):
            if isinstance(alert := from_json(value), Alert):
                causes.take(self._shared.identities.output(alert), written)


class _Judging:
    """Finds a time by which all that had reached Kafka has been routed and judged.

    A cause may be late because its partition has lost its worker, or has a backlog.
    """

    def __init__(self, config: Config, reader: Reader) -> None:
        topics = Topics(config)
        self._reader = reader
        read = {name for feed in config.feeds.values() for name in feed.from_}
        sources = (source for name, source in config.sources.items() if name in read)
        inputs = {source.topic for source in sources if isinstance(source, KafkaSource)}
        self._stages = [("route", [topics.raw.name, *inputs]), ("rules", [topics.readings.name])]
        self._progress = GroupProgress(config)
        self._judged = self._began = 0
        self._stage = 0  # The one that has yet to reach `_ends`.
        self._ends: Offsets | None = None

    async def look(self, wanted: int) -> int:
        while self._judged < wanted <= now_ms():
            stage, topics = self._stages[self._stage]
            if self._ends is None:
                self._began = self._began if self._stage else now_ms()
                self._ends = await self._reader.ends(await self._reader.partitions(*topics))
            done = await self._progress.of(stage)
            if any(done.get(tp, 0) < end for tp, end in self._ends.items()):
                break
            self._ends, self._stage = None, (self._stage + 1) % len(self._stages)
            self._judged = self._judged if self._stage else self._began
        return self._judged

    async def close(self) -> None:
        self._ends = None
        await self._progress.close()
