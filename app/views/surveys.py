"""One value for every key, such as its place in an order, when working them all out is slow.

A few keys are surveyed for each request. Many are surveyed in the background, in short turns and
with rests between, and requests are meanwhile answered from the survey before.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from app.views.age import age_so_far, note_age
from app.views.paging import containing

R = TypeVar("R")
V = TypeVar("V")

FEW_KEYS = 5_000
REST_PER_S_SPENT = 25  # So that surveying takes 4% of the worker's time at most.
GRACE_S = 10.0
_MOST_KEPT = 4
_TURN_S = 0.01
_SLICE = 250


@dataclass(slots=True)
class Survey(Generic[R, V]):
    """With the records that the values came from, so that a page of them is in the right order."""

    began: float = field(default_factory=time.monotonic)
    behind_s: float = field(default_factory=age_so_far)  # The records' own age at that moment.
    spent_s: float = 0.0
    records: dict[str, R] = field(default_factory=dict)
    values: dict[str, V] = field(default_factory=dict)

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.began

    @property
    def rest_s(self) -> float:
        return self.spent_s * REST_PER_S_SPENT

    def of_keys_containing(self, text: str) -> list[V]:
        if not text:
            return list(self.values.values())
        return [self.values[key] for key in containing(text, self.values)]


class Surveys:
    def __init__(self) -> None:
        self._finished: dict[Hashable, Survey[Any, Any]] = {}
        self._running: dict[Hashable, asyncio.Task[Survey[Any, Any]]] = {}

    async def of(
        self,
        name: Hashable,
        keys: Collection[str],
        record_of: Callable[[str], R | None],
        value_of: Callable[[str, R], V],
    ) -> Survey[R, V]:
        """A key with no record is left out. The same `name` must mean the same two functions."""
        asked, last = time.monotonic(), self._finished.get(name)
        if len(keys) <= FEW_KEYS:
            return await self._take(name, list(keys), record_of, value_of)
        if name not in self._running and (last is None or last.age_s > last.rest_s):
            taking = asyncio.create_task(self._take(name, list(keys), record_of, value_of))
            taking.add_done_callback(lambda _: self._running.pop(name))
            self._running[name] = taking
        if last is None or last.age_s > 2 * last.rest_s + GRACE_S:
            last = await asyncio.shield(self._running[name])
        note_age(max(0.0, asked - last.began + last.behind_s))
        return last

    async def _take(
        self,
        name: Hashable,
        keys: list[str],
        record_of: Callable[[str], R | None],
        value_of: Callable[[str, R], V],
    ) -> Survey[R, V]:
        last: Survey[R, V] = self._finished.get(name) or Survey()
        survey: Survey[R, V] = Survey()
        turn_began = time.thread_time()
        for start in range(0, len(keys), _SLICE):
            for key in keys[start : start + _SLICE]:
                if (record := record_of(key)) is not None:
                    unchanged = record == last.records.get(key)
                    survey.values[key] = last.values[key] if unchanged else value_of(key, record)
                    survey.records[key] = record
            if (turn_s := time.thread_time() - turn_began) > _TURN_S:
                survey.spent_s += turn_s
                await asyncio.sleep(0)
                turn_began = time.thread_time()
        self._finished.pop(name, None)
        self._finished[name] = survey
        if len(self._finished) > _MOST_KEPT:
            del self._finished[next(iter(self._finished))]
        return survey
