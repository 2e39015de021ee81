"""Runs one rule test."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from app.analysis.cases import Case
from app.analysis.compare import Difference, Shown, differences
from app.analysis.decoding import enriching_lookups
from app.analysis.run import FeedInput, feeds_run, judge, merged, packed, unpacked
from app.analysis.scouting import scouts
from app.analysis.timeline import Timeline
from app.project import Project
from clients.lookups import load_lookup
from feeds.clocks.steps import with_clocks_mended
from feeds.enrich.lookups import LookupPlan, LookupTable, LookupUnusable
from feeds.enrich.references import References
from models.faults import ConfigError, Fault, KeyPath, suggest
from models.outputs import Output, public
from models.problems import BUILT_IN_RULES
from models.readings import Reading
from models.times import parse_time

_LISTS = {"alert": "alerts", "window": "windows", "late": "late"}


def run_case(project: Project, case: Case, path: KeyPath = ()) -> list[Difference]:
    """Nothing, if it passes. Raises ConfigError for a test that does not suit the config."""
    feeds, references = project.feeds, References(project.feeds)
    faults = list(_unknown_names(project, case, path))
    inputs = _inputs(Timeline(feeds, references, case), case, path, faults)
    if faults:
        raise ConfigError(*faults)

    rules = project.config.rules
    judged = rules.keys() & (case.rules or rules) | project.config.rule_lineage(
        feeds.reference_rules
    )
    expected = {lookup for name in judged if (lookup := rules[name].expect)}
    routed = feeds_run(feeds, (given.feed for given in case.input if given.reading is None))
    for name in sorted(expected | enriching_lookups(feeds, routed)):
        references.set_lookup(name, _table(feeds.lookups[name], case, (*path, "lookups", name)))
    start = parse_time(case.start)

    def run(judging: Project, given: list[FeedInput]) -> Iterator[Output | Reading]:
        arrived = unpacked(merged(feeds, given, lambda block: block.meta["received"]))
        return judge(
            judging,
            packed(with_clocks_mended(feeds, arrived)),
            {name: references.lookups[name] for name in expected},
            start=start,
            until=case.time_of(case.until) if case.until else None,
            with_readings=case.readings is not None,
        )

    for scout in scouts(project, references, routed):
        timeline = Timeline(feeds, references, case, scout.feeds)
        scout.keep(run(scout.project, _inputs(timeline, case, path, faults)))
    actual = _by_type(run(project, inputs), case)
    wanted = {"dead": [], **case.expectations}
    return [d for kind in wanted for d in differences(kind, wanted[kind], actual[kind], start)]


def _inputs(timeline: Timeline, case: Case, path: KeyPath, faults: list[Fault]) -> list[FeedInput]:
    inputs = []
    for index, given in enumerate(case.input):
        try:
            inputs.append(timeline.input(given, (*path, "input", index)))
        except ConfigError as error:
            faults += error.faults
    return inputs


def _unknown_names(project: Project, case: Case, path: KeyPath) -> Iterator[Fault]:
    """A misspelt rule would let a test of "no alerts" pass for ever."""
    config = project.config
    for rule in case.rules or ():
        if rule not in config.rules and rule not in BUILT_IN_RULES:
            yield Fault((*path, "rules"), f"there is no rule {rule!r}", suggest(rule, config.rules))
    for name in case.lookups:
        if name not in config.lookups:
            remedy = suggest(name, config.lookups)
            yield Fault((*path, "lookups", name), f"there is no lookup {name!r}", remedy)
    for kind, key in _LISTS.items():
        for index, each in enumerate(case.expectations.get(kind, ())):
            named = each.get("rule")
            if case.rules and named and named not in (*case.rules, *BUILT_IN_RULES):
                problem = f"{named!r} is not among this test's `rules`"
                yield Fault((*path, key, index), problem, "add it there")


def _table(plan: LookupPlan, case: Case, path: KeyPath) -> LookupTable:
    content: Any = case.lookups.get(plan.name)
    try:
        if content is None and plan.config.local_file:
            return asyncio.run(load_lookup(plan.name, plan.config))
        if content is None:
            problem = f"a test asks no server for the lookup {plan.name!r}"
            raise ConfigError(Fault(path, problem, "give its rows under `lookups`"))
        if plan.config.has_zones:
            return plan.parse(msgspec.json.encode(content))
        if not isinstance(content, list):
            example = f"[{{{plan.keys[0]}: a, ...}}]"
            raise ConfigError(Fault(path, "this is not a list of rows", f"write it like {example}"))
        return plan.table([_whole_row(plan, row, (*path, n)) for n, row in enumerate(content)])
    except LookupUnusable as error:
        raise ConfigError(Fault(path, str(error))) from None


def _whole_row(plan: LookupPlan, row: dict[str, Any], path: KeyPath) -> dict[str, Any]:
    """A test gives only the fields that matter to it, by the names that rules use."""
    columns = {name: spec.from_ or name for name, spec in plan.columns.items()}
    for name in row:
        if name not in columns and name not in columns.values():
            raise ConfigError(Fault(path, f"there is no field {name!r}", suggest(name, columns)))
    return {column: row.get(name, row.get(column)) for name, column in columns.items()}


def _by_type(outputs: Iterable[Output | Reading], case: Case) -> dict[str, list[Shown]]:
    """Of a window, only its last revision. Of readings, only the feeds that the test names."""
    named_feeds = {each.feed for each in case.readings or ()} or {None}
    found: dict[str, dict[object, Shown]] = defaultdict(dict)
    for number, shown in enumerate(map(public, outputs)):
        kind = shown["type"]
        if kind == "reading" and not named_feeds & {None, shown["feed"]}:
            continue
        if kind not in _LISTS or _is_compared(shown, case):
            found[kind][shown["id"] if kind == "window" else number] = {"reason": None} | shown
    return defaultdict(list, {kind: list(each.values()) for kind, each in found.items()})


def _is_compared(shown: Shown, case: Case) -> bool:
    """A built-in alert is compared only in a test that names its rule."""
    rule, chosen = shown["rule"], case.rules or ()
    if rule not in BUILT_IN_RULES:
        return not chosen or rule in chosen
    own, about = set(chosen) - BUILT_IN_RULES.keys(), shown["values"].get("rule")
    is_named = rule in (*chosen, *(alert.rule for alert in case.alerts or ()))
    return is_named and (not own or about is None or about in own)
