"""A rule's charts for one key. Each stretch of time is drawn by the rule as it then was."""

import asyncio
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, repeat
from operator import itemgetter
from typing import Annotated, Any

from msgspec import Meta, field
from msgspec.structs import asdict, replace

from app.analysis.explain.explanation import RuleVersion
from app.analysis.explain.inquiry import rule_then
from app.changes.deployments import in_force
from app.dashboard.charts.judged import RuleInputs, with_steps
from app.dashboard.charts.plots import Panel, Plot
from app.dashboard.store.errors import NotFound
from app.dashboard.store.index import Period
from app.dashboard.views.history import History, Hit, Hits
from app.dashboard.views.paging import Shown, period_of
from app.dashboard.views.series import Download, Gap, KeySeries, SeriesPage, SeriesQuery
from app.project import Project
from models.faults import suggest
from models.history import Deployment
from models.outputs import plain
from models.times import DAY_MS, format_time, parse_time
from rules.plan import RulePlan
from rules.state import FOREVER

_MARGIN_MS, _WIDENINGS, _ENOUGH = 300_000, (1, 12, 144), 10  # Samples, to show what went before.
_POINTS = 1_000
_ALERT = "An alert's id: its rule as it then was, thinned, and by default the time around it."


class ChartQuery(SeriesQuery, kw_only=True):
    """A request for the values that a rule compared."""

    alert: Annotated[str, Meta(description=_ALERT)] = ""


class Chart(SeriesPage[Annotated[Shown, Meta(title="sample")]], kw_only=True):
    """Each item has the `values` of the panels at one `time`."""

    panels: list[Panel]
    rule: RuleVersion
    notes: list[str]
    from_: str | None = field(name="from")
    to: str | None


@dataclass(frozen=True, slots=True)
class _Edition:
    """A rule as it was deployed at some time."""

    version: RuleVersion
    notes: list[str]
    project: Project | None = None  # None, as is the next, if it cannot be compiled today.
    plot: Plot | None = None


