"""Makes problems of the failures of plugins' functions, unless they are strays. Pure."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from models.expressions.plugins import Calls
from models.problems import FEW_EVENTS, MANY_EVENTS, RULE_FAILED, Problem
from rules.health import STRAY_MS


class PluginFailures:
    """Reports a plugin's function once its failures are many, or have gone on for a while."""

    def __init__(self, calls: Calls, after_ms: int) -> None:
        self._calls = calls
        self._after_ms = after_ms
        self._seen: Counter[str] = Counter()
        self._runs: dict[str, Problem] = {}  # Each function's failures, while they go on.
        self._told: Counter[str] = Counter()

    def take(self, now: int) -> Iterator[Problem]:
        """The events to note."""
        new, self._seen = self._calls.failures - self._seen, self._calls.failures.copy()
        for name, count in new.items():
            run = _failed(name, self._calls.causes[name], count, now)
            if (before := self._runs.get(name)) and now - before.last <= STRAY_MS:
                run = before.plus(run)
            else:
                self._told[name] = 0
            self._runs[name] = run
            lasting = run.count >= FEW_EVENTS and now - run.since >= self._after_ms
            if lasting or run.count >= MANY_EVENTS:
                yield replace(run, count=run.count - self._told[name])
                self._told[name] = run.count


def _failed(function: str, cause: str, count: int, now: int) -> Problem:
    return Problem(
        rule=RULE_FAILED,
        key=f"{function}()",
        what=f"the plugin function {function}() fails, so what uses it gets None",
        remedy="mend it, or have it return None where that is meant; the worker's log has more",
        labels={"function": function},
        count=count,
        unit="call",
        examples=(cause,),
        since=now,
        last=now,
    )
