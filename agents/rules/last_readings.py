"""Each device's last reading, for the views: its newest by time, and of equal times the later.

A reading from the future counts by its time of receipt. Otherwise a clock that once jumped ahead,
in a feed that allows it, would hide all that its device sent afterwards.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, filterfalse, islice, repeat
from typing import Any, NamedTuple

from agents.publish_readings import stored_last
from agents.rules.packed_times import PackedTimes
from agents.runtime.placement import placement
from agents.runtime.task import Task
from clients.kafka.reader import Reader
from models.blocks import Block
from models.columns import Column, mapped, picked, values_of
from models.identities import Identities
from models.packs import Pack
from models.readings import READING, Retire
from models.times import HOUR_MS, now_ms
from models.topics import Topic, device_key

_HELD_DECODED = 2_000  # Items of one commit.
_AHEAD_MS = 30_000  # A clock may be this far ahead, and still be right.
_NEVER = -(2**63)
_PACK_EVERY_MS = 60_000


class _Run(NamedTuple):
    """Consecutive readings of one block, and enough to tell whether any can be a last one."""

    feed: str
    keys: Sequence[str]
    newest: int
    rows: range
    get_block: Callable[[], Block]


class LastReadings:
    """Each device's last reading, written once a commit for the views."""

    def __init__(
        self, task: Task, topic: Topic, feeds: Iterable[str], identities: Identities, kept_ms: int
    ) -> None:
        self._task, self._kept_ms = task, kept_ms
        self._topic, self._partitions = topic.name, topic.partitions
        self._ids = {feed: identities.id_of("feed", feed) for feed in feeds}
        self._times: dict[str, dict[str, int]] = {feed: {} for feed in self._ids}  # And by key.
        # The same, for keys not heard lately. Those that come and go would fill a dict.
        self._packed = {feed: PackedTimes() for feed in self._ids}
        self._runs: list[_Run] = []  # Since the last commit, as is the next.
        self._taken = 0
        self._forgot_at = self._packed_at = now_ms()

    async def restore(self, reader: Reader) -> None:
        """Learn the times of those that are stored, which older ones must not replace."""
        own, partitions = self._task.partition, await reader.partitions(self._topic)
        if len(partitions) == self._partitions:
            partitions = [tp for tp in partitions if tp.partition == own]
        starts, ends = await reader.starts(partitions), await reader.ends(partitions)
        table: dict[bytes | None, bytes | None] = {}
        async for _, records in reader.read(starts, ends):
            table.update((record.key, record.value) for record in records)
            self._task.activity.advance()
        times = {id_: self._times[feed] for feed, id_ in self._ids.items()}
        placed, now = placement(self._partitions), now_ms()
        for name, stored in table.items():
            with suppress(KeyError, ValueError):  # Its feed has gone, or it is not ours.
                feed_id, _, key = (name or b"").decode().partition("/")
                if stored and placed[key] == own:
                    last = READING.decode(stored)
                    times[feed_id][key] = _counted_at(now, last.time, last.meta.received)

    def take(self, pack: Pack, decode_again: Callable[[], Pack]) -> None:
        """Only a commit's first packs are held decoded, which takes twenty times the memory."""
        self._taken += len(pack)
        get_pack = decode_again if self._taken > _HELD_DECODED else lambda: pack
        own = pack.of_feeds(self._ids).blocks
        retirements = [each for each in pack.notices if type(each[1]) is Retire]
        runs: Iterable[tuple[Block | None, Any]] = ((block, None) for block in own)
        # Order matters only among these, which are rare.
        if retirements or len({block.feed for block in own}) < len(own):
            runs = Pack(own, retirements).runs(lambda block: range(len(block)))
        for block, taken in runs:
            if block is None:
                self._retire(taken)
                continue
            rows = range((some := list(taken))[0], some[-1] + 1) if taken else range(len(block))
            keys, newest = values_of(block.keys), max(values_of(block.times))
            get_block = partial(_block, get_pack, pack.blocks.index(block))
            self._runs.append(_Run(block.feed, keys, newest, rows, get_block))

    def before_commit(self) -> None:
        self._write()
        self._taken = 0
        if (now := now_ms()) > self._packed_at + _PACK_EVERY_MS:
            self._pack_times()
            self._packed_at = now
        if now > self._forgot_at + HOUR_MS:
            for packed in self._packed.values():
                packed.forget(now - self._kept_ms)  # The topic keeps them no longer either.
            self._forgot_at = now

    def _write(self) -> None:
        """It goes backwards, so that most runs are outdone already and need not be looked into."""
        written: defaultdict[str, set[str]] = defaultdict(set)
        while self._runs:
            feed, keys, newest, rows, get_block = self._runs.pop()
            times, later = self._times_of(feed, keys), written[feed]
            if min(map(times.get, keys, repeat(_NEVER))) > newest:
                continue
            block, found = get_block(), {}
            each = zip(block.keys, _counted_times(block, newest), count(), strict=False)
            for key, time, row in islice(each, rows.start, rows.stop):
                if time > (known := times.get(key, _NEVER)) or (time == known and key not in later):
                    times[key], found[key] = time, row
                    later.discard(key)
            if found:
                later.update(found)
                readings = block.readings_at(list(found.values()))
                self._send(feed, list(found), stored_last(self._task, self._topic, readings))

    def _retire(self, order: Retire) -> None:
        if placement(self._partitions)[order.key] == self._task.partition:
            self._write()
            for feed in filter(lambda feed: order.applies_to([feed]), self._ids):
                self._times_of(feed, [order.key]).pop(order.key, None)
                self._send(feed, [order.key], [None])

    def _times_of(self, feed: str, keys: Iterable[str]) -> dict[str, int]:
        """The feed's times, with those of these keys unpacked."""
        times, packed = self._times[feed], self._packed[feed]
        for key in filterfalse(times.__contains__, keys) if packed else ():
            if (time := packed.pop(key)) is not None:
                times[key] = time
        return times

    def _pack_times(self) -> None:
        for feed, times in self._times.items():
            for key, time in times.items():
                self._packed[feed].add(key, time)
            times.clear()

    def _send(self, feed: str, keys: list[str], values: Sequence[bytes | None]) -> None:
        """A key stays in its first partition, since readers could not tell which copy is newer."""
        task, first_count = self._task, self._task.destinations[self._topic].partitions
        id_ = self._ids[feed]
        pairs = list(zip([device_key(id_, key) for key in keys], values, strict=True))
        if first_count == self._partitions:
            task.send_all(self._topic, task.partition, pairs)
            return
        for partition, rows in placement(first_count).rows(keys).items():
            task.send_all(self._topic, partition, picked(pairs, rows))


def _counted_times(block: Block, newest: int) -> Column:
    if newest <= (now := now_ms()) + _AHEAD_MS:
        return block.times
    return mapped(partial(_counted_at, now), block.times, block.meta["received"])


def _counted_at(now: int, time: int, received: int) -> int:
    return time if time <= now + _AHEAD_MS else min(received, now)


def _block(get_pack: Callable[[], Pack], number: int) -> Block:
    return get_pack().blocks[number]
