"""A child process that cannot outlive us, even if we are killed."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from models.faults import UserError

# Only we hold the other end of this shell's input, so `read` returns when we let go or die.
_TETHER = 'read _; kill -s KILL -- "-$0"'


class Child:
    """A process of the local stack, with its log.

    It runs in a session of its own, so that Ctrl-C reaches only us and we stop things in order.
    """

    def __init__(
        self, name: str, command: Sequence[str | Path], log: Path | None, **popen: Any
    ) -> None:
        """Output is appended to `log`. Without one, it goes where ours does."""
        self.name = name
        self.log = log
        with ExitStack() as files:
            self._log_start = self._news_start = 0
            if log:
                output = files.enter_context(log.open("ab"))
                self._log_start = self._news_start = output.tell()
                popen = {"stdout": output, "stderr": output} | popen
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, start_new_session=True, **popen
            )
        self._tether = subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def output(self) -> str:
        """What it has logged since this start."""
        return self._log_from(self._log_start).decode(errors="replace")

    def news(self) -> list[str]:
        """The whole lines that it has logged since the last call."""
        lines, end, _ = self._log_from(self._news_start).rpartition(b"\n")
        self._news_start += len(lines + end)
        return lines.decode(errors="replace").splitlines()

    def check(self) -> None:
        if not self.running:
            raise self._failure(f"stopped with status {self.process.returncode}")

    def wait_until(self, ready: Callable[[], object], timeout: float = 300) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {timeout:.0f} s")
            time.sleep(0.1)

    def stop(self, timeout: float = 20, how: signal.Signals = signal.SIGTERM) -> None:
        """Ask it to end, and kill it if it will not."""
        try:
            self.process.send_signal(how)
            self.process.send_signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        """Kill it, with any children of its own."""
        if self._tether.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self._tether.kill()
            self._tether.communicate()
        self.process.wait()

    def _log_from(self, position: int) -> bytes:
        if not self.log:
            return b""
        with self.log.open("rb") as log:
            log.seek(position)
            return log.read()

    def _failure(self, what: str) -> UserError:
        last_lines = self.output().splitlines()[-15:]
        where = f"; its log, {self.log}, ends:" if last_lines else ""
        return UserError("\n  ".join([f"{self.name} {what}{where}", *last_lines]))
