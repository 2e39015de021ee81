"""An edited rule rebuilding from history, against a backtest of that edit, while alerts go on."""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import Any

from bench import backtest
from bench.rig import Rig, broker, resident_mib, rig
from tests.support import wait_for
from tests.support.processes import PROGRAMS, Process, get_json, write_yaml
from tests.support.topics import TopicReader, produce

_WEEKLY = {"from": "truck", "window": {"tumbling": "7d"}, "when": "mean > 90"}
_BEFORE = _WEEKLY | {"compute": {"mean": "mean(speed)"}}
_AFTER = _WEEKLY | {"compute": {"mean": "mean(speed)", "peak": "max(speed)"}}
_PATIENCE_S = 900


@dataclass(frozen=True)
class Figures:
    rebuild_s: float
    backtest_s: float
    mib_before: float
    peak_mib: float
    delays_s: list[float]  # Of another rule's alerts, during the rebuild.


def measure(kafka: str, readings: int) -> Figures:
    with rig(kafka) as run:
        config = run.config(backtest.FLEET.partitions, **_sections(run, _BEFORE))
        [worker] = run.workers(config)
        arguments = ["--write", kafka, f"{run.name}.readings", str(readings)]
        subprocess.run([sys.executable, "-m", "bench.backtest", *arguments], check=True)
        time.sleep(10)  # The lag that a worker reports is a few seconds old.
        wait_for(lambda: _status(worker)["stages"]["rules"]["lag"] < 50, timeout=_PATIENCE_S)
        mib_before = resident_mib(worker)
        worker.stop()

        new = write_yaml(run.folder / "new.yaml", {"rules": {"weekly": _AFTER}})
        began = time.monotonic()
        command = [PROGRAMS / "headwater", "backtest", new, "-c", config, "--rule", "weekly"]
        subprocess.run(command, capture_output=True, check=True)
        backtest_s = time.monotonic() - began

        run.config(backtest.FLEET.partitions, **_sections(run, _AFTER))
        began = time.monotonic()
        [worker] = run.workers(config)
        peak_mib, delays_s = _watch(run, worker)
        return Figures(time.monotonic() - began, backtest_s, mib_before, peak_mib, delays_s)


def _sections(run: Rig, weekly: dict[str, Any]) -> dict[str, Any]:
    source = {"type": "kafka", "topic": f"{run.name}.probes"}
    probe = {"from": "probes", "format": "json", "key": "id", "fields": {"id": "int"}}
    return {
        "sources": backtest.SECTIONS["sources"] | {"probes": source},
        "feeds": backtest.SECTIONS["feeds"] | {"probe": probe},
        "rules": {"weekly": weekly, "echo": {"from": "probe", "when": "id >= 0"}},
    }


def _status(worker: Process) -> Any:
    return get_json(worker.env["WEB"], "/api/status")


def _watch(run: Rig, worker: Process) -> tuple[float, list[float]]:
    peak_mib, delays_s = 0.0, []
    with TopicReader(run.kafka, f"{run.name}.alerts") as alerts:
        while worker.output().count("rule weekly is rebuilt in") < backtest.FLEET.partitions:
            key = str(len(delays_s))
            produce(run.kafka, f"{run.name}.probes", [(key, json.dumps({"id": int(key)}))])
            sent = time.monotonic()
            wait_for(
                lambda key=key: any(a["key"] == key and a["rule"] == "echo" for a in alerts.json())
            )  # type: ignore[misc]
            delays_s.append(time.monotonic() - sent)
            peak_mib = max(peak_mib, resident_mib(worker))
            time.sleep(0.2)
    return peak_mib, delays_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readings", type=int, default=10_000_000)
    readings = parser.parse_args().readings
    with broker() as kafka:
        found = measure(kafka, readings)
    ratio, delays = found.backtest_s / found.rebuild_s, sorted(found.delays_s)
    print(f"backtest {readings:12,} readings  {found.backtest_s:6.1f} s")
    print(f"rebuild  {readings:12,} readings  {found.rebuild_s:6.1f} s, with the worker's start")
    print(f"the rebuild is {ratio:.2f} times as fast")
    print(f"memory: {found.mib_before:.0f} MiB before the edit, {found.peak_mib:.0f} at the peak")
    median, worst = delays[len(delays) // 2], delays[-1]
    print(
        f"{len(delays)} other alerts meanwhile: {median:.2f} s in the median, {worst:.2f} at most"
    )
    return int(ratio < 1)


if __name__ == "__main__":
    sys.exit(main())
