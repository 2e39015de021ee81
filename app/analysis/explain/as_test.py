"""Writes an incident, or the lack of one, as a case for `headwater test`."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import astuple, replace

from app.analysis.cases import CaseFile, moment_text
from app.analysis.explain.gathering import gather, reach, starts
from app.analysis.explain.incidents import Incident
from app.analysis.explain.inquiry import Inquiry
from app.analysis.explain.tracer import MomentTracer, RuleTracer, is_same_alert
from app.analysis.run import judge, packed
from app.analysis.testing import run_case
from app.history.versions import with_rules
from app.output.yaml_text import yaml_text
from app.project import Project
from feeds.enrich.lookups import LookupTable
from models.config.document import MAX_BYTES, Document
from models.faults import ConfigError, UserError
from models.outputs import Alert, plain, public
from models.problems import BUILT_IN_RULES
from models.readings import Reading
from models.times import format_time, parse_time

_LEAD_IN = 5  # Readings before the incident, so that a rule that fires too soon fails too.
_MOST_READINGS = 10_000
_MOST_KEYS = 200
_ENVELOPE = ("topic", "peer", "tags", "attributes")


@dataclass(frozen=True, slots=True)
class _Scene:
    """The readings and the stretch of time for a generated test, and the alerts they give."""

    tracer: RuleTracer
    readings: Sequence[Reading]
    start: int
    until: int

    @property
    def expected_keys(self) -> dict[str, str]:
        """By lookup, the one key that it lists here: any other would be reported as silent."""
        has_devices = self.tracer.plan.via and self.readings
        key = self.readings[0].key if has_devices else self.tracer.key
        return dict.fromkeys(sorted(self.tracer.project.rules.expected_lookups), key)

    def alerts(self) -> list[Alert]:
        tables = {name: LookupTable({key: {}}) for name, key in self.expected_keys.items()}
        project, items = self.tracer.project, packed(self.readings)
        outputs = judge(project, items, tables, start=self.start, until=self.until)
        return [o for o in outputs if isinstance(o, Alert) and o.rule not in BUILT_IN_RULES]


async def incident_as_test(inquiry: Inquiry, incident: Incident, tracer: RuleTracer | None) -> str:
    alert = incident.raised
    if tracer is None:
        raise UserError("a test cannot raise this alert; `explain` without --as-test says why")
    name = f"{alert['rule']} for {alert['key']} at {alert['time']}"
    lookback = incident.time - incident.since + reach(tracer.project) + inquiry.budget.margin
    for start in starts(incident.written, lookback):
        readings, more = await _feed_readings(inquiry, tracer, start, incident.last_written)
        for scene, wanted in _scenes(tracer, readings, incident):
            found = list(map(public, scene.alerts()))
            if all(any(is_same_alert(each, one) for each in found) for one in wanted):
                return await asyncio.to_thread(_checked, inquiry, _text(scene, name), scene)
        if not more:
            break
    raise UserError(
        "this alert does not follow from the stamps of the readings that Kafka has, which are all "
        "that a test knows of time; `explain` without --as-test shows what it rests on"
    )


async def moment_as_test(inquiry: Inquiry, tracer: MomentTracer) -> str:
    """It expects what happens now. Add the alert that is missed, and mend the rule."""
    since = tracer.at - reach(tracer.project)
    readings, _ = await _feed_readings(inquiry, tracer, since - inquiry.budget.margin, None)
    readings = _from(tracer, [each for each in readings if each.time <= tracer.at], since)
    scene = _Scene(tracer, readings, min((r.time for r in readings), default=since), tracer.at)
    name = f"{tracer.plan.name} for {tracer.key} up to {format_time(tracer.at)}"
    return await asyncio.to_thread(_checked, inquiry, _text(scene, name), scene)


async def _feed_readings(
    inquiry: Inquiry, tracer: RuleTracer, start: int, end: int | None
) -> tuple[list[Reading], bool]:
    """What the rule took, with the outputs of other rules traced back to their own readings."""
    project, taken = tracer.project, [each.reading for each in tracer.taken]
    readings = [
        replace(each, key=each.device or each.key, group=None, device=None)
        for each in taken
        if each.feed in project.feeds.shapes
    ]
    feeders = {
        (r.feed, r.device or r.key): None
        for r in reversed(taken)
        if r.feed not in project.feeds.shapes
    }
    if not feeders:
        return readings, False
    more = False
    for rule, key in list(feeders)[:_MOST_KEYS]:
        upstream = RuleTracer(
            with_rules(project, project.config, [rule]), rule, key, _MOST_READINGS
        )
        more |= await gather(upstream, max(0, start), end, inquiry.budget, inquiry.progress)
        readings += (await _feed_readings(inquiry, upstream, start, end))[0]
    once = {repr(astuple(reading)): reading for reading in readings}.values()
    return sorted(once, key=lambda r: (r.meta.ingested, r.meta.offset, r.meta.index)), more


def _scenes(
    tracer: RuleTracer, readings: list[Reading], incident: Incident
) -> Iterator[tuple[_Scene, list[dict[str, Any]]]]:
    """The likeliest first: with its resolution before without, and short before long."""
    window = tracer.plan.rule.window
    ends_before_its_time = bool(window and not (window.sliding or window.last))
    choices = [[incident.raised]]
    if incident.resolved and not incident.resolved.get("reason"):
        choices.insert(0, [incident.raised, incident.resolved])
    for wanted in choices:
        until = parse_time(wanted[-1]["time"])
        so_far = [each for each in readings if each.time <= until - ends_before_its_time]
        for part in (_from(tracer, so_far, incident.since - reach(tracer.project)), so_far):
            if len(part) <= _MOST_READINGS:
                start = min([incident.since, *(each.time for each in part)])
                yield _Scene(tracer, part, start, until), wanted


def _from(tracer: RuleTracer, readings: list[Reading], since: int) -> list[Reading]:
    first = next((n for n, each in enumerate(readings) if each.time >= since), len(readings))
    counted = sum(r.window.last or 0 for r in tracer.project.config.rules.values() if r.window)
    return readings[max(0, first - counted - _LEAD_IN) :]


def _text(scene: _Scene, name: str) -> str:
    project = scene.tracer.project
    lookups = {
        lookup: [{columns[0]: key}]
        for lookup, key in scene.expected_keys.items()
        if len(columns := project.feeds.lookups[lookup].keys) == 1
    }
    head: dict[str, Any] = {"start": format_time(scene.start), "rules": list(project.config.rules)}
    head |= {"lookups": lookups} if lookups else {}
    lists = {
        "input": list(_inputs(scene)),
        "alerts": [_expectation(alert, scene.start) for alert in scene.alerts()],
    }
    lines = ["tests:", f"  - name: {yaml_text([name], one_line=True)[1:-1]}"]
    lines += [f"    {key}: {yaml_text(value, one_line=True)}" for key, value in head.items()]
    lines.append(f"    until: {moment_text(scene.until, scene.start)}")
    for key, entries in lists.items():
        lines.append(f"    {key}:{'' if entries else ' []'}")
        lines += [f"      - {yaml_text(entry, one_line=True)}" for entry in entries]
    return "\n".join([*lines, ""])


def _inputs(scene: _Scene) -> Iterator[dict[str, Any]]:
    """A test takes its readings in order of `at`, which therefore never runs backwards."""
    project = scene.tracer.project
    rules = repr(list(project.config.rules.values()))
    by_receipt = "meta.received" in rules or "meta.ingested" in rules
    with_edges = "meta.edge" in rules or len({r.meta.edge for r in scene.readings}) > 1
    arrival = None
    for reading in scene.readings:
        due = reading.meta.received if by_receipt else reading.time
        arrival = due if arrival is None else max(arrival, due)
        given: dict[str, Any] = {"feed": reading.feed, "at": moment_text(arrival, scene.start)}
        if arrival != reading.time:
            given["time"] = moment_text(reading.time, scene.start)
        if with_edges:
            given["edge"] = reading.meta.edge
        given |= {
            n: v for n in _ENVELOPE if f"meta.{n}" in rules and (v := getattr(reading.meta, n))
        }
        fields = _known(reading.data, project.feeds.shapes[reading.feed])
        yield given | {"key": reading.key, "reading": plain(fields)}


def _known(data: dict[str, Any], shape: dict[str, Any]) -> dict[str, Any]:
    """A stored reading may have fields that its feed has since lost."""
    return {
        name: _known(value, shape[name])
        if isinstance(shape[name], dict) and isinstance(value, dict)
        else value
        for name, value in data.items()
        if name in shape and value is not None
    }


def _expectation(alert: Alert, start: int) -> dict[str, Any]:
    shown = public(alert)
    shown |= {"time": moment_text(alert.time, start), "since": moment_text(alert.since, start)}
    parts = (
        "rule",
        "key",
        "state",
        "time",
        "since",
        "severity",
        "message",
        "values",
        "labels",
        "steps",
    )
    return {part: shown[part] for part in parts if shown.get(part)}


def _checked(inquiry: Inquiry, text: str, scene: _Scene) -> str:
    """The text is run as `headwater test` would run it, which needs an event loop of its own."""
    if len(text.encode()) > MAX_BYTES:
        raise UserError("this incident's readings are too many for a test; choose a shorter one")
    case = Document.parse(text, Path("the test")).validate(CaseFile).tests[0]

    def passes(project: Project) -> bool:
        try:
            return not run_case(project, case)
        except ConfigError:
            return False

    if not passes(inquiry.project):
        inquiry.progress.note(
            "the test is of the rule as it then was, and fails with this config's"
            if passes(scene.tracer.project)
            else "the test fails as it stands, as the rule reads something that a test cannot give"
        )
    return text
