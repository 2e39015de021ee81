"""Problems: the one way in which any part says that it drops, refuses, or cannot judge or deliver.

A part tells its Reporter of a problem in one of two ways. It *holds* a condition, such as a failing
sink, for as long as that lasts. It *notes* an event, such as a loss, once. The reports travel to
the health stage, where `rules/health.py` makes one built-in alert of all that share a cause.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from models.outputs import Alert
from models.times import HOUR_MS
from models.versioned import Codec

EDGE_SILENT = "edge_silent"
SOURCE_DOWN = "source_down"
DATA_LOST = "data_lost"
SPOOL_FULL = "spool_full"
EDGE_CONFLICT = "edge_conflict"
DEAD_LETTERS = "dead_letters"
WRONG_CLOCK = "wrong_clock"
LOOKUP_FAILING = "lookup_failing"
MODEL_FAILING = "model_failing"
RULE_BLIND = "rule_blind"
RULE_OVERFLOW = "rule_overflow"
RULE_FAILED = "rule_failed"
SINK_FAILING = "sink_failing"
STAGE_STUCK = "stage_stuck"
CONFIG_REFUSED = "config_refused"
ADDRESSES = "addresses"  # The cause of a `sink_failing` that is about some rows of `to` alone.
NO_SERVER = "server"  # The cause of a `config_refused` of edges that cannot ask for edits.

# Events of a kind that may be strays are a problem from this many, or from a few that are spread
# over `problems.after`. They are over when they have missed their own pace so many times.
MANY_EVENTS = 20
FEW_EVENTS = 3
MISSED_GAPS = 3

MAX_EXAMPLES = 5
_EXAMPLE_LENGTH = 200
_TEXT_LENGTH = 2_000


class BuiltInRule(NamedTuple):
    """The severity and the wording of one kind of alert that Headwater raises of itself."""

    severity: str
    meaning: str
    resolution: str  # The message with which it resolves.
    # How long a noted event keeps it open. With None, a stray event raises nothing: they must go
    # on, and the alert ends when they have missed their own pace.
    event_ms: int | None = HOUR_MS


BUILT_IN_RULES = {
    EDGE_SILENT: BuiltInRule(
        "critical",
        "Kafka had nothing from this edge for `edge.silent_after`",
        "edge {key} is heard again",
    ),
    SOURCE_DOWN: BuiltInRule(
        "critical",
        "its edge reported that it could not listen, for `edge.silent_after`",
        "source {key} listens again",
    ),
    DATA_LOST: BuiltInRule(
        "critical", "messages were lost before they were read", "{key} has lost no more"
    ),
    SPOOL_FULL: BuiltInRule(
        "critical", "an edge was holding its senders back", "the spool of {key} has room again"
    ),
    EDGE_CONFLICT: BuiltInRule(
        "critical",
        "two edges had one id, or read one shared source",
        "{key} is no longer in conflict",
    ),
    DEAD_LETTERS: BuiltInRule(
        "warning",
        "records went on becoming dead letters",
        "{key} has made no more dead letters",
        event_ms=None,
    ),
    WRONG_CLOCK: BuiltInRule(
        "warning",
        "devices' stamps went on being replaced, or late",
        "the stamps of {key} are usable again",
        event_ms=None,
    ),
    LOOKUP_FAILING: BuiltInRule(
        "critical", "reference data could not be loaded", "the lookup {key} works again"
    ),
    MODEL_FAILING: BuiltInRule(
        "critical",
        "a model went on failing, or could not read its input, or fell behind on an edge",
        "the model of {key} has missed no more",
        event_ms=None,
    ),
    RULE_BLIND: BuiltInRule(
        "warning",
        "a rule's condition went on being None, so it could judge nothing",
        "rule {key} can judge again",
        event_ms=None,
    ),
    RULE_OVERFLOW: BuiltInRule(
        "critical", "keys reached a cap on a rule's state", "{key} has reached no cap again"
    ),
    RULE_FAILED: BuiltInRule(
        "critical", "a rule, or a function of a plugin, raised errors", "{key} has not failed again"
    ),
    SINK_FAILING: BuiltInRule(
        "critical", "a sink's attempts failed, hung or were refused", "sink {key} delivers again"
    ),
    STAGE_STUCK: BuiltInRule(
        "critical", "a task had work and made no progress", "the {key} stage makes progress again"
    ),
    CONFIG_REFUSED: BuiltInRule(
        "warning",
        "a worker or an edge was running on with an older config",
        "{key}: the present config is in force",
    ),
}

# The labels that a built-in alert may have, beside its edge's tags.
BUILT_IN_LABELS = (
    *("edge", "source", "feed", "rule", "lookup", "sink", "stage"),
    *("agent", "function", "table"),  # Of plugins.
)

Identity = tuple[str, str, str]


class Behind(Struct, frozen=True, gc=False):
    """The relays of a silent edge. While one of them is silent, that is the only alert."""

    relays: tuple[str, ...]  # The nearest first.
    grace_ms: int  # How long it must last, in place of `problems.after`,
    return_ms: int  # and how much longer once the relay is back.


class Problem(Struct, kw_only=True, omit_defaults=True, frozen=True, gc=False):
    """One thing that is wrong, as one part sees it."""

    rule: str  # One of BUILT_IN_RULES.
    key: str  # What has the problem: an edge, EDGE/SOURCE, a feed, a sink. Never a device.
    cause: str = ""  # Tells apart the problems of one rule and key that need different remedies.
    what: str  # What is wrong, as a clause that names its subject.
    remedy: str  # The way out.
    labels: dict[str, str] = {}  # The edge's tags, and some of BUILT_IN_LABELS.
    count: int = 0  # How many `unit`s it affects. The counts of all its reports add up.
    unit: str = "message"
    examples: tuple[str, ...] = ()
    values: dict[str, Any] = {}  # For the alert. Whole numbers are counts too, and add up.
    since: int = 0  # When it began, if that is known.
    last: int = 0  # For events, when the last of them was. By default `since`.
    at_once: bool = False  # Otherwise a held problem must last for `problems.after`.
    warm_up_ms: int = 0  # For events, how long a restarted task needs to note them again.
    behind: Behind | None = None
    is_evidence: bool = False  # It raises nothing itself. See `rules/behind_relays.py`.

    @property
    def identity(self) -> Identity:
        return self.rule, self.key, self.cause

    @property
    def amount(self) -> str:
        return f"{self.count:,} {self.unit}{'s' * (self.count != 1)}" if self.count else ""

    @property
    def message(self) -> str:
        examples = f"such as {', '.join(self.examples)}" if self.examples else ""
        detail = ", ".join(filter(None, (self.amount, examples)))
        return f"{self.what}{f' ({detail})' if detail else ''}; {self.remedy}"

    def bounded(self) -> "Problem":
        """The same, with devices' and servers' text cut to a length that any pager takes."""
        examples = dict.fromkeys(example[:_EXAMPLE_LENGTH] for example in self.examples)
        return replace(self, what=self.what[:_TEXT_LENGTH], examples=(*examples,)[:MAX_EXAMPLES])

    def plus(self, later: "Problem") -> "Problem":
        """Both as one, in the later one's words, with only the labels on which they agree."""
        added = {
            name: value + later.values.get(name, 0)
            for name, value in self.values.items()
            if type(value) is int
        }
        return replace(
            later,
            labels={name: v for name, v in later.labels.items() if self.labels.get(name) == v},
            count=self.count + later.count,
            examples=self.examples + later.examples,
            values=later.values | added,
            since=min(filter(None, (self.since, later.since)), default=0),
            last=max(self.last, self.since, later.last, later.since),
            at_once=self.at_once or later.at_once,
        ).bounded()


