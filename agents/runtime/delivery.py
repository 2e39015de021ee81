"""A Faust agent that is handed batches, and turns an event that it fails into a dead letter."""

import asyncio
import logging
from collections.abc import Iterator
from typing import Any, NoReturn

import faust

from agents.runtime.actor import Actor, AgentFailed, Event
from agents.runtime.channels import BatchTopic, PendingSends, TopicChannel
from agents.runtime.failures import describe
from agents.runtime.losses import failed_event
from agents.runtime.stage import Stage
from agents.runtime.tables import PendingRows
from agents.runtime.task import Batch
from clients.kafka import KafkaUnavailable
from models.faults import UserError
from models.kafka_record import KafkaRecord

log = logging.getLogger("headwater")


class Agent(faust.Agent):
    """A Faust agent that a stage hands batches to.

    `concurrency` is how many tasks it serves at once. A task's events come one at a time.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._idle = [Actor(self) for _ in range(self.concurrency)]
        self._turn = asyncio.Semaphore(self.concurrency)
        self._last_problem = ""

    async def on_start(self) -> None:
        """Faust would start supervised actors of its own here."""

    async def on_stop(self) -> None:
        for actor in self._idle:
            await actor.stop()

    async def ask_nowait(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UserError("an agent cannot be asked for a reply; have it send to a topic")

    async def deliver(self, batch: Batch, stage: Stage) -> None:
        channel: Any = self.channel
        if not batch.records and not isinstance(channel, BatchTopic):
            return
        with batch.task.activity.queuing():
            await self._turn.acquire()
        actor, batch.task.agent = self._idle.pop(), self.name
        try:
            if isinstance(channel, BatchTopic):
                await actor.work(batch.task, iter([channel.batch_event(batch)]))
            else:
                await self._deliver_each(actor, channel, batch, stage)
        except AgentFailed as failure:
            raise failure.error from None
        finally:
            batch.task.agent = None
            self._idle.append(actor)
            self._turn.release()

    async def _deliver_each(
        self, actor: Actor, channel: TopicChannel, batch: Batch, stage: Stage
    ) -> None:
        record: KafkaRecord = batch.records[0]

        def decode() -> Iterator[Event]:
            nonlocal record
            for record in batch.records:
                try:
                    decoded = list(channel.events(batch, record))
                except Exception as error:
                    self._give_up(stage, batch, record, error)
                else:
                    yield from decoded

        events = decode()
        while True:
            try:
                await actor.work(batch.task, events)
                return
            except AgentFailed as failure:
                error, event = failure.error, failure.event
            # With no event in hand it failed in its set-up, and would fail every one.
            if event is None or isinstance(error, KafkaUnavailable | MemoryError):
                self._log_once(error, "it is started again")
                raise UserError(f"the agent {self.name} cannot run: {_kind_of(error)}") from error
            batch.task.local(PendingRows).discard()
            batch.task.local(PendingSends).sends.clear()
            self._give_up(stage, batch, record, error, channel.payload_of(event))
            self._log_once(error, "its event is a dead letter")

    def _give_up(
        self,
        stage: Stage,
        batch: Batch,
        record: KafkaRecord,
        error: BaseException,
        payload: bytes | None = None,
    ) -> None:
        stage.dead_letter(batch, record, f"agent:{self.name}", describe(error), payload)
        batch.task.reporter.note(failed_event(self.name, error))

    def _log_once(self, error: BaseException, outcome: str) -> None:
        if (kind := type(error).__name__) != self._last_problem:
            log.error("the agent %s failed; %s", self.name, outcome, exc_info=error)
        self._last_problem = kind


def _kind_of(error: BaseException) -> str:
    """Without a plugin's own text, which may hold a secret, since this reaches pagers."""
    return describe(error) if isinstance(error, KafkaUnavailable) else type(error).__name__
