"""Listening time: one counter for each line, and the keys that wait for it to reach a figure."""

import heapq
from collections.abc import Callable, Collection, Mapping

from msgspec.structs import replace

from models.readings import ANY_EDGE, Beat, Reading
from models.shares import Changes, PendingChanges
from models.system_feed import SYSTEM
from rules import pieces
from rules.schedule import Timetable
from rules.state import FOREVER, NEVER, KeyState, Line


class Lines:
    """The listening time of each line: how long one source of one edge has been receiving.

    A line is counted from its first reading here. Until then, its Beats cost nothing.

    Nobody will ever listen on a line that has ended. Its keys must not wait for that, so it counts
    as listening whenever any Beat shows that time has passed.
    """

    def __init__(
        self,
        schedules: Mapping[str, Timetable],
        expecting: Mapping[str, Collection[str]],
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        """`renamed` has today's name for each former name of a source."""
        self._renamed = renamed or {}
        self.schedules = schedules
        self._expecting = expecting
        self.by_number: dict[int, Line] = {}
        self._by_name: dict[tuple[str, str], Line] = {}
        self._by_edge: dict[str, list[Line]] = {}
        self._ended: dict[int, Line] = {}
        self._pending = PendingChanges[int, Line](
            lambda number: b"%b%d" % (pieces.LINE_PREFIX, number), pieces.LINE.encode
        )

    def get(self, edge: str, source: str) -> Line:
        if (line := self._by_name.get((edge, source))) is None:
            line = Line(len(self.by_number), edge, source)
            self.restore(line)
            self._pending.put(line.number, line)
        return line

    def like(self, other: Line) -> Line:
        """The line that another engine's stands for. If it is new here, it begins as a copy."""
        source = self._renamed.get(other.source, other.source)
        if (line := self._by_name.get((other.edge, source))) is None:
            line = replace(other, number=len(self.by_number), scheduled=dict(other.scheduled))
            self.restore(line)
            self._pending.put(line.number, line)
        return line

    def of(self, origin: tuple[str, str], read: Callable[[int], Reading], row: int) -> Line:
        """The line of a live reading, which is read only if it is that line's first."""
        line = self._by_name.get(origin) or self.get(*origin)
        if line.time == NEVER:
            meta = read(row).meta
            line.time = meta.received - meta.listened
        return line

    def offline(self, origin: tuple[str, str], *_: object) -> Line:
        """The same where no Beat will come."""
        return self.get(*origin)

    def anywhere(self, rule: str, since: int) -> Line:
        """For keys never seen. From now on it listens while any edge listens for the rule."""
        line = self.get("", f"expect {rule}")
        self._move(line, 0, since)
        return line

    def beat(self, beat: Beat) -> list[Line]:
        """The lines that it tells of."""
        moved = []
        for source, listened in beat.listened.items():
            if line := self._by_name.get((beat.edge, source)):
                if self._ended.pop(line.number, None):  # Some of that time is counted already.
                    line.ended, listened = False, min(listened, max(beat.time - line.time, 0))
                moved.append(self._move(line, listened, beat.time))
        for line in self._by_edge.get(beat.edge, ()) if beat.merged_until else ():
            line.merged_until, line.break_time = beat.merged_until, line.time
            line.break_marks = {"": line.listened, **line.scheduled}
            self._pending.put(line.number, line)
        if beat.complete:
            self._end_others(beat)
        for _, line in sorted(self._ended.items()):
            if (passed := beat.time - line.time) >= beat.interval / 2:
                moved.append(self._move(line, min(passed, 3 * beat.interval), beat.time))
        for rule, sources in self._expecting.items():
            times = [listened for source, listened in beat.listened.items() if source in sources]
            line = self._by_name.get(("", f"expect {rule}"))
            # Edges listen at the same time, and that time must count once.
            if line and (listened := min(max(times, default=0), beat.time - line.time)) > 0:
                moved.append(self._move(line, listened, beat.time))
        return moved

    def clock(self, state: KeyState) -> int:
        """What the key's clock shows now."""
        return clock_of(state, self.by_number[state.line])

    def superseded(self, state: KeyState, reading: Reading) -> bool:
        """Whether it came by another way, and was received before a newer one that came first."""
        line = self.by_number[state.line]
        is_same_way = reading.meta.edge == line.edge and not self.overtaken(state, reading)
        if is_same_way or reading.time > state.time or line.time == NEVER:
            return False
        return reading.meta.received < line.time - (line.listened - state.listened_ms)

    def overtaken(self, state: KeyState, reading: Reading) -> bool:
        """Whether it waited in a relay that its edge has left, while later heartbeats came."""
        meta, line = reading.meta, self.by_number[state.line]
        return not meta.receipt_known and meta.edge == line.edge and meta.received < line.time

    def restore(self, line: Line) -> None:
        if line.source in self._renamed:
            line.source = self._renamed[line.source]
            self._pending.put(line.number, line)
        self.by_number[line.number] = self._by_name[line.edge, line.source] = line
        if line.edge and line.source != SYSTEM:
            self._by_edge.setdefault(line.edge, []).append(line)
        if line.ended:
            self._ended[line.number] = line

    def changes(self) -> Changes:
        return self._pending.take()

    def _end_others(self, beat: Beat) -> None:
        for edge in self._by_edge if beat.edge == ANY_EDGE else [beat.edge]:
            for line in self._by_edge.get(edge, ()):
                if line.source not in beat.listened and not line.ended:
                    line.ended, self._ended[line.number] = True, line
                    self._move(line, 0, beat.time)

    def _move(self, line: Line, listened: int, time: int) -> Line:
        line.listened += listened
        line.time = max(line.time, time)
        for name, schedule in self.schedules.items():
            within = schedule.between(time - listened, time)
            line.scheduled[name] = line.scheduled.get(name, 0) + within
        self._pending.put(line.number, line)
        return line


def clock_of(state: KeyState, line: Line) -> int:
    if state.time == NEVER:
        return line.time
    return state.time + max(line.listened - state.listened_ms, 0)


Wakeup = tuple[int, str, int]  # The listening time, the key and its line.


class Wakeups:
    """Timers for keys, in listening time, as a heap for each line.

    A key may be woken early, never late. So putting its deadline off costs nothing.
    """

    def __init__(self) -> None:
        self._heaps: dict[int, list[Wakeup]] = {}
        self._current: dict[str, Wakeup] = {}
        self._superseded = 0

    def set(self, key: str, line: int, due: int) -> None:
        if current := self._current.get(key):
            if current[0] <= due and current[2] == line:
                return
            self._superseded += 1
        wakeup = self._current[key] = (due, key, line)
        heapq.heappush(self._heaps.setdefault(line, []), wakeup)
        if self._superseded > len(self._current) + 100:
            self._rebuild()

    def cancel(self, key: str) -> None:
        if self._current.pop(key, None):
            self._superseded += 1

    def earliest(self, line: int) -> int:
        heap = self._heaps.get(line)
        return heap[0][0] if heap else FOREVER

    def take_due(self, line: int, listened: int) -> list[str]:
        heap, keys = self._heaps.get(line), []
        while heap and heap[0][0] <= listened:
            wakeup = heapq.heappop(heap)
            if self._current.get(wakeup[1]) is wakeup:
                keys.append(self._current.pop(wakeup[1])[1])
            else:
                self._superseded -= 1
        return keys

    def _rebuild(self) -> None:
        self._heaps, self._superseded = {}, 0
        for wakeup in self._current.values():
            heapq.heappush(self._heaps.setdefault(wakeup[2], []), wakeup)
