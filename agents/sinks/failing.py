"""What is wrong with one sink in this worker, as `sink_failing`, in the status and in the log."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from agents.sinks.interface import Event
from clients.retries import Trouble
from models.outputs import stable_id
from models.problems import ADDRESSES, MAX_EXAMPLES, SINK_FAILING, Problem, Reporter

_RESTART_S = 30  # Time for a task that was thrown away to open again and meet the same outage.
# One device's refusals can follow each other so closely that no report would fall between them.
_WORKS_FOR_S = 5


class Troubled(Protocol):
    """Whatever shows an outage in the status."""

    problem: str | None


class Failing:
    """Tracks why a sink cannot deliver, and reports that as `sink_failing`.

    An outage is the whole sink's. A run of refusals belongs to one of its queues.
    """

    def __init__(
        self,
        sink: str,
        reporter: Reporter,
        tasks: Callable[[], Iterable[Troubled]],
        address: tuple[str, str] | None = None,
    ) -> None:
        """With a sealed `address` and its row's key, it is about that one of the sink's alone."""
        self._scope = f"sink/{sink}/to/{stable_id(address[0])}" if address else f"sink/{sink}"
        self._row = address[1] if address else None
        self._sink = sink
        self._reporter = reporter
        self._tasks = tasks
        self._outage: str | None = None
        self._refusals: dict[object, tuple[str, int, tuple[str, ...]]] = {}
        self._works_until = 0.0
        self._expiry: asyncio.TimerHandle | None = None
        subject = f"sink {sink}, for {self._row!r}" if address else f"sink {sink}"
        self._log = Trouble(subject, "writing again")

    @property
    def has_outage(self) -> bool:
        return self._outage is not None

    def is_refused_elsewhere(self, queue: object) -> bool:
        return bool(self._refusals.keys() - {queue})

    def outage(self, task: Troubled, reason: str | None) -> None:
        """None ends it."""
        if self._expiry:
            self._expiry.cancel()
        if reason or self._outage:
            self._outage, self._expiry = reason, None
            self._show(task)

    def works(self) -> None:
        """The sink has just been seen to accept a record."""
        self._works_until = time.monotonic() + _WORKS_FOR_S

    def hanging(self, task: Troubled) -> None:
        self.outage(task, self._outage or "an attempt has had no answer")

    def abandoned(self, task: Troubled) -> None:
        """The task has ended in the middle of an outage, and may be another worker's now."""
        if self._outage and not self._expiry:
            self._expiry = asyncio.get_running_loop().call_later(
                _RESTART_S, self.outage, task, None
            )

    def refused(self, task: Troubled, queue: object, reason: str, waiting: Sequence[Event]) -> None:
        keys = tuple(dict.fromkeys(event.key for event in waiting[:MAX_EXAMPLES]))
        self._refusals[queue] = reason, len(waiting), keys
        self._show(task)

    def not_refused(self, task: Troubled, queue: object) -> None:
        if self._refusals.pop(queue, None):
            self._show(task)

    def _show(self, task: Troubled) -> None:
        reasons = [reason for reason, _, _ in self._refusals.values()]
        reason = self._outage or (reasons[0] if reasons else None)
        # A worker's tasks take turns at a sink, so the others are waiting for it too.
        for each in (task, *self._tasks()):
            each.problem = reason
        is_failing = self._outage or time.monotonic() >= self._works_until
        problems = [self._problem(reason)] if reason and is_failing else []
        self._reporter.hold(self._scope, problems)
        if reason:
            self._log.set(f"it is held up, and will keep trying: {reason}")
        else:
            self._log.clear()

    def _problem(self, reason: str) -> Problem:
        if self._row is not None:
            return Problem(
                rule=SINK_FAILING,
                key=self._sink,
                cause=ADDRESSES,
                what=f"sink {self._sink} cannot reach the address of {self._row}: {reason}",
                remedy="mend the receiver, or that row of the lookup; only its own messages wait",
                labels={"sink": self._sink},
                count=1,
                unit="row",
                examples=(self._row,),
            )
        refusals = [] if self._outage else self._refusals.values()
        state = "has all its records refused" if refusals else "cannot deliver"
        return Problem(
            rule=SINK_FAILING,
            key=self._sink,
            what=f"sink {self._sink} {state}: {reason}",
            remedy="mend the receiver or the sink's settings; its records wait in Kafka",
            labels={"sink": self._sink},
            count=sum(count for _, count, _ in refusals),
            unit="waiting record",
            examples=tuple(key for _, _, keys in refusals for key in keys),
        )
