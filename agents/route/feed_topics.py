"""Writes readings to their feeds' public Avro topics."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from agents.publish import refused_by, send_dead
from agents.runtime.placement import placement
from agents.runtime.task import Task
from feeds.avro.writer import Writer
from feeds.pipeline import MAX_KEY_LENGTH
from models.compact import as_dict
from models.outputs import to_json
from models.readings import Reading
from models.topics import Topics

Refused = list[tuple[Reading, str]]  # Each with the reason.


class FeedTopics:
    """Encodes readings as Avro, and sends each to its feed's topic in the task's transaction."""

    def __init__(self, topics: Topics, writers: Mapping[str, Writer]) -> None:
        self._topics = topics
        self._feeds = {
            feed: (topic.name, write)
            for feed, write in writers.items()
            if (topic := topics.feed(feed))
        }

    def send(self, task: Task, readings: list[Reading], feeds: Collection[str]) -> Refused:
        """A reading that its topic refuses is a dead letter. It still goes on to the rules."""
        refused: Refused = []
        for feed in self._feeds.keys() & feeds:
            own = readings if len(feeds) == 1 else [r for r in readings if r.feed == feed]
            refused += self._send_feed(task, *self._feeds[feed], own)
        return refused

    def _send_feed(self, task: Task, topic: str, write: Writer, readings: list[Reading]) -> Refused:
        partitions, limit = task.destinations[topic]
        keys = [reading.key for reading in readings]
        try:
            values = [write(reading.data) for reading in readings]
            surely_fit = max(map(len, values), default=0) + 4 * MAX_KEY_LENGTH < limit // 2
        except ValueError:
            surely_fit = False
        if surely_fit:
            pairs = list(zip(map(str.encode, keys), values, strict=True))
            for partition, placed in placement(partitions).split(keys, pairs).items():
                task.send_all(topic, partition, placed)
            return []
        refused: Refused = []
        for reading in readings:
            try:
                task.send(topic, reading.key.encode(), write(reading.data))
            except ValueError as error:
                shown = to_json(replace(reading, data=as_dict(reading.data)))
                send_dead(task, self._topics, refused_by(topic, error, shown))
                refused.append((reading, str(error)))
        return refused