class ChartsView:
    """Answers requests for charts. It keeps each edition of a rule that it has compiled."""

    def __init__(self, project: Project, history: History) -> None:
        self._project, self._history = project, history
        self._editions: dict[tuple[str, int | None], _Edition] = {}

    async def answer(
        self,
        rule: str,
        key: str,
        query: ChartQuery,
        deployments: list[Deployment],
        records: Sequence[Shown],
        now: int,
    ) -> Chart | Download:
        """`records` are those of the query's alert, oldest first."""
        start, end = period_of(query.from_, query.to)
        if records:
            start, end = (parse_time(it["written"]) for it in (records[0], records[-1]))
            end = now if records[-1]["state"] == "firing" else end
            is_whole = not query.cursor and query.format == "json"
            query = replace(query, points=query.points or (_POINTS if is_whole else None))
        editions = await self._editions_in(rule, in_force(deployments, start, end))
        plots = [edition.plot for _, edition in editions if edition.plot]
        series, asked, page = self._series(editions, plots, key, records), query, None
        for wider in _WIDENINGS if records and plots and not (query.from_ or query.to) else [0]:
            tried = _around(query, plots[0].plan, records, wider, now) if wider else query
            if isinstance(found := await series.answer(tried), Download):
                return found
            if page is None or len(found.items) > len(page.items):
                asked, page = tried, found
            if len(page.items) >= _ENOUGH:
                break
        assert page is not None
        if plots and plots[0].plan.rule.silent_for and records and page.items:
            last, until = max(it["time"] for it in page.items), format_time(now)
            page.gaps += [Gap(last, until)] * (records[-1]["state"] == "firing" and last < until)
        notes = [note for _, edition in editions for note in edition.notes]
        notes += [f"the rule was edited at {format_time(time)}" for time, _ in editions[1:]]
        return Chart(
            **asdict(page),
            panels=_drawn(plots, page.items),
            rule=editions[0 if records else -1][1].version,
            notes=list(dict.fromkeys(notes)),
            from_=asked.from_ or None,
            to=asked.to or None,
        )

    async def _editions_in(self, rule: str, ran: list[Deployment]) -> list[tuple[int, _Edition]]:
        """Each edition and when it began. The first stands for all time before it."""
        names = self._project.rules.identities.names_of("rule", rule)
        texts = [(it.rules[name], it) for it in ran for name in names if name in it.rules]
        edits = [next(run)[1] for _, run in groupby(texts, itemgetter(0))]
        first = Period().start, await self._edition(rule, edits[0] if edits else None)
        return [first, *[(it.time, await self._edition(rule, it)) for it in edits[1:]]]

    async def _edition(self, rule: str, ran: Deployment | None) -> _Edition:
        if (name := (rule, ran.time if ran else None)) not in self._editions:
            version, notes = RuleVersion(rule, None), list[str]()
            then = await rule_then(self._project, version, ran, notes.append)
            if version.definition is None:
                known = self._project.config.rules
                raise NotFound(f"there is no rule {rule!r}; {suggest(rule, known)}")
            plot = Plot(then.rules.plans[rule]) if then else None
            self._editions[name] = _Edition(version, notes, then, plot)
        return self._editions[name]

    def _series(
        self,
        editions: list[tuple[int, _Edition]],
        plots: list[Plot],
        key: str,
        records: Sequence[Shown],
    ) -> KeySeries:
        async def hits(period: Period, descending: bool) -> Hits:
            ends = [*(time for time, _ in editions[1:]), period.end]
            step = -1 if descending else 1
            for (start, edition), end in list(zip(editions, ends, strict=True))[::step]:
                part = Period(max(start, period.start), min(end, period.end))
                if found := await self._samples(edition, key, part, records):
                    yield found[::step]

        def show(hit: Hit) -> Shown:
            values = {text: plain(column[hit[2]]) for text, column in hit[1].items()}
            return {"time": format_time(hit[0]), "values": values}

        def column(some: Sequence[Hit], text: str) -> list[Any]:
            found: list[Any] = []
            for _, run in groupby(some, lambda hit: id(hit[1])):
                its = list(run)
                whole = its[0][1].get(text) or [None] * (its[-1][2] + 1)
                found += whole[its[0][2] : its[-1][2] + 1]
            return found

        texts = [text for it in _drawn(plots, ()) for text in (it.value, *it.limits)]
        name, shape = f"{editions[0][1].version.name}-{key}", dict.fromkeys(texts, "any")
        longest = min((_longest_step(plot.plan) for plot in plots), default=FOREVER)
        return KeySeries(name, hits, show, ["time"], "values", shape, column, longest)  # type: ignore[arg-type]

    async def _samples(
        self, edition: _Edition, key: str, period: Period, records: Sequence[Shown]
    ) -> list[Hit]:
        if not (edition.project and (plot := edition.plot) and period.start < period.end):
            return []
        plan = plot.plan
        judged = await RuleInputs(self._history, edition.project.rules, key).judged(plan, period)
        if judged is None:
            return []
        if plan.rule.pattern:
            match = records[0] if records else {}
            since, time = (parse_time(match[it]) if match else 0 for it in ("since", "time"))
            judged = with_steps(plan, judged, match.get("steps") or {}, Period(since, time + 1))
        columns = await asyncio.to_thread(plot.columns, judged)
        values, times = {text: list(it) for text, it in columns.items()}, list(judged.times)
        first, stop = (bisect_left(times, time) for time in period)
        return list(zip(times[first:stop], repeat(values), range(first, stop), strict=False))


def _around(
    query: ChartQuery, plan: RulePlan, records: Sequence[Shown], wider: int, now: int
) -> ChartQuery:
    rule, since, ended = plan.rule, parse_time(records[0]["since"]), parse_time(records[-1]["time"])
    lengths = (4 * rule.window.reach if rule.window else 0), rule.silent_for or 0, rule.for_
    is_open = records[-1]["state"] == "firing"
    half = ((now if is_open else ended) - since) // 2
    margin = max(half, wider * max(_MARGIN_MS, *lengths, DAY_MS if rule.unusual else 0))
    end = now if is_open else min(now, ended + margin)
    return replace(query, from_=format_time(since - margin), to=format_time(max(end, ended) + 1))


def _longest_step(plan: RulePlan) -> int:
    """Readings that are further apart are a silence, or do not stand until the next."""
    window = plan.rule.window
    if plan.upstream or (window and not (window.sliding or window.last)):
        return FOREVER
    return plan.rule.silent_for or min(plan.stale_after.values())


def _drawn(plots: list[Plot], items: Sequence[Shown]) -> list[Panel]:
    """The panels of all editions, without the limits that never applied in these samples."""
    applied = {text for it in items for text, value in it["values"].items() if value is not None}
    found: dict[str, Panel] = {}
    for panel in (panel for plot in plots for panel in plot.panels):
        into = found.setdefault(panel.value, Panel(panel.value, [], []))
        new = [it for it in panel.limits if it not in into.limits and (it in applied or not items)]
        into.limits += new
        into.clear_limits += [it for it in new if it in panel.clear_limits]
        into.severities |= {it: panel.severities[it] for it in new if it in panel.severities}
    return list(found.values())
