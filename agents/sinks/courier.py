"""Gets events into a sink: batching, retries, back-off and finding what it refuses."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from agents.sinks.interface import Event, Refused, Sink, Unavailable
from agents.sinks.secrets import Redactor
from models.faults import UserError
from models.outputs import Dead, stable_id

T = TypeVar("T")

FIRST_PAUSE_S = 0.2
LONGEST_PAUSE_S = 10.0
LONGEST_RETRY_AFTER_S = 3600.0

log = logging.getLogger(__name__)


class Troubled(Protocol):
    """Whatever shows an outage in the status."""

    problem: str | None


class Courier:
    """One for each sink in a worker, so that all its partitions back off together."""

    def __init__(self, name: str, redact: Redactor) -> None:
        self.name = name
        self._redact = redact
        self._not_before = 0.0
        self._pause_s = FIRST_PAUSE_S
        self._problem: str | None = None

    async def deliver(
        self, sink: Sink, events: Sequence[Event], task: Troubled
    ) -> AsyncIterator[tuple[Sequence[Event], Dead | None]]:
        """Yield each run of events once it is stored, and each refused one with its dead letter.

        They come in order, and the sink is not written to while the caller has one in hand.
        """
        for start in range(0, len(events), sink.batch_size):
            untried = [events[start : start + sink.batch_size]]
            while untried:
                run = untried.pop()
                try:
                    await self.insist(task, sink.write, run)
                except Refused as refusal:
                    if len(run) == 1:
                        yield run, self.dead_letter(run[0], refusal)
                    else:
                        untried += [run[len(run) // 2 :], run[: len(run) // 2]]
                else:
                    yield run, None

    async def insist(
        self, task: Troubled, action: Callable[..., Awaitable[T]], *arguments: object
    ) -> T:
        """Try until it works or is refused, however long that takes."""
        while True:
            if (wait_s := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(wait_s)
                continue
            try:
                result = await action(*arguments)
            except Refused:
                self._recovered(task)
                raise
            except Exception as error:
                self._back_off(task, error)
            else:
                self._recovered(task)
                return result

    def dead_letter(self, event: Event, refusal: Refused) -> Dead:
        return Dead(
            source=f"sink:{self.name}",
            reason=self._redact(str(refusal)) or "refused",
            payload=event.json(),
            id=stable_id("sink", self.name, event.id),
            feed=None if event.output else event.reading.feed,
            received=event.written,
        )

    def _back_off(self, task: Troubled, error: Exception) -> None:
        asked_s = error.retry_after_s if isinstance(error, Unavailable) else 0
        pause_s = self._pause_s * random.uniform(0.75, 1)
        self._not_before = time.monotonic() + max(pause_s, min(asked_s, LONGEST_RETRY_AFTER_S))
        self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)
        worded = isinstance(error, Unavailable | UserError)
        problem = self._redact(str(error) if worded else f"{type(error).__name__}: {error}")
        if self._problem is None:
            log.warning("Sink %s is held up, and will keep trying: %s", self.name, problem)
        task.problem = self._problem = problem

    def _recovered(self, task: Troubled) -> None:
        if self._problem is not None:
            log.info("Sink %s is writing again", self.name)
        task.problem = self._problem = None
        self._pause_s = FIRST_PAUSE_S
