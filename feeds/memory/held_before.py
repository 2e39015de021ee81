"""What a feed held before the messages that a replay can read, as far as stored readings show it.

A key's first stored reading has the values that the workers held then. It cannot show one that
`set` replaced or `select` left out, nor one whose meaning has been edited since. Those are UNKNOWN.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

UNKNOWN = "\0unknown"

Position = tuple[int, int]  # Of a message: its record's offset, and its index there.


class Lack(NamedTuple):
    """A reading that lacked a field, for which the workers may have held a value."""

    time: int
    feed: str
    key: str
    field: str


@dataclass(slots=True)
class FirstReading:
    """The held fields of a key's first stored reading, by their tags."""

    position: Position
    values: dict[str, Any]
    met_at: Position | None = None  # The first message from there on that the replay decoded.


@dataclass(slots=True)
class HeldBefore:
    """One feed's part of what `hold` remembers.

    The replay's `hold` draws on it, and notes in it what it could not fill.
    """

    feed: str
    firsts: dict[str, FirstReading] = field(default_factory=dict)  # By edge and key.
    # For a key with no stored reading yet, if the workers dropped or keyed readings otherwise.
    at_first: dict[str, Any] = field(default_factory=dict)
    lacks: dict[tuple[str, str], tuple[Lack, Lack]] = field(default_factory=dict)  # First and last.

    def complete(self, values: dict[str, Any], name: str, position: Position) -> dict[str, Any]:
        """A key's held values, with those of its first stored reading once that is reached."""
        first = self.firsts.get(name)
        if first is None or position < first.position:
            return self.at_first | values
        first.met_at = first.met_at or position
        if position != first.met_at:
            return values
        return first.values | {tag: it for tag, it in values.items() if it is not UNKNOWN}

    def note_lack(self, time: int, key: str, name: str) -> None:
        lack = Lack(time, self.feed, key, name)
        first, last = self.lacks.get((key, name), (lack, lack))
        self.lacks[key, name] = min(first, lack), max(last, lack)
