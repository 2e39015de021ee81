"""Every key in an order that depends on its record, which is too slow to keep up as they change.

A few keys are surveyed for each request. Many are surveyed in the background, in short turns and
with rests between, and requests are meanwhile answered from the scan before.
"""

import asyncio
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from agents.runtime.turns import Turn
from app.dashboard.store.copies import Copy
from app.dashboard.store.order import Item, Order
from app.dashboard.store.requests import Loading, current_request, is_busy

R = TypeVar("R")

FEW_KEYS = 5_000
MANY_KEYS = 30_000  # A request waits for fewer, however slow the machine.
# So that a scan takes about 1% of a busy worker's time, and a tenth of an idle one's.
BUSY_REST, IDLE_REST = 75, 10
GRACE_S = 10.0
_MOST_KEPT = 4
_RUN = 500


@dataclass(slots=True)
class Scan(Generic[R]):
    """One pass that sorts every key by its record.

    It keeps the records that the order came from, so that a page of them is in that order.
    """

    as_of: float
    began: float = field(default_factory=time.monotonic)
    used_before_s: float = field(default_factory=time.process_time)
    spent_s: float = 0.0
    dearest_s: float = 0.0  # Of this and those before it: about what it takes when all changed.
    progress: float = 0.0
    order: Order = field(default_factory=Order)
    records: dict[str, R] = field(default_factory=dict)
    derived: dict[Hashable, Any] = field(default_factory=dict)  # For its users to keep things in.

    @property
    def is_due(self) -> bool:
        return self._rested_s > (
            self.dearest_s * BUSY_REST if is_busy() else self.spent_s * IDLE_REST
        )

    @property
    def is_too_old(self) -> bool:
        return self._rested_s > self.dearest_s * BUSY_REST * 1.5 + GRACE_S

    @property
    def _rested_s(self) -> float:
        """In CPU time when that is scarce, since a worker may have less than a whole core."""
        if is_busy():
            return time.process_time() - self.used_before_s
        return time.monotonic() - self.began


class Scans:
    """Runs the scans of one `Copy`, and keeps the last finished one under each name."""

    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        self._finished: dict[Hashable, Scan[Any]] = {}
        self._running: dict[Hashable, tuple[Scan[Any], asyncio.Task[None]]] = {}

    async def of(
        self,
        name: Hashable,
        keys: Order,
        record_of: Callable[[str], R | None],
        item_of: Callable[[str, R], Item | None],
    ) -> Scan[R]:
        """A key with no record or item is left out. One `name` must mean the same two functions."""
        request, last = current_request(), self._finished.get(name)
        if len(keys) <= FEW_KEYS or not request:
            last = Scan(self._copy.as_of)
            await self._take(name, last, keys.ids(), record_of, item_of)
            return last
        if name not in self._running and (not last or last.is_due):
            scan: Scan[R] = Scan(self._copy.as_of)
            taking = asyncio.create_task(self._take(name, scan, keys.ids(), record_of, item_of))
            taking.add_done_callback(lambda _: self._running.pop(name))
            self._running[name] = scan, taking
        if not last or last.is_too_old:
            last, taking = self._running[name]
            await asyncio.wait([taking], timeout=request.spare_s if len(keys) > MANY_KEYS else None)
            if not taking.done():
                raise Loading(f"going through {len(keys):,} keys", last.progress)
            taking.result()
        request.shows(last.as_of)
        return last

    async def _take(
        self,
        name: Hashable,
        scan: Scan[R],
        keys: list[str],
        record_of: Callable[[str], R | None],
        item_of: Callable[[str, R], Item | None],
    ) -> None:
        last: Scan[R] = self._finished.get(name) or Scan(scan.as_of)
        records, earlier_runs, turn = scan.records, iter(last.order.runs), Turn()
        for start in range(0, len(keys), _RUN):
            began, run = time.thread_time(), []
            # Keys keep their turn, so most of these were in the same run last time.
            earlier = {item[2]: item for item in next(earlier_runs, ())}
            for key in keys[start : start + _RUN]:
                if (record := record_of(key)) is None:
                    continue
                records[key] = record
                unchanged = key in earlier and record == last.records[key]
                if item := earlier[key] if unchanged else item_of(key, record):
                    run.append(item)
            scan.order.runs.append(tuple(sorted(run)))  # The collector can pass over a tuple.
            scan.spent_s += time.thread_time() - began
            scan.progress = start / len(keys)
            await turn.give_way()
        scan.dearest_s = max(scan.spent_s, last.dearest_s)
        self._finished.pop(name, None)
        self._finished[name] = scan
        if len(self._finished) > _MOST_KEPT:
            del self._finished[next(iter(self._finished))]
