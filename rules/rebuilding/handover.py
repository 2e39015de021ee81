"""Squares a rebuilt rule with what the old one had told, so that nobody is told anything twice."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from models.history import RulePart
from models.outputs import Alert, WindowRow, stable_id
from rules import pieces
from rules.alerts import alarm_of, ended, is_firing
from rules.lines import clock_of
from rules.plan import RulePlan
from rules.previews import open_rows
from rules.rebuilding.editions import Edition
from rules.rebuilding.reach import MARGIN_MS, forgets, unfinished_since
from rules.runners.base import Runner
from rules.saved import Saved
from rules.state import FOREVER, NEVER, KeyState, Windows


class Handover:
    """One rule's change from its old state in a partition to the rebuilt one.

    `whole_from` is always the time from which the rebuild had every reading.
    """

    def __init__(self, plan: RulePlan, part: RulePart, edition: Edition, old: Saved) -> None:
        assert edition.pause
        self.plan, self.part, self.pause = plan, part, edition.pause
        self.aliases: dict[str, str] = {}  # For the id that history gives an incident, its own.
        self._pages = old.pages
        self._lines = {line.number: line for line in self.pause.lines}
        self._old = {(pieces.is_gateway(state.rule), state.key): state for state in old.states}
        self._has_same_keys = part.rekeyed <= edition.number
        self._has_same_readings = self._has_same_keys and part.retyped <= edition.number
        self._takes_alike = part.retaken <= edition.number
        self._had_edition = bool(edition.number or not part.since)
        self._dropped: set[str] = set()
        self._paged = {pieces.page_owner(name)[1] for name in old.pages if _is_work(name)}

    def oldest_needed(self) -> int:
        """The time of the oldest reading that the old state shows to matter still."""
        return min(map(self._needed_for, self._old.values()), default=FOREVER)

    def lacks_history(self, runners: Sequence[Runner]) -> bool:
        return any(
            new and old and forgets(self.plan, new, old) for _, new, old in self._pairs(runners)
        )

    def was_never_sent(self, row: WindowRow) -> bool:
        """Of a row that history gives: whether it covers time that the old rule had yet to tell."""
        old, window = self._old.get((False, row.key)), self.plan.rule.window
        if not (old and window and (window.is_fixed or window.session)):
            return False
        if not (windows := old.windows) or not windows.panes or windows.next_end == FOREVER:
            return False
        unsent = next((pane for pane in windows.panes if pane.unsent), windows.panes[0])
        return row.end > max(windows.closed, unsent.start)

    def is_after_pause(self, output: WindowRow | Alert) -> bool:
        """Whether history made it of readings that the old rule had yet to take."""
        old = self._old.get((False, output.key))
        told = [self.pause.time, old.time if old else NEVER]
        if isinstance(output, Alert):
            return output.state == "matched" and output.time > max(told)
        return output.end > max(*told, old.windows.closed if old and old.windows else NEVER)

    def drop_partial_keys(self, runner: Runner) -> None:
        """Removes the keys whose windows history cannot fill, where the old state has them."""
        for key, new in list(runner.states.items()) if self._takes_alike else ():
            old = self._old.get((False, key))
            is_spare = old and old.time == new.time and self._fits(old)
            if is_spare and any(row.partial for row in open_rows(self.plan, new)):
                runner.rule_state.remove(key)
                self._dropped.add(key)

    def kept_keys(self, runners: Sequence[Runner], whole_from: int) -> Saved:
        """Copies of the old states of those keys, and of any quiet for longer than history."""
        states, whole = [], set()
        for runner, new, old in self._pairs(runners) if self._has_same_keys else ():
            if not (runner and old) or (new and new.time > NEVER):
                continue
            if old.time > whole_from and old.key not in self._dropped:
                continue
            [state] = pieces.KEY_STATES.decode(pieces.KEY_STATES.encode([old]))
            if self._fits(old):
                whole.add(old.key)
            elif self._is_same_sort(old):
                self._reduce(state)
            else:
                continue
            state.rule = runner.rule_state.rule
            states.append(state)
        pages = {n: page for n, page in self._pages.items() if pieces.page_owner(n)[1] in whole}
        return Saved(states, pages, self._lines)

    def settle(
        self, runners: Sequence[Runner], whole_from: int, unjudged_until: int
    ) -> Iterator[Alert]:
        """Gives the alerts that tell people of the difference.

        Readings from before `unjudged_until` lack a field that the condition reads.
        """
        for runner, new, old in self._pairs(runners):
            is_unsure = False
            if runner and new and old:
                if is_unsure := whole_from > NEVER and forgets(self.plan, new, old):
                    self._remind(new, old)
                is_unsure |= not old.silence and NEVER < old.time < unjudged_until + MARGIN_MS
                runner.follow(new, old)
            told = old.alarm.open if old and old.alarm else None
            if old and told:
                if new and self._is_same_sort(old) and (is_unsure or _still_holds(new, old)):
                    self._keep_open(new, told)
                    continue
                time = clock_of(old, self._lines[old.line])
                yield replace(ended(told, time, "rule edited"), rule=self.plan.name)
            if new and new.alarm and new.alarm.open:
                yield self._announce(new, new.alarm.open, old)
            if new and old and old.alarm:
                _avoid_ids(new, old)

    def _pairs(
        self, runners: Sequence[Runner]
    ) -> Iterator[tuple[Runner | None, KeyState | None, KeyState | None]]:
        """`runners` are the rule's, and with `via` then the gateways'."""
        by_role = dict(zip((False, True), runners, strict=False))
        new = {(role, key) for role, runner in by_role.items() for key in runner.states}
        for role, key in sorted(new | self._old.keys()):
            runner = by_role.get(role)
            yield runner, runner.states.get(key) if runner else None, self._old.get((role, key))

    def _needed_for(self, old: KeyState) -> int:
        if old.time == NEVER:
            return FOREVER
        if old.silence:
            needs_last = not is_firing(old) or not self._has_same_readings
        else:
            needs_last = self.plan.compares_with_the_past and not self._fits(old)
        return min(
            unfinished_since(old), old.time if needs_last or old.key in self._paged else FOREVER
        )

    def _fits(self, old: KeyState) -> bool:
        """Whether the new rule can go on from the whole of this state."""
        return self._has_same_readings and old.rule.startswith(self.plan.state_name)

    def _is_same_sort(self, old: KeyState) -> bool:
        """Whether the new rule could end the old one's incident."""
        if old.silence or self.plan.kind == "silent_for":
            return bool(old.silence) and self.plan.kind == "silent_for"
        return self.plan.when is not None or self.plan.kind == "unusual" or not is_firing(old)

    def _reduce(self, state: KeyState) -> None:
        """Leaves its clock and its incident. Readings for windows that were sent are now late."""
        sent = state.windows.closed if state.windows else NEVER
        state.change = state.context = state.windows = None
        if self.plan.rule.window:
            state.windows = Windows([], closed=sent, floor=sent, whole_from=state.time + 1)
        if state.alarm:
            state.alarm.tracked = state.alarm.deferred = None
            state.alarm.since = state.alarm.since if state.alarm.open else None

    def _remind(self, new: KeyState, old: KeyState) -> None:
        if self._has_same_readings:
            new.context = (old.context or {}) | (new.context or {}) or None
        if self._fits(old) and old.change and not new.change:
            new.change = replace(old.change)

    def _keep_open(self, new: KeyState, told: Alert) -> None:
        alarm = alarm_of(new)
        own = alarm.open.id if alarm.open else stable_id(self.plan.id, new.key, alarm.since)
        if own != told.id:
            self.aliases[own] = told.id
        if alarm.since is None and not new.silence:
            alarm.since = told.since
        alarm.open, alarm.reading = replace(told, rule=self.plan.name), None
        alarm.fired, alarm.newest_since = told.time, max(alarm.newest_since, told.since)

    def _announce(self, new: KeyState, alert: Alert, old: KeyState | None) -> Alert:
        """An id that has been resolved, here or in another partition, must not fire again."""
        was_used = old and old.alarm and old.alarm.newest_since >= alert.since
        if was_used or (self._had_edition and not self._has_same_keys):
            self.aliases[alert.id] = alert.id = stable_id(alert.id, self.part.edited)
        alert.delay_ms = max(self.pause.time - alert.time, alert.delay_ms)
        return replace(alert)


def _still_holds(new: KeyState, old: KeyState) -> bool:
    """A longer `for` or `silent_for` does not make a bad device well."""
    if new.silence and old.silence:
        return is_firing(new) or (
            new.silence.since <= old.silence.since and not new.silence.retired
        )
    return new.alarm is not None and new.alarm.since is not None


def _avoid_ids(new: KeyState, old: KeyState) -> None:
    """Later incidents must not take the ids of those that the old rule has told of."""
    assert old.alarm
    alarm = alarm_of(new)
    alarm.newest_since, alarm.repeats = max(
        (alarm.newest_since, alarm.repeats), (old.alarm.newest_since, old.alarm.repeats)
    )


def _is_work(page: bytes) -> bool:
    """Whether it holds readings that are waiting, for their turn or for a pattern to end."""
    return pieces.split_page(page)[0].endswith((b"/held/", b"/pattern/"))
