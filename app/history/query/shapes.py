"""The columns of the built-in tables."""

from typing import Any

from app.history.export.records import ENVELOPE_SHAPE
from models.shapes import Shape
from rules.inputs import ALERT_FIELDS, ROW_FIELDS

PARTS = ("key", "time", "flags")  # Of a reading, beside its fields.

ALERTS: Shape = ALERT_FIELDS | dict.fromkeys(("values", "labels", "steps"), "any")
WINDOWS: Shape = {"id": "str", "rule": "str", **ROW_FIELDS, "values": "any"}
LATE: Shape = {"rule": "str", "key": "str", "time": "time", "behind_ms": "int"}
MESSAGES: Shape = ENVELOPE_SHAPE | {"payload": "bytes"}
DEAD: Shape = {
    **dict.fromkeys(("id", "source", "reason", "feed", "edge", "topic", "peer"), "str"),
    **dict.fromkeys(("received", "written", "redriven"), "time"),
    **dict.fromkeys(("attributes", "tags"), "any"),
    "partial": "bool",
    "payload": "bytes",
}


def flat_row(shown: dict[str, Any]) -> dict[str, Any]:
    """A window's row, with a column for each of its values."""
    return shown | dict(shown.get("values") or {})


def latest(select: str) -> str:
    """Of each window, only the last revision, so that none is counted twice."""
    newest_first = "row_number() OVER (PARTITION BY id ORDER BY revision DESC)"
    return f'FROM ({select}) QUALIFY {newest_first} = 1 ORDER BY "end", key'
