"""Writes the rows of the rules that `latest` names to NAME.reference, in the task's transaction."""

import time
from collections.abc import Callable, Iterable
from itertools import islice

from msgspec.structs import replace

from agents.publish import room_in
from agents.runtime.task import Task
from feeds.enrich.references import References
from models.outputs import WindowRow
from models.packs import Pack
from models.readings import Retire
from models.shared_rows import NEWEST, OLDER, SHARED_ROW, SharedRow, record_key
from rules.engine import Engine, Output
from rules.problems import TOO_LARGE, trouble_with
from rules.ruleset import RuleSet
from rules.state import NEVER

# A `sliding` or `last` window has a row for each reading, and only some of those are shared: one
# for each step of a key's time, and those that have waited longest, a few each second.
_STEPS_PER_WINDOW = 10
_STEPS_PER_MAX_AGE = 4
_LAST_STEP_MS = 60_000
_SHORTEST_STEP_MS = 1000
_WAITING_PER_SECOND = 10

_RowKey = tuple[str, str]  # A rule, and one of its keys.


class RowSharing:
    """One task's rows on their way to the `latest` steps."""

    def __init__(
        self,
        task: Task,
        topic: str,
        rules: RuleSet,
        references: References,
        owns: Callable[[str], bool],
        engine: Engine,
    ) -> None:
        self._task, self._topic, self._owns = task, topic, owns
        self._rules, self._references = rules, references
        self._tags = rules.row_tags()
        self._unpublished = {name for name in self._tags if not rules.publishes_rows(name)}
        self._steps = {n: step for n in self._tags if (step := self._step_of(n))}
        self._newest: dict[_RowKey, int] = {}  # The end of the newest row that has been sent.
        self._due: dict[_RowKey, dict[object, WindowRow]] = {}  # Each key's, by window.
        self._waiting: dict[_RowKey, WindowRow] = {}  # The longest first.
        self._next_turn = 0.0
        for name in self._steps:  # What was waiting when the task last stopped.
            rows = engine.newest_rows(name)
            self.offer(it for it in rows if it.end > self._newest_end((name, it.key)))

    def take(self, outputs: list[Output]) -> list[Output]:
        """Gives back all but the rows that are made only to be shared."""
        if not self._tags:
            return outputs
        self.offer(it for it in outputs if type(it) is WindowRow and it.rule in self._tags)
        hidden = self._unpublished
        return [it for it in outputs if not (type(it) is WindowRow and it.rule in hidden)]

    def offer(self, rows: Iterable[WindowRow]) -> None:
        for row in rows:
            name = row.rule, row.key
            if row.rule not in self._steps:
                self._due.setdefault(name, {})[row.id] = row
            elif row.end - self._newest_end(name) < self._steps[row.rule]:
                self._waiting[name] = row
            else:
                self._waiting.pop(name, None)
                self._due[name] = {None: row}

    def retire(self, pack: Pack) -> None:
        """After the engine has taken the pack."""
        for order in (notice for _, notice in pack.notices if type(notice) is Retire):
            for rule, tag in self._tags.items() if self._owns(order.key) else ():
                if order.applies_to(self._rules.plans[rule].feeds):
                    self._due.pop(name := (rule, order.key), None)
                    self._waiting.pop(name, None)
                    self._newest[name] = NEVER
                    keys = (record_key(kind, tag, order.key) for kind in (OLDER, NEWEST))
                    self._task.send_all(self._topic, 0, [(key, None) for key in keys])

    def before_commit(self) -> None:
        rows = [row for each in self._due.values() for row in each.values()]
        self._due.clear()
        if self._waiting and (now := time.monotonic()) >= self._next_turn:
            self._next_turn = now + 1
            rows += map(self._waiting.pop, list(islice(self._waiting, _WAITING_PER_SECOND)))
        if rows:
            self._task.send_all(self._topic, 0, list(map(self._record, rows)))

    def _record(self, row: WindowRow) -> tuple[bytes, bytes]:
        name = row.rule, row.key
        if is_newest := row.end >= self._newest_end(name):
            self._newest[name] = row.end
        shared = SharedRow(row.id, row.revision, row.start, row.end, row.values)
        if len(stored := SHARED_ROW.encode(shared)) > room_in(self._task, self._topic):
            what = "makes rows too large for `latest`, which gets them without their values"
            self._task.reporter.note(trouble_with(row.rule, row.key, TOO_LARGE, what))
            stored = SHARED_ROW.encode(replace(shared, values={}))
        return record_key(NEWEST if is_newest else OLDER, self._tags[row.rule], row.key), stored

    def _newest_end(self, name: _RowKey) -> int:
        if name not in self._newest:
            known = self._references.newest_row_end(*name)
            self._newest[name] = NEVER if known is None else known
        return self._newest[name]

    def _step_of(self, rule: str) -> int | None:
        """None for a window whose rows are all shared."""
        window = self._rules.plans[rule].rule.window
        if not (window and (window.sliding or window.last)):
            return None
        step = window.sliding // _STEPS_PER_WINDOW if window.sliding else _LAST_STEP_MS
        ages = (it.config.max_age for it in self._references.steps_of(rule).values())
        return max(min([step, *(it // _STEPS_PER_MAX_AGE for it in ages if it)]), _SHORTEST_STEP_MS)
