"""What a sink reads from Kafka outside its task's own stream."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress

from aiokafka import TopicPartition

from agents.sinks.letters import source_of
from clients.activity import advance
from clients.cancelling import cancel
from clients.kafka.follower import Follower
from clients.kafka.reader import open_reader
from models.config import Config
from models.kafka_record import KafkaRecord
from models.outputs import Dead, from_json
from models.status import WORKER_STATUS
from models.topics import Topics
from models.versioned import UnreadableRecord

_CLOCK_SKEW_S = 2


class SideReader:
    """Reads Kafka for the sinks outside their consumer groups, as for a refill or a redrive.

    There is one for all of a worker's sinks. It follows a topic from the first need of it.
    """

    def __init__(self, config: Config) -> None:
        self._kafka = config.kafka
        self._topics = Topics(config)
        self._following: dict[str, asyncio.Task[None]] = {}
        self._redrive_ends: dict[bytes, int] = {}
        self._accepted: dict[bytes, dict[str, int]] = {}  # By worker, from its last report.

    async def bounds(self, tp: TopicPartition) -> tuple[int, int]:
        """Its first offset, and the one past its last."""
        async with open_reader(self._kafka) as reader:
            return (await reader.starts([tp]))[tp], (await reader.ends([tp]))[tp]

    async def records(
        self, tp: TopicPartition, start: int, end: int
    ) -> AsyncGenerator[Sequence[KafkaRecord]]:
        """Those from `start` up to `end` that Kafka still has."""
        async with open_reader(self._kafka) as reader:
            start = max(start, (await reader.starts([tp]))[tp])
            async for _, chunk in reader.read({tp: start}, {tp: end}, most_records=100):
                advance()
                yield chunk

    async def dead_ids(self, names: Sequence[str]) -> set[str]:
        keys, ids = {source_of(name).encode() for name in names}, set()
        async with open_reader(self._kafka) as reader:
            partitions = await reader.partitions(self._topics.dead.name)
            starts, ends = await reader.starts(partitions), await reader.ends(partitions)
            async for _, chunk in reader.read(starts, ends):
                advance()
                for record in (record for record in chunk if record.key in keys):
                    with suppress(ValueError, TypeError):
                        if isinstance(letter := from_json(record.value or b""), Dead):
                            ids.add(letter.id)
        return ids

    def redrive_end(self, names: Sequence[str]) -> int:
        """The offset past the last request to redrive a letter to the sink of these names."""
        self._follow("redrives", Follower(self._kafka, self._topics.redrives, self._take_redrives))
        return max(self._redrive_ends.get(name.encode(), 0) for name in names)

    def accepted_elsewhere(self, sink: str, worker: str) -> float:
        """A time, in seconds, after which another worker had a record accepted by this sink."""
        self._follow("workers", Follower(self._kafka, self._topics.workers, self._take_reports))
        others = self._accepted.keys() - {worker.encode()}
        times = (self._accepted[other].get(sink, 0) for other in others)
        return max(times, default=0) / 1000 - _CLOCK_SKEW_S

    async def close(self) -> None:
        await cancel(self._following.values())

    def _follow(self, name: str, follower: Follower) -> None:
        if name not in self._following:
            self._following[name] = asyncio.create_task(follower.follow())
        elif self._following[name].done():
            self._following.pop(name).result()

    def _take_redrives(self, records: list[KafkaRecord]) -> None:
        self._redrive_ends.update((record.key or b"", record.offset + 1) for record in records)

    def _take_reports(self, records: list[KafkaRecord]) -> None:
        for record in records:
            with suppress(UnreadableRecord):
                status = WORKER_STATUS.decode(record.value or b"")
                self._accepted[record.key or b""] = status.accepted
