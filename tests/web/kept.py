"""The views of a project with no worker, over topics that a test writes."""

from contextlib import asynccontextmanager

import msgspec
from confluent_kafka.admin import NewTopic

from app.dashboard.store.database import ViewDatabase
from app.dashboard.store.follower import ViewRequest, current_request
from app.dashboard.views.fleet import Fleet
from app.project import load_project
from models.config.loader import Role
from models.readings import Meta, Reading
from models.topics import Topics
from tests.support import wait_for
from tests.support.topics import admin_client, partition_counts, produce

T0, MINUTE = 1_767_225_600_000, 60_000
COMPUTE = {"n": "count()", "top": "max(temp)"}
CONFIG = {
    "sources": {"in": {"type": "tcp", "listen": "127.0.0.1:1"}},
    "feeds": {"fridge": {"from": "in", "key": "id", "fields": {"id": "str", "temp": "float"}}},
    "rules": {
        "warm": {"from": "fridge", "when": "temp > 8"},
        "r": {"from": "fridge", "window": {"tumbling": "1m"}, "compute": COMPUTE},
    },
}


def reading(key, time, temp=1.0, feed="fridge"):
    return Reading(feed, key, time, {"id": key, "temp": temp}, Meta("edge", "in", T0, T0))


def query(kind, **given):
    return msgspec.convert({name.rstrip("_"): value for name, value in given.items()}, kind)


def anew():
    """What follows is another request, which must see all that has been written."""
    current_request.set(asked := ViewRequest())
    return asked


async def every_page(get, kind, **given):
    items, cursor = [], ""
    while cursor is not None:
        page = await get(query(kind, cursor=cursor, **given))
        items, cursor = items + page.items, page.next
    return items


class Kept:
    def __init__(self, kafka, write_config, folder):
        self.kafka, self.folder, self._write_config = kafka, folder / "views", write_config
        self.config = self.project().config
        self.topics = Topics(self.config)

    def project(self, **sections):
        return load_project(self._write_config(CONFIG | sections), Role.WORKER)

    def create(self, *names):
        wanted = [getattr(self.topics, name) for name in names]
        admin = admin_client(self.kafka)
        made = admin.create_topics([NewTopic(it.name, it.partitions) for it in wanted])
        for each in made.values():
            each.result()
        known = lambda: partition_counts(self.kafka, self.config.name).keys()  # noqa: E731
        wait_for(lambda: {it.name for it in wanted} <= known())

    def write(self, topic, records):
        produce(self.kafka, getattr(self.topics, topic).name, records)
        anew()

    @asynccontextmanager
    async def opened(self, **sections):
        fleet = Fleet(self.project(**sections), ViewDatabase.claim(self.folder, "t", True))
        anew()
        try:
            yield fleet
        finally:
            await fleet.close()
