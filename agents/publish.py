"""Where readings, rows, alerts and dead letters are written."""

from collections import defaultdict
from collections.abc import Iterable

from agents.runtime.outbox import RecordTooLarge
from agents.runtime.placement import placement
from agents.runtime.task import Task
from models.outputs import Alert, Dead, stable_id, to_json
from models.readings import PACK, Item, Reading
from models.topics import Topics

_PACK_ITEMS = 256
_PACK_BYTES = 2**19


class Packs:
    """Items on their way to the rules, in order within each partition."""

    def __init__(self, task: Task, topics: Topics) -> None:
        self.by_partition: defaultdict[int, list[Item]] = defaultdict(list)
        self.reached: set[int] = set()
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
        else:
            self._task.send(self._topic.name, None, pack, partition)


def send_alert(task: Task, topics: Topics, alert: Alert) -> bytes:
    """Returns its JSON."""
    shown = to_json(alert)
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
    task.send(topics.dead.name, letter.source.encode(), to_json(letter))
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
