"""A backtest's results in words and rows, for a terminal and for the report alike."""

from collections.abc import Mapping
from typing import Any

from app.analysis.backtest.comparison import CHANGES, Comparison
from app.output.terminal import counted
from models.times import format_duration

SUMMARY_COLUMNS = ("rule", "status", "current", "new", *CHANGES, "reworded")
DIFF_COLUMNS = ("change", "time", "rule", "key", "details")


def verdict(comparison: Comparison) -> str:
    current, new = comparison.total("current"), comparison.total("new")
    if not comparison.total(*CHANGES):
        return f"No change: the same {counted(new, 'alert')} under both configs"
    changes = ", ".join(f"{comparison.total(change):,} {change}" for change in CHANGES)
    return f"{changes}: {current:,} alerts under the current rules, and {new:,} under the new"


def noise_text(summary: Mapping[str, Any]) -> str:
    """Such as "a (4 -> 9), b (2)"."""
    return ", ".join(
        f"{key} ({current} -> {new})" if current != new else f"{key} ({new})"
        for key, current, new in map(dict.values, summary["noisiest"])
    )


def diff_row(diff: Mapping[str, Any]) -> tuple[str, ...]:
    alert = diff["alert"]
    details = f"{_movement(diff)}: {alert['message']}" if "was" in diff else alert["message"]
    return diff["change"], alert["time"], alert["rule"], alert["key"], details


def _movement(diff: Mapping[str, Any]) -> str:
    if moved := diff["moved_ms"]:
        return f"{format_duration(abs(moved))} {'later' if moved > 0 else 'earlier'}"
    if diff["until"] == diff["was_until"]:
        return f"begins at {diff['alert']['since']}, not {diff['was']['since']}"
    if diff["until"] is None:
        return f"stays open, and does not end at {diff['was_until']}"
    return f"ends at {diff['until']}, not {diff['was_until'] or 'open'}"
