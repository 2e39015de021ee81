"""Compares this worker's config and release with those of the others, from their reports."""

import asyncio
import logging
from contextlib import suppress

from agents.runtime.app import App
from clients.kafka import OUTAGE
from clients.kafka.reader import open_reader
from models.config.loader import LoadedConfig
from models.problems import CONFIG_REFUSED, Problem
from models.status import WORKER_SILENCE_MS, WORKER_STATUS, WorkerStatus
from models.stored_packs import PACK_VERSION
from models.times import now_ms
from models.versioned import UnreadableRecord

log = logging.getLogger("headwater")

_LOOK_S = 2
_RESTART_MS = 600_000  # A worker of an older release that was heard this lately may come back.


class Peers:
    """Finds how this worker's config differs from the running workers', to say why it waits."""

    def __init__(self, app: App, loaded: LoadedConfig) -> None:
        self.variables = loaded.variables
        self._app = app
        self._loaded = loaded
        self._difference = ""
        self._met = False

    def refusal(self) -> Problem | None:
        """Why this worker waits, if it is for having another config than those that are working."""
        if not any(stage.is_refused for stage in self._app.stages.values()):
            return None
        return Problem(
            rule=CONFIG_REFUSED,
            key="workers",
            cause="differs",
            what=f"a worker waits, as workers with another config are running{self._difference}",
            remedy="give every worker the same config, plugins and variables, or stop the others",
            count=1,
            unit="worker",
            examples=(self._app.shared.worker,),
        )

    async def meet(self) -> None:
        """Before joining."""
        await self._compare()

    async def keep_comparing(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_S)
            if self.refusal() or self._app.shared.pack_version < PACK_VERSION:
                with suppress(*OUTAGE):  # The stages say what is wrong.
                    await self._compare()

    async def _compare(self) -> None:
        loaded, (now, reports) = self._loaded, await self._reports()
        versions = [it.pack_version for it in reports if now - it.time <= _RESTART_MS]
        shared, version = self._app.shared, min([PACK_VERSION, *versions])
        if self._met and version != shared.pack_version:
            log.info("readings are now written in format version %d", version)
        shared.pack_version, self._met = version, True
        working = (it for it in reports if it.tasks and now - it.time <= WORKER_SILENCE_MS)
        others = [it for it in working if it.config != loaded.fingerprint]
        # A release that left variables out of its fingerprint has only the rest to agree on.
        earlier = [it for it in others if it.config == loaded.written_fingerprint]
        upgrading = bool(earlier) and earlier == others
        self._app.shared.also_join = [loaded.written_fingerprint] if upgrading else []
        settings = {
            path
            for other in others
            for path, digest in other.variables.items()
            if self.variables.get(path, digest) != digest
        }
        named = ", ".join(sorted(settings))
        difference = f": a variable gives {named} another value there" if settings else ""
        if difference and difference != self._difference:
            log.warning("workers with another config are running%s", difference)
        self._difference = difference

    async def _reports(self) -> tuple[int, list[WorkerStatus]]:
        """The time, and the other workers' reports as of then."""
        shared = self._app.shared
        async with open_reader(shared.config.kafka) as reader:
            now, stored = now_ms(), await reader.table(self._app.own_topics.workers.name)
        reports = []
        for value in stored.values():
            with suppress(UnreadableRecord):
                reports.append(WORKER_STATUS.decode(value))
        return now, [it for it in reports if it.worker != shared.worker]
