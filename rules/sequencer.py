"""Puts a backlog's packs back in the order in which their messages reached Kafka. Pure.

Each partition of NAME.raw is routed at its own pace. After the workers have been stopped, one
edge's hour may so come before another's first minute, and a device that moved between the two
would seem to have been silent:

    edge A   readings ......... heartbeats only ......... readings
    edge B                      readings

Every pack from NAME.raw has a Watermark. A pack that had waited in Kafka is held until the other
partitions have come as far. A fresh one is not, but is told its lag: how far it is ahead of the
slowest, by which idle time is then held back. Only stored watermarks decide, so a replay agrees.
"""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from models.readings import WATERMARK, Watermark
from models.shares import Changes, PendingChanges
from models.versioned import Codec, UnreadableRecord

MAX_HELD_BYTES = 16 * 2**20
# These three are in the time for which the workers have run.
MAX_WAIT_MS = 60_000  # Of a held pack, and for a partition that has gone quiet.
FIRST_WAIT_MS = 10_000  # For one that was idle, or never heard: an older release may route it.
MAX_BEHIND_MS = 600_000  # After this, a partition that is behind holds no live edge's time back.

_PROGRESS_KEY = b"progress"


class Released(NamedTuple):
    """A pack that may now go to the rules, with how far it is ahead of the slowest partition."""

    pack: bytes
    offset: int
    lag_ms: int = 0


class _Held(Struct, array_like=True, gc=False):
    """A pack that waits for the other raw partitions to reach its watermark."""

    pack: bytes
    offset: int
    watermark: Watermark
    held_at: int


class _Partition(Struct, array_like=True, gc=False):
    """How far one partition of NAME.raw has been routed."""

    time: int  # Of its newest watermark.
    awaited_until: int
    fresh_at: int
    idle: bool = False


class _Progress(Struct, array_like=True):
    """The sequencer's stored clock, and its view of every raw partition."""

    clock: int = 0  # The time for which the workers have run, as the watermarks show it.
    routed: int = 0
    partitions: list[_Partition] = []


_HELD: Codec[_Held] = Codec("held pack", _Held)
_PROGRESS: Codec[_Progress] = Codec("routing progress", _Progress)


class Sequencer:
    """Takes the records of one partition of NAME.readings, and gives them out in order."""

    def __init__(self) -> None:
        self._progress = _Progress()
        self._queues: dict[int, deque[_Held]] = {}  # By raw partition. None is empty.
        self._bytes = 0
        self._moved = False
        self._pending = PendingChanges[int, _Held](lambda offset: b"%d" % offset, _HELD.encode)

    def take(self, key: bytes | None, pack: bytes, offset: int) -> list[Released]:
        try:
            watermark = WATERMARK.decode(key or b"")
        except UnreadableRecord:  # It came from no edge, or from an older release.
            return [Released(pack, offset)]
        self._advance(watermark)
        held = _Held(pack, offset, watermark, self._progress.clock)
        self._pending.put(offset, held, is_new=True)
        self._hold(held)
        return self.release()

    def release(self, everything: bool = False) -> list[Released]:
        released = []
        while self._queues:
            held = min((queue[0] for queue in self._queues.values()), key=_turn)
            watermark = held.watermark
            ahead = watermark.time - self._slowest(watermark)
            if ahead > 0 and not everything and self._may_wait(held):
                break
            self._let_go(held)
            released.append(Released(held.pack, held.offset, max(ahead - watermark.slack, 0)))
        return released

    def held(self) -> list[int]:
        return [each.offset for queue in self._queues.values() for each in queue]

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        if _PROGRESS_KEY in pieces:
            self._progress = _PROGRESS.decode(pieces[_PROGRESS_KEY])
        held = (_HELD.decode(piece) for key, piece in pieces.items() if key != _PROGRESS_KEY)
        for each in sorted(held, key=lambda each: each.offset):
            self._hold(each)

    def changes(self) -> Changes:
        changes = self._pending.take()
        if self._moved:
            changes.append((_PROGRESS_KEY, _PROGRESS.encode(self._progress)))
        self._moved = False
        return changes

    def _advance(self, watermark: Watermark) -> None:
        progress, self._moved = self._progress, True
        if (step := watermark.routed - progress.routed) > 0:
            progress.clock += min(step, watermark.slack)
            progress.routed = watermark.routed
        clock = progress.clock
        if step > watermark.slack:  # The workers were stopped, and a new edge may have come since.
            for each in progress.partitions:
                if each.idle:
                    each.awaited_until, each.fresh_at = clock + FIRST_WAIT_MS, clock
        for _ in range(len(progress.partitions), watermark.partitions):
            progress.partitions.append(_Partition(watermark.time, clock + FIRST_WAIT_MS, clock))
        partition = progress.partitions[watermark.partition]
        partition.time, partition.idle = watermark.time, watermark.idle
        patience = -1 if watermark.idle else MAX_WAIT_MS + 2 * watermark.slack
        partition.awaited_until = clock + patience
        if not watermark.is_stale:
            partition.fresh_at = clock

    def _slowest(self, asking: Watermark) -> int:
        """The time up to which everything that is still awaited has been given out."""
        clock, slowest = self._progress.clock, asking.time
        fresh_since = 0 if asking.is_stale else clock - MAX_BEHIND_MS
        for number, partition in enumerate(self._progress.partitions):
            if queue := self._queues.get(number):
                slowest = min(slowest, queue[0].watermark.time)
            elif clock <= partition.awaited_until and partition.fresh_at >= fresh_since:
                slowest = min(slowest, partition.time)
        return slowest

    def _may_wait(self, held: _Held) -> bool:
        waited = self._progress.clock - held.held_at
        return held.watermark.is_stale and waited <= MAX_WAIT_MS and self._bytes <= MAX_HELD_BYTES

    def _hold(self, held: _Held) -> None:
        self._queues.setdefault(held.watermark.partition, deque()).append(held)
        self._bytes += len(held.pack)

    def _let_go(self, held: _Held) -> None:
        queue = self._queues[held.watermark.partition]
        queue.popleft()
        if not queue:
            del self._queues[held.watermark.partition]
        self._bytes -= len(held.pack)
        self._pending.delete(held.offset)


def _turn(held: _Held) -> tuple[bool, int, int]:
    return held.watermark.is_stale, held.watermark.time, held.offset
