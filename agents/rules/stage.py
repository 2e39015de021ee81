"""The agent that runs the rules."""

from collections.abc import AsyncIterable, Iterator
from functools import partial

from agents.publish import room_in, send_dead, send_outputs
from agents.publish_readings import PackWriter
from agents.route.watermarks import has_edges
from agents.rules.last_readings import LastReadings
from agents.rules.rebuilding import Rebuilds, RuleWork
from agents.rules.sharing import RowSharing
from agents.runtime.app import App
from agents.runtime.failures import NOT_THE_RECORDS_FAULT, describe
from agents.runtime.losses import quarantined
from agents.runtime.task import Batch, Task
from agents.runtime.turns import Turn
from feeds.enrich.references import References
from feeds.feedset import FeedSet
from models.outputs import Dead, stable_id
from models.packs import Pack
from models.readings import Beat
from models.stored_packs import PACK
from models.system_feed import SYSTEM
from rules.engine import Engine, Forward, Output
from rules.rebuilding.editions import EDITIONS_TABLE, Edition, Editions
from rules.ruleset import RuleSet
from rules.sequencer import Sequencer
from rules.state import FOREVER

# The work of one turn, in readings times rules. A plugin's function may take any time over one.
_TURN_WORK = 10_000
_PLUGIN_TURN_READINGS = 8
_STATE_WAITS_S = 1.0  # The views show open windows from the committed state.
_HEARTBEATS_WAIT_S = 5.0


class Rules:
    """The agent that runs an `Engine` on each partition of NAME.readings, and sends its output."""

    def __init__(self, app: App, rules: RuleSet, feeds: FeedSet, references: References) -> None:
        config = app.shared.config
        self._topics, self._shared = app.own_topics, app.shared
        at_once = _PLUGIN_TURN_READINGS if rules.functions else _TURN_WORK // (len(rules.plans) + 1)
        rows_of = set(filter(rules.publishes_rows, rules.windowed)) | rules.shared
        self._references = references
        self._work = RuleWork(app.shared, feeds, rules, max(at_once, 1), rows_of)
        self._feeds = list(feeds.shapes)
        self._copies = {name: rule.topic for name, rule in config.rules.items() if rule.topic}
        self._state = app.state_table("rules", self._new_engine, "Windows, patterns and alerts.")
        self._order = app.state_table("order", lambda _: Sequencer(), "Packs that came too soon.")
        self._editions = app.state_table(
            EDITIONS_TABLE, lambda _: Editions(), "Which edits the rules' state has taken up."
        )
        self._has_edges = has_edges(config)
        # A transaction for each second of heartbeats would be a fifth of an idle worker's time.
        self._heartbeats_wait_s = min(config.edge.heartbeat / 1000, _HEARTBEATS_WAIT_S)
        # Held packs that broke a task. Its quarantine would blame the record that let them go.
        self._broken: dict[tuple[int, int], str] = {}
        app.want(*self._copies.values())
        inputs = [self._topics.readings.name]
        channel = app.stage("rules", inputs, state=self._topics.rule_state, quarantine=True)
        app.stages["rules"].after_restoring.append(
            lambda task, reader: task.local(self._new_last_readings, task).restore(reader)
        )

        @app.agent(channel, name="rules")
        async def apply_rules(batches: AsyncIterable[Batch]) -> None:
            """Run the rules."""
            async for batch in batches:
                await self._take(batch)

    def _new_engine(self, task: Task) -> Engine:
        work, editions = self._work, self._editions.of(task)
        parts = work.rules.identities.parts.rule
        for part in parts.values() if task.has_lost_state else ():
            editions.put(part.id, Edition(FOREVER))  # No edit has that number, so it is rebuilt.
        paused = editions.outdated(parts)
        return Engine(
            work.rules,
            owns=work.owns(task.partition),
            reporter=task.reporter,
            scope=f"rules/{task.partition}",
            max_piece_bytes=room_in(task, self._topics.rule_state.name),
            rows_of=work.rows_of,
            paused=paused,
            whole_from={
                n: editions[it.id].whole_from for n, it in parts.items() if n not in paused
            },
        )

    def _new_last_readings(self, task: Task) -> LastReadings:
        identities, kept_ms = self._shared.identities, self._shared.config.kafka.retention
        return LastReadings(task, self._topics.devices, self._feeds, identities, kept_ms)

    def _new_rebuilds(self, task: Task) -> Rebuilds:
        held = self._order.of(task).held()
        return Rebuilds(self._work, task, self._state.of(task), self._editions.of(task), held)

    def _new_sharing(self, task: Task) -> RowSharing:
        work, topic = self._work, self._topics.reference.name
        owns, engine = work.owns(task.partition), self._state.of(task)
        return RowSharing(task, topic, work.rules, self._references, owns, engine)

    async def _take(self, batch: Batch) -> None:
        task = batch.task
        engine, rebuilds = self._state.of(task), task.local(self._new_rebuilds, task)
        devices = task.local(self._new_last_readings, task)
        sharing, turn = task.local(self._new_sharing, task), Turn()
        for stored, offset, lag_ms, was_held in self._in_order(batch):
            if reason := self._broken.get((task.partition, offset)):
                self._skip(batch, stored, offset, reason)
                continue
            try:
                devices.take(pack := self._decoded(stored), partial(self._decoded, stored))
                for outputs in engine.take_in_turns(pack, self._work.at_once, lag_ms):
                    self._publish(task, sharing.take(rebuilds.wanted(outputs, offset)))
                    await turn.give_way()
                sharing.retire(pack)
                rebuilds.note(offset, lag_ms)
                task.commit_within(self._heartbeats_wait_s if _is_idle(pack) else _STATE_WAITS_S)
            except Exception as error:
                if was_held and not isinstance(error, NOT_THE_RECORDS_FAULT):
                    self._broken[task.partition, offset] = describe(error)
                raise
        if not batch.records:
            # A restored engine then reports the alerts that an edit has resolved.
            self._publish(task, sharing.take(engine.take([])))
            rebuilt = await rebuilds.resume_ready(self._order.of(task).held(), sharing.offer)
            self._publish(task, sharing.take(rebuilt))

    def _decoded(self, stored: bytes) -> Pack:
        return self._shared.identities.pack(PACK.decode(stored))

    def _in_order(self, batch: Batch) -> Iterator[tuple[bytes, int, int, bool]]:
        """Each pack that is due, with its offset, its lag, and whether it came before its turn."""
        order = self._order.of(batch.task)
        for record in batch.records:
            for released in order.take(record.key, record.value or b"", record.offset):
                yield *released, released.offset != record.offset
        # With no edges left in the config, or before a repartition, no watermark will let them go.
        is_last_call = self._shared.is_draining and batch.caught_up
        if not batch.records and (is_last_call or not self._has_edges):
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


def _is_idle(pack: Pack) -> bool:
    """Whether it holds nothing but what heartbeats give."""
    beats_only = all(type(notice) is Beat for _, notice in pack.notices)
    return beats_only and all(block.feed == SYSTEM for block in pack.blocks)
