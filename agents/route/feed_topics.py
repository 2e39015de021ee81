"""Writes readings to their feeds' public Avro topics."""

from collections.abc import Mapping

from agents.publish import refused_by, send_dead
from agents.runtime.task import Task
from clients.kafka.outbox import RecordTooLarge
from feeds.avro.writer import Writer
from feeds.work.feed_steps import MAX_KEY_LENGTH
from models.blocks import Block
from models.columns import mapped
from models.outputs import to_json
from models.topics import Topics

_PARTS = 8  # Into which a block is cut to find the readings that are refused.
_ONLY_THE_TOPIC = "Rules and sinks got it whole; if nobody reads that topic, set `topic: false`"


class FeedTopics:
    """Encodes readings as Avro, and sends each to its feed's topic in the task's transaction."""

    def __init__(self, topics: Topics, writers: Mapping[str, Writer]) -> None:
        self._topics = topics
        self._feeds = {
            feed: (topic.name, write)
            for feed, write in writers.items()
            if (topic := topics.feed(feed))
        }

    def send(self, task: Task, block: Block) -> dict[int, str]:
        """By place, why any were refused. Those are dead letters, and still reach the rules."""
        if block.feed not in self._feeds:
            return {}
        topic, write = self._feeds[block.feed]
        try:
            values = write(block.data, len(block))
            if max(map(len, values)) + 4 * MAX_KEY_LENGTH > task.destinations[topic].limit // 2:
                for key, value in zip(mapped(str.encode, block.keys), values, strict=True):
                    task.destinations.check_size(topic, key, value)
        except ValueError as error:
            if len(block) == 1:
                if isinstance(error, RecordTooLarge):
                    error = RecordTooLarge(f"{error}. {_ONLY_THE_TOPIC}")
                send_dead(task, self._topics, refused_by(topic, error, to_json(block.reading(0))))
                return {block.places[0]: str(error)}
            rows, size = range(len(block)), -(-len(block) // _PARTS)
            parts = (block.only(rows[start : start + size]) for start in rows[::size])
            return {at: why for part in parts if part for at, why in self.send(task, part).items()}
        task.send_keyed(topic, block.keys, values)
        return {}
