"""Runs one rule over one key's stored items, and keeps what it took and what it made. Pure."""

from collections import deque
from typing import NamedTuple

from msgspec.structs import replace

from app.analysis.explain.incidents import Incident, Shown
from app.history.trials import partition_engine
from app.project import Project
from clients.kafka import partition_of
from models.expressions import key_text
from models.outputs import Alert, Late, WindowRow, public
from models.packs import Pack
from models.readings import Beat, Item, Meta, Reading
from models.shares import applied
from models.stored_packs import PACK
from rules.description import Description
from rules.engine import Forward
from rules.inputs import output_as_reading
from rules.ruleset import copy_for
from rules.sequencer import Released, Sequencer
from rules.splitting import split_state
from rules.unusual.signals import STEP_MS
from rules.unusual.standing import Standing

_LATE_READINGS_AWAITED_MS = 3_600_000
_SURELY_MS = 60_000  # By so long after a deadline, all that it brings has come.
_BAND_MS = 86_400_000  # On either side of the start of an `unusual` incident.


class Taken(NamedTuple):
    """A reading that the traced rule was given, numbered in order."""

    reading: Reading
    number: int
    offset: int | None  # None for another rule's output, made on the spot.
    partition: int
    late: bool = False


class Made(NamedTuple):
    """A row or an alert that the traced rule gave."""

    output: WindowRow | Alert
    number: int  # That of the last reading taken by then.


class RuleTracer:
    """Runs one rule again for one key, and records its inputs and outputs.

    `project` holds only the rule and those that feed it. The last `most` readings are kept.
    """

    def __init__(self, project: Project, rule: str, key: str, most: int) -> None:
        self.project, self.plan, self.key = project, project.rules.plans[rule], key
        self._partitions = partitions = project.config.kafka.partitions
        self.partition = self.partition_among(partitions)
        self.done = False
        self.count = 0
        self.read_to = -1  # The records of its partition up to this offset are passed over.
        self._engine = partition_engine(project.rules, self.partition, partitions)
        self._order, self._lag_ms = Sequencer(), 0
        self._last_written = 0
        self._saved: dict[bytes, bytes] = {}  # What the engine was last restored from.
        self._taken: deque[Taken] = deque(maxlen=most)
        self._made: deque[Made] = deque(maxlen=most)
        self._set_aside: tuple[list[Taken], list[Made]] = [], []
        self._inputs = {each.name: each.makes for each in self.plan.inputs}
        self._gateways = {key}
        plans = project.rules.plans.values()
        # Otherwise, what the rule makes of this key rests on other keys too.
        self.key_alone = not any(p.via or (p.group and p.feeds != set(p.rule.from_)) for p in plans)

    @property
    def taken(self) -> list[Taken]:
        return [*self._set_aside[0], *self._taken]

    @property
    def made(self) -> list[Made]:
        return [*self._set_aside[1], *self._made]

    def read(self, key: bytes | None, stored: bytes, offset: int, written: int) -> None:
        """Raises ValueError for a record that is no pack."""
        if offset > self.read_to:
            self._last_written = written
            self._take_released(self._order.take(key, stored, offset))

    def flush(self) -> None:
        """Take the packs that wait for other edges' too."""
        self._take_released(self._order.release(everything=True))

    def partition_among(self, partitions: int) -> int:
        return partition_of(self.plan.partition_text(self.key).encode(), partitions)

    def repartition(self, partitions: int) -> None:
        """Go on in the key's partition of so many, as `headwater repartition` did."""
        if partitions == self._partitions:
            return
        self.flush()
        if self.done:
            return
        own, rules = self.partition_among(partitions), self.project.rules
        self._saved, _ = split_state(
            rules.plans.values(),
            [applied(self._saved, self._engine.changes())],
            2,
            lambda text: int(partition_of(text.encode(), partitions) != own),
        )
        self.partition, self._partitions, self._order = own, partitions, Sequencer()
        self._engine = partition_engine(rules, own, partitions)
        self._engine.restore(self._saved)

    def _take_released(self, packs: list[Released]) -> None:
        for released in packs:
            self._lag_ms = released.lag_ms
            for item in self._items(released.pack):
                if not self.done:
                    self._offer(item, released.offset, self._last_written)

    def _items(self, stored: bytes) -> Pack:
        pack = self.project.rules.identities.pack(PACK.decode(stored))
        return pack.of_key(self.key) if self.key_alone else pack

    def _offer(self, item: Item, offset: int, written: int) -> None:
        self._run(item, offset)

    def _run(self, item: Item, offset: int | None) -> None:
        outputs = [o for o in self._engine.take([item], self._lag_ms) if not isinstance(o, Forward)]
        own = [o for o in outputs if o.rule == self.plan.name and o.key == self.key]
        late = {output.time for output in own if isinstance(output, Late)}
        if isinstance(item, Reading) and self._is_input(item):
            self._keep(item, offset, item.time in late)
        for output in outputs:
            if not isinstance(output, Late) and self._inputs.get(output.rule) is type(output):
                meta = (
                    item.meta if isinstance(item, Reading) else Meta("", "", item.time, item.time)
                )
                if copy := copy_for(self.plan, output_as_reading(output, meta)):
                    self._keep(copy, None, False)
        for output in own:
            if not isinstance(output, Late):
                self._note(Made(output, self.count))

    def _is_input(self, reading: Reading) -> bool:
        if (makes := self._inputs.get(reading.feed)) is Reading:
            return reading.group == self.plan.group
        return makes is not None and reading.group == self.plan.forwarded_as(makes)

    def _keep(self, reading: Reading, offset: int | None, late: bool) -> None:
        """With `via`, it keeps those of the other devices behind the same gateways too."""
        gateway = key_text(self.plan.via(reading)) if self.plan.via else None
        if reading.key == self.key and gateway is not None:
            self._gateways.add(gateway)
        if reading.key == self.key or gateway in self._gateways:
            if unread := self.plan.unread_bytes:
                reading = replace(reading, data=reading.data | dict.fromkeys(unread))
            self.count += 1
            self._taken.append(Taken(reading, self.count, offset, self.partition, late))

    def _note(self, made: Made) -> None:
        self._made.append(made)


