"""Measures Headwater on many configs and commands, and prints the worst ratio first.

Exits with 1 if a target is missed, and with 2 if a case failed or gave wrong output.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

from bench.rig import broker
from bench.wide import commands, formats, job, shipments, sinks, variants
from bench.wide.cases import Bench, Case, Figure
from bench.wide.programs import ROOT, Tree, check_out

CASES = [
    *job.CASES,
    *variants.CASES,
    *formats.CASES,
    *shipments.CASES,
    *commands.CASES,
    *sinks.CASES,
]
BASELINE = "5d20c1e"


def main() -> int:
    options = parse_args()
    for stop in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so no process or topic is left.
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    with broker() as kafka, ExitStack() as cleanup:
        baseline = Path(options.baseline).resolve()
        if not baseline.is_dir():
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="wide-"))
            baseline = check_out(options.baseline, Path(folder))
        ours = Tree(options.tree.resolve(), options.wrap)
        bench = Bench(kafka, ours, Tree(baseline), options.scale, cleanup)
        figures, failures = measure(bench, options.cases, options.rounds)
    print(table(figures, failures))
    missed = any(case.score(median(found).value) < 1 for case, found in figures.items())
    return 2 if failures else int(missed)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench.wide",
        description=__doc__,
        epilog=f"cases: {', '.join(case.name for case in CASES)}",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="CASE", help="a name, or its first words (default: all)")
    add("--scale", type=float, default=1, help="multiplies the size of every input")
    add("--rounds", type=int, default=1, help="go through the cases so often, and give medians")
    add("--baseline", default=BASELINE, help="a folder or a git revision (default: %(default)s)")
    add("--tree", type=Path, default=ROOT, help="the folder to measure (default: this one)")
    add("--wrap", default=os.environ.get("HEADWATER_BENCH_PROFILE", ""), metavar="COMMAND",
        help="a profiler for the measured tree's processes, which spoils their figures: "
        "'py-spy record -o /tmp/{name}.svg --' (or set HEADWATER_BENCH_PROFILE)")  # fmt: skip
    options = parser.parse_intermixed_args()
    options.cases = [] if options.names else CASES
    for name in options.names:
        named = [case for case in CASES if case.name == name]
        named = named or [case for case in CASES if case.name.startswith(f"{name}-")]
        if not named:
            parser.error(f"no case is named {name!r}; see --help")
        options.cases += [case for case in named if case not in options.cases]
    return options


def measure(
    bench: Bench, cases: list[Case], rounds: int
) -> tuple[dict[Case, list[Figure]], dict[Case, str]]:
    figures: dict[Case, list[Figure]] = {}
    failures: dict[Case, str] = {}
    for _ in range(rounds):
        bench.measurements.clear()
        for case in (case for case in cases if case not in failures):
            began = time.monotonic()
            try:
                figure = case.measure(bench)
            except Exception as error:
                traceback.print_exc()
                figures.pop(case, None)
                told = failures[case] = f"FAILED: {str(error).partition(chr(10))[0]}"
            else:
                figures.setdefault(case, []).append(figure)
                told = f"{figure.value:.2f}, {figure.detail}"
            print(f"{case.name}: {told} ({time.monotonic() - began:.0f} s)", file=sys.stderr)
    return figures, failures


def median(figures: list[Figure]) -> Figure:
    return sorted(figures, key=lambda figure: figure.value)[(len(figures) - 1) // 2]


def table(figures: dict[Case, list[Figure]], failures: dict[Case, str]) -> str:
    lines = [f"{'case':22}{'figure':>7}{'target':>9}{'reached':>9}  ratio of"]
    lines += [f"{case.name:22}{failure}" for case, failure in failures.items()]
    for case in sorted(figures, key=lambda case: case.score(median(figures[case]).value)):
        figure, values = median(figures[case]), [it.value for it in figures[case]]
        target = f"{'<=' if case.at_most else '>='} {case.target:.2f}"
        spread = f" (from {min(values):.2f} to {max(values):.2f})" if len(values) > 1 else ""
        lines.append(
            f"{case.name:22}{figure.value:7.2f}{target:>9}{case.score(figure.value):9.0%}"
            f"  {case.ratio_of}: {figure.detail}{spread}"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    sys.exit(main())
