"""One clock for a key, in place of one in each rule, for as long as its readings need no care.

Rules that take the same readings have the same time for a key. Testing and moving it once, and
writing it into their states only when those are next needed, saves each rule half of its work.
"""

from dataclasses import dataclass

from rules.state import KeyState

# With more keys, few come twice between two commits, and a front would only take memory.
_MOST_FRONTS = 2_000


@dataclass(slots=True)
class Front:
    """A key's newest reading, as all of some rules have it."""

    time: int
    listened_ms: int
    line: int
    until: int  # A newer reading that is before this reaches no deadline in any of them.
    states: tuple[KeyState, ...]
    is_ahead: bool = False  # Of those.


class Fronts:
    """The fronts of the rules that share their input and their `where`."""

    def __init__(self, touched: dict[str, None]) -> None:
        self.rules: list[dict[str, KeyState]] = []  # Each one's states.
        self.by_key: dict[str, Front] = {}
        self.moved: list[Front] = []  # Since `write_all`.
        self._touched = touched

    def open(self, key: str) -> None:
        """Every one of the rules has just taken a reading of the key in order."""
        if len(self.by_key) >= _MOST_FRONTS:
            return
        states = tuple([each[key] for each in self.rules])
        first, until = states[0], min([state.quick_until for state in states])
        self.by_key[first.key] = Front(first.time, first.listened_ms, first.line, until, states)

    def close(self, key: str) -> None:
        """Before one of its states is read or changed."""
        if front := self.by_key.pop(key, None):
            self._write([front])

    def write_all(self) -> None:
        self._write(self.moved)
        self.moved.clear()

    def _write(self, fronts: list[Front]) -> None:
        for front in fronts:
            if front.is_ahead:
                front.is_ahead = False
                for state in front.states:
                    state.time = state.watermark = front.time
                    state.listened_ms = front.listened_ms
                self._touched[state.key] = None
