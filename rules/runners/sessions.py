"""Session windows: each is one pane, which grows until a gap ends it."""

from models.expressions import Names
from models.readings import Reading
from rules.plan import RulePlan
from rules.previews import session_row
from rules.runners.base import RunnerContext
from rules.runners.panes import PaneRunner
from rules.runners.takes import Inline
from rules.state import FOREVER, NEVER, KeyState, Pane, Windows
from rules.tables import RuleState


class SessionRunner(PaneRunner):
    """Runs a rule with a session window, which closes after a gap with no readings."""

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        assert plan.rule.window and plan.rule.window.session
        self._gap = plan.rule.window.session
        self._steps_across = self.summaries.has_steps  # So a reading bears on later sessions.

    def quick(self, state: KeyState, reading: Reading) -> None:
        assert state.windows
        session = state.windows.panes[-1]
        state.windows.next_end = session.end = reading.time + self._gap
        self.add(state, session, reading)

    def inline(self, names: Names) -> Inline:
        if self.plan.takes_rows:
            return Inline()
        extend = f"state.windows.next_end = state.windows.panes[-1].end = t + {self._gap}"
        return Inline("False", [extend, *self.folding("state.windows.panes[-1]", names)])

    def quick_until(self, state: KeyState) -> int:
        """While readings go to the newest session, and no other is to be sent."""
        windows = state.windows
        if windows and windows.panes and windows.panes[-1].unsent:
            session = windows.panes[-1]
            if windows.next_end == session.end == state.time + self._gap:
                return self.deadline(state)
        return NEVER

    def join(self, state: KeyState, windows: Windows, reading: Reading, final: int) -> bool:
        """No row can be withdrawn, so a reading that would bridge two sessions joins the first."""
        time, panes = reading.time, self.panes(state, windows)
        near = (pane for pane in panes if pane.start - self._gap < time < pane.end)
        session = next(near, None)
        if time < windows.floor or (session.end if session else time + self._gap) <= final:
            return False
        if session is None:
            session = Pane(time, self.summaries.new(), time, origin=time)
            self.insert(state, windows, session)
        session.start, session.end = min(session.start, time), max(session.end, time + self._gap)
        session.unsent = True
        self.add(state, session, reading)
        for later in panes if self._steps_across else ():
            if later.start > session.start:
                later.unsent = True
                self.changed(state, later)
        windows.next_end = self._next_end(state, windows)
        return True

    def close(self, state: KeyState, windows: Windows, clock: int) -> None:
        for session in (sessions := self.panes(state, windows)):
            if session.unsent and session.end <= clock:
                chunks = self.chunks.of(state)
                row = session_row(self.plan, state, sessions, session, chunks, session.end)
                session.sent, session.unsent = session.sent + 1, False
                self.changed(state, session)
                self.send(state, row)
        windows.next_end = self._next_end(state, windows)

    def follow(self, state: KeyState, old: KeyState) -> None:
        sent = {pane.origin: pane.sent for pane in old.windows.panes} if old.windows else {}
        for session in self.panes(state, state.windows) if state.windows else ():
            if sent.get(session.origin, 0) > session.sent:
                session.sent = sent[session.origin]
                self.changed(state, session)

    def number(self, pane: Pane) -> int:
        return pane.origin // self._gap

    def last_end(self, windows: Windows, pane: Pane) -> int:
        return pane.end

    def _next_end(self, state: KeyState, windows: Windows) -> int:
        return min(
            (pane.end for pane in self.panes(state, windows) if pane.unsent), default=FOREVER
        )
