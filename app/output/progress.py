"""Progress and notes on standard error."""

import os
import sys
import time
from typing import TYPE_CHECKING, Self

from app.output.terminal import cell_text

if TYPE_CHECKING:
    import rich.progress

_FIRST_AFTER_S = 1.0
_TERMINAL_EVERY_S = 0.2
_LOG_EVERY_S = 5.0


class Progress:
    """A command's progress and notes, on standard error: a bar on a terminal, or else lines.

    `locate` and the streams keep it up to date. As a context manager, it ends with a total.
    """

    def __init__(self, unit: str = "records", *, quiet: bool = False) -> None:
        self.unit = unit
        self.count = 0  # Of the unit.
        self.notes: list[str] = []
        self._quiet = quiet
        self._on_terminal = sys.stderr.isatty() and os.environ.get("TERM") not in (
            "dumb",
            "unknown",
        )
        self._expected = self._passed = 0  # Offsets.
        self._began = time.monotonic()
        self._due = self._began + _FIRST_AFTER_S
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.clear()
        if failure is None and not self._quiet:
            taken = time.monotonic() - self._began
            self._write(
                f"read {self.count:,} {self.unit} in {_clock(taken)}, {self._rate(taken)}\n"
            )

    def expect(self, offsets: int) -> None:
        self._expected += offsets

    def advance(self, offsets: int) -> None:
        self._passed += offsets
        if (now := time.monotonic()) >= self._due and not self._quiet:
            self._due = now + (_TERMINAL_EVERY_S if self._on_terminal else _LOG_EVERY_S)
            self._show(now - self._began)

    def note(self, text: str) -> None:
        """Tell the user, once."""
        if text not in self.notes:
            self.notes.append(text)
            if not self._quiet:
                self.clear()
                self._write(f"note: {cell_text(text)}\n")

    def clear(self) -> None:
        """Call it before printing, as both streams may go to one terminal."""
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _show(self, taken: float) -> None:
        line = f"{self.count:,} {self.unit}, {self._rate(taken)}"
        if 0 < self._passed < self._expected:
            share = self._passed / self._expected
            line = f"{share:.0%}, {line}, {_clock(taken / share - taken)} left"
        elif self._expected or not self.count:
            return
        if not self._on_terminal:
            self._write(f"{line}\n")
            return
        bar = self._bar = self._bar or _started_bar()
        total = self._expected or None
        bar.update(bar.task_ids[0], description=line, total=total, completed=self._passed)
        bar.refresh()

    def _rate(self, taken: float) -> str:
        return f"{self.count / max(taken, 0.001):,.0f}/s"

    @staticmethod
    def _write(text: str) -> None:
        sys.stderr.write(text)
        sys.stderr.flush()


def _started_bar() -> "rich.progress.Progress":
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True, force_terminal=True, force_interactive=True)
    bar = rich.progress.Progress(
        rich.progress.BarColumn(bar_width=20),
        rich.progress.TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=None)
    bar.start()
    console.show_cursor()  # A signal that ends the command would leave it hidden.
    return bar


def _clock(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours}h {minutes}m" if hours else f"{minutes}m {int(seconds) % 60}s"
