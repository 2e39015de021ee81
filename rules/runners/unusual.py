"""`unusual` rules: each key has a learned baseline, and an incident for each of its episodes."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from models.expressions import Names
from models.readings import Reading
from rules.alerts import alarm_of
from rules.plan import RulePlan
from rules.runners.base import Runner, RunnerContext
from rules.runners.takes import WHOLE_READING, Inline
from rules.state import InContext, KeyState, in_context
from rules.tables import RuleState
from rules.unusual.baseline import LARGEST, Baseline
from rules.unusual.episodes import Ending
from rules.unusual.findings import in_words
from rules.unusual.limits import MARGINS
from rules.unusual.signals import VALUE
from rules.unusual.standing import Standing
from rules.unusual.storing import StoredBaseline

Values = dict[str, Any]

_ENDINGS: dict[Ending, str] = {
    "calm": "is back to normal",
    "accepted": "has stayed as it is, which is now taken as normal",
    "overtaken": "has gone much further, which is a new alert",
}


class UnusualRunner(Runner):
    """Runs an `unusual` rule. Only readings begin and end its incidents, so it has no deadlines.

    `Alarm.since` is that of the key's episode, which a cooldown may keep from firing.
    """

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        self._value = plan.unusual.function
        self._blindness = self.watch(plan.unusual)
        self._margin = MARGINS[plan.rule.sensitivity]
        self._rises = len(plan.rule.severities) > 1
        self._baselines = rule_state.store(
            "baseline", partial(StoredBaseline, self._margin), StoredBaseline.has_readings
        )

    def inline(self, names: Names) -> Inline:
        if self.plan.looks_back:  # By the time of an alert, `prev` would be the reading itself.
            return Inline()
        is_plain = f"type(number := {self.plan.unusual.source}) in (float, int)"
        is_plain += f" and -{LARGEST} <= number <= {LARGEST}"
        take = f"{names.of(self._baselines.edit)}(key).take(t, float(number))"
        tell = f"{names.of(self._tell_quickly)}(state, {WHOLE_READING})"
        return Inline(
            f"{self._blindness.unclear(names)} or not ({is_plain})",
            [f"if {take} or (state.alarm and state.alarm.since is not None): {tell}"],
        )

    def apply(self, state: KeyState, reading: Reading) -> None:
        value = _number(self._value(reading))
        self._blindness.observe(state, reading, int(value is None))
        if value is not None:
            self._baselines.edit(state.key).take(reading.time, value)
            self._tell(state, reading)

    def apply_replaced(self, state: KeyState, reading: Reading, clock: int) -> None:
        self.apply(state, replace(reading, time=clock))

    def apply_superseded(self, state: KeyState, reading: Reading) -> bool:
        """Taken now, an old value would be judged by the wrong time of day."""
        return False

    def restored(self, state: KeyState) -> None:
        baseline = self._baselines.by_key.get(state.key)
        if baseline and baseline.recent.margin != self._margin:
            self._baselines.edit(state.key).set_margin(self._margin)

    def describe(self, state: KeyState) -> dict[str, Any]:
        baseline = self._baselines.by_key.get(state.key)
        return super().describe(state) | {"baseline": baseline and Standing.of(baseline)}

    def _tell_quickly(self, state: KeyState, reading: Reading) -> None:
        self.catch_up(state.key)
        self._tell(state, reading)

    def _tell(self, state: KeyState, reading: Reading) -> None:
        """Bring the key's incident into line with its baseline."""
        baseline = self._baselines.by_key[state.key]
        episode, alarm = baseline.recent.episode, state.alarm
        if alarm and alarm.since != (episode.since if episode else None):
            if alarm.open:
                ending = _ENDINGS[baseline.recent.ending]
                self.alerts.resolve(state, *self._told(reading, _newest(baseline), ending))
            alarm.since = None
        if episode is None:
            return
        alarm = alarm_of(state)
        alarm.since, finding = episode.since, episode.finding
        if alarm.open is None:
            if self.alerts.earliest(state, reading.time) == reading.time:
                told = self._told(reading, finding.values, in_words(finding))
                self.alerts.fire(state, reading.time, episode.since, *told)
        elif self._rises:
            told = self._told(reading, _newest(baseline), in_words(finding))
            severity = self.plan.wording.severity(told[0], alarm.open.severity)
            if severity != alarm.open.severity:
                self.alerts.rise(state, severity, *told)

    def _told(self, reading: Reading, values: Values, odd: str) -> tuple[InContext, Values, str]:
        """What an alert is made from: the reading for its wording, its values and its default."""
        default = f"{reading.key}: {self.plan.rule.unusual} {odd}"
        return in_context(reading, values | {"odd": odd}), values, default


def _newest(baseline: Baseline) -> Values:
    """The last reading and its band. An incident can outlive its baseline, through an edit."""
    if finding := baseline.finding(VALUE):
        return finding.values
    return {"value": baseline.step.last, "expected": None, "low": None, "high": None}


def _number(value: Any) -> float | None:
    """None for what is no number, as a field of the type `any` may hold."""
    if isinstance(value, int | float) and value == value:
        return float(min(max(value, -LARGEST), LARGEST))
    return None
