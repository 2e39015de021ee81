"""The `alertmanager` sink: at least once, through Alertmanager's API v2.

Alertmanager knows an alert by its labels, and ends it unless it is sent again in time. So a rise
ends the alert of the lower severity, and `refreshing.py` keeps sending those that are open.
"""

import re
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic import SecretStr
from yarl import URL

from agents.sinks.events import Events
from agents.sinks.http import HttpWriter
from models.config.sinks import AlertmanagerSink, HttpSink
from models.expressions import key_text
from models.outputs import Alert
from models.problems import BUILT_IN_RULES
from models.times import format_time, now_ms

_PATH = "/api/v2/alerts"
_BATCH = 200
_OPEN_FOR_MS = 900_000  # Long enough for all the workers to be restarted.
_MATCH_FOR_MS = 300_000
_RESENDS_MISSED = 4
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_]")


class AlertmanagerWriter(HttpWriter):
    """Posts each batch of alerts as one request."""

    def __init__(self, sink: AlertmanagerSink) -> None:
        base = URL(sink.url.get_secret_value())
        url = base.with_path(base.path.rstrip("/").removesuffix(_PATH) + _PATH, keep_query=True)
        settings = {name: getattr(sink, name) for name in ("headers", "auth", "tls", "timeout")}
        super().__init__(
            HttpSink.model_construct(url=SecretStr(str(url)), batch=_BATCH, **settings)
        )
        self._open_for_ms = max(_OPEN_FOR_MS, _RESENDS_MISSED * sink.resend)

    def _body(self, events: Events) -> bytes:
        now = now_ms()
        posted = [it for alert in events.outputs() for it in self._postable(alert, now)]
        return msgspec.json.encode(posted)

    def _postable(self, alert: Alert, now: int) -> list[dict[str, Any]]:
        starts = min(alert.since, now)  # A device's clock may be ahead.
        ended = max(starts, min(alert.time, now))
        ends = {"firing": now + self._open_for_ms, "matched": now + _MATCH_FOR_MS}
        posted = [_posted(alert, starts, ends.get(alert.state, ended))]
        if alert.rose_from:
            posted.append(_posted(replace(alert, severity=alert.rose_from), starts, ended))
        return posted


def _posted(alert: Alert, starts: int, ends: int) -> dict[str, Any]:
    own = {"alertname": alert.rule, "key": alert.key, "severity": alert.severity}
    if alert.rule in BUILT_IN_RULES:  # Its causes may differ in nothing else.
        own["id"] = alert.id
    notes = {"summary": alert.message, "id": alert.id}
    notes |= {"reason": alert.reason} if alert.reason else {}
    return {
        "labels": _with_valid_names(own, alert.labels),
        "annotations": _with_valid_names(notes, alert.values),
        "startsAt": format_time(starts),
        "endsAt": format_time(ends),
    }


def _with_valid_names(own: dict[str, str], given: dict[str, Any]) -> dict[str, str]:
    """A name that is taken, or is reserved, gets a prefix. Nothing is lost, or overwritten."""
    named = dict(own)
    for name in sorted(given, key=lambda name: (bool(_NOT_IN_A_NAME.search(name)), name)):
        valid = _NOT_IN_A_NAME.sub("_", name)
        while valid in named or not valid or valid[0].isdigit() or valid.startswith("__"):
            valid = f"exported_{valid}"
        if (text := key_text(given[name])) is not None:
            named[valid] = text
    return named
