"""Saves an installation's topics in a folder, and makes them again with the same offsets."""

import asyncio
import base64
import json
import zlib
from collections import defaultdict, deque
from contextlib import suppress

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewTopic, OffsetSpec

from clients.kafka.reader import open_reader
from models.config.system import Kafka
from tests.support import wait_for
from tests.support.processes import json_lines
from tests.support.topics import admin_client, delete_topics, partition_counts, read_topic
from tests.support.waiting import TIMEOUT_S

RECORDS, IDS = "topics.jsonl", "topic-ids.json"
_DEFLATED_OVER = 4_096
_LAST_GAP = 8  # A stored offset may be past several markers at a topic's end.


def save_topics(kafka, name, folder, edit):
    """Each value that is not None is passed through `edit`."""
    ids = _topic_ids(kafka, name)
    lines = (_line(record, edit) for topic in ids for record in read_topic(kafka, topic))
    (folder / RECORDS).write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / IDS).write_text(json.dumps(ids, indent=1) + "\n")


class _Overshot(Exception):
    """A topic got a record that was not ours, so its offsets are not the stored ones."""


def restore_topics(kafka, name, folder):
    """A transaction of an earlier test may still put its marker in a topic of the same name."""
    for _ in range(2):
        with suppress(_Overshot):
            return _restore(kafka, name, folder)
        delete_topics(kafka, f"{name}.")
        wait_for(lambda: not partition_counts(kafka, f"{name}."))
    return _restore(kafka, name, folder)


def _restore(kafka, name, folder):
    lines = json_lines((folder / RECORDS).read_text())
    old_ids = json.loads((folder / IDS).read_text()) if (folder / IDS).exists() else {}
    topics, admin = {line["topic"] for line in lines} | old_ids.keys(), admin_client(kafka)
    wanted = [NewTopic(topic, 1, config={"retention.ms": "-1"}) for topic in topics]
    for made in admin.create_topics(wanted).values():
        made.result()
    wait_for(lambda: _topic_ids(kafka, name).keys() >= topics)
    new_ids, records = _topic_ids(kafka, name), defaultdict(dict)
    for line in lines:
        record = records[line["topic"]][line["offset"]] = _record(line)
        # An upgrade keeps the topics, so their stored ids must be those that they have here.
        for topic, old in old_ids.items() if record["value"] else ():
            record["value"] = record["value"].replace(old.encode(), new_ids[topic].encode())
    _write(kafka, name, {topic: _runs(by_offset) for topic, by_offset in records.items()})


def _topic_ids(kafka, name):
    async def ask(topics):
        async with open_reader(Kafka(servers=kafka)) as reader:
            return await reader.topics(topics)

    topics = [it for it in admin_client(kafka).list_topics().topics if it.startswith(f"{name}.")]
    return {topic: state.id for topic, state in sorted(asyncio.run(ask(topics)).items())}


def _line(record, edit):
    def text(content):
        return None if content is None else base64.b64encode(content).decode()

    line = {"topic": record.topic(), "offset": record.offset(), "time": record.timestamp()[1]}
    value = record.value() and edit(record.value())
    line |= {"key": text(record.key()), "value": text(value)}
    if len(value or b"") > _DEFLATED_OVER:
        line |= {"value": text(zlib.compress(value, 9)), "deflated": True}
    if record.headers():
        line["headers"] = [(name, text(it)) for name, it in record.headers()]
    return line


def _record(line):
    """The arguments of `produce`. One that was saved with no time gets the present."""

    def content(text):
        return None if text is None else base64.b64decode(text)

    value = content(line["value"])
    return {
        "key": content(line["key"]),
        "value": zlib.decompress(value) if line.get("deflated") else value,
        "headers": [(name, content(it)) for name, it in line.get("headers", ())],
        "timestamp": line.get("time", 0),
    }


def _runs(by_offset):
    """Each run of consecutive records, with its end and the offset at which the next begins."""
    runs, run, end = deque(), [], 0
    for offset, record in sorted(by_offset.items()):
        if offset > end:
            runs.append((run, end, offset))
            run = []
        run.append(record)
        end = offset + 1
    runs.append((run, end, end + _LAST_GAP))
    return runs


def _write(kafka, name, runs):
    """Stored state refers to offsets, so the gaps that transactions left are made again.

    A gap of one is the marker that commits its run. A wider one is an aborted transaction.
    """
    # A part and a head are each alone in their batch.
    settings = {"bootstrap.servers": kafka, "batch.num.messages": 1, "log_level": 0}
    settings |= {"enable.idempotence": True, "retry.backoff.ms": 10, "message.max.bytes": 2**21}
    plain, transactional = Producer(settings), Producer(settings | {"transactional.id": name})
    admin = admin_client(kafka)
    transactional.init_transactions(TIMEOUT_S)
    while turn := {topic: left.popleft() for topic, left in runs.items() if left}:
        transactional.begin_transaction()
        for topic, (run, end, following) in turn.items():
            for record in run:
                (transactional if following == end + 1 else plain).produce(topic, **record)
        transactional.commit_transaction(TIMEOUT_S)
        assert plain.flush(TIMEOUT_S) == 0
        transactional.begin_transaction()
        for topic, (_, end, following) in turn.items():
            for _ in range(following - end - 1):
                transactional.produce(topic, b"")
        assert transactional.flush(TIMEOUT_S) == 0
        transactional.abort_transaction(TIMEOUT_S)
        _await_ends(admin, {topic: following for topic, (_, _, following) in turn.items()})


def _await_ends(admin, ends):
    def found():
        asked = admin.list_offsets({TopicPartition(it, 0): OffsetSpec.latest() for it in ends})
        return {tp.topic: answer.result().offset for tp, answer in asked.items()}

    wait_for(lambda: all(at >= ends[it] for it, at in found().items()), f"the offsets {ends}")
    if (reached := found()) != ends:
        raise _Overshot(f"{reached}, and not {ends}")
