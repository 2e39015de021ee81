"""Each device's last reading, for the views."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from typing import Any

from agents.publish import stored_last
from agents.runtime.placement import placement
from agents.runtime.task import Task
from models.blocks import Block
from models.columns import picked, values_of
from models.identities import Identities
from models.packs import Pack
from models.readings import Retire
from models.topics import Topic, device_key

_HELD_DECODED = 2_000  # Items of one commit.

_GetBlock = Callable[[], Block]


class LastReadings:
    """Each device's last reading, written once a commit for the views.

    No rule reads them, so they are never restored.
    """

    def __init__(
        self, task: Task, topic: Topic, feeds: Iterable[str], identities: Identities
    ) -> None:
        self._identities = identities
        self._task = task
        self._topic, self._partitions = topic.name, topic.partitions
        # By feed and key, the way to a block that has it. None for a key that was retired.
        self._latest: dict[str, dict[str, _GetBlock | None]] = {feed: {} for feed in feeds}
        self._taken = 0  # Items, since the last commit.

    def take(self, pack: Pack, decode_again: Callable[[], Pack]) -> None:
        """Only a commit's first packs are held decoded, which takes twenty times the memory."""
        self._taken += len(pack)
        get_pack = decode_again if self._taken > _HELD_DECODED else lambda: pack
        getters = {block: partial(_block, get_pack, n) for n, block in enumerate(pack.blocks)}
        latest, own = self._latest, pack.of_feeds(self._latest).blocks
        retirements = [each for each in pack.notices if type(each[1]) is Retire]
        runs: Iterable[tuple[Block | None, Any]] = ((each, values_of(each.keys)) for each in own)
        # Order matters only among these, which are rare.
        if retirements or len({block.feed for block in own}) < len(own):
            runs = Pack(own, retirements).runs(lambda block: block.keys)
        for block, taken in runs:
            if block:
                latest[block.feed] |= dict.fromkeys(taken, getters[block])
            else:
                for feed in latest.keys() & {taken.feed} if taken.feed else latest:
                    latest[feed][taken.key] = None

    def before_commit(self) -> None:
        task, partitions = self._task, self._partitions
        for feed, latest in self._latest.items():
            id_ = self._identities.id_of("feed", feed)
            keys_in: defaultdict[_GetBlock | None, list[str]] = defaultdict(list)
            for key, get_block in latest.items():
                keys_in[get_block].append(key)
            retired = [k for k in keys_in[None] if placement(partitions)[k] == task.partition]
            if retired:
                self._send(id_, retired, [None] * len(retired))
            for get_block, keys in keys_in.items():
                if get_block:
                    block = get_block()
                    last_rows = dict(zip(block.keys, count(), strict=False))
                    readings = block.readings_at(picked(last_rows, keys))
                    stored = stored_last(task, self._topic, readings)
                    self._send(id_, keys, stored)
            latest.clear()
        self._taken = 0

    def _send(self, feed: str, keys: list[str], values: Sequence[bytes | None]) -> None:
        """A key stays in its first partition, since readers could not tell which copy is newer."""
        task, first_count = self._task, self._task.destinations[self._topic].partitions
        pairs = list(zip([device_key(feed, key) for key in keys], values, strict=True))
        if first_count == self._partitions:
            task.send_all(self._topic, task.partition, pairs)
            return
        for partition, rows in placement(first_count).rows(keys).items():
            task.send_all(self._topic, partition, picked(pairs, rows))


def _block(get_pack: Callable[[], Pack], number: int) -> Block:
    return get_pack().blocks[number]
