"""One rule, checked and compiled. Its expressions read from one reading."""

from collections.abc import Callable
from typing import Any

from models.blocks import Block
from models.columns import Column, mapped
from models.config.rules import Rule
from models.expressions import Expression, Scope, check_condition, check_template, key_text
from models.expressions.scope import Functions
from models.identities import Identities
from models.outputs import WindowRow, stable_id
from models.readings import Reading
from models.shapes import Shape
from models.times import DAY_MS, format_duration
from rules.aggregates.calculation import Calculation
from rules.aggregates.functions import Grace
from rules.aggregates.summaries import RowSummaries, Summaries
from rules.calendars import Grids
from rules.checker import Checker
from rules.inputs import (
    ALERT_FIELDS,
    ROW_FIELDS,
    RuleInput,
    joined_shape,
    own_scope,
    remembered_shape,
    with_context,
)
from rules.kinds import Kind
from rules.patterns import Pattern
from rules.schedule import Timetable
from rules.state import FOREVER, NEVER
from rules.wording import Wording, part_used

Function = Callable[[Reading], Any]

_BACKLOG_MS = 30 * DAY_MS  # For so long after its last empty row, a key can still revise them.
_MOST_EMPTY_ROWS = 50_000  # By default, for one silence. One old stamp can bring them all at once.
_SHORT_TYPES = ("int", "float", "bool", "time")


