"""Which parts of a config an edge runs itself, for the sinks that have `run_on: edge`."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from models.config import Config
from models.config.sinks import ALERTS
from models.config.sources import EdgeSource


@dataclass(slots=True)
class Needs:
    """The names of the parts that some sinks rest on."""

    rules: set[str] = field(default_factory=set)
    feeds: set[str] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)
    lookups: set[str] = field(default_factory=set)


def needs_of(config: Config, inputs: Iterable[str], *, enriching: bool = True) -> Needs:
    """For the names in a sink's `from`. Unless `enriching`, only where its records come from."""
    needs, waiting = Needs(), list(inputs)
    if ALERTS in waiting:
        waiting += [name for name, rule in config.rules.items() if rule.when or not rule.window]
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
            needs.lookups.update(filter(None, [rule.expect]))
    return needs


def sinks_on(config: Config, edge: str) -> list[str]:
    """The sinks that this edge runs: those with `run_on: edge` that one of its sources feeds."""
    own = {n for n, it in config.sources.items() if isinstance(it, EdgeSource) and it.runs_on(edge)}
    return [
        name
        for name, sink in config.sinks.items()
        if sink.runs_on_edge and own & needs_of(config, sink.from_, enriching=False).sources
    ]


def local_config(config: Config, sinks: Iterable[str]) -> Config:
    """A copy with these sinks, and with only the parts that they need."""
    chosen = {name: config.sinks[name] for name in sinks}
    needs = needs_of(config, (name for sink in chosen.values() for name in sink.from_))
    kept = {
        section: {name: it for name, it in getattr(config, section).items() if name in names}
        for section in ("rules", "feeds", "sources", "lookups")
        for names in [getattr(needs, section)]
    }
    return config.model_copy(update={**kept, "sinks": chosen, "inhibit": []})
