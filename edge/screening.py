"""Holds a source's messages while a model decides which of them its `edge_filter` wants.

Nothing is acknowledged until it has been judged and stored, and all leave in the order in which
they came. A file or a table waits for the model. A live source does not wait for long: what the
model has had no time for is sent unfiltered, and that is reported.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from itertools import compress, islice
from typing import NamedTuple

from feeds.batch_size import BatchSize
from models.raw import Message

LONGEST_WAIT_S = 5.0  # For a live message's turn.
LONGEST_TURN_S = 20.0
_TURN_S = 0.25
_MOST_BYTES = 4 * 2**20
_MESSAGE_OVERHEAD_BYTES = 200


class _Held(NamedTuple):
    """The messages of one `put`."""

    messages: Sequence[Message]
    release: Callable[[Sequence[Message]], None]  # Takes those that are wanted.
    size: int
    since: float


class Screen:
    """The queue between one source and the spool."""

    def __init__(
        self,
        judge: Callable[[Sequence[Message]], Awaitable[list[bool]]],
        is_live: Callable[[], bool],
        skipped: Callable[[int], None],
    ) -> None:
        """`skipped` is told how many messages are sent on without a verdict."""
        self._judge, self._is_live, self._skipped = judge, is_live, skipped
        self._held: deque[_Held] = deque()
        self._arrived = asyncio.Event()
        self._batch = BatchSize(_TURN_S)
        self._is_stopped = False
        self.size = 0  # In bytes, of what it holds.

    @property
    def keeps_up(self) -> bool:
        return self.size < _MOST_BYTES

    def hold(
        self, messages: Sequence[Message], release: Callable[[Sequence[Message]], None]
    ) -> None:
        if self._is_stopped or not (messages or self._held):
            release(messages)
            return
        size = sum(len(each.payload) + _MESSAGE_OVERHEAD_BYTES for each in messages)
        self._held.append(_Held(messages, release, size, time.monotonic()))
        self.size += size
        self._arrived.set()

    async def run(self) -> None:
        """At a stop, whatever is left is sent, since some senders cannot send it again."""
        try:
            while True:
                await self._arrived.wait()
                self._arrived.clear()
                while self._held:
                    await self._take_turn()
        finally:
            self._is_stopped = True
            while self._held:
                self._release(self._held[0].messages)

    async def _take_turn(self) -> None:
        if self._is_live() and time.monotonic() - self._held[0].since > LONGEST_WAIT_S:
            self._skip(1)
            return
        count, messages = 0, list[Message]()
        for held in self._held:
            if messages and len(messages) + len(held.messages) > self._batch.items:
                break
            count += 1
            messages += held.messages
        try:
            with self._batch.timing(len(messages)):
                async with asyncio.timeout(LONGEST_TURN_S if self._is_live() else None):
                    verdicts = iter(await self._judge(messages) if messages else ())
        except TimeoutError:
            self._batch = BatchSize(_TURN_S)
            self._skip(count)
            return
        for _ in range(count):
            own = self._held[0].messages
            self._release(list(compress(own, list(islice(verdicts, len(own))))))
        await asyncio.sleep(0)

    def _skip(self, count: int) -> None:
        for _ in range(count):
            if messages := self._held[0].messages:
                self._skipped(len(messages))
            self._release(messages)

    def _release(self, wanted: Sequence[Message]) -> None:
        held = self._held.popleft()
        self.size -= held.size
        held.release(wanted)
