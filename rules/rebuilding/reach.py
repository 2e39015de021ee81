"""How far back lie the readings that a rule's state rests on."""

from collections.abc import Collection

from models.times import DAY_MS
from rules.plan import RulePlan
from rules.previews import open_rows
from rules.ruleset import RuleSet
from rules.runners.base import REVISABLE_MS
from rules.state import FOREVER, NEVER, KeyState
from rules.unusual.baseline import REACH_MS

MARGIN_MS = 60_000  # By which a stamp may be ahead of the time when its reading was stored.
_FILLED_SHARE = 0.9


def span_of(rules: RuleSet, name: str) -> int:
    """How long before a row's end, or before an alert, with the rules that feed it."""
    plan = rules.plans[name]
    rule, window = plan.rule, plan.rule.window
    size = window.reach if window else 0
    own = size + lead_in(plan) + rule.wait + rule.cooldown + rule.for_
    if name in rules.shared:  # `latest` needs the last window that has ended, too.
        own += size
    own += (rule.within or 0) + (rule.silent_for or 0)
    if rule.unusual:
        own += REACH_MS
    if window and plan.merged:
        own += REVISABLE_MS
    return own + max((span_of(rules, each) for each in plan.upstream), default=0)


def inputs_whole_from(rules: RuleSet, name: str, time: int) -> int:
    """From when a rule is fed no partial row, if there is every reading from `time` on."""
    times = [time]
    for each in rules.plans[name].upstream if time > NEVER else ():
        window = rules.plans[each].rule.window
        times.append(inputs_whole_from(rules, each, time) + (window.reach if window else 0))
    return max(times)


def lead_in(plan: RulePlan) -> int:
    """How long before a window to look, at first, for the last value that its row rests on."""
    if not (window := plan.rule.window) or not plan.summaries.carries:
        return 0
    limit = max(plan.stale_after.values())
    return limit if limit < FOREVER else min(window.length, DAY_MS)


def unfinished_since(state: KeyState) -> int:
    """When the oldest began of what a key has under way. FOREVER if it has nothing."""
    times = [FOREVER]
    if (alarm := state.alarm) and alarm.since is not None:
        times.append(alarm.since)
    if alarm and alarm.deferred:
        times.append(alarm.deferred[0].time)
    if (windows := state.windows) and windows.panes and windows.next_end < FOREVER:
        times.append(windows.panes[-1].start)
    if state.change and state.change.reading:
        times.append(state.change.reading.time)
    return min(times)


def forgets(plan: RulePlan, new: KeyState, old: KeyState) -> bool:
    """Whether the old state remembers a reading of a sort that the new one has not met."""
    if plan.kind == "changed" and old.change and not new.change:
        return True
    wanted = {each.name for each in plan.inputs} if len(plan.inputs) > 1 else set()
    if wanted & (old.context or {}).keys() - (new.context or {}).keys():
        return True
    counts_readings = plan.rule.window and plan.rule.window.last
    return bool(counts_readings and old.windows and old.windows.row and not _has_row(new))


def are_unfilled(plan: RulePlan, states: Collection[KeyState]) -> bool:
    """Whether more keys lack readings for a `last` window than could be new ones."""
    counts_readings = plan.rule.window and plan.rule.window.last
    return bool(counts_readings) and sum(map(_has_row, states)) < _FILLED_SHARE * len(states)


def lack_lead_in(plan: RulePlan, states: Collection[KeyState], whole_from: int) -> bool:
    """Whether an open window, which history fills, lacks the last value before it."""
    rows = (row for state in states for row in open_rows(plan, state))
    carries = plan.rule.window and plan.summaries.carries
    return bool(carries) and any(row.partial and row.start >= whole_from for row in rows)


def _has_row(state: KeyState) -> bool:
    return state.windows is not None and state.windows.row is not None
