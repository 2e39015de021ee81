"""The rules stage over topics that are held in memory, so that days of history take no time."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiokafka import TopicPartition

from agents.publish_readings import PackWriter
from agents.route.reference import ReferenceData
from agents.rules.sharing import RowSharing
from agents.rules.stage import Rules
from agents.runtime.app import App
from agents.runtime.task import Batch, Task
from app.changes.edit import Edit
from app.project import load_project
from models.config.loader import Role
from models.history import Deployment
from models.outputs import Alert, WindowRow, from_json
from models.packs import Pack
from models.problems import Reporter
from tests.support.processes import write_yaml

FIELDS = {"id": "str", "temp": "float", "n": "int", "open": "bool", "site": "str", "gateway": "str"}
FEEDS = {
    "fridge": {"from": "fridges", "format": "json", "key": "id", "fields": FIELDS},
    "door": {"from": "fridges", "format": "json", "key": "id", "fields": FIELDS},
}
READINGS = "site.readings"


class Logs:
    """NAME.readings, with the part of a Reader that a rebuild uses."""

    def __init__(self, partitions):
        self.records = {TopicPartition(READINGS, n): [] for n in range(partitions)}
        self.first = dict.fromkeys(self.records, 0)
        self.offsets_read = 0

    def expire(self, before):
        for tp, records in self.records.items():
            self.first[tp] = sum(record.timestamp < before for record in records)

    async def partitions(self, _):
        return list(self.records)

    async def starts(self, partitions):
        return {tp: self.first[tp] for tp in partitions}

    async def log_ends(self, partitions):
        return {tp: len(self.records[tp]) for tp in partitions}

    async def at_time(self, partitions, time):
        earlier = {tp: sum(r.timestamp < time for r in self.records[tp]) for tp in partitions}
        return {tp: max(at, self.first[tp]) for tp, at in earlier.items()}

    async def offsets(self, partitions, time):
        found = await self.at_time(partitions, time)
        return {tp: at for tp, at in found.items() if at < len(self.records[tp])}

    async def first_times(self, partitions):
        return {tp: self.records[tp][self.first[tp]].timestamp for tp in partitions}

    async def read(self, starts, ends):
        for tp, start in starts.items():
            assert start >= self.first[tp]
            for at in range(start, ends[tp], 50):
                chunk = self.records[tp][at : min(at + 50, ends[tp])]
                self.offsets_read += len(chunk)
                yield tp, chunk
                await asyncio.sleep(0)


class MemoryTask:
    local, share, send_keyed = Task.local, Task.share, Task.send_keyed
    commit_within = Task.commit_within
    has_lost_state, output_may_wait_s = False, None

    def __init__(self, site, partition, stored, position):
        self.partition, self._site = partition, site
        self.positions = {TopicPartition(READINGS, partition): position}
        limits = SimpleNamespace(partitions=site.partitions, limit=2**26)
        self.destinations = defaultdict(lambda: limits)
        self.reporter, self.rebuilding = Reporter(), {}
        self._stored = {table: dict(pieces) for table, pieces in stored.items()}
        self._shares, self._locals = {}, {}

    def send(self, topic, key, value, partition=None):
        self._site.write(topic, partition, key, value)

    def send_all(self, topic, partition, pairs):
        for key, value in pairs:
            self.send(topic, key, value, partition)

    def count(self, *_):
        pass

    def commit(self, stored):
        for local in self._locals.values():
            if isinstance(local, RowSharing):
                local.before_commit()
        for table, share in self._shares.items():
            for key, piece in share.changes():
                if piece is None:
                    stored[table].pop(key, None)
                else:
                    stored[table][key] = piece


class Site:
    """An installation whose route stage is given readings, and whose workers can be edited."""

    def __init__(self, folder, monkeypatch, partitions=2):
        self.partitions, self.logs, self.now = partitions, Logs(partitions), 0
        self.outputs, self.history, self.aliases, self.tasks = [], [], [], []
        self.reference_records = []
        self.stored = [defaultdict(dict) for _ in range(partitions)]
        self._positions, self._folder, self._monkeypatch = [0] * partitions, folder, monkeypatch

    async def deploy(self, rules, **sections):
        """Stops the workers, and starts them with these rules."""
        tree = {
            "name": "site",
            "kafka": {"partitions": self.partitions},
            "sources": {"fridges": {"type": "tcp", "listen": "127.0.0.1:1"}},
            "schedules": {"day": {"hours": "00:10-23:00"}, "pause": {"hours": "01:00-01:01"}},
            "feeds": FEEDS,
            "rules": rules,
        }
        self.project = load_project(write_yaml(self._folder / "s.yaml", tree | sections), Role.ALL)
        edit = Edit(self.project, self.history, self.now)
        assert not edit.refusal
        next_, offsets = edit.succession, list(map(len, self.logs.records.values()))
        self.history = [
            *self.history,
            Deployment(
                *(self.now, "", rules, {}, {}, next_.number, self.partitions, offsets),
                *(next_.parts, next_.removed),
            ),
        ]
        await self.restart()
        return {change.name: change.verdict for change in edit.of_kind("rule")}

    async def restart(self):
        await self.stop()

        @asynccontextmanager
        async def open_reader(_):
            yield self.logs

        self._monkeypatch.setattr("agents.rules.rebuilding.open_reader", open_reader)
        self._monkeypatch.setattr("agents.rules.rebuilding.now_ms", lambda: self.now)
        self._app = App(self.project.config, "")
        shared = self._app.shared
        shared.identities, shared.deployments = self.project.rules.identities, self.history
        feeds, rules = self.project.feeds, self.project.rules
        self._reference = ReferenceData(self.project.config, feeds, (), row_tags=rules.row_tags)
        self._reference._apply(self.reference_records)
        self.references = self._reference.references
        self._rules = Rules(self._app, rules, feeds, self.references)
        self.tasks = [
            MemoryTask(self, n, self.stored[n], at) for n, at in enumerate(self._positions)
        ]
        for task in self.tasks:
            await self._give(task, ())

    async def stop(self):
        for local in (each for task in self.tasks for each in task._locals.values()):
            if hasattr(local, "close"):
                await local.close()

    def route(self, items):
        for start in range(0, len(items), 7):
            some = items[start : start + 7]
            last = some[-1]
            self.now = max(self.now, last.meta.ingested if hasattr(last, "meta") else last.time)
            writer = PackWriter(self.tasks[0], self._app.own_topics, 2)
            writer.send(Pack.of(some), self.project.rules)

    async def judge(self):
        """Lets the rules that are running take all that is routed. Rebuilds may go on meanwhile."""
        while unread := [task for task in self.tasks if self._unread(task)]:
            for task in unread:
                await self._give(task, self._unread(task))
                await asyncio.sleep(0)

    async def settle(self):
        """The same, until every rebuild has finished."""
        await self.judge()
        async with asyncio.timeout(60):
            while any(task.rebuilding for task in self.tasks):
                await asyncio.sleep(0.001)
                await self.tick()
        await self.judge()

    async def tick(self):
        """An empty batch, in which the rules that are rebuilt go on."""
        for task in self.tasks:
            await self._give(task, ())

    async def run(self, items):
        for start in range(0, len(items), 140):
            self.route(items[start : start + 140])
            await self.judge()
        await self.settle()

    def write(self, topic, partition, key, value):
        if topic == READINGS:
            log = self.logs.records[TopicPartition(topic, partition)]
            log.append(SimpleNamespace(key=key, value=value, offset=len(log), timestamp=self.now))
        elif topic in ("site.alerts", "site.windows"):
            self.outputs.append(from_json(value))
        elif topic == "site.aliases":
            self.aliases.append(value)
        elif topic == "site.reference":
            self.reference_records.append(SimpleNamespace(key=key, value=value))
            self._reference._apply(self.reference_records[-1:])

    @property
    def alerts(self):
        return [each for each in self.outputs if isinstance(each, Alert)]

    @property
    def rows(self):
        return [each for each in self.outputs if isinstance(each, WindowRow)]

    def _unread(self, task):
        [(tp, position)] = task.positions.items()
        return self.logs.records[tp][position:]

    async def _give(self, task, records):
        await self._rules._take(Batch(task, READINGS, task.partition, records, True))
        [tp] = task.positions
        self._positions[task.partition] = task.positions[tp] = task.positions[tp] + len(records)
        task.commit(self.stored[task.partition])
