"""Moves keys from one engine to another, which counts its lines and their listening time apart."""

from collections.abc import Mapping
from typing import NamedTuple

from rules.lines import Lines
from rules.state import NEVER, KeyState, Line


class _Shift(NamedTuple):
    """From one engine's count of a line to another's."""

    number: int
    listened: int
    scheduled: dict[str, int]


class KeyMover:
    """Rewrites keys' states for the lines of the engine that takes them.

    Both engines must have taken the same heartbeats. A line that is missing is made.
    """

    def __init__(self, origin: Mapping[int, Line], destination: Lines) -> None:
        self._origin, self._destination = origin, destination
        self._shifts: dict[int, _Shift] = {}

    def move(self, state: KeyState) -> None:
        shift = self._shifts.get(state.line) or self._shift(self._origin[state.line])
        state.line, state.quick_until = shift.number, NEVER
        state.listened_ms += shift.listened
        if silence := state.silence:
            during = silence.during
            silence.mark += shift.scheduled.get(during, 0) if during else shift.listened

    def _shift(self, old: Line) -> _Shift:
        new = self._destination.like(old)
        scheduled = {
            name: new.listened_during(name) - old.listened_during(name)
            for name in old.scheduled | new.scheduled
        }
        shift = self._shifts[old.number] = _Shift(
            new.number, new.listened - old.listened, scheduled
        )
        return shift
