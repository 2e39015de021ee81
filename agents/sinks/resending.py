"""Sends a notify sink's owed messages to the targets that missed them, and reports those."""

import time
from collections.abc import Callable

from agents.sinks.hosting import DeliveryTally
from agents.sinks.interface import Event, Refused, Unavailable
from agents.sinks.letters import for_target
from agents.sinks.notify import NotifyWriter
from agents.sinks.owed import MOST_MESSAGES, OWED_TABLE, Owed, OwedMessages, TargetQueue
from agents.sinks.retrying import RetryingWriter
from agents.sinks.targets import TargetFailure, TargetResults
from clients.activity import patience
from models.problems import SINK_FAILING, Problem

_TURN_S = 1.0  # New alerts wait no longer than this, and one attempt.


class Resender:
    """Retries one task's notifications at the targets that missed them."""

    def __init__(
        self,
        writer: NotifyWriter,
        retrier: RetryingWriter,
        progress: DeliveryTally,
        route: Callable[[Event], tuple[NotifyWriter, RetryingWriter]] | None = None,
    ) -> None:
        """With `route`, each event has the writer and the retrier of its own address."""
        self.owed = progress.task.share(OWED_TABLE, lambda _: OwedMessages())
        self._route = route or (lambda _: (writer, retrier))
        self._retrier = retrier
        self._progress = progress
        self._scope = f"sink/{retrier.name}/targets/{progress.task.partition}"

    async def resend(self) -> None:
        ends = time.monotonic() + _TURN_S
        for queue in sorted(self.owed.targets.values(), key=lambda queue: queue.due_at):
            while len(queue.messages) > MOST_MESSAGES:
                self._give_up(queue.messages[0], queue.failure)
            while queue.messages and queue.due_at <= time.monotonic() < ends:
                await self._try(queue, queue.next_message())
        queues = self.owed.targets.items()
        problems = [self._problem(t, q.failure, q.messages) for t, q in queues if q.failure]
        self._retrier.reporter.hold(self._scope, problems)

    def close(self) -> None:
        self._retrier.reporter.hold(self._scope, [])

    async def _try(self, queue: TargetQueue, owed: Owed) -> None:
        outcome = await self._send(owed, queue)
        if outcome.is_empty:
            self._give_up(owed, TargetFailure("", Unavailable("the url no longer has its target")))
        elif not (failure := outcome.failures.get(owed.target)):
            self.owed.remove(owed)
            self.owed.add(owed.events, outcome)  # A whole service may now have only some.
            queue.works, queue.failures = any(each.refused for each in queue.messages), 0
        elif isinstance(failure.error, Refused) and owed.refused and queue.works:
            self._give_up(owed, failure)
            queue.works = any(each.refused for each in queue.messages)
        else:
            queue.failure, owed.refused = failure, isinstance(failure.error, Refused)
            queue.back_off(time.monotonic())

    async def _send(self, owed: Owed, queue: TargetQueue) -> TargetResults:
        others = self.owed.targets.keys() - {owed.target}
        try:
            async with patience(self._retrier.timeout_s):
                writer, _ = self._route(owed.events[0])
                return await writer.send(owed.events, owed.target, others)
        except TimeoutError:
            name = queue.failure.name if queue.failure else "a target"
            return TargetResults(
                failures={owed.target: TargetFailure(name, Unavailable("it gave no answer"))}
            )

    def _give_up(self, owed: Owed, failure: TargetFailure | None) -> None:
        self.owed.remove(owed)
        error = failure.error if failure else Unavailable("its target did not take it")
        for event in owed.events:
            _, retrier = self._route(event)
            letter = retrier.dead_letter(event, error)
            self._progress.count([event], for_target(letter, owed.target))
        self._progress.release()

    def _problem(self, target: str, failure: TargetFailure, messages: list[Owed]) -> Problem:
        event = messages[0].events[0]
        sink, (_, retrier) = self._retrier.name, self._route(event)
        reason = retrier.redact(str(failure.error))
        is_a_rows = event.to or retrier is not self._retrier  # A redriven letter has no `to`.
        place = "the lookup" if is_a_rows else "the sink's url"
        name = f"a target in the address for {event.key}" if is_a_rows else failure.name
        return Problem(
            rule=SINK_FAILING,
            key=sink,
            cause=target,
            what=f"sink {sink} cannot reach {name}, but reaches the others: {reason}",
            remedy=f"mend that target, or take it out of {place}",
            labels={"sink": sink},
            count=len(messages),
            unit="waiting message",
        )
