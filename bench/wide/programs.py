"""Running `headwater` from a source tree, as a user runs it, and metering its CPU time."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.fleet.contenders import Contender
from bench.fleet.modes import RunFailed
from tests.support.processes import is_ready

ROOT = Path(__file__).resolve().parents[2]
LIMIT_S = 900
_LOG_TAIL_LINES = 15


@dataclass(frozen=True, eq=False)
class Tree:
    """A release's source, which runs with this interpreter and its libraries."""

    path: Path
    wrap: str = ""  # A profiler's command line, in which `{name}` is the name of the run.

    def program(
        self, name: str, arguments: Sequence[object], config: Path, env: dict[str, str]
    ) -> "Program":
        """It works in the config's folder, where no package can shadow the tree's."""
        argv = [sys.executable, "-m", "app", *map(str, arguments), "-c", str(config)]
        argv[:0] = shlex.split(self.wrap.replace("{name}", name))
        command = f"cd {shlex.quote(str(config.parent))} && exec {shlex.join(argv)}"
        log = config.with_name(f"{name}.log")
        return Program(command, env | {"PYTHONPATH": str(self.path)}, log, bool(self.wrap))


def check_out(revision: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", revision], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"the baseline {revision!r} is neither a folder nor a git revision")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


class Program(Contender):
    """A contender that may run under a profiler, which is then neither metered nor killed first."""

    def __init__(self, command: str, env: dict[str, str], log: Path, wrapped: bool = False) -> None:
        super().__init__(command, env, log)
        self._wrapped = wrapped

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._wrapped and self._process:
            with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
                self._root().kill()
                self._process.wait(60)  # For the profile to be written.
        self.kill()
        if isinstance(error, Exception) and self._log.exists():
            last_lines = self.output().splitlines()[-_LOG_TAIL_LINES:]
            error.add_note("\n  | ".join([self._log.name, *(line[:300] for line in last_lines)]))

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def cpu_s(self) -> float:
        return self.usage()[0]

    def wait_until(self, condition: Callable[[], object], what: str, limit_s: float = 300) -> None:
        deadline = time.monotonic() + limit_s
        while not condition():
            if (status := self.exit_status()) is not None:
                raise RunFailed(f"exited with status {status}, before {what}")
            if time.monotonic() > deadline:
                raise RunFailed(f"gave up waiting for {what}")
            time.sleep(0.25)  # Looking competes with what it measures.

    def start_worker(self, web: str) -> None:
        self.start()
        self.wait_until(lambda: is_ready(web), "the worker to be ready")

    def run(self) -> float:
        """Run to a successful end, and give the CPU seconds that it took."""
        self._log.unlink(missing_ok=True)  # An earlier round's output is not this one's.
        self.start()
        assert self._process
        _, status, used = os.wait4(self._process.pid, 0)
        if status:
            raise RunFailed(f"exited with status {os.waitstatus_to_exitcode(status)}")
        return used.ru_utime + used.ru_stime

    @contextmanager
    def paused(self) -> Iterator[None]:
        """So that what is sent meanwhile is a backlog."""
        self._root().suspend()
        yield
        self._root().resume()

    def _root(self) -> psutil.Process:
        root = super()._root()
        if not self._wrapped:
            return root
        for process in (root, *root.children(recursive=True)):
            if process.cmdline()[:1] == [sys.executable]:
                return process
        raise psutil.NoSuchProcess(root.pid)
