"""The built-in alerts about Headwater itself. Unlike rules, they are given the wall clock."""

from collections.abc import Mapping
from typing import Any

import msgspec

from models.outputs import Alert, stable_id
from models.shares import Changes
from models.status import EdgeStatus
from models.times import HOUR_MS, format_time
from models.versioned import Codec

EDGE_SILENT = "edge_silent"
SOURCE_DOWN = "source_down"
DATA_LOST = "data_lost"

# Losses come in runs, as while a spool stays full, and one run should page once.
DATA_LOST_RESOLVES_AFTER_MS = HOUR_MS
# After an outage of Kafka or of the worker, the edges get this long to show themselves.
_RECONNECT_MS = 60_000

_INCIDENT: Codec[tuple[Alert, int]] = Codec("built-in alert", tuple[Alert, int])


class Health:
    """The open built-in alerts of one route task. New alerts gather in `alerts`."""

    def __init__(self, silent_after: int) -> None:
        self.alerts: list[Alert] = []
        self._silent_after = silent_after
        self._open: dict[bytes, tuple[Alert, int]] = {}  # With when each was last renewed.
        self._changed: set[bytes] = set()

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self._open = {key: _INCIDENT.decode(value) for key, value in pieces.items()}

    def changes(self) -> Changes:
        changed, self._changed = self._changed, set()
        return [(k, _INCIDENT.encode(self._open[k]) if k in self._open else None) for k in changed]

    def heard_from(self, edge: str, time: int) -> None:
        self._resolve(EDGE_SILENT, edge, time, f"edge {edge} is heard again")

    def check_sources(self, before: EdgeStatus, after: EdgeStatus, time: int) -> None:
        for name in before.sources | after.sources:
            key, source = f"{after.edge}/{name}", after.sources.get(name)
            if source is None:
                self._resolve(SOURCE_DOWN, key, time, f"{key} was removed", "source removed")
            elif source.down_since is None:
                self._resolve(
                    SOURCE_DOWN, key, time, f"source {name} on {after.edge} listens again"
                )
            elif time - source.down_since >= self._silent_after:
                message = f"source {name} on edge {after.edge} is down: {source.problem}"
                values = {"edge": after.edge, "source": name, "problem": source.problem}
                self._fire(SOURCE_DOWN, key, source.down_since, time, message, values)

    def check_silence(self, edges: Mapping[str, EdgeStatus], now: int, watched_ms: int) -> None:
        """`watched_ms` is how long this task has known that nothing waits for it in Kafka."""
        if watched_ms < min(self._silent_after, _RECONNECT_MS):
            return
        for edge, status in edges.items():
            if now - status.last_seen > self._silent_after:
                message = f"edge {edge} has sent nothing since {format_time(status.last_seen)}"
                self._fire(EDGE_SILENT, edge, status.last_seen, now, message, {"edge": edge})

    def lost(self, key: str, time: int, message: str, values: dict[str, Any]) -> None:
        self._fire(DATA_LOST, key, time, time, message, values)
        stored = _key(DATA_LOST, key)
        self._open[stored] = (self._open[stored][0], time)
        self._changed.add(stored)

    def end_losses(self, now: int) -> None:
        for alert, renewed in list(self._open.values()):
            if alert.rule == DATA_LOST and now - renewed >= DATA_LOST_RESOLVES_AFTER_MS:
                self._resolve(
                    DATA_LOST, alert.key, now, f"{alert.key} has lost no more for an hour"
                )

    def retire(self, edge: str, time: int) -> None:
        for alert, _ in list(self._open.values()):
            if alert.values.get("edge") == edge:
                self._resolve(alert.rule, alert.key, time, f"edge {edge} was retired", "retired")

    def _fire(
        self, rule: str, key: str, since: int, time: int, message: str, values: dict[str, Any]
    ) -> None:
        if (stored := _key(rule, key)) in self._open:
            return
        alert = Alert(
            id=stable_id(rule, key, since),
            rule=rule,
            key=key,
            state="firing",
            time=time,
            since=since,
            severity="critical",
            message=message,
            values=values,
            labels={},
            delay_ms=0,
        )
        self._open[stored] = (alert, time)
        self._changed.add(stored)
        self.alerts.append(alert)

    def _resolve(
        self, rule: str, key: str, time: int, message: str, reason: str | None = None
    ) -> None:
        if incident := self._open.pop(stored := _key(rule, key), None):
            alert = incident[0]
            self._changed.add(stored)
            self.alerts.append(
                msgspec.structs.replace(
                    alert,
                    state="resolved",
                    time=max(time, alert.time),
                    message=message,
                    reason=reason,
                )
            )


def _key(rule: str, key: str) -> bytes:
    return f"{rule}/{key}".encode()
