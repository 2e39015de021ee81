"""Where a sink's task begins an input that is new to it, and the open incidents it is told of.

    NAME.alerts   A firing   B firing   B resolved  |  C firing   A resolved
    the sink                              A firing  |  C firing   A resolved
                                                    the edit

An input that starts now begins at the offset of the edit. What was open there is put just before
that offset, so it is ordered, retried and skipped after a crash as any other event is.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from aiokafka import TopicPartition
from msgspec import Struct

from agents.runtime.placement import placement
from agents.runtime.stage import Shared
from agents.runtime.task import Task
from agents.sinks.events import Events
from agents.sinks.inputs import input_of
from agents.sinks.intake import EventReader
from agents.sinks.interface import Event
from agents.sinks.plan import SinkPlan
from clients.kafka.reader import Reader
from models.outputs import Alert, from_json, stable_id
from models.shares import Changes
from models.sink_starts import InputId, covering, since_of
from models.topics import Topics
from models.versioned import Codec

START_TABLE = "start"
_KEY = b"start"
# A told alert's index is negative. It rises with each edit, and within one by a hash of its id.
_FIRST_INDEX, _HASH_BITS = -(2**62), 48


class _Stored(Struct):
    """What a task has done about its inputs' starts. Offsets are dropped once it is past them."""

    since: list[tuple[InputId, int]] = []
    edits: int = 0  # How often it has been told of open incidents.
    first_offsets: list[tuple[InputId, int]] = []  # Where the task was behind those.
    telling: list[InputId] = []  # The inputs whose open incidents it has yet to deliver,
    told_at: int = 0  # and the offset before which those go.
    unheard: set[str] = set()  # Incidents that ended before it could be told of them,
    unheard_until: int = 0  # somewhere before this offset.


_STORED: Codec[_Stored] = Codec("sink start", _Stored)


def is_telling_due(pieces: Mapping[bytes, bytes]) -> bool:
    """Whether a task has stored that it is yet to deliver some open incidents."""
    return _KEY in pieces and bool(_STORED.decode(pieces[_KEY]).telling)


