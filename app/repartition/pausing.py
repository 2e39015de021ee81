"""Waits for the workers to commit their work and pause."""

import asyncio
import time
from contextlib import suppress

from clients.kafka.reader import Reader
from models.faults import UserError
from models.status import WORKER_SILENCE_MS, WORKER_STATUS
from models.times import now_ms
from models.topics import Topics
from models.versioned import UnreadableRecord

_PAUSE_S = 60
_LOOK_S = 0.2


async def await_pause(reader: Reader, topics: Topics) -> None:
    """One that has stopped reporting is not waited for: it is fenced, and pauses if it wakes."""
    deadline = time.monotonic() + _PAUSE_S
    while working := await _working(reader, topics):
        if time.monotonic() > deadline:
            raise UserError(
                f"the worker {min(working)} does not pause; upgrade or stop it, and try again"
            )
        await asyncio.sleep(_LOOK_S)


async def _working(reader: Reader, topics: Topics) -> list[str]:
    reports = []
    for value in (await reader.table(topics.workers.name)).values():
        with suppress(UnreadableRecord):
            reports.append(WORKER_STATUS.decode(value))
    return [it.worker for it in reports if it.tasks and now_ms() - it.time <= WORKER_SILENCE_MS]
