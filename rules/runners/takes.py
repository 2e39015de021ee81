"""Writes the loop in which all the rules of one input take a block's readings.

The loop reads only the columns that the rules name. Most readings are in order, reach no deadline
and change little, and each rule deals with those in a few lines of its own, its `Inline`. For any
other reading the rule's runner is called, with the whole `Reading`, which is made only then.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple, Protocol

from models.blocks import Block
from models.columns import Constant, mapped
from models.expressions import Names, define, indented
from models.expressions.scope import Functions
from models.expressions.variables import column_in_block, variables_in
from models.readings import Reading
from rules.lines import Lines
from rules.outbox import RuleOutputs
from rules.plan import RulePlan
from rules.runners.fronts import Fronts
from rules.state import KeyState

# In a rule's lines: the whole reading. `read(row)` gives it later, and `read_data(row)` its data.
# `stamped`, `line`, `listened_ms`, the key's `state` and the variables of expressions are set too.
WHOLE_READING = "(r or (r := in_hand(read(row))))"

# Takes one reading, with its line and how long that had listened when it was received.
TakeOne = Callable[[Reading, int, int], None]


class Inline(NamedTuple):
    """How one kind of rule takes a reading that is in order and before `state.quick_until`."""

    matters: str = "True"  # Whether the runner's `quick` must have it.
    otherwise: Sequence[str] = ()  # What is done in place of that.


Taker = Callable[[Names], list[str]]  # Writes its lines in a loop.


class TeamMember(Protocol):
    """A rule's runner, as its team sees it."""

    plan: RulePlan
    states: dict[str, KeyState]
    fronts: Fronts

    def taking(self, names: Names) -> list[str]: ...
    def watching_where(self, names: Names) -> list[str]: ...


class Team:
    """The rules that take the very same readings, and so share one test of each and one front."""

    def __init__(self, first: RulePlan, fronts: Fronts) -> None:
        self._members: list[TeamMember] = []
        self._fronts = fronts
        self._hours = first.taking_hours
        self._where = None if first.where_looks_back else first.where

    def add(self, member: TeamMember) -> None:
        self._members.append(member)
        self._fronts.rules.append(member.states)
        member.fronts = self._fronts

    def taking(self, names: Names) -> list[str]:
        fronts = self._fronts
        states = {f"state_{number}": member for number, member in enumerate(self._members)}
        lines = [
            f"front = {names.of(fronts.by_key, 'fronts')}.get(key)",
            "if front is not None and front.time < t < front.until \\",
            "        and front.line == line and stamped:",
            "    calm, front.time, front.listened_ms = True, t, listened_ms",
            "    if not front.is_ahead:",
            "        front.is_ahead = True",
            f"        {names.of(fronts.moved, 'moved')}.append(front)",
            f"    {', '.join(states)}, = front.states",
            "else:",
            "    calm, in_step = False, True",
            f"    if front is not None: {names.of(fronts.close)}(key)",
            *(
                f"    {state} = {names.of(member.states, 'states')}.get(key)"
                for state, member in states.items()
            ),
        ]
        for state, member in states.items():
            lines += [f"state = {state}", *member.taking(names)]
        lines.append(f"if not calm and in_step: {names.of(fronts.open)}(key)")
        if self._hours:
            lines = [f"if {names.of(self._hours.active)}(t):", indented(lines)]
        if not self._where:
            return lines
        watching = (line for member in self._members for line in member.watching_where(names))
        return [f"verdict = {self._where.source}", *watching, "if verdict:", indented(lines)]


class Loop:
    """The generated function that runs some takers over the rows of a block."""

    def __init__(
        self, takers: Iterable[Taker], functions: Functions, lines: Lines, outbox: RuleOutputs
    ) -> None:
        self._is_live = outbox.live
        names = Names(in_hand=outbox.in_hand, line_of=lines.of if outbox.live else lines.offline)
        body = [line for taker in takers for line in taker(names)]
        self._variables = sorted({"key", "t", *variables_in("\n".join(body))})
        source = [
            "heard_on = None",
            f"for row, origin, listened, stamped, {', '.join(self._variables)} in rows:",
            "    r = None",
            "    if origin is not heard_on:",
            "        heard_on, found = origin, line_of(origin, read, row)",
            "        line, before = found.number, found.listened",
            "    listened_ms = before + listened",
            indented(body),
        ]
        self.take = define("take", "rows, read, read_data", source, functions, **names)

    def rows(self, block: Block) -> Iterator[tuple[Any, ...]]:
        meta = block.meta
        return zip(
            count(),
            mapped(_pair, meta["edge"], meta["source"]),
            meta["listened"] if self._is_live else Constant(0, len(block)),
            block.have_true_times(),
            *[column_in_block(variable, block) for variable in self._variables],
        )


def take_one(taker: Taker, functions: Functions) -> TakeOne:
    """The same lines for a lone reading, which another rule has made."""
    names = Names()
    source = [
        "read, read_data, row = [r].__getitem__, [r.data].__getitem__, 0",
        "stamped = r.has_true_time",
        *taker(names),
    ]
    return define("take", "r, line, listened_ms", source, functions, **names)


def _pair(edge: str, source: str) -> tuple[str, str]:
    return edge, source