def combined(problems: Iterable[Problem]) -> dict[Identity, Problem]:
    """One problem for each cause."""
    found: dict[Identity, Problem] = {}
    for problem in problems:
        known = found.get(problem.identity)
        found[problem.identity] = known.plus(problem) if known else problem.bounded()
    return found


def refusal_among(problems: Iterable[Problem]) -> str | None:
    """Which edit an edge that holds these has refused, and why."""
    refusals = (it for it in problems if it.rule == CONFIG_REFUSED and it.cause != NO_SERVER)
    return next((it.what for it in refusals), None)


def edge_labels(edge: str, tags: Mapping[str, str] | None, **more: str) -> dict[str, str]:
    """The labels of a problem at an edge, by which a site's own pager can be told."""
    return {**(tags or {}), "edge": edge, **more}


class Held(Struct, tag="held"):
    """A report of all the conditions that one scope has now.

    Those that it had before and lacks are over.
    """

    scope: str
    problems: list[Problem]
    reason: str | None = None  # Why the others are over, if they were not mended.


class Noted(Struct, tag="noted"):
    """A report of events of one cause."""

    problem: Problem


class EdgeRetired(Struct, tag="retired"):
    """A report that an edge is retired, so whatever was wrong with it no longer matters."""

    edge: str


class Inherited(Struct, tag="inherited"):
    """An alert that is open already, from format version 1, where each stage kept its own."""

    alert: Alert
    scope: str | None  # The scope that holds it from now on, or None for an event.


class Claimed(Struct, tag="claimed"):
    """A report like Held, for problems that are so only while no scope refutes them."""

    scope: str
    problems: list[Problem]
    refuted: list[Identity]


Report = Held | Noted | EdgeRetired | Inherited | Claimed
REPORT: Codec[Report] = Codec("problem report", Report)


class Reporter:
    """Gathers one task's or one process's problems, until they are sent on."""

    def __init__(self) -> None:
        self._held: dict[str, list[Problem]] = {}
        self._reports: list[Report] = []
        self._noted: dict[Identity, Problem] = {}

    def hold(self, scope: str, problems: Iterable[Problem], reason: str | None = None) -> None:
        """Say all that is wrong in a scope now. Saying the same again costs nothing.

        A task's scopes are the whole installation's, so their names must tell tasks apart. The
        health stage keeps them until it is told otherwise, so a task must say them at each start.
        """
        now = list(combined(problems).values())
        if self._held.get(scope) != now:
            self._held[scope] = now
            self._reports.append(Held(scope, now, reason))

    def note(self, problem: Problem) -> None:
        """Say that something has happened."""
        known = self._noted.get(problem.identity)
        self._noted[problem.identity] = known.plus(problem) if known else problem.bounded()

    def retire_edge(self, edge: str) -> None:
        """End an edge's problems. If it comes back with them, they are news again."""
        self.send(EdgeRetired(edge))
        self._held = {
            scope: problems
            for scope, problems in self._held.items()
            if all(problem.labels.get("edge") != edge for problem in problems)
        }

    def send(self, report: Report) -> None:
        self._reports.append(report)

    def held(self, scope: str | None = None) -> list[Problem]:
        """In one scope, or in all."""
        lists = self._held.values() if scope is None else [self._held.get(scope, [])]
        return [problem for problems in lists for problem in problems]

    def take(self) -> list[Report]:
        """What is new since the last call."""
        reports = [*map(Noted, self._noted.values()), *self._reports]
        self._reports, self._noted = [], {}
        return reports

    def take_noted(self) -> list[Problem]:
        """The new events, for a process that sends all of `held` each time."""
        return [report.problem for report in self.take() if isinstance(report, Noted)]
