"""Runs one partition's rebuilds beside its engine. See `rules/rebuilding`."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from aiokafka import TopicPartition
from msgspec.structs import replace

from agents.rules.stored import HistoryStart, StoredPacks
from agents.runtime.placement import placement
from agents.runtime.stage import Shared
from agents.runtime.task import Task
from agents.runtime.turns import Turn
from clients.activity import current_activity
from clients.cancelling import cancel
from clients.kafka.reader import open_reader
from feeds.feedset import FeedSet
from feeds.plans.conforming import Conformer
from models.history import ALIAS, Alias
from models.outputs import WindowRow
from models.problems import RULE_BLIND, Problem
from models.times import now_ms
from models.topics import Topics
from models.versioned import UnreadableRecord
from rules.blindness import BLIND_AFTER_MS
from rules.engine import Engine, Forward, Output
from rules.rebuilding.editions import Edition, Editions, PacksTaken, Pause
from rules.rebuilding.handover import Handover
from rules.rebuilding.placement import forwarded_from, lacking_until, served_since
from rules.rebuilding.reach import MARGIN_MS, span_of
from rules.rebuilding.rebuild import Rebuild
from rules.ruleset import RuleSet
from rules.saved import Saved
from rules.sequencer import Released
from rules.state import FOREVER, Line

log = logging.getLogger("headwater")

# History that costs less than this many readings is read further back in any case, for the keys
# that have been quiet.
_CHEAP = 250_000
_WIDENING = 4
_NEARLY_THERE = 50  # Packs. The engine waits while the rebuild takes its last few.
# A checkpoint stores all of a rule's state, so a rule with more pieces than this waits for as many.
_CHECKPOINT_OUTPUTS = 100_000


@dataclass(slots=True)
class RuleWork:
    """What a worker's rules tasks have in common."""

    shared: Shared
    feeds: FeedSet
    rules: RuleSet
    at_once: int  # How many readings make a turn.
    rows_of: set[str]
    # One rebuild reads history at a time, so that the running rules keep half of the core.
    rebuilding: asyncio.Lock = field(default_factory=asyncio.Lock)

    def owns(self, partition: int) -> Callable[[str], bool]:
        places = placement(self.shared.config.kafka.partitions)
        return lambda text: places[text] == partition


class Rebuilds:
    """Pauses a partition's edited rules, rebuilds them, and gives them back to its engine."""

    def __init__(
        self, work: RuleWork, task: Task, engine: Engine, editions: Editions, held: list[int]
    ) -> None:
        """Before the task takes its first pack. `held` has the offsets that it has yet to take."""
        self._task, self._engine, self._editions = task, engine, editions
        self._topics = Topics(work.shared.config)
        own = self._own = TopicPartition(self._topics.readings.name, task.partition)
        rules, history = work.rules, work.shared.deployments
        parts, lines = rules.identities.parts.rule, engine.lines.by_number.values()
        editions.keep_only(part.id for part in parts.values())
        outdated = editions.outdated(parts)
        copies = [replace(line, scheduled=dict(line.scheduled)) for line in lines]
        here = Pause(task.positions[own], held, _time_of(lines), copies)
        self._forwarded_from = forwarded_from(rules, outdated, history, task.partition)
        self._all_forwarded_from = max(self._forwarded_from.values(), default=0)
        together = defaultdict[tuple[int, int], list[Handover]](list)
        for name in outdated:
            id_ = parts[name].id
            if (edition := editions[id_]).pause is None:
                editions.put(id_, edition := replace(edition, pause=here))
            handover = Handover(rules.plans[name], parts[name], edition, engine.paused.of({id_}))
            together[handover.pause.offset, served_since(rules, name, history)].append(handover)
        # Each comes after those that feed it: they were served no later, and paused no earlier.
        self._running = [
            _Rebuilding(work, own, together[offset, served], served, here, self.wanted)
            for offset, served in sorted(together, key=lambda it: (it[1], -it[0]))
        ]
        self._report()

    def note(self, offset: int, lag_ms: int) -> None:
        """The engine has taken this pack."""
        for each in self._running:
            each.to_follow.append((offset, lag_ms))

    def wanted(self, outputs: list[Output], offset: int) -> list[Output]:
        """Without the forwards that a rebuilt rule makes for itself, out of history."""
        if offset >= self._all_forwarded_from:
            return outputs
        needed_from = self._forwarded_from
        return [
            it
            for it in outputs
            if not isinstance(it, Forward)
            or offset >= needed_from[it.reading.feed, it.reading.group]
        ]

    async def resume_ready(
        self, held: list[int], share: Callable[[Iterable[WindowRow]], None]
    ) -> list[Output]:
        """Between batches. Gives what the rules that are rebuilt have to send.

        `share` gets the rows out of history that `latest` steps need.
        """
        outputs: list[Output] = []
        taken_until = min([self._task.positions[self._own], *held])
        for each in [each for each in self._running if each.is_ready(taken_until)]:
            if any(each.fed_by.intersection(other.names) for other in self._running):
                continue  # It would miss what that one makes for it meanwhile.
            if (rebuild := each.full) is not None:
                pause = self._checkpoint(each, rebuild.state())
            else:
                rebuild, pause = await each.finish(), None
                self._engine.resume(rebuild.whole_from, rebuild.state())
                self._running.remove(each)
                for name in each.names:
                    log.info("rule %s is rebuilt in partition %d", name, self._task.partition)
            for name, handover in rebuild.handovers.items():
                part = handover.part
                self._editions.put(part.id, Edition(part.edited, rebuild.whole_from[name], pause))
                for own, kept in handover.aliases.items():
                    alias = ALIAS.encode(Alias(part.edited, own, kept))
                    self._task.send(
                        self._topics.aliases.name, f"{part.edited}/{own}".encode(), alias
                    )
                handover.aliases.clear()
            share(row for row in rebuild.newest_rows.values() if not row.partial)
            outputs += rebuild.outputs
            rebuild.newest_rows, rebuild.outputs = {}, []
        self._report()
        return outputs

    async def close(self) -> None:
        await cancel([each.task for each in self._running])

    def _checkpoint(self, rebuilding: "_Rebuilding", saved: Saved) -> Pause:
        """Stores how far a rebuild has come, and lets it go on."""
        self._engine.store_paused(rebuilding.names, saved)
        lines = []
        for then in map(saved.lines.__getitem__, sorted({state.line for state in saved.states})):
            now = self._engine.lines.like(then)  # By which the stored states count.
            scheduled = dict(now.scheduled)
            lines.append(replace(now, time=then.time, ended=then.ended, scheduled=scheduled))
        taken = rebuilding.taken
        rebuilding.go_on(max(_CHECKPOINT_OUTPUTS, len(saved.states) + len(saved.pages)))
        return Pause(taken.offset, sorted(taken.held), _time_of(saved.lines.values()), lines)

    def _report(self) -> None:
        task, now = self._task, now_ms()
        task.rebuilding = {name: each.progress for each in self._running for name in each.names}
        slow = (it for it in self._running if now - it.began >= BLIND_AFTER_MS)
        problems = [_still_rebuilding(name) for each in slow for name in each.names]
        task.reporter.hold(f"rules/{task.partition}/rebuilding", problems)


