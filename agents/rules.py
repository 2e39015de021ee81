"""The rules stage: readings in; window rows, alerts and each device's last reading out."""

from collections.abc import AsyncIterable, Iterable, Iterator, Sequence

from agents.publish import Packs, fitting_json, room_in, send_alert, send_copy, stored_last
from agents.route.watermarks import has_edges
from agents.runtime.app import App
from agents.runtime.placement import placement
from agents.runtime.task import Batch, Task
from agents.runtime.turns import Turn, in_small_parts
from models.outputs import Alert, Late, WindowRow, to_json
from models.readings import Item, Reading, Retire
from models.topics import device_key
from rules.engine import Engine, Forward
from rules.ruleset import RuleSet
from rules.sequencer import Sequencer


class _LastReadings:
    """Written once a commit, for the views. No rule reads them, so they are never restored."""

    def __init__(self, task: Task, topic: str, feeds: Iterable[str]) -> None:
        self._task = task
        self._topic = topic
        self._latest: dict[str, dict[str, Reading | None]] = {feed: {} for feed in feeds}

    def take(self, items: Sequence[Item]) -> None:
        latest = self._latest
        for item in items:
            if isinstance(item, Reading):
                if item.group is None and item.feed in latest:
                    latest[item.feed][item.key] = item
            elif type(item) is Retire:
                for feed in latest.keys() & {item.feed} if item.feed else latest:
                    latest[feed][item.key] = None

    def before_commit(self) -> None:
        partitions = self._task.destinations[self._topic].partitions
        for feed, readings in self._latest.items():
            records = [
                (
                    device_key(feed, key),
                    stored_last(self._task, self._topic, reading) if reading else None,
                )
                for key, reading in readings.items()
                if reading or placement(partitions)[key] == self._task.partition
            ]
            if records:
                self._task.send_all(self._topic, self._task.partition, records)
            readings.clear()


class Rules:
    def __init__(self, app: App, rules: RuleSet, feeds: Iterable[str]) -> None:
        config = app.shared.config
        self._topics = app.own_topics
        self._rules = rules
        self._feeds = list(feeds)
        self._copies = {name: rule.topic for name, rule in config.rules.items() if rule.topic}
        self._state = app.state_table("rules", self._new_engine, "Windows, patterns and alerts.")
        self._order = app.state_table("order", lambda _: Sequencer(), "Packs that came too soon.")
        self._has_edges = has_edges(config)
        app.want(*self._copies.values())
        inputs = [self._topics.readings.name]
        channel = app.stage("rules", inputs, state=self._topics.rule_state, quarantine=True)

        @app.agent(channel, name="rules")
        async def apply_rules(batches: AsyncIterable[Batch]) -> None:
            """Run the rules."""
            async for batch in batches:
                await self._take(batch)

    def _new_engine(self, task: Task) -> Engine:
        partitions = self._topics.readings.partitions
        return Engine(
            self._rules,
            owns=lambda key: placement(partitions)[key] == task.partition,
            reporter=task.reporter,
            scope=f"rules/{task.partition}",
            max_piece_bytes=room_in(task, self._topics.rule_state.name),
        )

    async def _take(self, batch: Batch) -> None:
        task = batch.task
        engine = self._state.of(task)
        devices = task.local(_LastReadings, task, self._topics.devices.name, self._feeds)
        packs, turn = Packs(task, self._topics), Turn()
        in_order = self._in_order(batch, engine)
        for items, lag_ms in in_small_parts(in_order) if self._rules.functions else in_order:
            devices.take(items)
            for output in engine.take(items, lag_ms):
                if isinstance(output, Forward):
                    packs.add(*output)
                else:
                    self._publish(task, output)
            del items  # The next pack then reuses memory that is still in the processor's cache.
            await turn.give_way()
        packs.send()

    def _in_order(self, batch: Batch, engine: Engine) -> Iterator[tuple[list[Item], int]]:
        order = self._order.of(batch.task)
        for record in batch.records:
            for pack, _, lag_ms in order.take(record.key, record.value or b"", record.offset):
                yield engine.unpack(pack), lag_ms
        if not batch.records:
            # With no edges left in the config, no watermark will come to let these go.
            for pack, _, lag_ms in () if self._has_edges else order.release(everything=True):
                yield engine.unpack(pack), lag_ms
            yield [], 0  # A restored engine then reports the alerts that an edit has resolved.

    def _publish(self, task: Task, output: WindowRow | Alert | Late) -> None:
        if isinstance(output, Late):
            task.send(self._topics.late.name, output.key.encode(), to_json(output))
            task.count(f"late/{output.rule}")
            return
        if isinstance(output, Alert):
            shown = send_alert(task, self._topics, output)
        elif self._rules.publishes_rows(output.rule):
            shown = fitting_json(task, output, self._topics.windows.name)
            task.send(self._topics.windows.name, output.key.encode(), shown)
            task.count(f"windows/{output.rule}")
        else:
            return
        if topic := self._copies.get(output.rule):
            send_copy(task, self._topics, topic, output.key, shown)
