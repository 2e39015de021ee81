"""Which alerts hold which others back, and when. Pure.

Every time is the wall clock's, at which a record reached NAME.alerts.

    the cause    fired ─────────── resolved ── grace ──┤
    an alert        fired ── wait ──┤ held ............┤ paged, if it still fires
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from models.config.inhibit import Inhibit
from models.expressions import key_text

FOREVER = sys.maxsize
_Scope = tuple[int, tuple[str | None, ...]]  # An entry's number, and the values of its `same`.


class Labelled(Protocol):
    """As much of an alert as inhibition looks at."""

    id: str
    rule: str
    key: str
    state: str

    @property
    def labels(self) -> dict[str, Any] | None: ...


class Cause(Struct):
    """An alert that holds others back."""

    id: str
    rule: str
    key: str
    fired: int = 0  # 0 if that was before all that has been read.
    ended: int = FOREVER


class Hold(NamedTuple):
    """One cause's hold on an alert."""

    cause: Cause
    until: int


class Causes:
    """The alerts of the rules that `while` names. Their records may be taken in any order."""

    def __init__(self, entries: Sequence[Inhibit]) -> None:
        self.rules = {rule for entry in entries for rule in entry.while_}
        self.held_rules = {rule for entry in entries for rule in entry.hold}
        self.longest_grace = max((entry.grace for entry in entries), default=0)
        self._entries = entries
        self._by_scope: defaultdict[_Scope, dict[str, Cause]] = defaultdict(dict)

    def take(self, alert: Labelled, written: int) -> None:
        """`written` is 0 for an open alert whose time is not known."""
        for scope in self._scopes(alert, as_cause=True):
            new = Cause(alert.id, alert.rule, alert.key)
            cause = self._by_scope[scope].setdefault(alert.id, new)
            if alert.state != "resolved" and not getattr(alert, "rose_from", None):
                cause.fired = cause.fired or written
            if alert.state != "firing":
                cause.ended = written

    def forget(self, before: int) -> None:
        """Drop those that have held nothing since then."""
        for scope, causes in list(self._by_scope.items()):
            for cause in [it for it in causes.values() if it.ended + self.longest_grace < before]:
                del causes[cause.id]
            if not causes:
                del self._by_scope[scope]

    def wait_for(self, alert: Labelled) -> int | None:
        """How long it waits for a cause. None if nothing could hold it."""
        return max((self._entries[number].wait for number, _ in self._scopes(alert)), default=None)

    def hold_on(self, alert: Labelled, start: int, end: int = FOREVER) -> Hold | None:
        """Of the holds on it at some moment from `start` to `end`, the one that lasts longest."""
        holds = (it for it in self._holds(alert) if it.cause.fired <= end and it.until > start)
        return max(holds, key=lambda it: (it.until, -it.cause.fired, it.cause.id), default=None)

    def holds_throughout(self, alert: Labelled, start: int, end: int) -> bool:
        for cause, until in sorted(self._holds(alert), key=lambda hold: hold.cause.fired):
            if cause.fired <= start:
                start = max(start, until)
        return start > end

    def _holds(self, alert: Labelled) -> Iterator[Hold]:
        for scope in self._scopes(alert):
            grace = self._entries[scope[0]].grace
            for cause in self._by_scope.get(scope, {}).values():
                yield Hold(cause, min(cause.ended + grace, FOREVER))

    def _scopes(self, alert: Labelled, as_cause: bool = False) -> Iterator[_Scope]:
        """An alert that lacks one of the labels neither holds nor is held."""
        for number, entry in enumerate(self._entries):
            if alert.rule in (entry.while_ if as_cause else entry.hold):
                values = tuple(key_text((alert.labels or {}).get(name)) for name in entry.same)
                if None not in values:
                    yield number, values
