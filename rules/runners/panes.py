"""Windows that are made of panes. The newest few are in a key's short state, the rest in pages."""

import bisect
import itertools

from models.expressions import Names
from models.readings import Reading
from rules.aggregates.summaries import Summary
from rules.pieces import stored_as
from rules.plan import RulePlan
from rules.previews import SPARE_PANES, start_of
from rules.runners.base import REVISABLE_MS, RunnerContext
from rules.runners.chunks import ChunkStore
from rules.runners.windows import WindowRunner, windows_of
from rules.state import KeyState, Pane, Windows
from rules.tables import RuleState

_PAGE = stored_as("panes", dict[int, Pane])


class PaneRunner(WindowRunner):
    """The base of the runners whose windows keep summaries of time slices, not readings."""

    inline_panes = 1 + SPARE_PANES

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        self.chunks = ChunkStore(rule_state, "tallies", self.alerts)
        self._older = rule_state.pages("panes", _PAGE, 8)

    def join(self, state: KeyState, windows: Windows, reading: Reading, final: int) -> bool:
        """Add a reading to its windows that end after `final`. False if there is none."""
        raise NotImplementedError

    def number(self, pane: Pane) -> int:
        """What it is stored under."""
        raise NotImplementedError

    def last_end(self, windows: Windows, pane: Pane) -> int:
        """Of the last window that needs it."""
        raise NotImplementedError

    def apply(self, state: KeyState, reading: Reading) -> None:
        if not self.apply_older(state, reading):
            self.report_late(state, reading, windows_of(state).floor)

    def apply_older(self, state: KeyState, reading: Reading) -> bool:
        windows = windows_of(state)
        if windows.panes:
            self._drop_final(state, windows)
        final = windows.floor if self.is_merged(state) else max(windows.floor, state.watermark)
        return self.join(state, windows, reading, final)

    def panes(self, state: KeyState, windows: Windows) -> list[Pane]:
        """All of them, in order."""
        if not (older := self._older.by_key.get(state.key)):
            return windows.panes
        if older.index is None:
            older.index = sorted((pane for _, pane in older.items()), key=start_of)
        return [*older.index, *windows.panes]

    def insert(self, state: KeyState, windows: Windows, pane: Pane) -> None:
        bisect.insort(windows.panes, pane, key=start_of)
        if len(windows.panes) > self.inline_panes:
            older, oldest = self._older.edit(state.key), windows.panes.pop(0)
            older.put(self.number(oldest), oldest)
            if older.index is not None:
                bisect.insort(older.index, oldest, key=start_of)

    def add(self, state: KeyState, pane: Pane, reading: Reading) -> None:
        if self.summaries.add(pane.summary, reading):
            self._spill(state, pane.summary)
        self.changed(state, pane)

    def folding(self, pane: str, names: Names) -> list[str]:
        """As `add`, in source, for a pane that is in the short state or marked as changed."""
        names |= self.summaries.calculation.helpers
        spill = f"{names.of(self._spill)}(state, summary)"
        folding = self.summaries.folding
        return [f"summary = {pane}.summary", *folding, f"if {self.summaries.is_full}: {spill}"]

    def changed(self, state: KeyState, pane: Pane) -> None:
        if (older := self._older.by_key.get(state.key)) and older.get(self.number(pane)) is pane:
            self._older.edit(state.key).put(self.number(pane), pane)

    def _spill(self, state: KeyState, summary: Summary) -> None:
        self.fronts.close(state.key)
        self.chunks.spill(state, self.summaries, summary)

    def _is_worth_keeping(self, state: KeyState, windows: Windows, pane: Pane) -> bool:
        """In case a second edge turns up with an older reading, and makes the key a merged one."""
        recent = self.last_end(windows, pane) > max(state.watermark, state.time) - REVISABLE_MS
        return recent and not self.summaries.has_chunks(pane.summary)

    def _drop_final(self, state: KeyState, windows: Windows) -> None:
        final = state.watermark - REVISABLE_MS * self.is_merged(state)
        # No true stamp may ever come to pass the windows of a device with a wrong clock.
        if state.adrift is not None and state.time - state.adrift > REVISABLE_MS:
            final = max(final, state.time - REVISABLE_MS)
        final = min(final + 1, windows.next_end, *windows.owed or ()) - 1
        panes = self.panes(state, windows)
        over = list(itertools.takewhile(lambda it: self.last_end(windows, it) <= final, panes))
        for _ in range(SPARE_PANES):
            if over and self._is_worth_keeping(state, windows, over[-1]):
                over.pop()
        for pane in over:
            windows.floor = max(windows.floor, self.last_end(windows, pane))
            if self.summaries.carries:
                chunks = self.chunks.of(state)
                windows.held = self.summaries.held_after([pane.summary], windows.held, chunks)
            self.chunks.discard(state, self.summaries, pane.summary)
            if pane is windows.panes[0]:
                del windows.panes[0]
            else:
                older = self._older.edit(state.key)
                older.remove(self.number(older.index.pop(0)))
        if windows.revised:
            windows.revised = {
                e: n for e, n in windows.revised.items() if e > windows.floor
            } or None
