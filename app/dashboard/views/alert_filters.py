"""What a request may ask of alerts, and the same as SQL over the table of incidents."""

from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from app.dashboard.store.incidents import AMONG, listed, searchable, spelt_label
from app.dashboard.store.index import ALL_TIME, Period
from app.dashboard.views.paging import Cursor, From, Limit, Order, Search, To, period_of
from app.dashboard.views.series import Format

RANK = "CASE severity WHEN 'info' THEN 0 WHEN 'error' THEN 2 WHEN 'critical' THEN 3 ELSE 1 END"
ROW_COLUMNS = "id, rule, key, state, severity, labels, began, ended, rose"
# With 0 or 1, for whether an open alert counts if what covered it has ended.
HANDLED = f"handled({{}}, {ROW_COLUMNS})"
_MOST_LABELS = 20
_HANDLED = "Acknowledged or muted: an open alert now, and a past one in its life."
_GROUP = Meta(
    description="Count the alerts by rule, severity, key or label:NAME.",
    pattern="^(rule|severity|key|label:.+)$",
)
_Label = Annotated[str, Meta(description="NAME=VALUE. It may be repeated.", pattern="=")]


class AlertFilter(Struct, kw_only=True, forbid_unknown_fields=True):
    """A filter on alerts. One is in a period if it fired, matched or reached its state then."""

    q: Search = ""
    from_: From = field(default="", name="from")
    to: To = ""
    state: Literal["firing", "resolved", "matched", "past"] | None = None
    rule: str | None = None
    key: str | None = None
    severity: str | None = None
    feed: Annotated[str, Meta(description="Of rules that read it, or its devices.")] | None = None
    label: Annotated[list[_Label], Meta(max_length=_MOST_LABELS)] | _Label | None = None
    fired: Annotated[bool, Meta(description="Only if it fired or matched in the period.")] = False
    during: Annotated[bool, Meta(description="Also if it was open all through it.")] = False
    handled: Annotated[bool, Meta(description=_HANDLED)] | None = None
    ever_handled: Annotated[bool, Meta(description="Even if that has ended.")] | None = None


class AlertListing(AlertFilter, kw_only=True):
    """The filters, grouping and order of a request for alerts."""

    group: Annotated[str, _GROUP] | None = None
    sort: Literal["time", "severity", "rule", "key"] = "time"
    order: Order = "desc"
    limit: Limit = 100
    cursor: Cursor = ""
    format: Format = "json"


class ActivityQuery(AlertFilter, kw_only=True):
    """A request for counts of the alerts that were raised. By default, in the last 30 minutes."""

    step_ms: Annotated[int, Meta(ge=1_000, le=10**11)] | None = None


def where(
    it: AlertFilter, rules_about: Callable[[str, bool], Collection[str]]
) -> tuple[str, list[Any]]:
    """A condition and its parameters. The cheap tests come first."""
    terms: list[tuple[Any, ...]] = [("true",)]
    if it.state:
        terms.append(("state != 'firing'",) if it.state == "past" else ("state = ?", it.state))
    named = ((name, getattr(it, name)) for name in ("rule", "key", "severity"))
    terms += [(f"{name} = ?", wanted) for name, wanted in named if wanted is not None]
    if it.feed is not None:
        terms.append((f"rule {AMONG}", listed(rules_about(it.feed, it.key is not None))))
    if (period := period_of(it.from_, it.to)) != ALL_TIME:
        terms.append(_in_period(it, period))
    for label in [it.label] if isinstance(it.label, str) else it.label or ():
        name, _, text = label.partition("=")
        spelt = spelt_label(name, text or None)
        terms.append((f"instr(spelt_labels, ?) {'>' if text else '='} 0", spelt))
    if text := searchable(it.q):
        terms.append(("instr(words, ?)", text))
    for ever, wanted in enumerate((it.handled, it.ever_handled)):
        terms += [] if wanted is None else [(f"{HANDLED.format(ever)} = ?", wanted)]
    return " AND ".join(term[0] for term in terms), [v for term in terms for v in term[1:]]


def _in_period(it: AlertFilter, period: Period) -> tuple[Any, ...]:
    if it.fired:
        return "fired >= ? AND fired < ?", *period
    if it.during:
        return "(state = 'firing' OR time >= ?) AND fired < ?", *period
    return "(fired >= ? AND fired < ? OR time >= ? AND time < ?)", *period, *period
