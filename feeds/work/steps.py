"""What a feed's steps share: the mode of a run, the output that they fill, and how one is run."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from feeds.enrich.references import Additions
from feeds.enrich.web import WebRequest
from feeds.formats.base import storable
from feeds.memory.unique import Seen
from models.blocks import Block
from models.columns import Column, rows_where
from models.expressions import Expression
from models.problems import Problem
from models.status import FeedCounts

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Mode:
    """Which feeds run, and what they leave behind."""

    running: Collection[str]
    emitting: Collection[str]  # The others run only to feed or enrich these.
    source_type: Callable[[str], str]  # By the source's name.
    check_clocks: bool = True
    repeating: bool = False  # The feeds that do not emit have had these messages before.
    rehearsing: bool = False  # Only collect the web requests that a real run would need.
    unmatched: Collection[str] = ()  # The feeds whose `match` is skipped.


class Failure(NamedTuple):
    """A reading that a feed could not finish."""

    place: int
    feed: str
    reason: str


@dataclass(slots=True)
class StepOutput:
    """What the feeds make of some decoded rows."""

    seen: Seen
    now: int = 0  # Web answers that expire by then are asked for again.
    notices: Sequence[tuple[int, Any]] = ()  # Those among the rows, with their places.
    blocks: list[Block] = field(default_factory=list)
    counts: defaultdict[str, FeedCounts] = field(default_factory=lambda: defaultdict(FeedCounts))
    # Of the readings that got a key, whether kept or dropped: by feed, edge, source and flags.
    flag_counts: Counter[tuple[str, str, str, tuple[str, ...]]] = field(default_factory=Counter)
    failures: list[Failure] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # Events, of models with no answer.
    requests: set[WebRequest] = field(default_factory=set)
    additions: Additions = field(default_factory=dict)

    def keep(self, block: Block, verdicts: Column) -> Block | None:
        """The rows for which the verdict is true. The others are counted as dropped."""
        rows = rows_where(verdicts)
        self.counts[block.feed].dropped += len(block) - len(rows)
        return block.only(rows)


class FeedStep(NamedTuple):
    """One thing that a feed does to a block, given the columns of some expressions."""

    apply: Callable[..., Block | None]  # Takes a block to change, the output and those columns.
    inputs: Sequence[Expression] = ()
    # Slow work, which may pause. It makes one column of those, which `apply` gets in their place.
    prepare: Callable[["Pauses", list[Column]], Generator[None, None, Column]] | None = None


class Pauses:
    """Says when work that may be slow, as a plugin's is, should pause for its caller."""

    def __init__(self, turn_s: float) -> None:
        self._turn_s = turn_s
        self._ends = time.monotonic() + turn_s
        self.waiting: Future[Any] | None = (
            None  # If the caller resumes before it is done, we block.
        )

    def call(
        self, thread: Executor, function: Callable[..., T], *arguments: Any
    ) -> Generator[None, None, T]:
        """In that thread, with a pause meanwhile; or directly, for a caller that wants none."""
        if not self._turn_s:
            return function(*arguments)
        call: Future[T] = thread.submit(function, *arguments)
        self.waiting = call
        yield
        self.waiting = None
        return call.result()

    def is_over(self) -> bool:
        return self._turn_s > 0 and time.monotonic() > self._ends

    def begin(self) -> None:
        self._ends = time.monotonic() + self._turn_s


def run_steps(
    steps: Iterable[FeedStep], given: Block, out: StepOutput, pauses: Pauses
) -> Generator[None, None, Block | None]:
    """It yields where it pauses, and returns what is left of the block."""
    block: Block | None = given
    for step in steps:
        if block is None:
            break
        columns: list[Column] = []
        for expression in step.inputs:
            if not expression.calls_plugins:
                columns.append(expression.column(block))
                continue
            values = []
            for value in expression.each(block):
                values.append(value)
                if pauses.is_over():
                    yield
            columns.append(values)
        if step.prepare:
            columns = [(yield from step.prepare(pauses, columns))]
        block = _applied(step, block, out, columns)
    return block


def _applied(
    step: FeedStep, block: Block, out: StepOutput, columns: Sequence[Column]
) -> Block | None:
    """A step that raises is tried row by row, so that a fault of ours costs one reading."""
    try:
        return step.apply(block.copy(), out, *columns)
    except Exception as error:
        if len(block) == 1:
            out.failures.append(Failure(block.places[0], block.feed, why(error)))
            return None
    singles = ((block.only([row]), [[each[row]] for each in columns]) for row in range(len(block)))
    done = [_applied(step, one, out, its_columns) for one, its_columns in singles if one]
    return Block.merged(kept) if (kept := list(filter(None, done))) else None


def why(error: Exception) -> str:
    """A dead letter's reason. A ValueError already says it in the user's terms."""
    reason = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
    return storable(reason[:500])


def with_fields(block: Block, columns: Mapping[str, Column]) -> Block:
    block.data = {**block.data, **columns}
    return block
