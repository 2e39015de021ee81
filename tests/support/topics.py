"""Reading and writing topics with confluent-kafka, a client that shares no code with ours."""

import json
import uuid

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic

from tests.support.waiting import TIMEOUT_S, wait_for

_QUIET = {"log_level": 0}


class TopicReader:
    """Follows a topic's committed records from its start. The topic need not exist yet."""

    def __init__(self, servers, topic, settings=None):
        self.topic = topic
        self._records = []
        self._behind = None
        self._consumer = Consumer(
            {
                "bootstrap.servers": servers,
                "group.id": f"test-{uuid.uuid4()}",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "isolation.level": "read_committed",
                "fetch.wait.max.ms": 100,
                **_QUIET,
                **(settings or {}),
            }
        )

    def records(self):
        """All so far, in order within each partition. The first call reads to the end."""
        if self._behind is None and not self._assign():
            return []
        self._take(0)
        if self._behind:
            wait_for(lambda: self._take(0.05) or not self._behind, f"the end of {self.topic}")
        return list(self._records)

    def json(self):
        return [json.loads(record.value()) for record in self.records() if record.value()]

    def close(self):
        self._consumer.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _assign(self):
        # Asking for it by name could create it.
        found = self._consumer.list_topics(timeout=TIMEOUT_S).topics.get(self.topic)
        if found and found.partitions:
            self._behind = set(found.partitions)
            starts = [TopicPartition(self.topic, n, OFFSET_BEGINNING) for n in found.partitions]
            self._consumer.assign(starts)
        return self._behind

    def _take(self, timeout):
        while batch := self._consumer.consume(10_000, timeout):
            timeout = 0
            for record in batch:
                if not record.error():
                    self._records.append(record)
                elif record.error().code() == KafkaError._PARTITION_EOF:
                    self._behind.discard(record.partition())


def read_topic(servers, topic, at_least=0):
    """Every committed record, as confluent-kafka Messages, once there are `at_least` so many."""
    with TopicReader(servers, topic) as reader:
        wait_for(lambda: len(reader.records()) >= at_least, f"{at_least} records in {topic}")
        return reader.records()


def read_json(servers, topic, at_least=0):
    return [json.loads(r.value()) for r in read_topic(servers, topic, at_least) if r.value()]


def produce(servers, topic, records):
    """Each record is a value, or a (key, value) pair, which goes where Java would put it."""
    producer = Producer(
        {
            "bootstrap.servers": servers,
            "partitioner": "murmur2_random",
            "enable.idempotence": True,
            "queue.buffering.max.messages": 0,
            **_QUIET,
        }
    )
    errors = []
    for record in records:
        key, value = record if isinstance(record, tuple) else (None, record)
        producer.produce(topic, value, key, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(TIMEOUT_S) == 0
    assert not any(errors), next(filter(None, errors))


def admin_client(servers):
    return AdminClient({"bootstrap.servers": servers, **_QUIET})


def create_topic(servers, topic, partitions=2, settings=None):
    admin = admin_client(servers)
    admin.create_topics([NewTopic(topic, partitions, config=settings or {})])[topic].result()
    wait_for(lambda: topic in admin.list_topics(timeout=TIMEOUT_S).topics)


def delete_topics(servers, prefix):
    admin = admin_client(servers)
    if doomed := [t for t in admin.list_topics(timeout=TIMEOUT_S).topics if t.startswith(prefix)]:
        for deletion in admin.delete_topics(doomed).values():
            deletion.exception()


def partition_counts(servers, prefix):
    found = admin_client(servers).list_topics(timeout=TIMEOUT_S).topics
    return {name: len(it.partitions) for name, it in found.items() if name.startswith(prefix)}


def add_partitions(servers, topic, count):
    admin = admin_client(servers)
    admin.create_partitions([NewPartitions(topic, count)])[topic].result()
    wait_for(lambda: partition_counts(servers, topic)[topic] == count)


def settings_of(servers, topic):
    admin = admin_client(servers)
    [asked] = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {name: entry.value for name, entry in asked.result().items()}
