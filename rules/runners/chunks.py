"""Where a rule keeps the long tallies of its summaries."""

from rules.aggregates.summaries import Summaries, Summary
from rules.aggregates.tallies import MAX_ENTRIES, Chunks
from rules.alerts import Alerts
from rules.pieces import stored_as
from rules.problems import TOO_MANY_VALUES
from rules.state import KeyState
from rules.tables import RuleState

_PAGE = stored_as("tally", dict[int, bytes])


class ChunkStore:
    """Stores, by key, the chunks that a summary's tally spills once it has grown long."""

    def __init__(self, rule_state: RuleState, name: str, alerts: Alerts) -> None:
        self.store = rule_state.pages(name, _PAGE, 1)
        self._alerts = alerts

    def of(self, state: KeyState) -> Chunks | None:
        return self.store.by_key.get(state.key)

    def spill(self, state: KeyState, summaries: Summaries, summary: Summary) -> None:
        if not summaries.spill(summary, self.store.edit(state.key)):
            problem = f"has over {MAX_ENTRIES:,} values in one aggregate, which now gives None"
            self._alerts.trouble(state, TOO_MANY_VALUES, problem)

    def discard(self, state: KeyState, summaries: Summaries, summary: Summary) -> None:
        if summaries.has_chunks(summary):
            summaries.discard(summary, self.store.edit(state.key))
