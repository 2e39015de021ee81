"""Writes readings to their feeds' public Avro topics."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from agents.publish import refused_by, send_dead
from agents.runtime.outbox import cached_partition
from agents.runtime.task import Task
from feeds.avro.writer import Writer
from models.outputs import to_json
from models.readings import Reading
from models.topics import Topics


class FeedTopics:
    def __init__(self, topics: Topics, writers: Mapping[str, Writer]) -> None:
        self._topics = topics
        self._feeds = {
            feed: (topic.name, write)
            for feed, write in writers.items()
            if (topic := topics.feed(feed))
        }

    def send(self, task: Task, readings: Sequence[Reading]) -> None:
        """A reading that its topic refuses is a dead letter. It still goes on to the rules."""
        by_feed: defaultdict[str, list[Reading]] = defaultdict(list)
        for reading in readings:
            by_feed[reading.feed].append(reading)
        for feed in by_feed.keys() & self._feeds.keys():
            self._send_feed(task, *self._feeds[feed], by_feed[feed])

    def _send_feed(self, task: Task, topic: str, write: Writer, readings: list[Reading]) -> None:
        partitions, limit = task.destinations[topic]
        surely_fits = limit // 4
        records: defaultdict[int, list[tuple[bytes, bytes]]] = defaultdict(list)
        for reading in readings:
            key = reading.key.encode()
            try:
                value = write(reading.data)
                if len(value) + len(key) > surely_fits:
                    task.destinations.check_size(topic, key, value)
            except ValueError as error:
                send_dead(task, self._topics, refused_by(topic, error, to_json(reading)))
            else:
                records[cached_partition(key, partitions)].append((key, value))
        for partition, pairs in records.items():
            task.send_all(topic, partition, pairs)
