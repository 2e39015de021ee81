"""Runs stream processors on the fleet workload against a real Kafka. See docs/performance.md."""

import argparse
import gc
import json
import signal
import sys
import tempfile
import time
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path

from confluent_kafka import KafkaException

from bench.fleet import modes, workload
from bench.fleet.check import Tally
from bench.fleet.contenders import PEERS, Contender, peer_command
from bench.fleet.topics import OUTPUTS, Topics

MODES = {"throughput": modes.throughput, "latency": modes.latency, "kill": modes.kill}
FIXED_RECORDS = {"latency": modes.LATENCY_RECORDS, "kill": modes.KILL_RECORDS}
LOG_TAIL_LINES = 15


@dataclass(slots=True)
class Result:
    records: int
    failure: str | None = None
    figures: modes.Figures = field(default_factory=dict)
    outputs: dict[str, Tally] = field(default_factory=dict)


def main() -> int:
    args = parse_args()
    for stop in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so no contender or topic is left.
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    results: dict[str, dict[str, Result]] = {}
    with tempfile.TemporaryDirectory(prefix="fleet-") as scratch:
        commands = {name: peer_command(name, Path(scratch)) for name in args.peers} | dict(
            args.command
        )
        logs = args.logs or Path(scratch)
        logs.mkdir(parents=True, exist_ok=True)
        for mode in args.mode or MODES:
            load = workload.build(FIXED_RECORDS.get(mode, args.records), args.seed)
            gc.freeze()  # A collection that walked the oracle would show up as latency.
            results[mode] = {}
            for name, command in commands.items():
                print(f"{mode}: {name}", file=sys.stderr)
                results[mode][name] = run_once(
                    args, mode, load, command, logs / f"{mode}-{name}.log"
                )
    print(table(results))
    if args.json:
        plain = {
            mode: {name: asdict(r) for name, r in row.items()} for mode, row in results.items()
        }
        args.json.write_text(json.dumps(plain, indent=2) + "\n")
    return int(any(result.failure for row in results.values() for result in row.values()))


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("peers", nargs="*", metavar="PEER", help=f"any of: {', '.join(PEERS)}")
    add("--kafka", required=True, metavar="HOST:PORT")
    add("--command", action="append", default=[], type=named_command, metavar="NAME=COMMAND",
        help="another contender, as a shell command; may be repeated")  # fmt: skip
    add("--mode", action="append", choices=MODES, help="may be repeated (default: all three)")
    add("--records", type=int, default=1_000_000, help="for throughput (default: %(default)s)")
    add("--seed", type=int, default=1)
    add("--limit-s", type=float, default=900, help="time limit of one run (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="write the figures here")
    add("--logs", type=Path, metavar="DIR", help="keep what the contenders print here")
    args = parser.parse_intermixed_args()
    names = args.peers + [name for name, _ in args.command]
    if unknown := set(args.peers) - set(PEERS):
        parser.error(
            f"unknown peer {min(unknown)!r}; choose from {', '.join(PEERS)} or use --command"
        )
    if not names or len(set(names)) < len(names):
        parser.error("name at least one contender, and each only once")
    if args.records <= workload.WINDOW_MS:
        parser.error(f"--records must be above {workload.WINDOW_MS}, or no window closes")
    return args


def named_command(text: str) -> tuple[str, str]:
    name, _, command = text.partition("=")
    if not command or not name.replace("-", "").replace("_", "").isalnum():
        raise argparse.ArgumentTypeError("expected NAME='shell command'")
    return name, command


def environment(topics: Topics, load: workload.Workload, folder: Path, mode: str) -> dict[str, str]:
    """The variables that tell a contender of its job. The files that they name go in `folder`."""
    weather, state = folder / "weather.csv", folder / "state"
    weather.write_text(load.weather_csv())
    state.mkdir()
    return {
        "FLEET_KAFKA": topics.kafka,
        "FLEET_PREFIX": topics.prefix,
        "FLEET_INPUT": topics.name("in"),
        "FLEET_WEATHER": str(weather),
        "FLEET_SCHEMA": str(workload.SCHEMA_PATH),
        "FLEET_DIR": str(state),
        "FLEET_MODE": mode,
    }


def run_once(
    args: argparse.Namespace, mode: str, load: workload.Workload, command: str, log: Path
) -> Result:
    result = Result(len(load.inputs))
    log.write_bytes(b"")
    with tempfile.TemporaryDirectory(prefix="fleet-") as scratch, Topics(args.kafka) as topics:
        env = environment(topics, load, Path(scratch), mode)
        contender = Contender(command, env, log)
        run = modes.Run(load, topics, contender, args.seed, time.monotonic() + args.limit_s)
        try:
            result.figures = MODES[mode](run)
        except modes.RunFailed as failure:
            result.failure = str(failure)
            last_lines = log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
            print(result.failure, *last_lines, sep="\n  | ", file=sys.stderr)
        finally:
            contender.kill()
        result.outputs = {output: run.tally(output) for output in OUTPUTS}
    if not result.failure and any(any(astuple(tally)) for tally in result.outputs.values()):
        result.failure = "output differs from the oracle"
    return result


def table(results: dict[str, dict[str, Result]]) -> str:
    """One column a contender. Ratios are to the first column that has the figure."""
    rows = [["", *next(iter(results.values()))]]
    for mode, by_name in results.items():
        runs = list(by_name.values())
        rows.append([f"{mode}, {runs[0].records:,} records"])
        rows[-1] += ["FAILED" if run.failure else "ok" for run in runs]
        for figure in dict.fromkeys(name for run in runs for name in run.figures):
            values = [run.figures.get(figure) for run in runs]
            base = next(value for value in values if value is not None)
            rows.append([f"  {figure}", *(cell(value, base) for value in values)])
        for output in OUTPUTS:
            tallies = ("/".join(map(str, astuple(run.outputs[output]))) for run in runs)
            rows.append([f"  {output} lost/duplicated/wrong", *tallies])
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("   ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows)
    return "\n".join(lines)


def cell(value: float | None, base: float) -> str:
    if value is None:
        return "-"
    return f"{value:,.{1 if value < 100 else 0}f} ({value / base:.2f}x)"


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (KafkaException, TimeoutError) as error:
        sys.exit(f"Kafka request failed: {error}")
