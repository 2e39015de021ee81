"""Tells why a rule had not fired for a key at some moment."""

from collections.abc import Iterator

from app.analysis.explain.conditions import (
    Lasts,
    SeenReading,
    check_setting,
    check_step,
    failed_parts,
    hours_text,
    judged_by,
    seen_by,
    value_text,
    values_text,
)
from app.analysis.explain.exhibits import exhibit
from app.analysis.explain.explanation import Check, Explanation
from app.analysis.explain.tracer import MomentTracer
from app.analysis.explain.unusual import reasons_for_quiet
from models.outputs import Alert, public
from models.times import format_duration, format_time
from rules.description import Description

_READINGS_SHOWN = 20


class Quiet:
    """Lists the reasons why a rule had not fired, from a tracer stopped at that moment."""

    def __init__(self, explanation: Explanation, tracer: MomentTracer) -> None:
        self._explanation, self._tracer = explanation, tracer
        self._plan, self._rule, self._at = tracer.plan, tracer.plan.rule, tracer.at
        self._all = seen_by(tracer)
        self._seen = [each for each in self._all if each.reading.key == tracer.key] or self._all
        self._counted = [each for each in self._seen if each.counts]

    def reasons(self) -> list[str]:
        reasons = list(self._reasons())
        roles = {each.taken.number: "last" for each in self._counted[-1:]}
        exhibit(self._explanation, self._tracer, self._seen[-_READINGS_SHOWN:], roles)
        return reasons

    def _reasons(self) -> Iterator[str]:
        state = self._tracer.state
        for condition, since in self._tracer.blind:
            yield f"it was blind to this key: `{condition}` was None from {format_time(since)} on"
        hours = self._plan.hours
        if hours and not self._rule.silent_for and not hours.active(self._at):
            yield f"it was outside its hours, until {format_time(hours.next_active(self._at))}"
        if self._seen:
            newest = max(reversed(self._seen), key=lambda each: each.reading.time)
            yield from self._unseen(newest)
            if (last := self._seen[-1]) is not newest and last.taken.late:
                yield from self._unseen(last)
        elif state is None:
            yield from self._nothing_came()
        if state is None:
            return
        if alert := state.open or self._last_match():
            yield f"its readings do raise an alert, at {format_time(alert.time)}"
            return
        if state.held:
            yield f"`wait` was still holding {state.held} of its readings"
        yield from getattr(self, f"_tell_{self._plan.kind}")(state)
        if state.cooling_until and state.cooling_until > self._at:
            yield f"its cooldown ran until {format_time(state.cooling_until)}"

    def _nothing_came(self) -> Iterator[str]:
        yield f"no reading with that key had come from {' or '.join(self._rule.from_)}"
        if self._tracer.next_time is not None:
            yield f"its first is of {format_time(self._tracer.next_time)}"
        if self._plan.kind == "silent_for":
            listed = (
                f"{self._rule.expect} lists it" if self._rule.expect else "the rule has `expect`"
            )
            yield f"a key that was never heard is missed only if {listed}"

    def _unseen(self, last: SeenReading) -> Iterator[str]:
        time = format_time(last.reading.time)
        hours = self._plan.taking_hours
        if hours and not hours.active(last.reading.time):
            yield f"its reading of {time} was from outside its hours"
        elif last.hidden:
            where = self._add(check_setting(self._plan, "where", last.reading))
            yield f"`where` hid its reading of {time}, as {_failure(where)}"
        elif last.taken.late:
            yield f"its reading of {time} came after a newer one, and so was late; see `wait`"

    def _last_match(self) -> Alert | None:
        alerts = [made.output for made in self._tracer.made if isinstance(made.output, Alert)]
        since = self._counted[-1].reading.time if self._counted else self._at
        return next((a for a in alerts[-1:] if a.state == "matched" and a.time >= since), None)

    def _tell_when(self, state: Description) -> Iterator[str]:
        judged = judged_by(self._tracer, self._all)
        if not judged or not self._plan.when:
            return
        last, holds = judged[-1], self._plan.when.function
        when = self._add(check_setting(self._plan, "when", last.reading))
        place = f"in the window to {when.time}" if last.row else f"at {when.time}"
        if state.since is not None and state.stale_at is not None and state.stale_at < self._at:
            yield (
                f"`{when.text}` had held since {format_time(state.since)}, but its last true "
                f"reading was stale after {format_time(state.stale_at)}, before the alert was "
                "due, so the rule waited for another; see `stale_after`"
            )
            return
        if state.since is not None and state.fires_at is not None:
            lasting = (
                f"it must hold for {format_duration(self._rule.for_)}, " if self._rule.for_ else ""
            )
            yield (
                f"`{when.text}` had held since {format_time(state.since)}, but {lasting}"
                f"so it was not due until {format_time(state.fires_at)}"
            )
            if state.fires_at <= self._at:
                yield self._behind()
            return
        if holds(last.reading) and self._plan.hours:
            yield f"{place}, `{when.text}` was true, but counts only within its hours"
            return
        yield f"{place}, {_failure(when)}"
        true = [n for n, each in enumerate(judged) if holds(each.reading)]
        alerts = [made for made in self._tracer.made if isinstance(made.output, Alert)]
        if (
            true
            and self._rule.for_
            and not (alerts and alerts[-1].number >= judged[true[-1]].number)
        ):
            yield (
                f"it was last true at {format_time(judged[true[-1]].reading.time)}, but did not "
                f"hold for {format_duration(self._rule.for_)}"
            )

    def _tell_window(self, state: Description) -> Iterator[str]:
        closed = [each.row for each in judged_by(self._tracer, self._all) if each.row][-1:]
        still_open = [row for row in state.rows if not closed or row.end > closed[0].end]
        self._explanation.rows = [
            *map(public, closed),
            *(public(row) | {"open": True} for row in still_open[:1]),
        ]
        if not self._plan.when:
            yield "it has no `when`, so it makes rows and no alerts"
            return
        yield from self._tell_when(state)
        if still_open:
            yield f"the window to {format_time(still_open[0].end)} was still open, so not judged"
            if still_open[0].end <= self._at:
                yield self._behind()
        elif not closed and self._rule.window and self._rule.window.last:
            yield f"a row needs {self._rule.window.last} readings, and it had {len(self._counted)}"

    def _tell_changed(self, state: Description) -> Iterator[str]:
        if not self._counted:
            return
        checks = [check_setting(self._plan, "changed", s.reading) for s in self._counted[-2:]]
        self._explanation.conditions += checks
        both = [check.value for check in checks]
        text, value = checks[-1].text, value_text(both[-1], both)
        if len(checks) == 1:
            yield f"`{text}` was {value} in its first reading, and a first value is no change"
        elif checks[0].value == checks[1].value:
            yield f"`{text}` was still {value} at {checks[1].time}"
        else:
            yield f"`{text}` was {value} at {checks[1].time}, after {value_text(both[0], both)}"

    def _tell_unusual(self, state: Description) -> Iterator[str]:
        return reasons_for_quiet(self._rule.unusual or "", state.baseline, self._at)

    def _tell_silent_for(self, state: Description) -> Iterator[str]:
        if state.since is None or state.fires_at is None:
            yield "it had been retired"
            return
        limit, since = format_duration(self._rule.silent_for or 0), format_time(state.since)
        self._add(Check("silent_for", limit, False, format_time(self._at), []))
        heard = (
            f"it was last heard at {since}" if self._counted else f"it was expected from {since}"
        )
        hours = hours_text(self._rule)
        listened = max(0, self._tracer.listened)
        if state.fires_at > self._at:
            due = format_time(state.fires_at)
            yield f"{heard}, so {limit} of silence{hours} was not due until {due}"
        elif self._plan.via and listened > (self._rule.silent_for or 0):
            yield f"{heard}, but its whole gateway was quiet, so the alert is the gateway's"
        else:
            yield (
                f"{heard}, but its source had listened for only "
                f"{format_duration(listened // 1000 * 1000)} of the {limit}{hours} that count; "
                "the edge or its link was down, or the readings were only delayed"
            )

    def _tell_pattern(self, state: Description) -> Iterator[str]:
        steps = self._rule.pattern or []
        live = [waiting for waiting in state.waiting if waiting.deadline > self._at]
        for waiting in live[:1] or state.waiting[:1]:
            taken = ", ".join(f"{name} x{count}" for name, count in waiting.taken.items() if count)
            awaited = f"step {waiting.step}" if waiting.step else "the time to run out"
            yield (
                f"a match begun at {format_time(waiting.since)} had taken {taken}, and was waiting "
                f"for {awaited} (`{waiting.condition}`) "
                f"{'until' if live else 'when its time ran out at'} {format_time(waiting.deadline)}"
            )
            yield from self._try_step(waiting.step, waiting.condition, waiting.lasts)
        if not live:
            first = steps[0]
            yield f"with no match under way, it was waiting for step {first.step} (`{first.when}`)"
            yield from self._try_step(first.step or "", first.when or "", {})
            yield from self._forbidden()

    def _try_step(self, name: str, text: str, lasts: Lasts) -> Iterator[str]:
        if not name or not self._counted:
            return
        last = self._counted[-1].reading
        if not any(data is last.data for _, data in lasts.values()):
            tried = self._add(check_step(self._plan, f"step {name}", text, last, lasts))
            if not tried.value:
                yield f"at {tried.time}, {_failure(tried)}"

    def _forbidden(self) -> Iterator[str]:
        """The last reading within the pattern's time that a `not` would have refused."""
        since = self._at - (self._rule.within or 0)
        recent = [
            each.reading for each in self._counted[-_READINGS_SHOWN:] if each.reading.time >= since
        ]
        for text in (step.not_ for step in self._rule.pattern or () if step.not_):
            checks = (
                check_step(self._plan, "not", text, reading, {}) for reading in reversed(recent)
            )
            if found := next((each for each in checks if each.value), None):
                self._add(found)
                yield f"`{text}` was true at {found.time}, which ends a match that is waiting there"

    def _behind(self) -> str:
        listened = format_duration(max(0, self._tracer.listened) // 1000 * 1000)
        return f"the key's clock was behind, with {listened} of listening since its last reading"

    def _add(self, check: Check) -> Check:
        self._explanation.conditions.append(check)
        return check


def _failure(check: Check) -> str:
    text = f"`{check.text}` was {value_text(check.value)}"
    if failed := failed_parts(check):
        text += f", failing at {' and '.join(f'`{part}`' for part in failed)}"
    return f"{text} ({values})" if (values := values_text([check])) else text
