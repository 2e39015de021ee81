"""Plugins' tasks, timers and signals, none of which may take the worker down when it fails."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from faust.types import TP
from mode.utils.futures import maybe_async

from agents.plugins import STAGE
from agents.plugins.losses import failed_call

log = logging.getLogger("headwater")

_LOOK_S = 0.1
_RESTORING_S = 60  # Timers start after this long, even if the agents cannot.


class Background:
    """Runs what plugins do outside any event."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._restored = asyncio.Event()
        self._logged: set[tuple[str, type]] = set()

    def guarded(self, function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
        """In a worker, a failure is reported. A unit test that calls it gets the error."""

        @wraps(function)
        async def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return await maybe_async(function(*args, **kwargs))
            except Exception as error:
                if not self._app.in_worker:
                    raise
                name = getattr(function, "__name__", type(function).__name__)
                self._app.shared.reporter.note(failed_call(name, error))
                if (name, type(error)) not in self._logged:
                    self._logged.add((name, type(error)))
                    log.exception("the plugin's %s() failed", name)
                return None

        return call

    async def wait_to_start(self, on_leader: bool) -> None:
        """As in Faust, a task starts once the tables are restored."""
        if self._app.in_worker:
            await self._app.prepared.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(_RESTORING_S):
                    await self._restored.wait()
            while on_leader and not self._app.is_leader():
                await asyncio.sleep(_LOOK_S)

    async def follow_partitions(self) -> None:
        """Sends Faust's signals of a rebalance, each time that this worker's tasks have changed."""
        app, before = self._app, None
        await app.prepared.wait()
        while stage := app.stages.get(STAGE):
            tasks = stage.tasks()
            if not stage.problem and len(tasks) == len(stage.runners):
                now = {TP(*tp) for runner in stage.runners.values() for tp in runner.inputs}
                if now != before:
                    await self._signal(before, now)
                    before = now
                    self._restored.set()
            await asyncio.sleep(_LOOK_S)
        self._restored.set()

    async def _signal(self, before: set[TP] | None, now: set[TP]) -> None:
        app = self._app
        if before and before - now:
            await self._send(app.on_partitions_revoked, before - now)
        await self._send(app.on_partitions_assigned, now)
        for table in app.tables.values():
            await self.guarded(table.call_recover_callbacks)()
        await self._send(app.on_rebalance_complete)

    async def _send(self, signal: Any, *args: Any) -> None:
        for receiver in signal.iter_receivers(self._app):
            await self.guarded(receiver)(self._app, *args, signal=signal)
