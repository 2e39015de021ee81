"""Where readings, rows, alerts and dead letters are written."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from agents.runtime.placement import placement
from agents.runtime.task import Task
from clients.kafka.outbox import RecordTooLarge
from models.glances import stored_alone
from models.outputs import Alert, Dead, WindowRow, stable_id, to_json
from models.oversize import shortened
from models.problems import DATA_LOST, Problem, edge_labels
from models.readings import PACK, READING, WATERMARK, Item, Reading, Watermark
from models.topics import Topics
from rules.problems import TOO_LARGE, trouble_with

_PACK_ITEMS = 256
_PACK_BYTES = 2**19
_KEY_BYTES = 2**14  # Room for a record's key and framing.


class Packs:
    """Batches items into records of NAME.readings, keeping their order within each partition."""

    def __init__(self, task: Task, topics: Topics) -> None:
        self.by_partition: defaultdict[int, list[Item]] = defaultdict(list)
        self.reached: set[int] = set()
        self.watermark: Watermark | None = None  # For the packs that are sent from now on.
        self._task = task
        self._topic = topics.readings

    def add(self, placed_by: str, item: Item) -> None:
        self.by_partition[placement(self._topic.partitions)[placed_by]].append(item)

    def add_readings(self, readings: list[Reading]) -> None:
        keys = [reading.key for reading in readings]
        for partition, placed in placement(self._topic.partitions).split(keys, readings).items():
            self.by_partition[partition] += placed

    def broadcast(self, item: Item, partitions: Iterable[int] | None = None) -> None:
        for partition in range(self._topic.partitions) if partitions is None else partitions:
            self.by_partition[partition].append(item)

    def broadcast_watermark(self) -> None:
        for partition in range(self._topic.partitions):
            self._send(partition, [])

    def send(self, at_least: int = 1) -> None:
        """Each pack has a cost of its own, so a partition with fewer items can wait for more."""
        for partition, items in self.by_partition.items():
            if len(items) >= at_least:
                for start in range(0, len(items), _PACK_ITEMS):
                    self._send(partition, items[start : start + _PACK_ITEMS])
                self.reached.add(partition)
                items.clear()

    def _send(self, partition: int, items: list[Item]) -> None:
        pack = PACK.encode(items)
        if len(pack) > _PACK_BYTES and len(items) > 1:
            self._send(partition, items[: len(items) // 2])
            self._send(partition, items[len(items) // 2 :])
            return
        key = WATERMARK.encode(self.watermark) if self.watermark else None
        try:
            self._task.send(self._topic.name, key, pack, partition)
        except RecordTooLarge:
            if not isinstance(reading := items[0], Reading):
                raise
            if shorter := _fitting(self._task, self._topic.name, reading, _pack_of_one):
                self._task.send(self._topic.name, key, shorter, partition)


def _pack_of_one(reading: Reading) -> bytes:
    return PACK.encode([reading])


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
    whole: Reading = READING.decode(READING.encode(reading))  # Its data may have been compact.
    stored = encode(replace(whole, data=shortened(whole.data)))
    return stored if len(stored) <= room_in(task, topic) else None


def room_in(task: Task, topic: str) -> int:
    """The size of the largest value that is sure to fit."""
    return task.destinations[topic].limit - _KEY_BYTES


def stored_last(task: Task, topic: str, reading: Reading) -> bytes | None:
    """A device's last reading, for the views."""
    if len(stored := stored_alone(reading)) <= room_in(task, topic):
        return stored
    return _fitting(task, topic, READING.decode(stored), READING.encode)


def fitting_json(task: Task, output: Alert | WindowRow, *topics: str) -> bytes:
    """What is too large for these topics is sent all the same, with less in it."""
    shown, room = to_json(output), min(room_in(task, topic) for topic in topics)
    if len(shown) <= room:
        return shown
    what = "makes alerts or rows too large for Kafka, and their long values are cut short"
    task.reporter.note(trouble_with(output.rule, output.key, TOO_LARGE, what))
    parts = ("values", "labels", "steps", "message") if isinstance(output, Alert) else ("values",)
    output = replace(output, **{part: shortened(getattr(output, part)) for part in parts})
    for part, emptied in (("steps", None), ("values", {}), ("labels", {})):
        if part in parts and len(to_json(output)) > room:
            output = replace(output, **{part: emptied})
    return to_json(output)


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
    if len(shown := to_json(letter)) > room_in(task, topics.dead.name):
        cut = {part: shortened(getattr(letter, part)) for part in ("payload", "reason")}
        shown = to_json(replace(letter, **cut, attributes=None, partial=True))
    task.send(topics.dead.name, letter.source.encode(), shown)
    task.count(f"dead/{letter.source}")


def send_copy(task: Task, topics: Topics, topic: str, key: str, shown: bytes) -> None:
    """Send to a topic that the user named, which may take less than ours do."""
    try:
        task.send(topic, key.encode(), shown)
    except RecordTooLarge as error:
        send_dead(task, topics, refused_by(topic, error, shown))


def refused_by(topic: str, error: ValueError, shown: bytes) -> Dead:
    source = f"topic:{topic}"
    return Dead(source=source, reason=str(error), payload=shown, id=stable_id(source, shown))
