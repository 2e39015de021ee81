"""Exports and Kafka records, made with no worker."""

import asyncio
import io

from app.history.export.writers import writer
from clients.exports import open_export
from clients.kafka import ensure_topics
from feeds.messages import Messages
from models.config.loader import Role, load_config
from models.outputs import to_json
from models.packs import Pack
from models.readings import Meta, Reading
from models.topics import Topics
from tests.support.topics import produce

FORMATS = ("jsonl", "parquet", "flowfile")
LOADED_AT = 1_800_000_000_000


def export(routing, format_, items, feeds=()):
    """The bytes of an export of readings, or of (payload, meta) pairs."""
    file, shapes = io.BytesIO(), {feed: routing.feeds.shapes[feed] for feed in feeds}
    with writer(file, format_, shapes, routing.config) as write:
        if items := list(items):
            write(Pack.of(items) if isinstance(items[0], Reading) else Messages.of(items))
    return file.getvalue()


def records_in(content):
    return list(open_export(io.BytesIO(content)))


def loaded(content, source="inbox"):
    """The messages that a worker gets when a file source has loaded it."""
    return [
        (it.payload, Meta("hq", source, LOADED_AT, LOADED_AT, 0, 0, n, 0, *it[1:4]))
        for n, it in enumerate(records_in(content))
    ]


class Installation:
    """A config's topics, which the test fills."""

    def __init__(self, file):
        self.file = file
        self.config = load_config(file, Role.CLIENT).config
        self.topics = topics = Topics(self.config)
        logs = (topics.raw, topics.readings, topics.alerts, topics.windows, topics.dead)
        asyncio.run(ensure_topics(self.config.kafka, [*logs, topics.open_alerts]))

    def write(self, topic, *values):
        encoded = (value if isinstance(value, bytes) else to_json(value) for value in values)
        produce(self.config.kafka.servers, topic.name, [(b"k", value) for value in encoded])
