"""Reports what a source has found to be lost before it could read it, as `data_lost`.

A source finds a loss only once, as it moves its cursors past it. So the loss is stored in the same
commit as those cursors, and is held from there for an hour, through restarts. Merely noted, it
would be forgotten by an edge that was killed before its next heartbeat.
"""

import asyncio
from typing import NamedTuple, Self

from msgspec import msgpack
from msgspec.structs import replace

from edge import log
from edge.line import SourcePort
from models.problems import DATA_LOST, Problem
from models.times import HOUR_MS

_CURSOR = "lost"
_AFTER_A_START_MS = 60_000  # At least, so that some heartbeat carries it.


class SourceLoss(NamedTuple):
    """Data that was gone before a source could read it, worded for a `data_lost` alert."""

    cause: str
    what: str  # Completes "source S on edge E ...".
    remedy: str
    unit: str = "time"
    amount: int = 1
    example: str | None = None


class Losses:
    """One source's recent losses. They are reported while this is open as a context manager."""

    def __init__(self, line: SourcePort) -> None:
        self._line = line
        stored = msgpack.decode(line.cursors.get(_CURSOR, msgpack.encode([])), type=list[Problem])
        # What was lost under another `edge.id` is that edge's, and ends when it is retired.
        self._by_cause = {it.cause: it for it in stored if it.values.get("edge") == line.edge}
        self._expiry: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        if self._by_cause:
            age = self._line.now() - max(problem.last for problem in self._by_cause.values())
            self._hold(min(HOUR_MS, max(HOUR_MS - age, _AFTER_A_START_MS)))
        return self

    def __exit__(self, *_: object) -> None:
        if self._expiry:
            self._expiry.cancel()

    def add(self, loss: SourceLoss) -> dict[str, bytes | None]:
        """Returns the cursor to store with those that move past the loss."""
        line = self._line
        now = line.now()
        problem = Problem(
            rule=DATA_LOST,
            key=f"{line.edge}/{line.name}",
            cause=loss.cause,
            what=f"source {line.name} on edge {line.edge} {loss.what}",
            remedy=loss.remedy,
            labels={"source": line.name},
            count=loss.amount,
            unit=loss.unit,
            examples=(loss.example,) if loss.example else (),
            values={"edge": line.edge, "source": line.name},
            since=now,
            at_once=True,
        )
        if known := self._by_cause.get(loss.cause):
            problem = known.plus(problem)
        else:
            log.error("%s", problem.message)
        self._by_cause[loss.cause] = replace(problem, last=now)
        self._hold(HOUR_MS)
        return {_CURSOR: msgpack.encode(list(self._by_cause.values()))}

    def _hold(self, for_ms: int) -> None:
        self._report()
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(for_ms / 1000, self._forget)

    def _forget(self) -> None:
        self._by_cause.clear()
        self._report()
        self._line.put([], {_CURSOR: None})

    def _report(self) -> None:
        self._line.reporter.hold(f"lost/{self._line.name}", self._by_cause.values())