class AlertTracer(RuleTracer):
    """A tracer that runs until it has seen an incident through."""

    def __init__(self, project: Project, incident: Incident, most: int) -> None:
        super().__init__(project, incident.raised["rule"], incident.raised["key"], most)
        self.incident = incident
        self.raised: Made | None = None
        self.resolved: Made | None = None
        self.standings: list[tuple[int, Standing]] = []  # Of a baseline, around the incident.
        self.assumes_listening = False  # For want of the heartbeats.
        self._last: Reading | None = None

    def flush(self) -> None:
        super().flush()
        self._listen_until(self.incident.last_time + _SURELY_MS)

    def _offer(self, item: Item, offset: int, written: int) -> None:
        if isinstance(item, Reading):
            if self.plan.rule.silent_for and not self.raised and item.time > self.incident.time:
                self._listen_until(self.incident.time)
            self._last = max(item, self._last or item, key=lambda each: each.time)
        if not self.done:
            self._run(item, offset)

    def _listen_until(self, time: int) -> None:
        if self.assumes_listening and (last := self._last) and not self.done:
            meta, passed = last.meta, time + self.plan.rule.wait + 1 - last.time
            listened = {meta.source: meta.listened + passed}
            self._run(Beat(meta.edge, meta.received + passed, passed, listened), None)

    def _keep(self, reading: Reading, offset: int | None, late: bool) -> None:
        super()._keep(reading, offset, late)
        is_due = not self.standings or reading.time // STEP_MS > self.standings[-1][0] // STEP_MS
        if is_due and abs(reading.time - self.incident.since) <= _BAND_MS:
            self._keep_standing(reading.time)

    def _keep_standing(self, time: int) -> None:
        state = self._engine.describe(self.plan.name, self.key) if self.plan.rule.unusual else None
        if state and state.baseline:
            self.standings.append((time, state.baseline))

    def _note(self, made: Made) -> None:
        super()._note(made)
        if not isinstance(alert := made.output, Alert):
            return
        if self.raised is None and is_same_alert(public(alert), self.incident.raised):
            self.raised, self._set_aside = made, (self.taken, self.made)
            self._keep_standing(alert.time)
            self._taken.clear()
            self._made.clear()
            self.done = self.incident.resolved is None
        elif self.raised and alert.id == self.raised.output.id and not alert.rose_from:
            self.resolved, self.done = made, True


