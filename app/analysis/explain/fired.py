"""Tells why an alert fired, from a tracer that has seen it happen again."""

from collections.abc import Iterator
from typing import Any

from app.analysis.explain.conditions import (
    JudgedReading,
    SeenReading,
    check_setting,
    check_step,
    hours_text,
    judged_by,
    seen_by,
    value_text,
    values_text,
)
from app.analysis.explain.exhibits import exhibit
from app.analysis.explain.explanation import Check, Explanation
from app.analysis.explain.tracer import AlertTracer
from app.analysis.explain.unusual import cause_of
from models.outputs import Alert, plain, public
from models.times import format_duration, format_time

_MOST_CHECKS_OF_A_STEP = 3
_MOST_ROWS = 20


class Firing:
    """Fills in the explanation of an alert that fired, according to its kind of rule."""

    def __init__(self, explanation: Explanation, tracer: AlertTracer) -> None:
        assert tracer.raised and isinstance(tracer.raised.output, Alert)
        self._explanation, self._tracer = explanation, tracer
        self._plan, self._rule = tracer.plan, tracer.plan.rule
        self._alert, self._number = tracer.raised.output, tracer.raised.number
        self._seen = seen_by(tracer)
        self._before = [
            each
            for each in self._seen
            if each.counts and each.taken.number <= self._number
            if each.reading.time <= self._alert.time
        ]
        self._roles: dict[int, str] = {}
        self._start = self._alert.since  # Of the readings that counted.

    def tell(self) -> None:
        kind = "when" if self._plan.kind == "window" else self._plan.kind
        cause = getattr(self, f"_tell_{kind}")()
        verb = "fired" if self._alert.state == "firing" else "matched"
        alert, explanation = self._alert, self._explanation
        explanation.summary = (
            f"{alert.rule} {verb} for {alert.key} at {format_time(alert.time)}: {cause}."
        )
        if self._rule.where and self._before:
            explanation.conditions.insert(
                0, check_setting(self._plan, "where", self._before[-1].reading)
            )
        if earlier := [each for each in self._before if each.reading.time < self._start]:
            self._roles.setdefault(earlier[-1].taken.number, "before")
        shown = [
            each
            for each in self._seen
            if each.taken.number in self._roles
            or (
                each.taken.number <= self._number and self._start <= each.reading.time <= alert.time
            )
        ]
        exhibit(explanation, self._tracer, shown, self._roles)

    def _tell_when(self) -> str:
        alert, plan = self._alert, self._plan
        assert plan.when
        holds, judged = plan.when.function, judged_by(self._tracer, self._seen)
        during = [
            each
            for each in judged
            if each.number <= self._number and alert.since <= each.reading.time <= alert.time
        ]
        is_resumed = plan.hours and not any(each.reading.time == alert.since for each in during)
        if is_resumed:
            during = [each for each in judged if each.reading.time < alert.since][-1:] + during
        true = [each for each in during if holds(each.reading)]
        decisive = true if len(true) < 2 else [true[0], true[-1]]
        checks = [check_setting(plan, "when", each.reading) for each in decisive]
        self._explanation.conditions += checks
        if rows := [each.row for each in during if each.row]:
            self._start = rows[0].start
            self._explanation.rows = [public(row) for row in rows[-_MOST_ROWS:]]
        else:
            self._roles |= {each.number: "began" for each in decisive[:1]}
            self._roles |= {each.number: "fired" for each in decisive[-1:]}
        self._tell_resolution(judged)
        subject = f" of the window to {format_time(rows[-1].end)}" if rows else ""
        cause = f"`{self._rule.when}` was true{subject}"
        if self._rule.for_:
            cause += f", and had held for {format_duration(self._rule.for_)}"
            cause += f" from {format_time(alert.since)}"
        if is_resumed:
            cause += ", counted from when its hours resumed"
        if alert.time > alert.since + self._rule.for_ and self._had_waited(decisive):
            cause += ", but its readings had gone stale, so it waited for this one"
        elif alert.time > alert.since + self._rule.for_:
            cause += f", once its cooldown of {format_duration(self._rule.cooldown)} had passed"
        return f"{cause} ({values})" if (values := values_text(checks[-1:])) else cause

    def _had_waited(self, judged: list[JudgedReading]) -> bool:
        """Whether it fired late for want of a fresh reading, and not for its cooldown."""
        times = [each.reading.time for each in judged[-2:]]
        limit = min(self._tracer.plan.stale_after.values())
        ends_a_gap = times[1:] == [self._alert.time] and times[1] - times[0] > limit
        return ends_a_gap or not self._rule.cooldown

    def _tell_resolution(self, judged: list[JudgedReading]) -> None:
        resolved = self._tracer.resolved
        if not resolved or not isinstance(resolved.output, Alert) or resolved.output.reason:
            return
        time = resolved.output.time
        for each in [j for j in judged if j.number <= resolved.number and j.reading.time <= time][
            -1:
        ]:
            setting = "clear" if self._rule.clear else "when"
            self._explanation.conditions.append(check_setting(self._plan, setting, each.reading))
            if each.row:
                self._explanation.rows.append(public(each.row))
            else:
                self._roles[each.number] = "resolved"

    def _tell_changed(self) -> str:
        changed, values = self._plan.changed.function, self._alert.values
        new = [each for each in self._before if each.reading.time == self._alert.since]
        new = [each for each in new if changed(each.reading) == values["new"]][-1:]
        earlier = (each for each in self._before if new and each.taken.number < new[0].taken.number)
        old = [each for each in earlier if changed(each.reading) == values["old"]][-1:]
        for role, found in (("old", old), ("new", new)):
            for each in found:
                self._roles[each.taken.number] = role
                self._explanation.conditions.append(
                    check_setting(self._plan, "changed", each.reading)
                )
                self._start = min(self._start, each.reading.time)
        both = [plain(values[name]) for name in ("old", "new")]
        before, after = (value_text(value, both) for value in both)
        return f"`{self._rule.changed}` changed from {before} to {after}"

    def _tell_unusual(self) -> str:
        alert, resolved = self._alert, self._tracer.resolved
        cause, self._explanation.band = cause_of(self._tracer, alert)
        self._roles |= {
            e.taken.number: "began" for e in self._before if e.reading.time == alert.since
        }
        self._roles |= {each.taken.number: "fired" for each in self._before[-1:]}
        if resolved and isinstance(resolved.output, Alert) and not resolved.output.reason:
            self._roles[resolved.number] = "resolved"
        if alert.time > alert.since:
            cause += f"; that was at {format_time(alert.since)}, in its cooldown"
        return cause

    def _tell_silent_for(self) -> str:
        alert, rule = self._alert, self._rule
        limit = format_duration(rule.silent_for or 0)
        hours = hours_text(rule)
        self._explanation.conditions.append(
            Check("silent_for", limit, True, format_time(alert.time), [])
        )
        is_gateway = "devices" in alert.values
        own = [each for each in self._seen if is_gateway or each.reading.key == alert.key]
        lasts = {each.reading.key: each for each in own if each.reading.time <= alert.since}
        self._roles |= {each.taken.number: "last heard" for each in lasts.values()}
        if resolved := self._tracer.resolved:
            self._roles |= {
                e.taken.number: "resolved"
                for e in own
                if e.taken.number == resolved.number and e.reading.time > alert.since
            }
        if not lasts:
            return f"{rule.expect} lists it, and it had not reported in {limit} of listening{hours}"
        meta = max(lasts.values(), key=lambda each: each.taken.number).reading.meta
        who = f"its {len(lasts)} devices" if is_gateway and len(lasts) > 1 else "it"
        return (
            f"nothing came from {who} after {format_time(alert.since)}, while the source "
            f"{meta.source} of the edge {meta.edge} listened for {limit}{hours}"
        )

    def _tell_pattern(self) -> str:
        taken = list(self._steps_taken())
        lasts: dict[str, tuple[int, dict[str, Any]]] = {}
        for step in self._rule.pattern or ():
            if step.not_:
                self._explanation.conditions.append(Check("not", step.not_, False, None, []))
            its = [each for name, each in taken if name == step.step]
            for each in its[-_MOST_CHECKS_OF_A_STEP:] if step.when else ():
                self._explanation.conditions.append(
                    check_step(
                        self._plan, f"step {step.step}", step.when or "", each.reading, lasts
                    )
                )
            self._roles |= {each.taken.number: f"step {step.step}" for each in its}
            if its and step.step:
                lasts[step.step] = its[-1].reading.time, its[-1].reading.data
        steps = (self._alert.steps or {}).items()
        told = ", then ".join(f"{name} x{len(its)}" if its[1:] else name for name, its in steps)
        ending = (self._rule.pattern or [])[-1].not_
        absence = f", and no reading with `{ending}`" if ending else ""
        within = format_duration(self._rule.within or 0)
        since = format_time(self._alert.since)
        return f"its readings went {told}{absence}, within {within} of {since}"

    def _steps_taken(self) -> Iterator[tuple[str, SeenReading]]:
        """A match holds the very data of its readings, which tells equal ones apart."""
        wanted = [(name, data) for name, its in (self._alert.steps or {}).items() for data in its]
        candidates = iter(
            [s for s in self._seen if s.counts and s.reading.time >= self._alert.since]
        )
        blank = dict.fromkeys(self._plan.unread_bytes)
        for name, data in wanted:
            for each in candidates:
                if each.reading.data is data or (blank and each.reading.data == data | blank):
                    yield name, each
                    break
