"""Groups dead letters whose reasons differ only in their particulars."""

import re
from dataclasses import dataclass
from typing import Any

from models.outputs import Dead
from models.times import format_time

MAX_GROUPS = 1_000
_OTHERS = "(other reasons)"

# Where in its message the fault lies, and how often it is there.
_PLACE = re.compile(r"(?:^|(?<=: ))(?:[^\s:]+\.\w{1,8}|(?:line|row|record) [\d,]+): ")
_MORE = re.compile(r" \(and [\d,]+ more\)")
_PARTICULAR = re.compile(
    r"""(?P<config>`[^`]*`)
    | (?P<quoted>(?<!\w)b?(?:'(?:[^'\\]|\\.)*(?:'|$)|"(?:[^"\\]|\\.)*(?:"|$)))
    | (?P<number>(?<!\w)(?<!\w-)-?(?:0x[0-9a-fA-F]+|\d+(?:[.,]\d+)*(?:e[+-]?\d+)?))""",
    re.VERBOSE,
)
_STAND_INS = {"quoted": "'...'", "number": "N"}
_LONGEST = 2_000


def pattern_of(reason: str) -> str:
    """A sender's text is in quotes. What is in backticks is the config's, and stays."""
    bare = _MORE.sub("", _PLACE.sub("", reason[:_LONGEST]))
    return _PARTICULAR.sub(lambda found: _STAND_INS.get(found.lastgroup or "", found[0]), bare)


@dataclass(slots=True)
class _Group:
    """The dead letters of one source whose reasons fit one pattern."""

    reason: str
    example: str
    first: int
    last: int
    count: int = 0
    redriven: int = 0


class Groups:
    """Counts dead letters by source and pattern of reason, in a bounded number of groups."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], _Group] = {}

    def add(self, dead: Dead, written: int, was_redriven: bool) -> None:
        pattern = pattern_of(dead.reason)
        if (dead.source, pattern) not in self._groups and len(self._groups) >= MAX_GROUPS:
            pattern = _OTHERS
        new = _Group(dead.reason, dead.id, written, written)
        group = self._groups.setdefault((dead.source, pattern), new)
        if group.reason != dead.reason:
            group.reason = pattern
        group.example, group.last = dead.id, max(group.last, written)
        group.count += 1
        group.redriven += was_redriven

    def shown(self) -> list[dict[str, Any]]:
        """The largest first."""
        return [
            {
                "type": "dead_group",
                "source": source,
                "reason": group.reason,
                "count": group.count,
                "redriven": group.redriven,
                "first": format_time(group.first),
                "last": format_time(group.last),
                "example": group.example,
            }
            for (source, _), group in sorted(self._groups.items(), key=lambda it: -it[1].count)
        ]
