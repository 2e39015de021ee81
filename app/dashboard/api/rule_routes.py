"""The endpoints for rules: how they are deployed, what they compare, and why they are quiet."""

from collections import Counter
from itertools import takewhile
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from app.analysis.explain.explanation import Explanation
from app.dashboard.api.endpoints import api
from app.dashboard.charts.view import Chart, ChartQuery
from app.dashboard.overview.pipeline import RuleNode
from app.dashboard.overview.status import rebuilding
from app.dashboard.store.errors import BadRequest, NotFound
from app.dashboard.store.index import Period
from app.dashboard.views.fleet import Fleet
from app.dashboard.views.paging import Page, period_of, whole
from app.dashboard.views.series import Download
from models.faults import suggest
from models.history import Deployment
from models.times import DAY_MS, HOUR_MS, format_time

_SPANS = {"hour": HOUR_MS, "day": DAY_MS, "week": 7 * DAY_MS}


class DeployedRule(RuleNode, kw_only=True):
    """A rule, since when the workers have run it as it is, and how often it fires."""

    deployed: str | None
    running: bool  # False while the workers run another text, or none.
    rebuilding: float | None  # The share of its history that is read, after an edit.
    fired: dict[str, int]  # In the last hour, day and week.
    open: int
    last_fired: str | None


class MomentQuery(Struct, forbid_unknown_fields=True):
    """The time that a question is about."""

    at: Annotated[str, Meta(description="In ISO 8601, by the readings' stamps; or now.")] = ""


@api.add("GET", "rules", of_workers=True)
async def rules(fleet: Fleet, now: int) -> Page[DeployedRule]:
    """Each rule as it is deployed, and how often it fires."""
    deployments, latest = await fleet.deployments(), await fleet.alerts.by_rule()
    shares, fired = rebuilding(await fleet.health.workers(now)), Counter[tuple[str, str]]()
    for span, length in _SPANS.items():
        for name, _, _, count in await fleet.alerts.firings(Period(now - length), 7 * DAY_MS):
            fired[name, span] += count
    return whole(
        [
            DeployedRule(
                **asdict(part),
                deployed=None if since is None else format_time(since),
                running=since is not None,
                rebuilding=shares.get(part.name),
                fired={span: fired[part.name, span] for span in _SPANS},
                open=count,
                last_fired=None if last is None else format_time(last),
            )
            for part in fleet.pipeline.rules
            for since in [_unchanged_since(fleet, part.name, deployments)]
            for count, last in [latest.get(part.name, (0, None))]
        ]
    )


@api.add("GET", "rules/{rule}", of_workers=True)
async def one_rule(fleet: Fleet, rule: str, now: int) -> DeployedRule:
    """One of those."""
    _check(fleet, rule)
    found: list[DeployedRule] = (await rules(fleet, now)).items
    return next(it for it in found if it.name == rule)


@api.add("GET", "rules/{rule}/{key}", of_workers=True)
async def why_not(fleet: Fleet, rule: str, key: str, query: MomentQuery, now: int) -> Explanation:
    """Why a rule is not firing for a key, or else why it is."""
    _check(fleet, rule)
    return await fleet.explainer.why_not(rule, key, period_of(query.at, "")[0] if query.at else now)


@api.add("GET", "charts/{rule}/{key}", of_workers=True)
async def chart(fleet: Fleet, rule: str, key: str, query: ChartQuery, now: int) -> Chart | Download:
    """The values that a rule compared for one key, and their limits, newest first."""
    records = (await fleet.alerts.one(query.alert, now))["history"] if query.alert else []
    if records and (records[0]["rule"], records[0]["key"]) != (rule, key):
        raise BadRequest("that alert is of another rule or key")
    return await fleet.charts.answer(rule, key, query, await fleet.deployments(), records, now)


def _check(fleet: Fleet, rule: str) -> None:
    if rule not in fleet.config.rules:
        raise NotFound(f"there is no rule {rule!r}; {suggest(rule, fleet.config.rules)}")


def _unchanged_since(fleet: Fleet, rule: str, deployments: list[Deployment]) -> int | None:
    written = fleet.project.loaded.document.tree["rules"][rule]
    same = takewhile(lambda it: it.rules.get(rule) == written, reversed(deployments))
    return min((it.time for it in same), default=None)
