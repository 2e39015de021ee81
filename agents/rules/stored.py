"""Reads one partition's history from NAME.readings, for rules that are being rebuilt."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, suppress
from typing import NamedTuple

from aiokafka import TopicPartition

from clients.kafka.merged import in_order_of_writing
from clients.kafka.reader import Offsets, Reader
from feeds.plans.conforming import Conformer
from models.history import Deployment
from models.kafka_record import KafkaRecord
from models.packs import Pack
from models.stored_packs import PACK
from models.versioned import UnreadableRecord
from rules.rebuilding.reach import MARGIN_MS
from rules.sequencer import Released, Sequencer
from rules.state import NEVER

_SURELY_LATER_MS = 600_000  # Whatever the workers' clocks say.


class HistoryStart(NamedTuple):
    """Where a pass over history begins."""

    regrouped: Offsets  # In every partition, if it begins before the rules were served.
    own: int
    whole_from: int
    is_all: bool  # Kafka has nothing earlier.


class StoredPacks:
    """The packs of NAME.readings, as today's config would have made them."""

    def __init__(
        self,
        reader: Reader,
        own: TopicPartition,
        served: Deployment | None,
        conformer: Conformer,
        on_read: Callable[[int], None],
    ) -> None:
        """`served` is the deployment since which packs are placed as the rules need, if not always.

        `on_read` is told how many offsets further each read has come.
        """
        self.cut: Offsets = {}  # From here on, each partition's own packs serve the rules.
        self._reader, self._own, self._served = reader, own, served
        self._conformer, self._on_read = conformer, on_read

    async def stretch(self, time: int) -> HistoryStart:
        reader, own = self._reader, self._own
        if self._served:
            self.cut = await self._beginning_of(self._served)
        is_regrouped = self._served is not None and time < self._served.time
        partitions = list(self.cut) if is_regrouped else [own]
        kept, starts = await reader.starts(partitions), await reader.at_time(partitions, time)
        is_all = starts == kept and (is_regrouped or not self.cut)
        if is_all:
            firsts = await reader.first_times([tp for tp, first in kept.items() if first])
            time = max(firsts.values(), default=max(time, 0) if any(kept.values()) else NEVER)
        whole_from = NEVER if time == NEVER else time + MARGIN_MS
        first = max(starts[own], self.cut.get(own, 0))
        return HistoryStart(starts if is_regrouped else {}, first, whole_from, is_all)

    async def _beginning_of(self, deployment: Deployment) -> Offsets:
        """Its own offsets are too high where the topic has since been made anew."""
        partitions = await self._reader.partitions(self._own.topic)
        ends = await self._reader.log_ends(partitions)
        later = await self._reader.offsets(partitions, deployment.time + _SURELY_LATER_MS)
        return {
            tp: min(deployment.start_in(tp.partition), later.get(tp, end))
            for tp, end in ends.items()
        }

    async def regrouped(self, starts: Offsets) -> AsyncGenerator[tuple[int, int, Pack]]:
        """Each with its partition, and when it was written."""
        reached = dict(starts)
        async with aclosing(in_order_of_writing(self._reader, starts, self.cut)) as stream:
            async for stretches in stream:
                for tp, chunk, start, end in stretches:
                    for record in chunk[start:end]:
                        for pack in self.decoded(record.value, record.offset, tp.partition):
                            yield tp.partition, record.timestamp, pack
                    self._on_read(chunk[end - 1].offset + 1 - reached[tp])
                    reached[tp] = chunk[end - 1].offset + 1

    async def records(self, start: int, end: int) -> AsyncGenerator[KafkaRecord]:
        """Of the partition itself."""
        own = self._own
        start = max(start, (await self._reader.starts([own]))[own])
        async with aclosing(self._reader.read({own: start}, {own: end})) as chunks:
            async for _, chunk in chunks:
                for record in chunk:
                    yield record
                self._on_read(chunk[-1].offset + 1 - start)
                start = chunk[-1].offset + 1

    async def in_order(
        self, start: int, end: int, wanted: Callable[[int], bool]
    ) -> AsyncGenerator[Released]:
        """The partition's packs at the `wanted` offsets, in the order in which rules take them."""
        order = Sequencer()
        async with aclosing(self.records(start, end)) as records:
            async for record in records:
                if wanted(record.offset):
                    for released in order.take(record.key, record.value or b"", record.offset):
                        yield released
        for released in order.release(everything=True):
            yield released

    def decoded(self, stored: bytes | None, offset: int, partition: int) -> Iterator[Pack]:
        """Nothing for a record that is no pack, which became a dead letter in its day."""
        with suppress(UnreadableRecord):
            yield self._conformer.pack(PACK.decode(stored or b""), partition, offset)
