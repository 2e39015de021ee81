"""The rules stage: readings in; window rows, alerts and each device's last reading out."""

from collections import defaultdict
from collections.abc import AsyncIterable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from agents.publish import PackWriter, room_in, send_dead, send_outputs, stored_last
from agents.route.watermarks import has_edges
from agents.runtime.app import App
from agents.runtime.failures import NOT_THE_RECORDS_FAULT, describe
from agents.runtime.losses import quarantined
from agents.runtime.placement import placement
from agents.runtime.task import Batch, Task
from agents.runtime.turns import Turn
from models.blocks import Block
from models.columns import picked, values_of
from models.outputs import Dead, stable_id
from models.packs import Pack
from models.readings import Retire
from models.stored_packs import PACK
from models.topics import device_key
from rules.engine import Engine, Forward, Output
from rules.ruleset import RuleSet
from rules.sequencer import Sequencer

# The work of one turn, in readings times rules. A plugin's function may take any time over one.
_TURN_WORK = 10_000
_PLUGIN_TURN_READINGS = 8


class _LastReadings:
    """Each device's last reading, written once a commit for the views.

    No rule reads them, so they are never restored.
    """

    def __init__(self, task: Task, topic: str, feeds: Iterable[str]) -> None:
        self._task = task
        self._topic = topic
        # By feed and key, a block that has it. None for a key that was retired.
        self._latest: dict[str, dict[str, Block | None]] = {feed: {} for feed in feeds}

    def take(self, pack: Pack) -> None:
        latest, own = self._latest, pack.of_feeds(self._latest).blocks
        retirements = [each for each in pack.notices if type(each[1]) is Retire]
        runs: Iterable[tuple[Block | None, Any]] = ((each, values_of(each.keys)) for each in own)
        # Order matters only among these, which are rare.
        if retirements or len({block.feed for block in own}) < len(own):
            runs = Pack(own, retirements).runs(lambda block: block.keys)
        for block, taken in runs:
            if block:
                latest[block.feed] |= dict.fromkeys(taken, block)
            else:
                for feed in latest.keys() & {taken.feed} if taken.feed else latest:
                    latest[feed][taken.key] = None

    def before_commit(self) -> None:
        task, partitions = self._task, self._task.destinations[self._topic].partitions
        for feed, latest in self._latest.items():
            keys_in: defaultdict[Block | None, list[str]] = defaultdict(list)
            for key, block in latest.items():
                keys_in[block].append(key)
            retired = [k for k in keys_in[None] if placement(partitions)[k] == task.partition]
            if retired:
                self._send([device_key(feed, key) for key in retired], [None] * len(retired))
            for block, keys in keys_in.items():
                if block:
                    last_rows = dict(zip(block.keys, count(), strict=False))
                    readings = block.readings_at(picked(last_rows, keys))
                    stored = stored_last(task, self._topic, readings)
                    self._send([device_key(feed, key) for key in keys], stored)
            latest.clear()

    def _send(self, keys: list[bytes], values: Sequence[bytes | None]) -> None:
        self._task.send_all(self._topic, self._task.partition, zip(keys, values, strict=True))


class Rules:
    """The agent that runs an `Engine` on each partition of NAME.readings, and sends its output."""

    def __init__(self, app: App, rules: RuleSet, feeds: Iterable[str]) -> None:
        config = app.shared.config
        self._topics, self._shared = app.own_topics, app.shared
        self._at_once = _TURN_WORK // (len(rules.plans) + 1) + 1
        if rules.functions:
            self._at_once = _PLUGIN_TURN_READINGS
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
            rows_of=set(filter(self._rules.publishes_rows, self._rules.windowed)),
        )

    async def _take(self, batch: Batch) -> None:
        task = batch.task
        engine = self._state.of(task)
        devices = task.local(_LastReadings, task, self._topics.devices.name, self._feeds)
        turn = Turn()
        for stored, offset, lag_ms, was_held in self._in_order(batch):
            if reason := self._broken.get((task.partition, offset)):
                self._skip(batch, stored, offset, reason)
                continue
            try:
                devices.take(pack := self._shared.identities.pack(PACK.decode(stored)))
                for outputs in engine.take_in_turns(pack, self._at_once, lag_ms):
                    self._publish(task, outputs)
                    await turn.give_way()
            except Exception as error:
                if was_held and not isinstance(error, NOT_THE_RECORDS_FAULT):
                    self._broken[task.partition, offset] = describe(error)
                raise
        if not batch.records:
            # A restored engine then reports the alerts that an edit has resolved.
            self._publish(task, engine.take([]))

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

    def _publish(self, task: Task, outputs: list[Output]) -> None:
        if forwards := [output for output in outputs if isinstance(output, Forward)]:
            PackWriter(task, self._topics, self._shared.pack_version).forward(forwards)
        if public := [output for output in outputs if not isinstance(output, Forward)]:
            send_outputs(task, self._topics, public, self._copies)
