"""Gets events into a sink: batching, retries, back-off and finding what it refuses."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from agents.sinks.interface import Event, Refused, Sink, Unavailable
from agents.sinks.secrets import Redactor
from clients.retries import Trouble, back_off
from models.faults import UserError
from models.outputs import Dead, stable_id

T = TypeVar("T")

FIRST_PAUSE_S = 0.2
LONGEST_PAUSE_S = 10.0
LONGEST_RETRY_AFTER_S = 3600.0


class Troubled(Protocol):
    """Whatever shows an outage in the status."""

    problem: str | None


class Courier:
    """One for each sink in a worker, so that all its partitions back off together."""

    def __init__(self, name: str, redact: Redactor) -> None:
        self.name = name
        self._redact = redact
        self._not_before = 0.0
        self._failures = 0
        self._trouble = Trouble(f"sink {name}", "writing again")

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
        self._failures += 1
        pause_s = back_off(self._failures, FIRST_PAUSE_S, LONGEST_PAUSE_S)
        self._not_before = time.monotonic() + max(pause_s, min(asked_s, LONGEST_RETRY_AFTER_S))
        worded = isinstance(error, Unavailable | UserError)
        task.problem = self._redact(str(error) if worded else f"{type(error).__name__}: {error}")
        self._trouble.set(f"it is held up, and will keep trying: {task.problem}")

    def _recovered(self, task: Troubled) -> None:
        self._trouble.clear()
        task.problem, self._failures = None, 0
