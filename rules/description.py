"""A key's present state in one rule, for telling why it has or has not fired."""

from dataclasses import dataclass, field

from models.outputs import Alert, WindowRow
from rules.patterns import Waiting
from rules.runners.base import Runner
from rules.state import NEVER, KeyState
from rules.unusual.standing import Standing


@dataclass(frozen=True, slots=True)
class Description:
    """A view of one key's state in one rule: its open alert, deadlines and open windows."""

    newest: int | None  # The newest stamp taken. An older reading is late, unless `merged`.
    merged: bool
    held: int  # Readings that `wait` is holding.
    open: Alert | None
    cooling_until: int | None
    since: int | None = None  # When the condition began to hold, or the silence began.
    fires_at: int | None = None  # If nothing changes.
    stale_at: int | None = None  # Set if its last true reading does not stand until then.
    rows: list[WindowRow] = field(default_factory=list)  # Open windows so far.
    waiting: list[Waiting] = field(default_factory=list)  # A pattern's partial matches.
    baseline: Standing | None = None


def describe(runner: Runner, state: KeyState) -> Description:
    cooled = runner.alerts.earliest(state, state.time)
    return Description(
        newest=None if state.watermark == NEVER else state.watermark,
        open=state.alarm.open if state.alarm else None,
        cooling_until=cooled if cooled > state.time else None,
        **runner.describe(state),
    )
