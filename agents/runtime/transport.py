"""The Faust transport: its consumer runs our stages, and its producer serves all other sends."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from faust.transport import base
from mode import Service

from agents.runtime.stage import Stage
from clients import kafka
from clients.activity import loop_clock
from models.config.system import Kafka
from models.kafka_record import Headers
from models.status import HEALTH_STAGE

_HAND_OVER_S = 20


Step = Callable[[], Awaitable[None]]


class AppWork(Protocol):
    """What the app gives its consumer to run."""

    stages: dict[str, Stage]
    chores: list[Step]
    after_work: list[Step]

    async def prepare(self) -> None: ...


class Consumer(Service):
    """Runs the stages and the chores, in place of Faust's fetch loop."""

    def __init__(self, app: AppWork) -> None:
        super().__init__()
        self._app = app
        self._chores: list[asyncio.Future[Any]] = []
        self._running: list[asyncio.Task[None]] = []

    async def on_start(self) -> None:
        self._chores = [
            self.add_future(chore())
            for chore in [loop_clock.run, self._start_stages, *self._app.chores]
        ]

    async def _start_stages(self) -> None:
        await self._app.prepare()
        stages = self._app.stages.values()
        first = self._app.stages.get(HEALTH_STAGE) or next(iter(stages))
        self._running = [asyncio.create_task(stage.run(first)) for stage in stages]

    async def on_stop(self) -> None:
        for chore in self._chores:
            chore.cancel()
        for stage, running in zip(self._app.stages.values(), self._running, strict=False):
            stage.finish()
            if stage.problem:
                running.cancel()
        if self._running:
            await asyncio.wait(self._running, timeout=_HAND_OVER_S)
        for step in self._app.after_work:
            await step()

    def assignment(self) -> set[Any]:
        """Empty, so that Faust has no partitions of its own to wind down."""
        return set()


class FaustProducer(Service):
    """The producer for sends outside any transaction, which are at least once."""

    def __init__(self, settings: Kafka) -> None:
        super().__init__()
        self._settings = settings
        self._producer: Any = None
        self._connecting = asyncio.Lock()

    async def send_and_wait(
        self,
        topic: str,
        key: Any,
        value: Any,
        partition: int | None = None,
        headers: Headers | None = None,
        time_ms: int | None = None,
    ) -> Any:
        """Returns where the record was written."""
        async with self._connecting:
            if self._producer is None:
                starting = kafka.new_producer(self._settings)
                await kafka.start(starting, self._settings)
                self._producer = starting
        producer = self._producer
        try:
            async with asyncio.timeout(kafka.START_S):
                return await producer.send_and_wait(topic, value, key, partition, time_ms, headers)
        except kafka.OUTAGE:
            if self._producer is producer:
                await self.on_stop()
            raise

    async def flush(self) -> None:
        """Every send has already been waited for."""

    async def on_stop(self) -> None:
        if producer := self._producer:
            self._producer = None
            await kafka.stop(producer)


class FaustTransport(base.Transport):
    """Gives Faust our `Consumer` and `FaustProducer` in place of its own."""

    driver_version = "headwater"

    def create_consumer(self, callback: Any, **kwargs: Any) -> Any:
        app: Any = self.app
        return Consumer(app)

    def create_producer(self, **kwargs: Any) -> Any:
        app: Any = self.app
        return FaustProducer(app.shared.config.kafka)
