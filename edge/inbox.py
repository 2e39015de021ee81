"""What the edge's own alarms have yet to judge: copies of their sources' messages, and the time.

A copy is stored in the commit that stores its message, whether or not that message is filtered out
or finds no room. It is deleted in the commit that stores what the rules made of it. So shipping and
judging never wait for each other.

Listening time passes with no commit, as *ticks*. The last one is kept in a file that is not synced,
so a crash of the process forgets none of it, and a power cut at most a heartbeat's worth.
"""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from msgspec import Struct

from edge.clock import Clock, ForwardClock
from edge.spool.database import beside
from edge.spool.queue import Spool
from edge.spool.rows import Damaged, read_sealed, seal
from models.raw import Message
from models.versioned import Codec, UnreadableRecord

# The owners of the spool's cursors that hold the copies, and the state of the alarms.
INBOX, ALARM_STATE = "/inbox", "/alarms"

_MOST_BYTES = 8 * 2**20
_BATCH_BYTES = 128 * 2**10
_BRISK_S = 1.0  # Sources pause for rules that take a batch this often, and for no slower ones.
_PAUSE_MS = 1000  # A longer wait for a tick means that the process was not running.


class Arrival(Struct, array_like=True, gc=False):
    """Messages that came together, or none, with how long each source had listened by then."""

    run: int  # Counts the starts of the edge.
    time: int
    shift: int  # Puts a message's `received` on the clock of `time`.
    is_clock_set: bool  # Whether devices' stamps can be checked against that clock.
    listened: dict[str, int]  # Since the run began.
    messages: Sequence[Message] = ()


ARRIVAL: Codec[Arrival] = Codec("local arrival", Arrival)


class SpooledArrival(NamedTuple):
    """An encoded Arrival, with the key under which the spool has it. A tick has no key."""

    key: str | None
    stored: bytes


class Inbox:
    """The queue from the sources to the edge's own rules, bounded in memory and in the spool."""

    def __init__(
        self,
        spool: Spool,
        clock: Clock,
        hearing: Mapping[str, Callable[[], bool]],
        last_run: int,
        last_time: int,
    ) -> None:
        """`hearing` says of each source if it listens. The rest is of the last arrival judged."""
        self.changed = asyncio.Event()
        self.turned_away = Counter[str]()  # Messages that found it full, by source.
        self.is_held = True  # Until the rules have started.
        self._spool, self._clock, self._hearing = spool, clock, hearing
        self._tick_file = beside(spool.path, "-listened")
        self._limit = min(_MOST_BYTES, spool.max_size // 4)
        spool.capacity -= self._limit // 2  # Copies are stored even when messages are not.
        self._waiting = deque(
            SpooledArrival(*it) for it in sorted(spool.cursors.pop(INBOX, {}).items())
        )
        self._numbers = count(int(self._waiting[-1].key or 0) + 1 if self._waiting else 0)
        self._bytes = sum(len(each.stored) for each in self._waiting)
        with suppress(OSError, Damaged, UnreadableRecord):
            tick = read_sealed(ARRIVAL, self._tick_file.read_bytes())
            self._waiting.append(SpooledArrival(None, ARRIVAL.encode(tick)))
        left = [ARRIVAL.decode(each.stored) for each in list(self._waiting)[-2:]]
        self._run = 1 + max([last_run, *(each.run for each in left)])
        self.time = ForwardClock(clock, max([last_time, *(each.time for each in left)]))
        self._listened = dict.fromkeys(hearing, 0)
        self._counted_at = clock.now()
        self._unstored = 0
        self._judged_at = -math.inf

    def __bool__(self) -> bool:
        return bool(self._waiting or self._unstored)

    @property
    def keeps_up(self) -> bool:
        """False while a short pause in reading will let the rules catch up."""
        if self.is_held:
            return self._bytes < self._limit // 2
        return self._bytes < self._limit // 8 or time.monotonic() > self._judged_at + _BRISK_S

    def start(self, sources: Collection[str]) -> None:
        """The rules take from it now, and hear only these of its sources."""
        self._hearing = {name: it for name, it in self._hearing.items() if name in sources}
        self._listened = {name: self._listened[name] for name in self._hearing}
        self.is_held = False

    def close(self) -> list[SpooledArrival]:
        """There are no rules any more. Returns what waited for them."""
        self._spool.capacity += self._limit // 2
        with suppress(OSError):
            self._tick_file.unlink()
        return list(self._waiting)

    def admit(self, messages: Sequence[Message]) -> SpooledArrival | None:
        """They are of one source. The receipt is for their commit, and then for `settle`."""
        if self._bytes >= self._limit:
            self.turned_away[messages[0].source] += len(messages)
            return None
        receipt = SpooledArrival(
            f"{next(self._numbers):016}", ARRIVAL.encode(self._arrival(messages))
        )
        self._bytes += len(receipt.stored)
        self._unstored += 1
        return receipt

    def settle(self, receipt: SpooledArrival, *, is_stored: bool) -> None:
        self._unstored -= 1
        if is_stored:
            self._waiting.append(receipt)
            self.changed.set()
        else:
            self._bytes -= len(receipt.stored)

    def tick(self) -> None:
        """Time must not overtake a message, so it passes only while none is on its way."""
        arrival = self._arrival(())
        if self._unstored:
            return
        if self._waiting and self._waiting[-1].key is None:
            last = ARRIVAL.decode(self._waiting[-1].stored)
            if last.run == arrival.run:
                self._waiting.pop()
        self._waiting.append(SpooledArrival(None, stored := ARRIVAL.encode(arrival)))
        self.changed.set()
        with suppress(OSError):
            self._tick_file.touch()
            with self._tick_file.open("r+b") as file:  # ext4 syncs a file that is emptied first.
                file.write(seal(stored))
                file.truncate()

    def take(self) -> list[SpooledArrival]:
        """The oldest. They count against the limit until they are `judged`."""
        taken: list[SpooledArrival] = []
        size = 0
        while self._waiting and size < _BATCH_BYTES:
            taken.append(self._waiting.popleft())
            size += len(taken[-1].stored)
        return taken

    def judged(self, receipts: Sequence[SpooledArrival]) -> None:
        self._bytes -= sum(len(each.stored) for each in receipts if each.key)
        self._judged_at = time.monotonic()

    def _arrival(self, messages: Sequence[Message]) -> Arrival:
        now = self._clock.now()
        passed, self._counted_at = now - self._counted_at, now
        if passed <= _PAUSE_MS and self._bytes < self._limit:
            for name, is_hearing in self._hearing.items():
                self._listened[name] += passed * is_hearing()
        at = self.time.at(now)
        return Arrival(self._run, at, at - now, self.time.is_set, self._listened, messages)
