"""Where readings are written: packs for the rules, and last readings for the views."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from agents.publish import room_in
from agents.runtime.placement import placement
from agents.runtime.task import Task
from clients.kafka.outbox import RecordTooLarge
from models.blocks import Block
from models.oversize import shortened
from models.packs import Pack
from models.problems import DATA_LOST, Problem, edge_labels
from models.readings import READING, WATERMARK, Item, Reading, Watermark
from models.stored_packs import PACK
from models.topics import Topics
from rules.outbox import Forward
from rules.ruleset import RuleSet

_PACK_BYTES = 2**19


def spread(pack: Pack, rules: RuleSet, partitions: int) -> defaultdict[int, list[Block]]:
    """By partition of NAME.readings, its share of the readings and of the rules' copies of them."""
    shares: defaultdict[int, list[Block]] = defaultdict(list)
    for block, texts in [*((each, each.keys) for each in pack.blocks), *rules.regroup(pack.blocks)]:
        for partition, rows in placement(partitions).rows(texts).items():
            shares[partition] += filter(None, [block.only(rows)])
    return shares


class PackWriter:
    """Writes the records of NAME.readings, keeping the order of items within each partition."""

    def __init__(self, task: Task, topics: Topics, version: int) -> None:
        self.reached: set[int] = set()
        self.watermark: Watermark | None = None  # For the packs that are sent from now on.
        self._task = task
        self._topic = topics.readings
        self._version = version

    def send(self, pack: Pack, rules: RuleSet) -> None:
        """Every partition gets the notices. A Watermark among them is for what follows it."""
        start = 0
        for place, notice in pack.notices:
            if isinstance(notice, Watermark):
                self._spread(pack.between(start, place), rules)
                self.watermark, start = notice, place + 1
        self._spread(pack.between(start, sys.maxsize) if start else pack, rules)

    def forward(self, forwards: Iterable[Forward]) -> None:
        by_partition = defaultdict(list)
        for text, reading in forwards:
            by_partition[placement(self._topic.partitions)[text]].append(reading)
        for partition, readings in by_partition.items():
            self._send([partition], Pack.of(readings))

    def broadcast(self, notices: Iterable[Item], partitions: Sequence[int] | None = None) -> None:
        """With no notices, the packs still carry the watermark."""
        everywhere = range(self._topic.partitions)
        self._send(everywhere if partitions is None else partitions, Pack.of(notices))

    def _spread(self, pack: Pack, rules: RuleSet) -> None:
        shares = spread(pack, rules, self._topic.partitions)
        self.reached.update(shares)
        for partition, blocks in shares.items():
            self._send([partition], Pack(blocks, pack.notices))
        if pack.notices and (rest := [n for n in range(self._topic.partitions) if n not in shares]):
            self._send(rest, Pack([], pack.notices))

    def _send(self, partitions: Sequence[int], pack: Pack) -> None:
        stored = PACK.encode(pack, self._version)
        if len(stored) > _PACK_BYTES and len(items := list(pack)) > 1:
            self._send(partitions, Pack.of(items[: len(items) // 2]))
            self._send(partitions, Pack.of(items[len(items) // 2 :]))
            return
        key = WATERMARK.encode(self.watermark) if self.watermark else None
        for partition in partitions:
            try:
                self._task.send(self._topic.name, key, stored, partition)
            except RecordTooLarge:
                if not isinstance(reading := next(iter(pack)), Reading):
                    raise
                if shorter := _fitting(self._task, self._topic.name, reading, self._alone):
                    self._task.send(self._topic.name, key, shorter, partition)

    def _alone(self, reading: Reading) -> bytes:
        return PACK.encode(Pack.of([reading]), self._version)


def _fitting(
    task: Task, topic: str, reading: Reading, encode: Callable[[Reading], bytes]
) -> bytes | None:
    """A reading that is too large, with its long values cut short. None if that is not enough."""
    task.reporter.note(
        Problem(
            rule=DATA_LOST,
            key=reading.feed,
            cause="too large",
            what=f"readings of {reading.feed} are too large for {topic}, and are cut or left out",
            remedy="leave their large fields out with the feed's `select`",
            labels=edge_labels(reading.meta.edge, reading.meta.tags, feed=reading.feed),
            count=1,
            unit="reading",
            examples=(reading.key,),
        )
    )
    stored = encode(replace(reading, data=shortened(reading.data)))
    return stored if len(stored) <= room_in(task, topic) else None


def stored_last(task: Task, topic: str, readings: Sequence[Reading]) -> list[bytes | None]:
    """Devices' last readings, for the views."""
    room = room_in(task, topic)
    return [
        stored if len(stored) <= room else _fitting(task, topic, reading, READING.encode)
        for reading, stored in zip(readings, map(READING.encode, readings), strict=True)
    ]
