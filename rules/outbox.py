"""What the rules have made of the items in hand."""

from collections.abc import Container
from typing import NamedTuple

from models.outputs import Alert, Late, WindowRow
from models.readings import Item, Reading
from rules.problems import RuleProblems


class Forward(NamedTuple):
    """A rule's output, as a reading for a rule that keeps its key in another partition."""

    partition_text: str
    reading: Reading


Output = WindowRow | Alert | Late | Forward


class RuleOutputs:
    """Collects an engine's rows and alerts, and queues those that other rules take."""

    def __init__(
        self,
        live: bool,
        problems: RuleProblems,
        feeding_rules: Container[str],
        rows_of: Container[str] | None,
    ) -> None:
        self.problems = problems
        self.live = live  # Whether Beats tell the listening time, and not each key's own stamps.
        self.cause: Item | None = None  # The item being taken.
        self.outputs: list[Output] = []
        self.feeding_rules = feeding_rules
        self._rows_of = rows_of
        self.to_feed: list[tuple[WindowRow | Alert, int]] = []  # With their key's line.

    def in_hand(self, reading: Reading) -> Reading:
        self.cause = reading
        return reading

    def wants_rows_of(self, rule: str) -> bool:
        return self._rows_of is None or rule in self._rows_of

    def send(self, output: WindowRow | Alert, line: int) -> None:
        if type(output) is Alert or self.wants_rows_of(output.rule):
            self.outputs.append(output)
        if output.rule in self.feeding_rules:
            self.to_feed.append((output, line))

    def now(self) -> int | None:
        """When the item in hand reached us, by its own account."""
        if isinstance(self.cause, Reading):
            meta = self.cause.meta
            return meta.ingested if self.live or meta.receipt_known else None
        return self.cause.time if self.cause and self.live else None

    def time(self) -> int:
        """The same, or else the item's own time. With no item in hand, 0."""
        return self.now() or (self.cause.time if self.cause else 0)

    def delay(self, time: int) -> int:
        now = self.now()
        return 0 if now is None else max(now - time, 0)
