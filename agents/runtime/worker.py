"""The Faust worker, with our logs and exit codes, however it was started."""

import asyncio
import logging
import os
import signal
import sys
from functools import partial
from typing import Any, NoReturn

import faust

from clients.activity import loop_clock
from clients.edits import restart_in_place
from clients.logs import configure_logs
from models.faults import ConfigError, UserError

_HOPELESS_S = 10


class Restart(Exception):
    """A request to stop cleanly, then start again in the same process. Crash the app with it."""


class WorkerProcess(faust.Worker):
    """Runs the app until it stops, then exits with a fitting code or restarts in place."""

    def execute_from_commandline(self) -> NoReturn:
        # `faust worker` passes WARN unless it is told otherwise.
        configure_logs(
            None if self.loglevel in (None, "WARN") else _level(self.loglevel), self.logfile
        )
        outcome = self.loop.run_until_complete(self._serve())
        if isinstance(outcome, UserError | ConfigError):
            print(outcome, file=sys.stderr)
        elif outcome and not isinstance(outcome, Restart):
            logging.getLogger("headwater").critical("the worker failed", exc_info=outcome)
        if isinstance(outcome, Restart):
            restart_in_place()
        sys.stdout.flush()
        sys.stderr.flush()
        # All is committed. Winding down each client's leftover tasks would only take seconds.
        os._exit(2 if isinstance(outcome, UserError | ConfigError) else 1 if outcome else 0)

    async def _serve(self) -> BaseException | None:
        app: Any = self.app
        app.in_worker = True
        ended: asyncio.Future[BaseException | None] = self.loop.create_future()

        def end(reason: BaseException | None = None) -> None:
            if not ended.done():
                ended.set_result(reason)

        async def crash(reason: BaseException) -> None:
            end(reason)

        told_to_stop = asyncio.Event()

        def on_signal() -> None:
            told_to_stop.set()
            end()

        for number in (signal.SIGINT, signal.SIGTERM):
            self.loop.add_signal_handler(number, on_signal)
            signal.signal(number, partial(_exit_if_blocked, signal.getsignal(number)))
        app.crash = app.consumer.crash = crash
        try:
            for step in app.before_start:
                step()
            await app.start()
        except Exception as error:
            return error
        outcome = await ended
        await app.stop()
        return None if told_to_stop.is_set() and isinstance(outcome, Restart) else outcome


def _exit_if_blocked(pass_on: Any, number: int, frame: Any) -> None:
    """A loop that user code holds would never see the signal. Uncommitted work is done again."""
    if loop_clock.held_s() > _HOPELESS_S:
        os.write(2, b"stopped in the middle of a call that was blocking the worker\n")
        os._exit(1)
    pass_on(number, frame)


def _level(name: Any) -> str:
    return "CRITICAL" if str(name).upper() == "CRIT" else str(name)
