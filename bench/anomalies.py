"""How well `unusual` finds labelled anomalies: python -m bench.anomalies [FOLDER]

The folder has series of the Numenta Anomaly Benchmark, their `windows.json`, and its scorer as
`score.py`. Beside the score with the defaults, this gives what is left of it when the constants are
chosen without the series that are being scored.
"""

import argparse
import itertools
import json
import os
import re
import runpy
from collections.abc import Callable, Iterable
from datetime import UTC
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from rules.unusual import limits
from rules.unusual.baseline import Baseline

_SAMPLES = os.environ.get("HEADWATER_SAMPLES") or Path(__file__).parents[2] / "shared" / "samples"
# The constants that matter most: the margin, `_YOUTH_DAYS` and `_BRIEF`.
GRID = list(itertools.product((0.12, 0.15, 0.18, 0.22, 0.27), (1, 3, 6), (1, 1.5)))


class Result(NamedTuple):
    """What a detector earned on one series, or on several."""

    points: float
    found: int
    false_alarms: int
    windows: int

    def __str__(self) -> str:
        score = 50 * (self.points / self.windows + 1)
        found = f"{self.found} of {self.windows} windows found"
        return f"{score:.1f}, with {found} and {self.false_alarms} false alarms"


Results = dict[str, Result]


class Benchmark:
    """The labelled series, and their scorer."""

    def __init__(self, folder: Path) -> None:
        scorer = runpy.run_path(str(folder / "score.py"))
        windows = json.loads((folder / "windows.json").read_text())
        self._judge, self._series = scorer["judge"], {}
        for name, rows in scorer["load"](folder / "series").items():
            moments = [scorer["moment"](row["timestamp"]) for row in rows]
            self._series[name] = (
                [round(each.replace(tzinfo=UTC).timestamp() * 1000) for each in moments],
                [float(row["value"]) for row in rows],
                [tuple(moments.index(scorer["moment"](end)) for end in it) for it in windows[name]],
            )

    def run(self, margin: float) -> Results:
        return {
            name: Result(*self._judge(len(times), spans, _hits(times, values, margin)), len(spans))
            for name, (times, values, spans) in self._series.items()
        }


def _hits(times: list[int], values: list[float], margin: float) -> list[int]:
    """The rows at which an episode begins. As in a rule, a late reading is left out."""
    baseline, hits, newest, current = Baseline(margin), [], 0, None
    for row, (time, value) in enumerate(zip(times, values, strict=True)):
        if time >= newest:
            newest, before, current = time, current, baseline.take(time, value)
            if current and current is not before:
                hits.append(row)
    return hits


def total(results: Iterable[Result]) -> Result:
    return Result(*map(sum, zip(*results, strict=True)))


def held_out(grid: list[Results], group: Callable[[str], str]) -> Result:
    """Each series is scored with the constants that are best for those outside its group."""

    def result_of(name: str) -> Result:
        others = [other for other in grid[0] if group(other) != group(name)]
        return max(grid, key=lambda results: sum(results[other].points for other in others))[name]

    return total(map(result_of, grid[0]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(_SAMPLES).parent / "anomaly")
    if not (folder := parser.parse_args().folder).is_dir():
        print(f"skipped: needs the labelled series in {folder}")
        return 0
    benchmark, grid = Benchmark(folder), []
    for sensitivity, margin in limits.MARGINS.items():
        print(f"Sensitivity {sensitivity}: {total(benchmark.run(margin).values())}")
    for margin, youth, brief in GRID:
        with patch.multiple(limits, _YOUTH_DAYS=youth, _BRIEF=brief):
            grid.append(benchmark.run(margin))
    ranked = sorted(total(results.values()) for results in grid)
    for name, place in (("worst", 0), ("median", len(grid) // 2), ("best", -1)):
        print(f"The {name} of {len(grid)} sets of constants: {ranked[place]}")
    print(f"Leaving each series out: {held_out(grid, str)}")
    print(f"Leaving each family out: {held_out(grid, lambda name: re.split('[-_]', name)[0])}")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
