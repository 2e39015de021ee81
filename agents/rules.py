"""The rules stage: readings in; window rows, alerts and each device's last reading out."""

from collections.abc import AsyncIterable, Iterable, Iterator, Sequence

from agents.publish import (
    Packs,
    fitting_json,
    room_in,
    send_alert,
    send_copy,
    send_dead,
    stored_last,
)
from agents.route.watermarks import has_edges
from agents.runtime.app import App
from agents.runtime.failures import NOT_THE_RECORDS_FAULT, describe
from agents.runtime.losses import quarantined
from agents.runtime.placement import placement
from agents.runtime.task import Batch, Task
from agents.runtime.turns import Turn, in_small_parts
from models.outputs import Alert, Dead, Late, WindowRow, stable_id, to_json
from models.readings import Item, Reading, Retire
from models.topics import device_key
from rules.engine import Engine, Forward, Output
from rules.ruleset import RuleSet
from rules.sequencer import Sequencer


class _LastReadings:
    """Each device's last reading, written once a commit for the views.

    No rule reads them, so they are never restored.
    """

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
    """The agent that runs an `Engine` on each partition of NAME.readings, and sends its output."""

    def __init__(self, app: App, rules: RuleSet, feeds: Iterable[str]) -> None:
        config = app.shared.config
        self._topics = app.own_topics
        self._rules = rules
        self._feeds = list(feeds)
        self._copies = {name: rule.topic for name, rule in config.rules.items() if rule.topic}
        self._state = app.state_table("rules", self._new_engine, "Windows, patterns and alerts.")
        self._order = app.state_table("order", lambda _: Sequencer(), "Packs that came too soon.")
        self._has_edges = has_edges(config)
        # Held packs that broke a task. Its quarantine would blame the record that let them go.
        self._broken: dict[tuple[int, int], str] = {}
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
        for pack, offset, lag_ms, was_held in self._in_order(batch):
            if reason := self._broken.get((task.partition, offset)):
                self._skip(batch, pack, offset, reason)
                continue
            try:
                items = engine.unpack(pack)
                for part in in_small_parts(items) if self._rules.functions else [items]:
                    devices.take(part)
                    self._send(task, packs, engine.take(part, lag_ms))
                    await turn.give_way()
            except Exception as error:
                if was_held and not isinstance(error, NOT_THE_RECORDS_FAULT):
                    self._broken[task.partition, offset] = describe(error)
                raise
            del items, part  # The next pack then reuses memory that is in the processor's cache.
        if not batch.records:
            # A restored engine then reports the alerts that an edit has resolved.
            self._send(task, packs, engine.take([]))
        packs.send()

    def _in_order(self, batch: Batch) -> Iterator[tuple[bytes, int, int, bool]]:
        """Each pack that is due, with its offset, its lag, and whether it came before its turn."""
        order = self._order.of(batch.task)
        for record in batch.records:
            for released in order.take(record.key, record.value or b"", record.offset):
                yield *released, released.offset != record.offset
        # With no edges left in the config, no watermark will come to let these go.
        if not batch.records and not self._has_edges:
            for released in order.release(everything=True):
                yield *released, True

    def _skip(self, batch: Batch, pack: bytes, offset: int, reason: str) -> None:
        source = "agent:rules"
        id_ = stable_id(source, batch.topic, batch.partition, offset)
        letter = Dead(source=source, reason=reason, payload=pack, id=id_)
        send_dead(batch.task, self._topics, letter)
        batch.task.reporter.note(quarantined("rules", batch.topic, reason, is_ours=True))

    def _send(self, task: Task, packs: Packs, outputs: list[Output]) -> None:
        for output in outputs:
            if isinstance(output, Forward):
                packs.add(*output)
            else:
                self._publish(task, output)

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
