"""Picks up an edited config: tries it in another process, then restarts the worker in place.

Open incidents are in Kafka, so they outlast this like any restart.
"""

import logging
import os
import time
from pathlib import Path

from agents.health.monitor import Monitor
from agents.runtime.worker import Restart
from app.worker.deploying import PLANNED
from clients.edits import EditWatcher, check_in_process
from clients.threads import in_own_thread
from models.config.formats import AvroOptions, ProtobufOptions
from models.config.helpers import code_files
from models.config.loader import LoadedConfig
from models.onnx_files import file_digest

log = logging.getLogger("headwater")

_RETRY_S = 30


async def watch_config(loaded: LoadedConfig, monitor: Monitor) -> None:
    await _WorkerEdits(loaded, monitor).next_edit()
    log.info("%s has changed; restarting with it", loaded.document.file.absolute())
    os.environ[PLANNED] = "1"
    raise Restart


class _WorkerEdits(EditWatcher[list[bytes]]):
    """Watches the contents of a worker's config, plugins, schemas and models."""

    def __init__(self, loaded: LoadedConfig, monitor: Monitor) -> None:
        self._file, self._name = loaded.document.file.absolute(), loaded.config.name
        self._monitor, self._has_feeds = monitor, bool(loaded.config.feeds)
        self._others = [
            *code_files(loaded.config.plugins),
            *loaded.config.schema_files(AvroOptions, ProtobufOptions),
        ]
        self._models = loaded.config.model_files()
        self.running = [loaded.document.content, *map(_content, self._others), *self._digests()]
        self._refused: list[bytes] | None = None
        self._retry_at = 0.0

    async def look(self) -> list[bytes]:
        digests = await in_own_thread(self._digests) if self._models else []
        return [*map(_content, (self._file, *self._others)), *digests]

    def _digests(self) -> list[bytes]:
        """A model is too large to be read every second."""
        return [file_digest(file).encode() for file in self._models]

    def is_due(self, version: list[bytes]) -> bool:
        return version != self._refused or time.monotonic() > self._retry_at

    async def check(self, version: list[bytes]) -> str | None:
        trial = ["--try-as", self._name, *["--may-lack-feeds"] * (not self._has_feeds)]
        return await check_in_process("worker", "-c", str(self._file), *trial)

    async def refuse(self, version: list[bytes], problem: str) -> None:
        if problem != self._monitor.config_problem:
            log.error("the edited config is refused, and the old one runs on:\n%s", problem)
        self._monitor.config_problem = problem
        self._refused, self._retry_at = version, time.monotonic() + _RETRY_S

    async def clear_refusal(self) -> None:
        self._monitor.config_problem = self._refused = None


def _content(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""
