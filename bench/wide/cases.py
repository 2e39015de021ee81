"""What a case is, and what the cases of one run share."""

import gc
import tempfile
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from bench.fleet import workload
from bench.fleet.modes import RunFailed
from bench.wide.programs import Tree

T = TypeVar("T")
SEED = 1
BASELINE_TARGET = 2


@dataclass
class Bench:
    """One run's broker and trees, and the inputs and measurements that its cases share."""

    kafka: str
    ours: Tree
    baseline: Tree
    scale: float
    cleanup: ExitStack
    inputs: dict[Hashable, Any] = field(default_factory=dict)
    measurements: dict[Hashable, Any] = field(default_factory=dict)  # Of this round.

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    def folder(self) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="wide-")))


@dataclass(frozen=True)
class Figure:
    value: float
    detail: str  # The two numbers that it is the ratio of.


@dataclass(frozen=True)
class Case:
    name: str
    measure: Callable[[Bench], Figure]
    target: float
    ratio_of: str
    at_most: bool = False

    def score(self, value: float) -> float:
        """Under 1 when the target is missed."""
        return self.target / max(value, 1e-9) if self.at_most else value / self.target


@dataclass(frozen=True)
class Work:
    """So many records, for so much CPU time."""

    records: int
    cpu_s: float
    other_side_cpu_s: float = 0


def ratio(ours: float, theirs: float, unit: str) -> Figure:
    return Figure(ours / theirs, f"{ours:,.0f} / {theirs:,.0f} {unit}")


def against_baseline(name: str, what: str, measure: Callable[[Bench, Tree, str], Work]) -> Case:
    """`measure` is also given the name of the case."""

    def compare(bench: Bench) -> Figure:
        ours, theirs = (measure(bench, tree, name) for tree in (bench.ours, bench.baseline))
        if min(ours.cpu_s, theirs.cpu_s) <= 0:
            raise RunFailed("finished too quickly to time; raise --scale")
        figure = ratio(ours.records / ours.cpu_s, theirs.records / theirs.cpu_s, "a CPU-second")
        if (other := ours.other_side_cpu_s / ours.cpu_s) > 1:
            return Figure(
                figure.value, f"{figure.detail}; the other side used {other:.1f}x our CPU"
            )
        return figure

    return Case(name, compare, BASELINE_TARGET, f"{what} / the baseline")


def _shared(store: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    def decorate(make: Callable[..., T]) -> Callable[..., T]:
        @wraps(make)
        def remembered(bench: Bench, *arguments: Hashable) -> T:
            made = getattr(bench, store)
            if (make, arguments) not in made:
                made[make, arguments] = make(bench, *arguments)
            return made[make, arguments]

        return remembered

    return decorate


once_a_run, once_a_round = _shared("inputs"), _shared("measurements")


@once_a_run
def fleet_load(_: Bench, records: int, drivers: int) -> workload.Workload:
    gc.disable()
    load = workload.build(records, SEED, drivers)
    gc.freeze()  # A collection that walked the oracle would show up as latency.
    gc.enable()
    return load


def expect_same(what: str, found: Iterable[Any], expected: Iterable[Any]) -> None:
    """In any order, and each as many times."""
    got, wanted = Counter(found), Counter(expected)
    lost, extra = wanted - got, got - wanted
    if lost or extra:
        raise RunFailed(
            f"{what}: {lost.total():,} of {wanted.total():,} lost, such as {list(lost)[:2]}; "
            f"{extra.total():,} unexpected, such as {list(extra)[:2]}"
        )
