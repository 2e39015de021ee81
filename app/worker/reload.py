"""Picks up an edited config: tries it in another process, then restarts the worker in place.

Open incidents are in Kafka, so they outlast this like any restart.
"""

import asyncio
import logging
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Sequence
from pathlib import Path

from agents.health.monitor import Monitor
from agents.runtime.worker import Restart
from app.worker.deploying import PLANNED
from models.config.formats import AvroOptions, ProtobufOptions
from models.config.loader import LoadedConfig

log = logging.getLogger("headwater")

_LOOK_S = 1.0
_TRIAL_S = 90
_RETRY_S = 30  # What was wrong may lie elsewhere, such as in a lookup's file.


async def watch_config(loaded: LoadedConfig, monitor: Monitor) -> None:
    file = loaded.document.file.absolute()
    files = [
        file,
        *loaded.config.plugins,
        *loaded.config.schema_files(AvroOptions, ProtobufOptions),
    ]
    running = seen = [loaded.document.content, *_contents(files[1:])]
    refused, retry_at = None, 0.0
    loop = asyncio.get_running_loop()
    while True:
        await asyncio.sleep(_LOOK_S)
        before, seen = seen, _contents(files)
        if seen == running:
            monitor.config_problem = refused = None
        # An editor may be half-way through writing, and half a config is often a valid one.
        elif seen == before and (seen != refused or loop.time() > retry_at):
            problem = await _try(file, loaded.config.name)
            if _contents(files) != seen:
                continue
            if problem is None:
                log.info("%s has changed; restarting with it", file)
                os.environ[PLANNED] = "1"
                raise Restart
            if problem != monitor.config_problem:
                log.error("the edited config is refused, and the old one runs on:\n%s", problem)
            monitor.config_problem, refused, retry_at = problem, seen, loop.time() + _RETRY_S


def _contents(files: Sequence[Path]) -> list[bytes]:
    def read(file: Path) -> bytes:
        try:
            return file.read_bytes()
        except OSError:
            return b""

    return [read(file) for file in files]


async def _try(file: Path, name: str) -> str | None:
    """What is wrong with the config, if anything."""
    command = [sys.executable, "-P", "-m", "app", "worker", "-c", str(file), "--try-as", name]
    trial = await asyncio.create_subprocess_exec(*command, stdout=DEVNULL, stderr=PIPE)
    assert trial.stderr
    printed = asyncio.ensure_future(trial.stderr.read())
    try:
        await asyncio.wait([printed], timeout=_TRIAL_S)
    finally:
        if not printed.done():
            trial.kill()
    problem = (await printed).decode(errors="replace").strip()
    return (problem or "it did not start in time") if await trial.wait() else None
