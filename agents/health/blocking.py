"""Speaks for a worker whose event loop is held by user code, from the side loop.

User code all runs in the main thread, so it need not be thread-safe. While one call holds that
thread, this sends the worker's reports. If that lasts, it starts a stand-in: a process that runs
the worker's share of the health stage and of the sinks of alerts, so that somebody is paged.
"""

import asyncio
import json
import logging
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agents.health.stuck import SUSPECT_S, stuck
from agents.runtime.app import App
from clients.activity import loop_clock
from clients.kafka import OUTAGE, connected, new_producer
from clients.threads import in_own_thread, on_side_loop, start_thread
from models.config.helpers import code_files
from models.expressions.plugins import calls
from models.problems import SINK_FAILING, Problem
from models.status import HEALTH_STAGE, WORKER_STATUS, WorkerStatus

log = logging.getLogger("headwater")

_LOOK_S = 1
_REPORT_S = 5  # The most that one may take.


class BlockedLoopWatch:
    """Notices from a second thread that the main event loop is blocked, and reports where."""

    def __init__(self, app: App, config_file: Path, status: Callable[[], WorkerStatus]) -> None:
        self._app = app
        self._file = config_file.absolute()
        self._status = status
        self._loop = app.loop
        self._plugin_files = {file.resolve() for file in code_files(app.shared.config.plugins)}
        self._after_s = max(SUSPECT_S, app.shared.config.problems.after / 1000)

    @on_side_loop
    async def run(self) -> None:
        while True:
            beat_at = loop_clock.beat_at
            await asyncio.sleep(_LOOK_S)
            if beat_at and beat_at == loop_clock.beat_at and self._app.prepared.is_set():
                await self._speak_while_blocked(beat_at)

    async def _speak_while_blocked(self, beat_at: float) -> None:
        """Time is counted in looks, so that a pause of the whole process is blamed on nobody."""
        blocked_s = still_s = _LOOK_S
        stand_in = None
        try:
            while beat_at == loop_clock.beat_at:
                stage, place = self._culprit()
                if stand_in is None and blocked_s >= self._after_s:
                    log.error("%s has held this worker for %d s", place, blocked_s)
                    stand_in = await self._start_stand_in(stage)
                begun = calls.begun
                await self._report(self._problems(stage, place, still_s))
                await asyncio.sleep(_LOOK_S)
                blocked_s += _LOOK_S
                still_s = still_s + _LOOK_S if calls.begun == begun else 0
        finally:
            if stand_in:
                start_thread(stand_in.communicate)  # It ends when its input does.

    def _culprit(self) -> tuple[str, str]:
        """The stage that holds the loop, and the agent and the plugin's line, where known."""
        running = asyncio.current_task(self._loop)
        agent = self._app.agents.get(running.get_name()) if running else None
        plugins = self._plugin_files
        innermost = sys._current_frames()[threading.main_thread().ident or 0]
        lines = (
            f"{frame.f_code.co_name}() at {file.name}:{line}"
            for frame, line in traceback.walk_stack(innermost)
            if (file := Path(frame.f_code.co_filename)).resolve() in plugins
        )
        place = next(lines, "a call")
        if agent is None:
            return "plugins" if plugins else "worker", place
        return agent.channel.stage, f"{place}, in the agent {agent.name},"  # type: ignore[attr-defined]

    def _problems(self, stage: str, place: str, still_s: float) -> list[Problem]:
        what = f"blocks its whole worker: {place} does not return"
        remedy = "mend that code and restart the worker; its work waits in Kafka"
        worker, lasting = self._app.shared.worker, still_s >= self._after_s
        if still_s < SUSPECT_S:
            return []
        problem = stuck(stage, worker, what, remedy, now=lasting)
        if (sink := stage.removeprefix("sink-")) == stage:
            return [problem]
        return [problem, replace(problem, rule=SINK_FAILING, key=sink, labels={"sink": sink})]

    async def _report(self, problems: list[Problem]) -> None:
        kafka, topic = self._app.shared.config.kafka, self._app.own_topics.workers.name
        # A RuntimeError means that the loop has woken, and changed what was being read.
        with suppress(*OUTAGE, RuntimeError):
            status = self._status()
            status.problems += problems
            async with (
                asyncio.timeout(_REPORT_S),
                connected(new_producer(kafka), kafka) as producer,
            ):
                await producer.send_and_wait(
                    topic, WORKER_STATUS.encode(status), status.worker.encode(), 0
                )

    async def _start_stand_in(self, blocking_stage: str) -> "subprocess.Popen[bytes] | None":
        alerts = self._app.own_topics.alerts.name
        stages = {
            name: stage.since
            for name, stage in self._app.stages.items()
            if name == HEALTH_STAGE
            or (alerts in stage.listeners and name not in ("plugins", blocking_stage))
        }
        shared = self._app.shared
        orders = json.dumps([str(self._file), shared.worker, shared.also_join, stages])
        command = [sys.executable, "-P", "-m", "app.worker.stand_in", orders]
        await asyncio.gather(*(self._app.stages[name].stand_down() for name in stages))
        try:
            return await in_own_thread(lambda: subprocess.Popen(command, stdin=subprocess.PIPE))
        except OSError as error:
            log.error("no stand-in can be started to send alerts: %s", error)
            return None
