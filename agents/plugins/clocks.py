"""A windowed table's event clocks, and how far they may be trusted. Pure.

Each origin has a clock: the latest event time that the table has had from it. An event is late for
a window that its own origin's clock has passed, which no pace of reading can change.

A window closes when every *lane* by which events reach the task has passed it. A lane has passed a
time when its origin's clock has, or when it has delivered all that it held a moment after the table
first saw that time:

    lane A   10:00  10:01  10:02  10:03          has passed 10:03
    lane B   10:00  [ a backlog in Kafka ]       has passed 10:00, so 10:00 to 10:01 stays open
    lane C   (nothing waits)                     has passed 10:03
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from aiokafka import TopicPartition

from models.shares import Changes, PendingChanges
from models.versioned import Codec

Offsets = Mapping[TopicPartition, int]

GRACE_S = 2  # Producers do not write to all their partitions at the same instant.
LONGEST_WAIT_MS = 600_000
CLOSED_KEY = b""
TIME: Codec[float] = Codec("window clock", float)


class EventClocks:
    """One task's clocks for one table, in seconds: a Share."""

    def __init__(self) -> None:
        self.by_origin: dict[str, float] = {}
        self.latest = -math.inf
        self.closed_until = -math.inf  # Every window that ends by then has closed.
        self._pending = PendingChanges[str, float](str.encode, TIME.encode)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self.by_origin = {key.decode(): TIME.decode(piece) for key, piece in pieces.items()}
        self.closed_until = self.by_origin.pop(CLOSED_KEY.decode(), -math.inf)
        self.latest = max(self.by_origin.values(), default=-math.inf)

    def changes(self) -> Changes:
        return self._pending.take()

    def advance(self, origin: str, time: float) -> None:
        self.by_origin[origin], self.latest = time, max(time, self.latest)
        self._pending.put(origin, time)

    def reach(self, time: float) -> None:
        """Idle time has taken every origin that far."""
        self.latest = max(time, self.latest)

    def close_until(self, end: float) -> None:
        self.closed_until = max(end, self.closed_until)
        self._pending.put(CLOSED_KEY.decode(), self.closed_until)
        for origin in [origin for origin, time in self.by_origin.items() if time < end]:
            del self.by_origin[origin]
            self._pending.delete(origin)


class Survey(NamedTuple):
    """How far the stages had committed, and then where the topics ended."""

    began: float  # By the monotonic clock.
    progress: Mapping[str, Offsets]  # By stage.
    ends: Mapping[str, Offsets]  # By topic.


class UpstreamRead(NamedTuple):
    """Some partitions that a stage must read before their events can reach a lane's task."""

    stage: str | None  # None for the task itself.
    topics: Collection[str]
    partitions: Collection[TopicPartition] | None = None  # By default, all of those topics'.

    def ends(self, survey: Survey) -> Offsets:
        if self.partitions is None:
            return {tp: end for name in self.topics for tp, end in survey.ends[name].items()}
        return {tp: survey.ends[tp.topic].get(tp, 0) for tp in self.partitions}


class Lane:
    """One way by which events reach a task, and the event time up to which it has delivered."""

    def __init__(
        self, origins: Sequence[str], steps: Sequence[UpstreamRead], *, is_feed: bool = False
    ) -> None:
        """`origins` has one for each agent that reads the lane, or none if they cannot be known.

        A feed's are only the ends of its events' origins, which begin with an edge's source.
        """
        self._origins = tuple(origins)
        self._steps = steps
        self._is_feed = is_feed
        self._delivered: Mapping[str, float] = {}  # By table.
        self._noted: Mapping[str, float] | None = None  # Will be, once the steps are done.
        self._noted_own: Mapping[str, float] = {}  # The same, of only this lane's events.
        self._noted_at, self._noted_routed = 0.0, 0
        self._step = 0
        self._awaited: Offsets | None = None

    def passed(self, table: str, clocks: EventClocks, *, is_level: bool = False) -> float:
        """`is_level` says that its agents have all finished the same events."""
        times = [clocks.by_origin.get(origin, -math.inf) for origin in self._origins]
        own = (max if is_level else min)(times or [-math.inf])
        return max(own, self._delivered.get(table, -math.inf))

    def follow(
        self,
        tables: Mapping[str, EventClocks],
        now: float,
        survey: Survey | None,
        positions: Offsets,
        routed_ms: int,
    ) -> None:
        """`routed_ms` is when the last pack was written.

        An agent that reads days of a feed would otherwise close nothing until it had read them all.
        That passes only the feed's own times, since another lane may be days ahead of it.
        """
        if self._noted is not None:
            self._noted_routed = self._noted_routed or routed_ms
            is_old = self._is_feed and routed_ms - self._noted_routed > LONGEST_WAIT_MS
            is_fresh = survey is not None and survey.began >= self._noted_at + GRACE_S
            if survey and is_fresh and self._has_delivered(survey, positions):
                self._delivered, self._noted = self._noted, None
            elif is_old:
                self._delivered, self._noted = self._noted_own, None
        latest = {name: clocks.latest for name, clocks in tables.items()}
        if self._noted is None and latest != self._delivered:
            self._noted, self._noted_at, self._noted_routed = latest, now, routed_ms
            self._noted_own = {name: self._own_latest(clocks) for name, clocks in tables.items()}
            self._step, self._awaited = 0, None

    def _own_latest(self, clocks: EventClocks) -> float:
        own = (time for origin, time in clocks.by_origin.items() if origin.endswith(self._origins))
        return max(own, default=-math.inf)

    def _has_delivered(self, survey: Survey, positions: Offsets) -> bool:
        for step in self._steps[self._step :]:
            if self._awaited is None:
                self._awaited = step.ends(survey)
            reached = positions if step.stage is None else survey.progress[step.stage]
            if any(reached.get(tp, 0) < end for tp, end in self._awaited.items()):
                return False
            self._step, self._awaited = self._step + 1, None
        return True
