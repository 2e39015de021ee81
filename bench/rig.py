"""What the benchmarks of whole processes share: a broker, a scratch folder and a CPU meter."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from app.demo.local.kafka import Broker
from app.demo.local.ports import free_port
from tests.support.processes import Process, Processes, write_yaml
from tests.support.topics import delete_topics


@contextmanager
def broker() -> Iterator[str]:
    """The address of a fresh broker, or of the one in HEADWATER_TEST_KAFKA."""
    if address := os.environ.get("HEADWATER_TEST_KAFKA"):
        yield address
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder), sync=False, heap="1g") as kafka,
    ):
        yield kafka.address


@dataclass
class Rig:
    kafka: str
    name: str
    folder: Path
    processes: Processes

    def config(self, partitions: int = 8, **sections: Any) -> Path:
        defaults = {
            "name": self.name,
            "kafka": {"servers": self.kafka, "partitions": partitions},
            "web": {"listen": "${WEB:-127.0.0.1:1}"},
        }
        return write_yaml(self.folder / "headwater.yaml", sections, defaults)

    def workers(self, config: Path, count: int = 1) -> list[Process]:
        """Started, and ready. Each one's web address is in its `env["WEB"]`."""
        webs = [f"127.0.0.1:{free_port()}" for _ in range(count)]
        started = [self.processes.worker(config, env={"WEB": web}) for web in webs]
        return [worker.wait_ready(web) for worker, web in zip(started, webs, strict=True)]


@contextmanager
def rig(kafka: str) -> Iterator[Rig]:
    name = f"b{uuid.uuid4().hex[:10]}"
    try:
        with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
            yield Rig(kafka, name, Path(folder), processes)
    finally:
        delete_topics(kafka, name)


def cpu_s(*processes: Process) -> float:
    return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in processes)


def resident_mib(process: Process) -> float:
    return psutil.Process(process.pid).memory_info().rss / 2**20
