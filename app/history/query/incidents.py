"""The table `incidents`: each alert's firing and resolving as one row."""

from typing import Any

from app.history.query.database import quoted
from models.actions import Ack, Actions, ack_id
from models.shapes import Shape, merged_shape
from models.times import to_datetime
from rules.ruleset import RuleSet

_FIRST: Shape = dict.fromkeys(("id", "rule", "key", "state", "severity"), "str")
_TIMES: Shape = {"since": "time", "fired": "time", "until": "time", "duration_s": "float"}
_LAST: Shape = {
    "acked_by": "str",
    "acked_at": "time",
    **dict.fromkeys(("ack_note", "message", "reason"), "str"),
    **dict.fromkeys(("values", "labels"), "any"),
}

# An incident is as its last alert left it, apart from these.
_OF_ALL_ITS_ALERTS = {
    "fired": "min(fired) OVER incident",
    "duration_s": "(epoch_ms(until) - epoch_ms(since)) / 1000",
    "message": "first_value(message) OVER (incident ORDER BY fired NULLS LAST)",
}


class IncidentRows:
    """The columns of `incidents`, and the SQL that folds an alert's records into one row."""

    def __init__(self, rules: RuleSet) -> None:
        # A column for each name in any rule's `track`.
        self._tracked = merged_shape((_tracked(rules, rule) for rule in rules.plans), widen=True)
        self.shape = _FIRST | _TIMES | self._tracked | _LAST

    def row(self, actions: Actions, alert: dict[str, Any]) -> dict[str, Any]:
        values, state, time = alert.get("values") or {}, alert.get("state"), alert.get("time")
        row = alert | {name: values.get(name) for name in self._tracked}
        row["fired"] = None if state == "resolved" else time
        row["until"] = None if state == "firing" else time
        # One that has run out still says who it was.
        if isinstance(ack := actions.get(ack_id(alert.get("id", ""))), Ack):
            row |= {
                "acked_by": ack.by,
                "acked_at": to_datetime(ack.time),
                "ack_note": ack.why or None,
            }
        return row

    def select(self, rows: str) -> str:
        columns = (f"{_OF_ALL_ITS_ALERTS.get(n, quoted(n))} AS {quoted(n)}" for n in self.shape)
        return f"""
            SELECT {", ".join(columns)} FROM ({rows})
            WINDOW incident AS (PARTITION BY id)
            QUALIFY row_number() OVER (incident ORDER BY until NULLS LAST, fired DESC) = 1
            ORDER BY since, rule, key
        """


def _tracked(rules: RuleSet, rule: str) -> Shape:
    """The names in its `track` that are no column already, with their types."""
    values, own = rules.alert_shapes[rule]["values"], _FIRST | _TIMES | _LAST
    types = values if isinstance(values, dict) else {}
    names = rules.plans[rule].rule.track or ()
    return {name: types.get(name, "any") for name in names if name.lower() not in own}