class SinkStart:
    """One task's starts: a Share. Until `begin` is called it lets everything through."""

    def __init__(self, task: Task, intake: EventReader) -> None:
        self.open_ids: set[str] | None = None  # While it is telling, of all that are open.
        self._task, self._intake = task, intake
        self._stored, self._saved = _Stored(), _STORED.encode(_Stored())
        self._since: dict[InputId, int] = {}
        self._untold: list[Alert] = []

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self._saved = pieces.get(_KEY, self._saved)
        self._stored = _STORED.decode(self._saved)

    def changes(self) -> Changes:
        stored = self._stored
        stored.first_offsets = [
            (one, offset)
            for one, offset in stored.first_offsets
            if self._is_before(one.kind, offset)
        ]
        if stored.unheard and not self._is_before("alerts", stored.unheard_until):
            stored.unheard = set()
        before, self._saved = self._saved, _STORED.encode(stored)
        return [(_KEY, self._saved)] if self._saved != before else []

    async def begin(self, plan: SinkPlan, shared: Shared, reader: Reader) -> None:
        """Move the task's positions, before it reads."""
        stored, known = self._stored, dict(self._stored.since)
        self._since = since_of(shared.identities.parts.sink.get(plan.name))
        stored.since = sorted(self._since.items())
        counts = {each.time: each.partitions for each in shared.deployments}
        new = {
            one: time
            for one, time in self._since.items()
            if time > (known[old] if (old := covering(known, one)) else 0)
            # A partition that was added since then holds nothing older.
            if self._task.partition < counts.get(time, shared.config.kafka.partitions)
        }
        for kind in {one.kind for one in new}:
            own = {one: time for one, time in new.items() if one.kind == kind}
            await self._place(own, plan.starts_now(kind), reader)
        if stored.telling:
            await self._find_untold(Topics(shared.config), reader, is_first_try=bool(new))

    def admitted(self, events: Events) -> Events:
        """Without those that came before their input's start."""
        stored = self._stored
        if not (stored.first_offsets or stored.unheard):
            return events
        firsts = dict(stored.first_offsets)

        def is_admitted(event: Event) -> bool:
            is_unheard = isinstance(event.output, Alert) and event.output.id in stored.unheard
            one = covering(self._since, input_of(event, self._intake.identities))
            return not is_unheard and event.offset >= (firsts.get(one, 0) if one else 0)

        return Events.of(list(filter(is_admitted, events)))

    def is_telling(self, topic: str) -> bool:
        return bool(self._stored.telling) and topic == self._tp("alerts").topic

    def is_told_of(self, event: Event) -> bool:
        """Whether it is of an input whose open incidents are being told."""
        return (
            covering(self._since, input_of(event, self._intake.identities)) in self._stored.telling
        )

    def take_untold(self, log: str) -> Events:
        """The open incidents, in order. They are given once."""
        stored, (alerts, self._untold) = self._stored, (self._untold, [])
        first = _FIRST_INDEX + (stored.edits << _HASH_BITS)
        written = max(self._since.get(one, 0) for one in stored.telling)
        events = (
            self._intake.told(alert, log, stored.told_at, first + _hash(alert), written)
            for alert in sorted(alerts, key=_hash)
        )
        return Events.of([event for event in events if event and self.is_told_of(event)])

    def note_told(self) -> None:
        self._stored.telling, self.open_ids = [], None

    async def _place(self, new: Mapping[InputId, int], starts_now: bool, reader: Reader) -> None:
        """They are of one kind, and so of one topic."""
        stored, positions, kind = self._stored, self._task.positions, next(iter(new)).kind
        tp = self._tp(kind)
        firsts = {
            one: (await (reader.at_time([tp], time) if starts_now else reader.starts([tp])))[tp]
            for one, time in new.items()
        }
        if all(one in new for one in self._since if one.kind == kind):
            positions[tp] = max(positions.get(tp, 0), min(firsts.values()))
        if starts_now:
            stored.first_offsets = list((dict(stored.first_offsets) | firsts).items())
        if starts_now and kind == "alerts":
            stored.edits += 1
            stored.telling = [*(one for one in stored.telling if one in self._since), *new]
            positions.setdefault(tp, (await reader.starts([tp]))[tp])
            stored.told_at = positions[tp]

    async def _find_untold(self, topics: Topics, reader: Reader, is_first_try: bool) -> None:
        """The table is read before the log, so no incident that opens meanwhile is told twice."""
        stored, tp, task = self._stored, self._tp("alerts"), self._task
        found = {alert.id: alert for alert in await open_alerts_of(task, topics, reader)}
        self.open_ids, fired, ended = set(found), set[str](), set[str]()
        start, ends = max(stored.told_at, (await reader.starts([tp]))[tp]), await reader.ends([tp])
        async for _, records in reader.read({tp: start}, ends):
            task.activity.advance()
            for event in self.admitted(self._intake.events(tp.topic, records, "")):
                if isinstance(alert := event.output, Alert) and self.is_told_of(event):
                    (ended if alert.state == "resolved" else fired).add(alert.id)
        self._untold = [alert for id_, alert in found.items() if id_ not in fired]
        if is_first_try:
            stored.unheard |= ended - fired - found.keys()
            stored.unheard_until = ends[tp]

    def _tp(self, kind: str) -> TopicPartition:
        return TopicPartition(self._intake.topic_of[kind], self._task.partition)

    def _is_before(self, kind: str, offset: int) -> bool:
        return self._task.committed.get(self._tp(kind), -1) < offset


async def open_alerts_of(task: Task, topics: Topics, reader: Reader) -> list[Alert]:
    """Those whose further records will come in the task's partition."""
    placed = placement(task.destinations[topics.alerts.name].partitions)
    table = _alerts((await reader.table(topics.open_alerts.name)).values())
    return [alert for alert in table if placed[alert.key.encode()] == task.partition]


def _hash(alert: Alert) -> int:
    return int(stable_id(alert.id)[: _HASH_BITS // 4], 16)


def _alerts(stored: Iterable[bytes]) -> Sequence[Alert]:
    found = []
    for value in stored:
        with suppress(ValueError, TypeError):
            if isinstance(alert := from_json(value), Alert):
                found.append(alert)
    return found
