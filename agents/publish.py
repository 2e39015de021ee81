"""Where readings, rows, alerts and dead letters are written."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from agents.runtime.placement import placement
from agents.runtime.task import Task
from clients.kafka.outbox import RecordTooLarge
from models.blocks import Block
from models.outputs import Alert, Dead, Late, WindowRow, stable_id, to_json
from models.oversize import shortened, shortened_json
from models.packs import Pack
from models.problems import DATA_LOST, Problem, edge_labels
from models.readings import READING, WATERMARK, Item, Reading, Watermark
from models.stored_packs import PACK
from models.topics import Topics
from rules.outbox import Forward
from rules.problems import TOO_LARGE, trouble_with
from rules.ruleset import RuleSet

_PACK_BYTES = 2**19
_KEY_BYTES = 2**14  # Room for a record's key and framing.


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


def room_in(task: Task, topic: str) -> int:
    """The size of the largest value that is sure to fit."""
    return task.destinations[topic].limit - _KEY_BYTES


def stored_last(task: Task, topic: str, readings: Sequence[Reading]) -> list[bytes | None]:
    """Devices' last readings, for the views."""
    room = room_in(task, topic)
    return [
        stored if len(stored) <= room else _fitting(task, topic, reading, READING.encode)
        for reading, stored in zip(readings, map(READING.encode, readings), strict=True)
    ]


def fitting_json(task: Task, output: Alert | WindowRow, *topics: str) -> bytes:
    """What is too large for these topics is sent all the same, with less in it."""
    shown, room = to_json(output), min(room_in(task, topic) for topic in topics)
    if len(shown) <= room:
        return shown
    what = "makes alerts or rows too large for Kafka, and their long values are cut short"
    task.reporter.note(trouble_with(output.rule, output.key, TOO_LARGE, what))
    return shortened_json(output, room)


def send_alert(task: Task, topics: Topics, alert: Alert) -> bytes:
    """Returns its JSON."""
    shown = fitting_json(task, alert, topics.alerts.name, topics.open_alerts.name)
    task.send(topics.alerts.name, alert.key.encode(), shown)
    if alert.state != "matched":
        task.send(
            topics.open_alerts.name, alert.id.encode(), shown if alert.state == "firing" else None
        )
    task.count(f"alerts/{alert.rule}")
    return shown


def send_open_alert(task: Task, topics: Topics, alert: Alert) -> None:
    """Bring an open alert up to date in the views, and in no sink."""
    task.send(topics.open_alerts.name, alert.id.encode(), to_json(alert))


def send_dead(task: Task, topics: Topics, letter: Dead) -> None:
    if len(shown := to_json(letter)) > (room := room_in(task, topics.dead.name)):
        shown = shortened_json(letter, room)
    task.send(topics.dead.name, letter.source.encode(), shown)
    task.count(f"dead/{letter.source}")


def send_outputs(
    task: Task,
    topics: Topics,
    outputs: Sequence[WindowRow | Alert | Late],
    copies: Mapping[str, str],
) -> None:
    """`copies` has the topic, by rule, that the user named for its rows and alerts."""
    windows, late = topics.windows.name, topics.late.name
    by_topic: defaultdict[str, list[tuple[str, bytes]]] = defaultdict(list)
    room = room_in(task, windows)
    for output in outputs:
        if isinstance(output, Late):
            by_topic[late].append((output.key, to_json(output)))
            continue
        if isinstance(output, Alert):
            shown = send_alert(task, topics, output)
        else:
            if len(shown := to_json(output)) > room:
                shown = fitting_json(task, output, windows)
            by_topic[windows].append((output.key, shown))
        if topic := copies.get(output.rule):
            by_topic[topic].append((output.key, shown))
    for (kind, rule), count in Counter([(type(each), each.rule) for each in outputs]).items():
        if kind is not Alert:
            task.count(f"{'late' if kind is Late else 'windows'}/{rule}", count)
    for topic, records in by_topic.items():
        # A topic that the user named may take less than ours do.
        room = room_in(task, topic)
        if fitting := [
            it for it in records if len(it[1]) <= room or _fits(task, topics, topic, *it)
        ]:
            task.send_keyed(topic, *zip(*fitting, strict=True))


def _fits(task: Task, topics: Topics, topic: str, key: str, shown: bytes) -> bool:
    """What does not is a dead letter."""
    try:
        task.destinations.check_size(topic, key.encode(), shown)
    except RecordTooLarge as error:
        send_dead(task, topics, refused_by(topic, error, shown))
        return False
    return True


def refused_by(topic: str, error: ValueError, shown: bytes) -> Dead:
    source = f"topic:{topic}"
    return Dead(source=source, reason=str(error), payload=shown, id=stable_id(source, shown))