class RulePlan:
    """One rule's compiled expressions and inputs. It holds no key's state."""

    # Each kind of rule sets its own of these.
    when: Expression | None = None
    clear: Expression | None = None
    track: Summaries | None = None
    summaries: Summaries
    changed: Expression
    changed_reads: dict[str, frozenset[str]]  # Each name, with any `enrich` steps behind it.
    unusual: Expression
    via: Function | None = None
    summed: frozenset[str] = frozenset()  # The names that a window's rows rest on.
    summed_paths: frozenset[str] = frozenset()
    grids: Grids
    zone: Expression | None = None  # A calendar's template.
    pattern: Pattern

    def __init__(
        self,
        name: str,
        rule: Rule,
        kind: Kind,
        inputs: list[RuleInput],
        functions: Functions,
        checker: Checker,
        hours: Timetable | None = None,
    ) -> None:
        self.name, self.rule, self.kind, self.inputs = name, rule, kind, inputs
        self._checker = checker
        self.grace = Grace()
        self.identify(Identities())
        self.hours = hours
        self.hours_name = " except ".join([rule.during or "", *sorted(rule.except_)])
        # These kinds are not given the readings from outside them. Others judge those later.
        self.taking_hours = hours if kind in ("window", "pattern", "unusual") else None
        self._check_hours()
        self.feeds = frozenset().union(*(each.feeds for each in inputs))
        self.upstream = [each.name for each in inputs if each.makes is not Reading]
        self.takes_rows = len(inputs) == 1 and inputs[0].makes is WindowRow
        self.merged = bool(rule.by) or len(inputs) > 1 or inputs[0].makes is not Reading
        # By input, how long a reading stands as evidence.
        self.stale_after = {
            each.name: (each.limit.stale_after if rule.stale_after is None else rule.stale_after)
            or FOREVER
            for each in inputs
        }

        own = own_scope(inputs, functions)
        remembered = remembered_shape(inputs)
        self.scope = with_context(own, remembered)
        self.by_expression = checker.check(rule.by, own, "by") if rule.by else None
        self.by = self.by_expression.function if self.by_expression else None
        self.where = self._condition("where", self.scope)
        self.where_looks_back = bool(self.where and self.where.names & remembered.keys())

        self.keeps_last = False  # Whether alerts that no reading brings still read its fields.
        self.reads_beyond_its_row = False  # Whether judging a row takes more than its values.
        self.when_scope = self.scope
        compilers: dict[Kind, Callable[[], Wording]] = {
            "when": self._compile_when,
            "window": self._compile_window,
            "changed": self._compile_changed,
            "silent_for": lambda: self._compile_silent_for(own),
            "pattern": self._compile_pattern,
            "unusual": self._compile_unusual,
        }
        self.wording = compilers[kind]()
        self._check_stale_after()
        self.keeps_prev = "prev" in checker.names and "prev" in remembered
        self.looks_back = self.keeps_prev or len(inputs) > 1
        read = self.read = {part for path in checker.paths for part in (path, *path.split("."))}
        self.paths = frozenset(checker.paths)
        shape = joined_shape(inputs)
        self.unread_bytes = {n for n, type_ in shape.items() if type_ == "bytes" and n not in read}
        self.unread = self._unread(shape, read)
        # The fields of `prev` that it reads, or None if it may read any.
        self.read_of_prev = (
            None if "prev" in checker.paths else _named(shape, checker.paths, "prev")
        )

    def identify(self, identities: Identities) -> None:
        """Its state, and the ids of its rows and alerts, go by these."""
        self.id, self.aliases = identities.id_of("rule", self.name), identities.aliases
        is_written = self.rule.stale_after or any(each.limit.is_written for each in self.inputs)
        self.grace.until = NEVER if is_written else identities.parts.upgraded or NEVER
        self.input_ids = [
            identities.id_of("feed" if each.makes is Reading else "rule", each.name)
            for each in self.inputs
        ]

    @property
    def group(self) -> str | None:
        """What marks the copies of readings that it takes, if it keys or places them otherwise."""
        return f"via {self.id}" if self.via else self.rule.by

    def partition_text(self, key: str) -> str:
        return self.id if self.via else key

    def forwarded_as(self, makes: type) -> str:
        """The group of another rule's outputs. That may feed rows to some and alerts to others."""
        return f"{makes.__name__} {self.group or ''}"

    def keys_of(self, block: Block) -> Column:
        """The key under which it takes each reading, or None."""
        by = self.by_expression
        return mapped(key_text, by.shortened(by.column(block))) if by else block.keys

    @property
    def table(self) -> str:
        return stable_id(sorted(self.input_ids), self.group)[:8]

    @property
    def state_name(self) -> str:
        """The name of its state, which changes with whatever that state cannot outlive."""
        rule = self.rule
        window = None
        if rule.window:
            unused = set() if rule.window.calendar else {"calendar", "zone", "starts"}
            window = rule.window.model_dump(exclude=unused), self.summaries.calculation.fingerprint
        steps = [dict(step) for step in rule.pattern or ()]
        inputs = sorted(zip(self.input_ids, (it.makes.__name__ for it in self.inputs), strict=True))
        watched = rule.changed or rule.unusual
        fingerprint = stable_id(self.kind, inputs, rule.by, watched, window, steps)
        return f"{self.id} {fingerprint[:8]}"

    @property
    def forget_after(self) -> int:
        """By default, never while what it remembers could decide an alert."""
        rule = self.rule
        if "forget_after" in rule.model_fields_set:
            return rule.forget_after + (_BACKLOG_MS if self.empty_rows_for else 0)
        if self.compares_with_the_past:
            return 2 * FOREVER
        sliding = rule.window and rule.window.sliding
        return max(rule.forget_after, rule.cooldown, rule.within or 0, sliding or 0)

    @property
    def row_shape(self) -> Shape:
        return ROW_FIELDS | self.summaries.calculation.shape

    @property
    def alert_shape(self) -> Shape:
        values, labels = self.wording.values_shape, self.wording.labels_shape
        return ALERT_FIELDS | {"values": values or "any", "labels": labels or "any"}

    @property
    def compares_with_the_past(self) -> bool:
        if self.kind == "changed" or self.looks_back:
            return True
        if not (window := self.rule.window):
            return False
        reads_prev = any(each and "prev" in each.names for each in (self.when, self.clear))
        return bool(reads_prev or window.last or self.summaries.carries)

    @property
    def empty_rows_for(self) -> int:
        """For how long after a key's last reading an empty window gives a row. 0 if none does."""
        rule = self.rule
        if not (rule.window and rule.window.is_fixed and self.summaries.has_coverage):
            return 0
        if "forget_after" in rule.model_fields_set:
            return rule.forget_after
        most = _MOST_EMPTY_ROWS * (rule.window.every or rule.window.length)
        return max(min(rule.forget_after, most), 2 * rule.window.reach)

    @property
    def goes_stale(self) -> bool:
        """Whether `stale_after` has any bearing on it."""
        rule = self.rule
        summaries = self.summaries if rule.window else self.track
        return bool(rule.waits or (summaries and summaries.holds_for))

    def _check_stale_after(self) -> None:
        rule, checker = self.rule, self._checker
        if rule.stale_after and not self.goes_stale and not checker.faults:
            remedy = "remove it; it limits `for`, and aggregates such as duration() and coverage()"
            checker.refuse("stale_after", "nothing in this rule rests on an old reading", remedy)
        is_endless = FOREVER in self.stale_after.values() and rule.stale_after is None
        if rule.window and self.summaries.has_coverage and is_endless:
            problem = "with no `stale_after`, coverage() counts a silent device as covered"
            remedy = "give the feed or the rule a `stale_after`, or add a `silent_for` rule"
            checker.warn("compute", problem, remedy)

    def _check_hours(self) -> None:
        hours, rule = self.hours, self.rule
        if hours and hours.is_empty:
            self._checker.refuse("except", "this leaves the rule no hours", "shorten them")
        elif hours and rule.for_ and rule.for_ >= (longest := hours.longest_run()):
            problem = f"its hours never last over {format_duration(longest)}, so it could not fire"
            self._checker.refuse("for", problem, "shorten `for`, or lengthen the hours")

    def _unread(self, shape: Shape, read: set[str]) -> list[str]:
        """The fields that may be long, and that nothing reads. A match shows all of them."""
        wholes = {"prev", *(each.name for each in self.inputs)} - shape.keys()
        if self.kind == "pattern" or wholes & self._checker.paths:
            return []
        fields = {name for each in self.inputs if each.makes is Reading for name in each.shape}
        return [name for name in sorted(fields - read) if shape[name] not in _SHORT_TYPES]

    def _compile_when(self) -> Wording:
        paths = self._compile_condition()
        shape: Shape = {name: binding.type for name, binding in self.scope.names.items()}
        fields = joined_shape(self.inputs)
        shape = {n: type_ for n, type_ in shape.items() if n in fields or n not in ("meta", "key")}
        return self._tracking_wording(part_used(shape, paths))

    def _compile_window(self) -> Wording:
        checker = self._checker
        compute = self.rule.compute or {"count": "count()"}
        calculation = Calculation(
            "compute", compute, self.scope, checker, self.stale_after, self.grace, self.hours
        )
        self.summaries = (RowSummaries if self.takes_rows else Summaries)(calculation)
        window = self.rule.window
        if window and window.is_fixed:
            self.grids = Grids(window)
        if window and window.zone and window.has_zone_template:
            self.zone = checker.check(window.zone, self.scope, "window", "zone", how=check_template)
        for name in sorted(compute.keys() & ROW_FIELDS.keys()):
            checker.refuse("compute", f"every row has a field {name!r}", "choose another name")
        row: Shape = {"start": "time", "end": "time", **calculation.shape}
        self.when_scope = with_context(self.scope, {"prev": row, **row})
        of_readings, checker.names = checker.names, set()
        self.summed, self.summed_paths = frozenset(of_readings), frozenset(checker.paths)
        self._compile_condition()
        beyond = checker.names - {"key", *calculation.shape}
        wording = self._tracking_wording(calculation.shape)
        beyond |= wording.severity_names - {"key", *calculation.shape}
        self.reads_beyond_its_row = bool(beyond) or "prev" in checker.names
        self.keeps_last = bool(checker.names - {"key", "prev", *row, *self.rule.track})
        checker.names = of_readings | (checker.names - {"prev"})
        return wording

    def _compile_changed(self) -> Wording:
        value = self._checker.check(self.rule.changed or "", self.scope, "changed")
        self.changed = value
        enriched = {name: steps for each in self.inputs for name, steps in each.enriched.items()}
        self.changed_reads = {name: enriched.get(name, frozenset()) for name in value.names}
        values: Shape = {"old": value.type, "new": value.type}
        return Wording(self.rule, with_context(self.scope, values), values, self._checker)

    def _compile_unusual(self) -> Wording:
        checker, faults = self._checker, len(self._checker.faults)
        value = self.unusual = checker.check(self.rule.unusual or "", self.scope, "unusual")
        is_number = value.type in ("int", "float", "bool", "any") and value.names
        if not is_number and len(checker.faults) == faults:
            problem = f"`{value.text}` is not a number that differs from one reading to another"
            checker.refuse("unusual", problem, "name a numeric field; for text, use `changed`")
        values: Shape = dict.fromkeys(("value", "expected", "low", "high"), "float")
        scope = with_context(self.scope, values | {"odd": "str"})
        return Wording(self.rule, scope, values, checker)

    def _compile_silent_for(self, own: Scope) -> Wording:
        if self.rule.via:
            self.via = self._checker.check(self.rule.via, own, "via").function
        wording = Wording(self.rule, self.scope, {}, self._checker)
        wording.values_shape = {"devices": "int"} if self.via else {}
        return wording

    def _compile_pattern(self) -> Wording:
        rule, checker, shape = self.rule, self._checker, joined_shape(self.inputs)
        steps = rule.pattern or []
        with checker.at("pattern"):
            self.pattern = Pattern(
                steps, rule.within or 1, rule.after_match, self.scope, shape, checker.path
            )
            for condition in self.pattern.conditions:
                checker.note(condition.expression)
            checker.warnings += self.pattern.warnings
        taken = {step.step: shape for step in steps if step.step}
        wording = Wording(rule, with_context(self.scope, taken), {}, checker)
        self.keeps_last = bool(wording.names - {"key", *shape, *taken})
        return wording

    def _compile_condition(self) -> set[str]:
        """Gives the paths that `when` and `clear` read."""
        when, clear = (self._condition(name, self.when_scope) for name in ("when", "clear"))
        self.when, self.clear = when, clear
        return {path for condition in (when, clear) if condition for path in condition.paths}

    def _tracking_wording(self, values: Shape) -> Wording:
        tracked: Shape = {}
        if self.rule.track:
            scope, limits = self.when_scope, {} if self.rule.window else self.stale_after
            calculation = Calculation(
                "track", self.rule.track, scope, self._checker, limits, self.grace, self.hours
            )
            self.track, tracked = Summaries(calculation), calculation.shape
        scope = with_context(self.when_scope, tracked)
        return Wording(self.rule, scope, values | tracked, self._checker)

    def _condition(self, setting: str, scope: Scope) -> Expression | None:
        text: str | None = getattr(self.rule, setting)
        if text is None:
            return None
        return self._checker.check(text, scope, setting, how=check_condition)


def _named(shape: Shape, paths: set[str], owner: str) -> list[str]:
    return [n for n in shape if any(f"{path}.".startswith(f"{owner}.{n}.") for path in paths)]