class _Rebuilding:
    """Feeds one `Rebuild` its history, and then the packs that the engine has taken meanwhile."""

    def __init__(
        self,
        work: RuleWork,
        own: TopicPartition,
        handovers: list[Handover],
        served: int,
        opened: Pause,
        wanted: Callable[[list[Output], int], list[Output]],
    ) -> None:
        """`opened` is where the task began this time, which is past the pause after a restart."""
        self.names = [each.plan.name for each in handovers]
        self.fed_by = set(work.rules.lineage(self.names)).difference(self.names)
        self.began = now_ms()
        self.to_follow = deque[tuple[int, int]]()  # Offsets and lags, in the engine's order.
        self._work, self._own, self._handovers, self._served = work, own, handovers, served
        self._pause, self._opened, self._wanted = handovers[0].pause, opened, wanted
        self._conformer = Conformer(work.feeds, work.rules.identities, work.shared.deployments)
        self._turn = Turn()
        self._read = self._to_read = 0
        self.taken = PacksTaken(self._pause, 0)
        self.full: Rebuild | None = None  # While it waits, between two packs, for a checkpoint.
        self._most_outputs = _CHECKPOINT_OUTPUTS
        self._cut = 0  # Where its history ends, if that is past the pause.
        self._is_nearly_there = False
        self._is_last_call, self._has_room = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._run())

    @property
    def progress(self) -> float:
        return round(min(self._read / max(self._to_read, 1), 0.99), 2)

    def is_ready(self, taken_until: int) -> bool:
        """For a checkpoint, or to finish. Raises what the rebuild has raised."""
        if self.task.done():
            self.task.result()
        return (self._is_nearly_there or self.full is not None) and self._cut <= taken_until

    def go_on(self, most_outputs: int) -> None:
        self.full, self._most_outputs = None, most_outputs
        self._has_room.set()

    async def finish(self) -> Rebuild:
        self._is_last_call.set()
        return await self.task

    async def _run(self) -> Rebuild:
        current_activity.set(None)  # Its progress is not the task's.
        work = self._work
        async with open_reader(work.shared.config.kafka) as reader:
            served = work.shared.deployments[self._served] if self._served else None
            stored = StoredPacks(reader, self._own, served, self._conformer, self._note_read)
            async with work.rebuilding:
                rebuild = await self._take_history(stored)
            self._cut = stored.cut.get(self._own, 0)
            self.taken = PacksTaken(self._pause, self._cut)
            # Without the lock, as its checkpoints wait for the rebuilds of the rules that feed it.
            await self._take_missed(stored, rebuild)
            await self._follow(stored, rebuild)
        return rebuild

    async def _take_history(self, stored: StoredPacks) -> Rebuild:
        work, pause = self._work, self._pause
        start = -2 * MARGIN_MS + min(
            min(pause.time, each.oldest_needed()) - span_of(work.rules, each.plan.name)
            for each in self._handovers
        )
        while True:
            stretch = await stored.stretch(start)
            rebuild = await self._pass_over(stored, stretch)
            needed = rebuild.needs_from()
            if stretch.is_all or (needed == FOREVER and rebuild.cost >= _CHEAP):
                break
            start = min(needed - 2 * MARGIN_MS, pause.time - _WIDENING * (pause.time - start))
        served = work.shared.deployments[self._served].time
        lost = self._conformer.lost
        rebuild.hand_over({n: lacking_until(work.rules, n, lost, served) for n in self.names})
        return rebuild

    async def _pass_over(self, stored: StoredPacks, stretch: HistoryStart) -> Rebuild:
        work, pause, partition = self._work, self._pause, self._own.partition
        rebuild = Rebuild(
            work.rules,
            self._handovers,
            stretch.whole_from,
            owns=work.owns(partition),
            rows_of=work.rows_of,
            at_once=work.at_once,
            passes_pause=min([pause.offset, *pause.held]) < stored.cut.get(self._own, 0),
        )
        self._read, self._to_read = 0, max(self._opened.offset - stretch.own, 0)
        self._to_read += sum(max(stored.cut[tp] - at, 0) for tp, at in stretch.regrouped.items())
        async with aclosing(stored.regrouped(stretch.regrouped)) as packs:
            async for placed in packs:
                await self._work_through(rebuild.take_regrouped(*placed))
        await self._work_through(rebuild.end_regrouped())
        in_order = stored.in_order(stretch.own, pause.offset, lambda at: at not in pause.held)
        async with aclosing(in_order) as released:
            async for each in released:
                for pack in stored.decoded(each.pack, each.offset, partition):
                    await self._work_through(rebuild.take_past(pack, each.lag_ms))
        return rebuild

    async def _take_missed(self, stored: StoredPacks, rebuild: Rebuild) -> None:
        """What the engine took between the pause and a restart."""
        pause, opened = self._pause, self._opened

        def was_taken(offset: int) -> bool:
            self.taken.note_read(offset)
            return (offset >= pause.offset or offset in pause.held) and offset not in opened.held

        start = max(min([pause.offset, *pause.held]), self._cut)
        async with aclosing(stored.in_order(start, opened.offset, was_taken)) as released:
            async for each in released:
                await self._take(stored, rebuild, each)

    async def _follow(self, stored: StoredPacks, rebuild: Rebuild) -> None:
        waiting: dict[int, bytes] = {}
        read_until, to_follow = min([self._opened.offset, *self._opened.held]), self.to_follow

        async def take_due() -> None:
            while to_follow and to_follow[0][0] in waiting:
                offset, lag_ms = to_follow.popleft()
                released = Released(waiting.pop(offset), offset, lag_ms)
                if offset >= self._cut:
                    await self._take(stored, rebuild, released)

        while to_follow or not self._is_last_call.is_set():
            if len(to_follow) <= _NEARLY_THERE:
                self._is_nearly_there = True
                await self._is_last_call.wait()
            end = max([read_until, *(offset + 1 for offset, _ in to_follow)])
            await take_due()
            async with aclosing(stored.records(read_until, end)) as records:
                async for record in records:
                    waiting[record.offset] = record.value or b""
                    self.taken.note_read(record.offset)
                    await take_due()
            if to_follow and to_follow[0][0] < end:
                raise OSError(f"{self._own.topic} has lost readings that a rebuild needed")
            read_until = end

    async def _take(self, stored: StoredPacks, rebuild: Rebuild, released: Released) -> None:
        for pack in stored.decoded(released.pack, released.offset, self._own.partition):
            with suppress(UnreadableRecord):
                for outputs in rebuild.take(pack, released.lag_ms):
                    rebuild.outputs += self._wanted(outputs, released.offset)
                    await self._turn.give_way()
        self.taken.note_taken(released.offset)
        if len(rebuild.outputs) >= self._most_outputs and not self._is_last_call.is_set():
            self.full = rebuild
            self._has_room.clear()
            await self._has_room.wait()

    async def _work_through(self, turns: Iterable[None]) -> None:
        """A pack whose columns turn out to be damaged became a dead letter in its day."""
        with suppress(UnreadableRecord):
            for _ in turns:
                await self._turn.give_way()
        await self._turn.give_way()

    def _note_read(self, offsets: int) -> None:
        self._read += offsets


def _time_of(lines: Iterable[Line]) -> int:
    time = min(max((line.time for line in lines), default=FOREVER), now_ms())
    return time if time > 0 else now_ms()


def _still_rebuilding(rule: str) -> Problem:
    return Problem(
        rule=RULE_BLIND,
        key=rule,
        cause="rebuilding",
        what=f"rule {rule} is still being rebuilt after its edit, and its alerts wait for that",
        remedy="`headwater status` shows how far it has come",
        labels={"rule": rule},
        values={"rule": rule},
        at_once=True,
    )
