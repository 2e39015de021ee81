"""Messages that a broker has sent, and that wait for room in the spool, unacknowledged.

A broker sends only so many ahead of our acknowledgements. So leaving these here holds back the
rest, while the connection is still read, for its pings and for the messages that cannot wait.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from edge.line import SourcePort

T = TypeVar("T")

_MOST_BYTES = 16 * 2**20
_ENVELOPE_BYTES = 200


class WaitingRoom(Generic[T]):
    """The queue of one connection's messages that wait for room in the spool.

    `take` gathers a message, and `put` gives the line what is gathered.
    """

    def __init__(
        self, line: SourcePort, take: Callable[[T], None], put: Callable[[], None]
    ) -> None:
        self._line = line
        self._take = take
        self._put = put
        self._waiting: deque[tuple[T, int]] = deque()
        self._waiting_bytes = 0
        self._gathered_bytes = 0
        self._releasing: asyncio.Task[None] | None = None

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    @property
    def is_full(self) -> bool:
        """Then the connection must not be read."""
        return self._waiting_bytes > _MOST_BYTES

    def admits(self, size: int) -> bool:
        """Whether the spool has room for one more, beside those that are gathered."""
        gathered = self._gathered_bytes + size + _ENVELOPE_BYTES
        if fits := self._line.fits(gathered):
            self._gathered_bytes = gathered
        return fits

    def add(self, message: T, size: int) -> None:
        """Take it now, or after those that wait."""
        if not self._waiting and self.admits(size):
            self._take(message)
            return
        if not self._waiting:
            self._releasing = asyncio.create_task(self._release())
        self._waiting.append((message, size))
        self._waiting_bytes += size + _ENVELOPE_BYTES

    def were_put(self) -> None:
        self._gathered_bytes = 0

    def close(self) -> None:
        """The broker will send those that wait again."""
        if self._releasing:
            self._releasing.cancel()

    async def _release(self) -> None:
        waiting = self._waiting
        while waiting:
            await self._line.room(waiting[0][1] + _ENVELOPE_BYTES)
            while waiting and self._gathered_bytes < self._line.batch_bytes:
                if not self.admits(waiting[0][1]):
                    break
                message, size = waiting.popleft()
                self._waiting_bytes -= size + _ENVELOPE_BYTES
                self._take(message)
            self._put()
