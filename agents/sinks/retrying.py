"""Gets events into a sink: batching, time-outs, retries, back-off and finding what it refuses."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from agents.sinks.failing import Failing, Troubled
from agents.sinks.interface import (
    AlreadyStored,
    Event,
    NothingSent,
    Refused,
    Rewound,
    Sink,
    Unavailable,
    Unsendable,
)
from agents.sinks.letters import dead_letter, is_about_sink
from agents.sinks.refusals import FIRST_PAUSE_S, LONGEST_PAUSE_S, Refusals
from agents.sinks.secrets import Redactor
from clients.activity import advance, loop_clock, patience
from clients.retries import back_off
from models.faults import UserError
from models.outputs import Dead
from models.problems import Reporter
from models.times import now_ms

T = TypeVar("T")
Runs = AsyncIterator[tuple[Sequence[Event], Dead | None]]

LONGEST_RETRY_AFTER_S = 3600.0
HANGING_S = 5.0  # An attempt is a problem from then on. The health stage waits to see if it lasts.
_LONGEST_TIMEOUT_S = 3600.0
_ROUND_S = 2.0
_ROUNDS_ALONE = 3  # After these, the other workers are asked how they fare.


class TimedOut(UserError):
    """An attempt had no answer, and was given up."""


class RetryingWriter:
    """Writes batches to a sink, retrying through outages and isolating refused events.

    There is one for each sink in a worker, so that all its partitions back off together.
    """

    def __init__(
        self,
        name: str,
        redact: Redactor,
        reporter: Reporter | None = None,
        tasks: Callable[[], Iterable[Troubled]] = tuple,
        accepted_elsewhere: Callable[[], float] = float,
        timeout_s: float = 75,
        accepted: dict[str, int] | None = None,
        address: tuple[str, str] | None = None,
    ) -> None:
        """`accepted_elsewhere` gives a time after which another worker had a record accepted.

        In `accepted`, this worker notes such a time for the others. `address` is as for `Failing`.
        """
        self.name = name
        self.redact = redact
        self.reporter = reporter or Reporter()
        self.timeout_s = timeout_s
        self._failing = Failing(name, self.reporter, tasks, address)
        self._accepted_elsewhere = accepted_elsewhere
        self._accepted = {} if accepted is None else accepted
        self._accepted_at = 0.0
        self._attempt_began_ms = 0
        self._timeouts_s: dict[str, float] = {}  # By action, so that a slow one ends at last.
        self._not_before = 0.0
        self._failures = 0

    async def deliver(self, sink: Sink, events: Sequence[Event], task: Troubled) -> Runs:
        """As `offer`, but it waits out a run of refusals, with only these events to probe with."""
        refusals, rest = Refusals(), events

        def waiting() -> list[Event]:
            return list(rest)

        try:
            while rest:
                async for run, dead in self.offer(sink, rest, task, refusals, waiting):
                    rest = rest[len(run) :]
                    yield run, dead
                if rest:
                    await asyncio.sleep(FIRST_PAUSE_S)
        finally:
            self.forget(refusals, task)

    async def offer(
        self,
        sink: Sink,
        events: Sequence[Event],
        task: Troubled,
        refusals: Refusals,
        waiting: Callable[[], Sequence[Event]],
    ) -> Runs:
        """Yield each run of events once it is stored, and each refused one with its dead letter.

        They come in order, and the sink is not written to while the caller has one in hand. It
        ends early in a run of refusals: offer the rest again later, from `refusals.head`.
        `waiting` gives the head and all that could be probed with.
        """
        if refusals.head and not (refusals.is_due(time.time()) or self._works(refusals)):
            return
        at, halves = 0, [1] if refusals.head else []
        while at < len(events):
            halves = [end for end in halves if end > at]
            run = refusals.until_stored(events[at : halves[-1] if halves else at + sink.batch_size])
            run, dead = run if sink.takes_columns else list(run), None
            if not run:
                refusals.passed(events[at])
                run = [events[at]]
            elif not (refusal := await self._write(sink, run, task)):
                refusals.stored(run)
            elif len(run) > 1:
                halves += [at + len(run), at + len(run) // 2]
                continue
            elif self._is_final(run[0], refusal, refusals):
                dead = self.dead_letter(run[0], refusal)
            else:
                refusals.refused(run[0], time.time(), self._accepted_at)
                if await self._probe(sink, task, refusals, waiting(), refusal):
                    continue
                return
            if refusals.head:
                refusals.end_wait()
            self._failing.not_refused(task, refusals)
            at += len(run)
            yield run, dead

    def forget(self, refusals: Refusals, task: Troubled) -> None:
        """That queue is empty, or gone."""
        refusals.reset()
        self._failing.not_refused(task, refusals)

    async def insist(
        self,
        task: Troubled,
        action: Callable[..., Awaitable[T]],
        *arguments: object,
        restart_on_timeout: bool = False,
    ) -> T:
        """Try until the sink answers, however long that takes."""
        try:
            while True:
                if (wait_s := self._not_before - time.monotonic()) > 0:
                    await asyncio.sleep(wait_s)
                    continue
                try:
                    result = await self._attempt(task, action, arguments)
                except NothingSent:
                    raise
                except (Refused, Rewound):
                    self._recovered(task)
                    raise
                except Exception as error:
                    self._back_off(task, error)
                    if restart_on_timeout and isinstance(error, TimedOut):
                        raise
                else:
                    self._recovered(task)
                    return result
        finally:
            self._failing.abandoned(task)

    def is_probe(self, event: Event) -> bool:
        """Whether it tells of this sink's present outage, whose end only an attempt can show."""
        return self._failing.has_outage and is_about_sink(event, self.name)

    def dead_letter(self, event: Event, refusal: Exception) -> Dead:
        return dead_letter(self.name, event, self.redact(str(refusal)) or "refused")

    async def _write(self, sink: Sink, run: Sequence[Event], task: Troubled) -> Refused | None:
        try:
            await self.insist(task, sink.write, run, restart_on_timeout=sink.restarts_on_timeout)
        except Refused as refusal:
            return refusal
        except AlreadyStored:
            self._recovered(task)
        except NothingSent:
            advance()
        else:
            self._note_acceptance()
        return None

    def _note_acceptance(self) -> None:
        """The answer may have been read long after it came, so others are told when we asked."""
        self._accepted_at, self._accepted[self.name] = time.time(), self._attempt_began_ms
        self._failing.works()

    def _is_final(self, event: Event, refusal: Refused, refusals: Refusals) -> bool:
        # Were a sink to wait behind the alert that it failed, that would raise the next one.
        needs_no_proof = event.letter or is_about_sink(event, self.name)
        return bool(needs_no_proof) or isinstance(refusal, Unsendable) or refusals.is_final(event)

    async def _probe(
        self,
        sink: Sink,
        task: Troubled,
        refusals: Refusals,
        waiting: Sequence[Event],
        refusal: Refused,
    ) -> bool:
        """One round. True once it is known that the head's refusal is the record's own fault."""
        if refusals.is_stray(waiting) and not self._failing.is_refused_elsewhere(refusals):
            proven = refusals.has_waited_for_company(time.time())
        else:
            proven = False
            if refusals.rounds:
                self._failing.refused(task, refusals, self.redact(str(refusal)), waiting)
        if proven or self._works(refusals) or await self._try_later(sink, task, refusals, waiting):
            refusals.make_final(waiting)
            if not proven:
                self._failing.works()
            return True
        refusals.end_round(waiting, time.time())
        return False

    def _works(self, refusals: Refusals) -> bool:
        """Whether the sink has accepted a record of another queue since this one began to wait."""
        if self._accepted_at > refusals.since:
            return True
        return refusals.rounds >= _ROUNDS_ALONE and self._accepted_elsewhere() > refusals.since

    async def _try_later(
        self, sink: Sink, task: Troubled, refusals: Refusals, waiting: Sequence[Event]
    ) -> bool:
        ends = time.monotonic() + _ROUND_S
        for event in refusals.probes(waiting, time.time()):
            try:
                if await self.insist(task, sink.write_ahead, event):
                    refusals.stored_ahead(event)
            except (Refused, NothingSent):
                refusals.tried(event)
            else:
                self._note_acceptance()
                return True
            if time.monotonic() > ends:
                break
        return False

    async def _attempt(
        self, task: Troubled, action: Callable[..., Awaitable[T]], arguments: Sequence[object]
    ) -> T:
        name, began = getattr(action, "__name__", ""), loop_clock.now()
        self._attempt_began_ms = now_ms()
        timeout_s = max(self.timeout_s, self._timeouts_s.get(name, 0))
        hanging = asyncio.get_running_loop().call_later(HANGING_S, self._failing.hanging, task)
        try:
            async with patience(timeout_s):
                result = await action(*arguments)
        except TimeoutError:
            if loop_clock.now() - began < timeout_s:  # It is the sink's own.
                raise
            self._timeouts_s[name] = min(2 * timeout_s, max(timeout_s, _LONGEST_TIMEOUT_S))
            raise TimedOut(f"an attempt had no answer within {timeout_s:.0f} s") from None
        finally:
            hanging.cancel()
        self._timeouts_s[name] = 2 * (loop_clock.now() - began)
        return result

    def _back_off(self, task: Troubled, error: Exception) -> None:
        asked_s = error.retry_after_s if isinstance(error, Unavailable) else 0
        self._failures += 1
        pause_s = back_off(self._failures, FIRST_PAUSE_S, LONGEST_PAUSE_S)
        self._not_before = time.monotonic() + max(pause_s, min(asked_s, LONGEST_RETRY_AFTER_S))
        worded = isinstance(error, Unavailable | UserError) and str(error)
        self._failing.outage(task, self.redact(worded or f"{type(error).__name__}: {error}"))

    def _recovered(self, task: Troubled) -> None:
        advance()
        self._failures = 0
        self._failing.outage(task, None)
