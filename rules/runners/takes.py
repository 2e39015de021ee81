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

# In a rule's lines: the whole reading. `read` and `row` give it later, and `stamped`, `line` and
# `listened_ms` are set too, as are the variables of expressions.
READING = "(r or (r := in_hand(read(row))))"

# Takes one reading, with its line and how long that had listened when it was received.
TakeOne = Callable[[Reading, int, int], None]


class Inline(NamedTuple):
    """How one kind of rule takes a reading that is in order and before `state.quick_until`."""

    matters: str = "True"  # Whether the runner's `quick` must have it.
    otherwise: Sequence[str] = ()  # What is done in place of that.


class Taker(Protocol):
    """Whatever has a part in taking an input's readings."""

    def __call__(self, names: Names) -> list[str]:
        """Its lines."""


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
        self.take = define("take", "rows, read", source, functions, **names)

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
    source = ["read, row, stamped = [r].__getitem__, 0, r.has_true_time", *taker(names)]
    return define("take", "r, line, listened_ms", source, functions, **names)


def _pair(edge: str, source: str) -> tuple[str, str]:
    return edge, source
