"""Sinks and events, made as the worker makes them but with no Kafka."""

from pathlib import Path
from types import SimpleNamespace

from agents.sinks.intake import EventReader
from agents.sinks.plan import plan_sink
from agents.sinks.retrying import RetryingWriter
from agents.sinks.secrets import Redactor
from models.config import Config
from models.extensions import Extensions
from models.outputs import Alert, to_json
from models.readings import Meta, Reading
from models.topics import Topics
from tests.support.packs import packed

T0 = 1_767_225_600_000
SHAPE = {"id": "str", "n": "int", "temp": "float"}
META = Meta("edge", "source", T0, T0)


def config_of(sink, folder=Path(), **sections):
    tree = {"sinks": {"out": {"from": "fridge"} | sink}, **sections}
    return Config.model_validate(tree, context={"folder": folder})


def reading(n, key="a", time=T0, feed="fridge", **data):
    return Reading(feed, key, time, {"id": key, "n": n, "temp": 4.5} | data, META)


def alert(state="firing", id="a1", key="a", **fields):
    usual = {"rule": "warm", "time": T0, "since": T0, "severity": "critical", "delay_ms": 0}
    usual |= {"message": f"{key} is warm", "values": {"temp": 9.5}, "labels": {}}
    return Alert(id=id, key=key, state=state, **usual | fields)


class Rig:
    """One sink with its retrier. `send` gives the dead letters, once nothing waits."""

    def __init__(self, sink, folder=Path(), shapes=None, extensions=None, **sections):
        self.config = config_of(sink, folder, **sections)
        shapes = shapes or {"fridge": SHAPE}
        self.plan = plan_sink("out", self.config, shapes, extensions or Extensions())
        self.topics = Topics(self.config)
        self.intake = EventReader(self.plan.inputs, self.topics, self.plan.where())
        self.retrier = RetryingWriter("out", Redactor(self.plan.sink))
        self.sink = self.plan.build()
        self.task = SimpleNamespace(problem=None)
        self.rolls = 0

    def events(self, items, offset=0, log="log1", written=T0):
        """Readings make one pack at `offset`. Rows and alerts make a record each."""
        if isinstance(items[0], Reading):
            topic, values = self.topics.readings, [packed(items)]
        else:
            topic = self.topics.alerts if isinstance(items[0], Alert) else self.topics.windows
            values = map(to_json, items)
        records = [
            SimpleNamespace(offset=offset + n, timestamp=written, value=value)
            for n, value in enumerate(values)
        ]
        return self.intake.events(topic.name, records, log)

    async def send(self, items, **place):
        events = self.intake.wanted(self.events(items, **place))
        runs = [run async for run in self.retrier.deliver(self.sink, events, self.task)]
        if hasattr(self.sink, "stage"):
            self.rolls += 1
            for step in (self.sink.stage, self.sink.publish):
                await self.retrier.insist(self.task, step, f"log1-0001-{self.rolls}")
        return [dead for _, dead in runs if dead]
