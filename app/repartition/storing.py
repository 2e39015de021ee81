"""Writes the beginning and the end of a repartition, each in a transaction."""

from collections.abc import Mapping, Sequence

from aiokafka import TopicPartition

from app.repartition.states import TaskState
from clients import kafka
from clients.kafka.layout import read_layout
from clients.kafka.outbox import Destination, Destinations, Outbox
from clients.kafka.reader import open_reader
from models.config import Config
from models.faults import UserError
from models.history import DEPLOYMENT, Deployment
from models.layout import REPARTITION, REPARTITION_KEY, Repartition
from models.topics import Large, Topics, repartition_id

_TRANSACTION_MS = 600_000  # Kafka allows a quarter of an hour by default.


class RepartitionWriter:
    """One run's producer. A later run fences it, and undoes any transaction that it left open."""

    def __init__(self, config: Config) -> None:
        self._config, self._topics = config, Topics(config)
        self._run = ""
        self._producer = kafka.new_producer(
            config.kafka,
            transactional_id=repartition_id(config),
            transaction_timeout_ms=_TRANSACTION_MS,
        )

    async def open(self) -> None:
        await kafka.start(self._producer, self._config.kafka)

    async def close(self) -> None:
        await kafka.stop(self._producer)

    async def begin(self, plan: Repartition) -> None:
        self._run = plan.run
        await self._commit(await self._outbox(), REPARTITION.encode(plan))

    async def confirm(self) -> None:
        stored = (await read_layout(self._config)).repartition
        if stored is None or stored.run != self._run:
            raise UserError("another `headwater repartition` has taken over from this one")

    async def end(self) -> None:
        """Without having moved anything."""
        await self._commit(await self._outbox(), None)

    async def finish(
        self,
        moved: Mapping[str, tuple[Sequence[TaskState], Sequence[TaskState]]],
        deployments: Sequence[Deployment],
    ) -> int:
        """`moved` has each state topic's tasks, before and after. Returns the records of those."""
        configs = [self._topics.configs.name] if deployments else []
        outbox, written = await self._outbox(*moved, *configs), 0
        for topic, (before, after) in moved.items():
            for number, state in enumerate(after):
                then = before[number] if number < len(before) else TaskState()
                if changes := list(state.changes_from(then)):
                    stored = then.changes_from(TaskState())
                    outbox.note_stored(TopicPartition(topic, number), stored)
                    outbox.add(topic, number, changes)
                    written += len(changes)
        for each in deployments:
            key = f"{each.time}/{each.fingerprint}/repartition".encode()
            outbox.add(self._topics.configs.name, 0, [(key, DEPLOYMENT.encode(each))])
        await self._commit(outbox, None)
        return written

    async def _outbox(self, *others: str) -> Outbox:
        tables = [self._topics.layout.name, *others]
        limits = await kafka.record_limits(self._config.kafka, tables)
        found = {name: Destination(1, it, Large.IN_PARTS, True) for name, it in limits.items()}
        return Outbox(Destinations(found))

    async def _commit(self, outbox: Outbox, plan: bytes | None) -> None:
        outbox.add(self._topics.layout.name, 0, [(REPARTITION_KEY, plan)])
        await self._producer.client.force_metadata_update()  # It must know the new partitions.
        await self._producer.begin_transaction()
        await outbox.send(self._producer)
        await self._producer.commit_transaction()
        async with open_reader(self._config.kafka) as reader:
            await reader.settle(outbox.batches)
