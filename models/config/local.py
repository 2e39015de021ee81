"""Which parts of a config an edge runs itself, for the sinks that have `run_on: edge`."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field

from models.config import Config
from models.config.sinks import ALERTS, BaseSink, NotifySink
from models.config.sources import EdgeSource
from models.problems import BUILT_IN_RULES
from models.system_feed import SYSTEM


@dataclass(slots=True)
class Needs:
    """The names of the parts that some sinks rest on."""

    rules: set[str] = field(default_factory=set)
    feeds: set[str] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)
    lookups: set[str] = field(default_factory=set)
    schedules: set[str] = field(default_factory=set)
    unknown: set[str] = field(default_factory=set)  # What the config lacks.


def rules_named(sink: BaseSink) -> set[str] | None:
    """Those that its `where` keeps it to, with `rule == 'NAME'` or `rule in [...]`, if it does."""
    try:
        where = ast.parse((sink.where or "True").strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # `check` says what is wrong.
        return None
    return _rules_in(where)


def _rules_in(node: ast.expr) -> set[str] | None:
    match node:
        case ast.BoolOp(op=op, values=parts):
            known = [names for part in parts if (names := _rules_in(part)) is not None]
            if isinstance(op, ast.And):
                return set.intersection(*known) if known else None
            return set().union(*known) if len(known) == len(parts) else None
        case ast.Compare(ast.Name("rule"), [ast.Eq()], [ast.Constant(str(name))]):
            return {name}
        case ast.Compare(ast.Name("rule"), [ast.In()], [ast.List(items) | ast.Tuple(items)]):
            listed = [str(item.value) for item in items if isinstance(item, ast.Constant)]
            return set(listed) if len(listed) == len(items) else None
    return None


def taken_by(config: Config, sink: BaseSink) -> list[str]:
    """The names in its `from`, with the rules that `alerts` stands for on an edge."""
    names = [name for name in sink.from_ if name != ALERTS]
    if ALERTS in sink.from_:
        named = rules_named(sink)
        alerting = (name for name, rule in config.rules.items() if rule.when or not rule.window)
        names += sorted(named - BUILT_IN_RULES.keys()) if named is not None else alerting
    return names


def needs_of(config: Config, inputs: Iterable[str], *, enriching: bool = True) -> Needs:
    """For some feeds and rules. Unless `enriching`, only where their records come from."""
    needs, waiting = Needs(), list(inputs)
    while waiting:
        name = waiting.pop()
        if (feed := config.feeds.get(name)) and name not in needs.feeds:
            needs.feeds.add(name)
            for each in feed.from_:
                is_source = feed.format or feed.fields or each == name or each not in config.feeds
                if each in config.sources and is_source:
                    needs.sources.add(each)
                else:
                    waiting.append(each)
            for step in feed.enrich.values() if enriching else ():
                waiting += filter(None, (step.latest, step.nearest))
                needs.lookups.update(filter(None, (step.lookup, step.geofence)))
        elif not feed and (rule := config.rules.get(name)) and name not in needs.rules:
            needs.rules.add(name)
            waiting += rule.from_
            needs.schedules.update(rule.schedules)
            needs.lookups.update(filter(None, [rule.expect]))
        elif not (feed or name in config.rules or name == SYSTEM):
            needs.unknown.add(name)
    return needs


def sinks_on(config: Config, edge: str) -> list[str]:
    """The sinks that this edge runs: those with `run_on: edge` that one of its sources feeds.

    One whose inputs cannot be traced counts too, so that a slip is refused and silences nothing.
    """
    own = {n for n, it in config.sources.items() if isinstance(it, EdgeSource) and it.runs_on(edge)}
    return [
        name
        for name, sink in config.sinks.items()
        if sink.runs_on_edge
        for needs in [needs_of(config, taken_by(config, sink), enriching=False)]
        if needs.unknown or own & needs.sources
    ]


def needs_of_sinks(config: Config, sinks: Iterable[str]) -> Needs:
    chosen = [config.sinks[name] for name in sinks]
    needs = needs_of(config, (name for sink in chosen for name in taken_by(config, sink)))
    needs.schedules.update(it.during for it in chosen if isinstance(it, NotifySink) and it.during)
    return needs


def local_config(config: Config, sinks: Iterable[str]) -> Config:
    """A copy with these sinks, and with only the parts that they need."""
    chosen = {name: config.sinks[name] for name in sinks}
    needs = needs_of_sinks(config, chosen)
    if needs.unknown:  # It will be refused, and all the names are needed to say what was meant.
        return config.model_copy(update={"sinks": chosen, "inhibit": []})
    kept = {
        section: {name: it for name, it in getattr(config, section).items() if name in names}
        for section in ("rules", "feeds", "sources", "lookups")
        for names in [getattr(needs, section)]
    }
    return config.model_copy(update={**kept, "sinks": chosen, "inhibit": []})
