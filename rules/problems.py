"""The problems that one engine finds, on their way to its Reporter."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from models.problems import (
    RULE_BLIND,
    RULE_FAILED,
    RULE_OVERFLOW,
    Claimed,
    Identity,
    Problem,
    Reporter,
)
from models.times import HOUR_MS
from rules.lateness import Lateness

_NOTE_EVERY_MS = 60_000


class TroubleKind(NamedTuple):
    """Something that can befall a key in a rule."""

    rule: str  # The built-in one.
    cause: str
    remedy: str


FAILED = TroubleKind(RULE_FAILED, "", "this is a fault in Headwater, so please report it")
TOO_MANY_HELD = TroubleKind(RULE_OVERFLOW, "wait", "shorten its `wait`")
TOO_MANY_READINGS = TroubleKind(RULE_OVERFLOW, "window", "shorten the window, or use `hopping`")
TOO_MANY_VALUES = TroubleKind(RULE_OVERFLOW, "values", "shorten the window, or round the values")
TOO_MANY_MATCHES = TroubleKind(RULE_OVERFLOW, "pattern", "narrow its steps, or shorten `within`")
NO_ZONE = TroubleKind(RULE_BLIND, "zone", "give each key a zone that is written like Europe/London")
TOO_LARGE = TroubleKind(
    RULE_OVERFLOW, "size", "read smaller fields, or cut them in the feed's `set`"
)


def trouble_with(rule: str, key: str, trouble: TroubleKind, what: str, count: int = 1) -> Problem:
    return Problem(
        rule=trouble.rule,
        key=rule,
        cause=trouble.cause,
        what=f"rule {rule} {what}",
        remedy=trouble.remedy,
        labels={"rule": rule},
        count=count,
        unit="key",
        examples=(key,),
        values={"rule": rule},
    )


class Watched(Protocol):
    """A condition that may be None. See `blindness.Blindness`."""

    def problems(self) -> list[Problem]: ...
    def claims(self) -> list[Problem]: ...
    def refuted(self) -> list[Identity]: ...


class RuleProblems:
    """Gathers the problems of one engine's rules, for its Reporter.

    With `on_report`, each is reported as it is found, and that is given the data's time.
    """

    def __init__(
        self, reporter: Reporter, scope: str, on_report: Callable[[int], None] | None
    ) -> None:
        self.reporter = reporter
        self.watched: list[Watched] = []
        self.lateness = Lateness(self.note)
        self.in_order = on_report is not None  # Whether all engines' reports are taken by time.
        self._scope = scope
        self._on_report = on_report
        self._unreported = True  # A task says what it holds at each start.
        self._claimed: dict[str, Claimed] = {}
        self._noted_at: dict[tuple[str, str, TroubleKind], int] = {}
        self._hour = 0

    def note(self, problem: Problem, time: int) -> None:
        self.reporter.note(problem)
        if self._on_report:
            self._on_report(time)

    def trouble(self, rule: str, key: str, time: int, trouble: TroubleKind, what: str) -> None:
        """A key is counted once while its trouble goes on. Later notes keep the alert open."""
        last = self._noted_at.get((rule, key, trouble))
        if last is None or abs(time - last) >= _NOTE_EVERY_MS:
            self._noted_at[rule, key, trouble] = time
            is_new = last is None or time - last >= HOUR_MS
            self.note(trouble_with(rule, key, trouble, what, int(is_new)), time)

    def changed(self, time: int) -> None:
        """What a watched condition has to say may have changed."""
        self._unreported = True
        if self._on_report:
            self.report()
            self._on_report(time)

    def report(self) -> None:
        if not self._unreported:
            return
        self._unreported, scope, watched = False, self._scope, self.watched
        self.reporter.hold(scope, [problem for each in watched for problem in each.problems()])
        for claimed in (
            Claimed(f"{scope}/judged", [], [found for each in watched for found in each.refuted()]),
            Claimed(f"{scope}/blind", [claim for each in watched for claim in each.claims()], []),
        ):
            if self._claimed.get(claimed.scope) != claimed:
                self._claimed[claimed.scope] = claimed
                self.reporter.send(claimed)

    def expire(self, now: int) -> None:
        if now // HOUR_MS > self._hour:
            self._hour = now // HOUR_MS
            self._noted_at = {k: at for k, at in self._noted_at.items() if at > now - HOUR_MS}
            self.lateness.expire(now - HOUR_MS)
