"""The fleet job over files and history: a CSV drop, `eval`, `backtest` and `export`."""

import compileall
import json
import re
from base64 import b64decode
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow.parquet

from bench.fleet import modes
from bench.fleet.check import check, epoch_ms
from bench.fleet.workload import DRIVERS, Workload
from bench.wide.cases import Bench, Work, against_baseline, expect_same, fleet_load, once_a_run
from bench.wide.job import PLAIN, Messages, Site, check_outputs, input_topic, require_exact, site
from bench.wide.programs import Tree
from tests.support.processes import write_yaml

FILE_RECORDS = 240_000  # As CSV, within the 32 MiB that an edge takes as one file.
HISTORY = Messages(360_000)

_EVENT_TIME = re.compile(rb'"eventTime": ?(\d+)')


def event_times(text: bytes) -> list[int]:
    """Of the fleet's events in any text that holds them as JSON."""
    return list(map(int, _EVENT_TIME.findall(text)))


@once_a_run
def _files(bench: Bench, kind: str) -> tuple[Workload, list[Path]]:
    load, folder = fleet_load(bench, bench.scaled(FILE_RECORDS), DRIVERS), bench.folder()
    if kind == "csv":
        header = [",".join(load.columns)]
        lines = (",".join(map(str, row)) for row in zip(*load.columns.values(), strict=True))
    else:
        header, lines = [], (value.decode() for _, value in load.inputs)
    files: list[Path] = []
    while piece := list(islice(lines, FILE_RECORDS)):
        files.append(folder / f"{len(files):04}.{kind}")
        files[-1].write_text("\n".join([*header, *piece, ""]))
    return load, files


def _file_sections(kind: str) -> dict[str, Any]:
    sections = PLAIN.sections()
    sections["edge"] = {"id": "depot", "spool": {"path": "spool.db"}}
    sections["sources"]["events"] = {"type": "file", "path": "inbox/*", "after": "delete"}
    sections["feeds"]["truck"]["format"] = "csv" if kind == "csv" else "json"
    return sections


def _csv_drop(bench: Bench, tree: Tree, name: str) -> Work:
    load, files = _files(bench, "csv")
    with (
        site(bench, load, _file_sections("csv")) as at,
        at.program(tree, f"{name}-worker", "worker") as worker,
        at.program(tree, f"{name}-edge", "edge") as edge,
    ):
        inbox = at.config.with_name("inbox")
        inbox.mkdir()
        edge.start()
        worker.start_worker(at.web)
        edge.wait_until(lambda: "is ready" in edge.output(), "the edge to be ready")
        before = edge.cpu_s() + worker.cpu_s()
        for file in files:
            (inbox / file.name).hardlink_to(file)
            edge.wait_until(lambda: not any(inbox.iterdir()), "the file to be taken")
        run = at.run(worker)
        modes.watch_to_end(run)
        cpu_s = edge.cpu_s() + worker.cpu_s() - before
        check_outputs(run)
    return Work(len(load.inputs), cpu_s)


@once_a_run
def _compiled(bench: Bench, tree: Tree) -> None:
    """Or the first command would pay for the bytecode of a tree that was just checked out."""
    for package in tree.path.glob("*/__init__.py"):
        compileall.compile_dir(package.parent, quiet=2)


def _command(
    bench: Bench, at: Site, tree: Tree, name: str, *arguments: object
) -> tuple[float, list[bytes]]:
    """Its CPU time, less that of `check` for starting up, and the JSON lines that it printed."""
    _compiled(bench, tree)
    with at.program(Tree(tree.path), "check", "check") as idle:
        start_s = idle.run()
    with at.program(tree, name, *arguments) as command:
        cpu_s = command.run()
        lines = command.output().encode().splitlines()
    return cpu_s - start_s, [line for line in lines if line.startswith(b"{")]


def _eval(kind: str, bench: Bench, tree: Tree, name: str) -> Work:
    load, [first, *more] = _files(bench, kind)
    with site(bench, load, _file_sections(kind)) as at:
        cpu_s, lines = _command(bench, at, tree, name, "eval", f"truck={first}", *more)
    is_row = [json.loads(line).get("rule") == "stats" for line in lines]
    for output, wanted in (("stats", True), ("alerts", False)):
        records = [(None, line) for line, row in zip(lines, is_row, strict=True) if row == wanted]
        require_exact(output, check(output, records, load))
    return Work(len(load.inputs), cpu_s)


@once_a_run
def _history(bench: Bench, tree: Tree) -> Site:
    """An installation whose worker, of that same release, has stored the readings."""
    source = input_topic(bench, HISTORY)
    at = bench.cleanup.enter_context(site(bench, HISTORY.load(bench), PLAIN.sections(), source))
    with at.program(Tree(tree.path), "history", "worker") as worker:
        worker.start()
        run = at.run(worker)
        modes.watch_to_end(run)
        check_outputs(run)
    return at


def _backtest(bench: Bench, tree: Tree, name: str) -> Work:
    """The pattern is renamed and edited, so each of its alerts is both lost and gained."""
    at, rules = _history(bench, tree), PLAIN.sections()["rules"]
    edited = {
        "stats": rules["stats"] | {"when": "violations > 60"},  # Or it would not be run.
        "renamed": rules["streak"] | {"within": "20s"},
    }
    new = write_yaml(at.config.with_name("new.yaml"), {"rules": edited})
    cpu_s, lines = _command(bench, at, tree, name, "backtest", new)
    changes = [
        (row["change"], row["alert"]["key"], epoch_ms(row["alert"]["time"]))
        for row in map(json.loads, lines)
        if "change" in row
    ]
    expected = ((change, *alert) for change in ("lost", "gained") for alert in at.load.alerts)
    expect_same("changes", changes, expected)
    return Work(len(at.load.inputs), cpu_s)


def _export(kind: str, raw: bool, bench: Bench, tree: Tree, name: str) -> Work:
    at = _history(bench, tree)
    file = at.config.with_name(f"export.{kind}")
    cpu_s, _ = _command(bench, at, tree, name, "export", "--raw" if raw else "truck", "-o", file)
    expect_same("exported events", _exported(file, raw), at.load.columns["eventTime"])
    file.unlink()
    return Work(len(at.load.inputs), cpu_s)


def _exported(file: Path, raw: bool) -> list[int]:
    if file.suffix == ".parquet":
        [column] = pyarrow.parquet.read_table(file, columns=["payload" if raw else "eventTime"])
        return event_times(b"".join(column.to_pylist())) if raw else column.to_pylist()
    text = file.read_bytes()
    if raw and file.suffix == ".jsonl":
        text = b"".join(b64decode(json.loads(line)["payload"]) for line in text.splitlines())
    return event_times(text)


CASES = [
    against_baseline("csv-drop", "a CSV file through an edge and a worker", _csv_drop),
    against_baseline("eval-jsonl", "`eval` over JSON lines", partial(_eval, "jsonl")),
    against_baseline("eval-csv", "`eval` over CSV", partial(_eval, "csv")),
    against_baseline("backtest", "`backtest` over Kafka", _backtest),
    *(
        against_baseline(
            f"export-{'raw-' * raw}{kind}",
            f"`export` of {'messages' if raw else 'readings'} as {kind}",
            partial(_export, kind, raw),
        )
        for raw in (False, True)
        for kind in ("jsonl", "parquet", "flowfile")
    ),
]