class MomentTracer(RuleTracer):
    """A tracer that stops the key's clock at a moment.

    It then reads on a while, for readings that came late.
    """

    def __init__(self, project: Project, rule: str, key: str, at: int, most: int) -> None:
        super().__init__(project, rule, key, most)
        self.at = at
        self.listened = 0  # Since the key's last reading, and up to the moment.
        self.written = 0  # When that reading reached Kafka.
        self.next_time: int | None = None  # Of the first reading after the moment.
        self._last: Reading | None = None
        self._state: Description | None = None
        self._blind: list[tuple[str, int]] = []
        self._stopped: int | None = None
        self._enough: float = float("inf")  # Of listening.

    def stop_when_due(self) -> bool:
        """Whether a deadline is due by the moment. It then ends once it has listened for those."""
        if not (state := self.state) or not self._last:
            return False
        ends = [*(row.end for row in state.rows), *(each.deadline for each in state.waiting)]
        ends += filter(None, (state.fires_at, state.held and self._last.time))
        if due := [end for end in ends if end <= self.at]:
            wait = self.plan.rule.wait
            self._enough = min(self.at, max(due) + _SURELY_MS) + wait + 1 - self._last.time
        return bool(due)

    @property
    def state(self) -> Description | None:
        if self._stopped is None:
            return self._engine.describe(self.plan.name, self.key)
        return self._state

    @property
    def blind(self) -> list[tuple[str, int]]:
        """The conditions that had stayed None for the key, and since when."""
        return (
            self._engine.blind(self.plan.name, self.key) if self._stopped is None else self._blind
        )

    def _offer(self, item: Item, offset: int, written: int) -> None:
        if self._stopped is not None:
            self.done = written > self._stopped + _LATE_READINGS_AWAITED_MS
            self._run(item, offset)
        elif isinstance(item, Beat):
            self._listen(item)
        elif not isinstance(item, Reading):
            if item.time <= self.at:
                self._run(item, offset)
        elif item.time <= self.at:
            if self._is_own(item) and (self._last is None or item.time >= self._last.time):
                self._last, self.listened, self.written = item, -item.meta.listened, written
            self._run(item, offset)
        elif (
            self._is_own(item) and item.has_true_time and item.time > self.at + self.plan.rule.wait
        ):
            self._stop(item, written)
            self._run(item, offset)

    def _is_own(self, reading: Reading) -> bool:
        if reading.key != self.key:
            return False
        takers = (p for p in self.project.rules.plans.values() if reading.feed in p.rule.from_)
        return self._is_input(reading) or any(plan.group == reading.group for plan in takers)

    def _listen(self, beat: Beat) -> None:
        last = self._last
        if last and beat.edge == last.meta.edge and last.meta.source in beat.listened:
            left = self.at + self.plan.rule.wait + 1 - last.time - self.listened
            if (listened := beat.listened[last.meta.source]) >= left:
                listened = max(left, 0)
                beat = Beat(beat.edge, beat.time, 0, {last.meta.source: listened})
            self.listened += listened
            self.done = self.listened >= self._enough
            self._run(beat, None)
        elif beat.time <= self.at:
            self._run(beat, None)

    def _stop(self, following: Reading, written: int) -> None:
        """A later stamp shows that the moment has passed, though not that anybody listened."""
        if (last := self._last) and self.plan.kind != "silent_for":
            self._listen(Beat(last.meta.edge, self.at, 0, {last.meta.source: 2**62}))
        self._blind = self.blind
        self._state, self._stopped, self.next_time = self.state, written, following.time

    def _keep(self, reading: Reading, offset: int | None, late: bool) -> None:
        if reading.time <= self.at:
            super()._keep(reading, offset, late)

    def _note(self, made: Made) -> None:
        if self._stopped is None:
            super()._note(made)


def is_same_alert(one: Shown, other: Shown) -> bool:
    """Ids are left out: that of a repeat rests on how many came before it."""
    parts = ("rule", "key", "state", "time", "since", "message", "values", "steps")
    return all(one.get(part) == other.get(part) for part in parts)
