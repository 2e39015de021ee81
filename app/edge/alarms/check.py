"""Finds what keeps a sink from running on an edge, which has no Kafka and knows no other edge."""

from collections.abc import Collection, Iterator

from feeds.feedset import FeedSet
from models.config import Config
from models.config.local import Needs, needs_of, rules_named, taken_by
from models.config.sinks import ALERTS, HttpSink, MqttSink, NotifySink, Sink
from models.config.sources import EdgeSource, KafkaSource, MqttSource
from models.faults import Fault, suggest
from models.problems import BUILT_IN_RULES
from models.system_feed import SYSTEM

_ON_WORKERS = "remove `run_on`"
_ONE_EDGE = "name one edge in the `edges` of its sources"
_OWN_KEYS = ("key", "device", "meta.edge")


def check_local(
    config: Config, feeds: FeedSet, only: Collection[str] | None = None
) -> Iterator[Fault]:
    """Faults and warnings, of all the config's sinks or of `only` some."""
    for name in config.sinks if only is None else only:
        sink = config.sinks[name]
        if not sink.runs_on_edge:
            if getattr(sink, "expire_after", None) is not None:
                problem = "a worker's sink sends all that Kafka holds for it, however late"
                yield Fault(("sinks", name, "expire_after"), problem, "remove it")
        elif not isinstance(sink, MqttSink | HttpSink | NotifySink):
            problem = f"an edge runs only mqtt, http and notify sinks, and this one is {sink.type}"
            yield Fault(("sinks", name, "run_on"), problem, _ON_WORKERS)
        else:
            needs, at = needs_of(config, taken_by(config, sink)), ("sinks", name, "run_on")
            yield from _settings(name, sink, config)
            for problem, remedy in (
                *_from_kafka(config, feeds, sink, needs),
                *_fleet(config, sink),
            ):
                yield Fault(at, f"it cannot run on an edge, as {problem}", remedy)
            yield from _warnings(name, sink, config, needs)


def _settings(name: str, sink: Sink, config: Config) -> Iterator[Fault]:
    if sink.start == "earliest":
        yield Fault(("sinks", name, "start"), "an edge keeps no history to start from", "remove it")
    for rule in sorted(rules_named(sink) or ()) if ALERTS in sink.from_ else ():
        if rule in BUILT_IN_RULES:
            problem = f"the workers raise {rule!r}, so it never reaches a sink on an edge"
            yield Fault(("sinks", name, "where"), problem, _ON_WORKERS)
        elif rule not in config.rules:
            problem = f"no rule is named {rule!r}"
            yield Fault(("sinks", name, "where"), problem, suggest(rule, config.rules))
    if not isinstance(sink, NotifySink):
        return
    for key in ("after", "repeat"):
        if getattr(sink, key):
            problem = f"`{key}` waits for an acknowledgement, and none reaches an edge"
            yield Fault(("sinks", name, key), problem, "escalate from a sink that workers run")
    if sink.to:
        problem = "it would put the addresses of every site on each edge"
        yield Fault(("sinks", name, "to"), problem, "give each edge its own, as in url: ${PAGER}")


def _from_kafka(
    config: Config, feeds: FeedSet, sink: Sink, needs: Needs
) -> Iterator[tuple[str, str]]:
    """What only the workers have, as problems and their remedies."""
    readers = [sink, *(config.rules[name] for name in needs.rules)]
    if any(SYSTEM in each.from_ for each in readers):
        yield f"the workers make the feed {SYSTEM!r}", _ON_WORKERS
    for name in sorted(needs.sources):
        if isinstance(config.sources[name], KafkaSource):
            yield f"the source {name!r} is a Kafka topic, which passes no edge", _ON_WORKERS
    for name in sorted(needs.feeds & feeds.plans.keys()):
        plan = feeds.plans[name]
        for step in (step for step in plan.steps if step.config.http):
            problem = f"the step {step.name!r} of the feed {name!r} waits for a web service"
            yield problem, "use a lookup, or move that step to a feed derived from this one"
        schemas = plan.decoder and plan.decoder.format.writer_schemas
        if schemas and not schemas.listed:
            problem = f"the feed {name!r} needs the schema registry"
            yield problem, 'list its schemas: format: {avro: {schemas: {"7": FILE}}}'


def _fleet(config: Config, sink: Sink) -> Iterator[tuple[str, str]]:
    """What needs the readings of other edges."""
    needs = needs_of(config, taken_by(config, sink))
    for name in sorted(needs.sources):
        source = config.sources[name]
        topics = source.topics if isinstance(source, MqttSource) else ()
        if any(it.startswith("$share/") for it in topics) and not _is_on_one_edge(config, [name]):
            yield f"edges divide the messages of {name!r} among them", _ONE_EDGE
    for name in sorted(needs.rules):
        rule = config.rules[name]
        if rule.expect and not _is_on_one_edge(config, [name]):
            problem = (
                f"each edge would `expect` all the keys of {rule.expect!r} in the rule {name!r}"
            )
            yield problem, f"{_ONE_EDGE}, or use a rule with no `expect`"
        if (rule.pattern or len(rule.from_) > 1) and _are_apart(config, rule.from_):
            yield f"no one edge has all the inputs of the rule {name!r}", _ON_WORKERS
    for name in sorted(needs.feeds):
        for step in config.feeds[name].enrich.values():
            if (other := step.latest or step.nearest) and _are_apart(config, [name, other]):
                yield f"the feed {name!r} is enriched from {other!r}, of other edges", _ON_WORKERS


def _warnings(name: str, sink: Sink, config: Config, needs: Needs) -> Iterator[Fault]:
    def warning(key: str, problem: str, remedy: str) -> Fault:
        return Fault(("sinks", name, key), problem, remedy, warning=True)

    if ALERTS in sink.from_ and rules_named(sink) is None:
        problem = "on an edge `alerts` has no built-in ones, and makes it run every alerting rule"
        yield warning("from", problem, "name the rules, or write `where: rule in [...]`")
    for rule in sorted(needs.rules):
        by = config.rules[rule].by
        if by and by not in _OWN_KEYS and not _is_on_one_edge(config, [rule]):
            problem = f"each edge judges the rule {rule!r} by its own devices alone"
            yield warning("run_on", problem, f"see that no two edges share a value of `{by}`")
    taken = taken_by(config, sink)
    held = {rule for each in config.inhibit for rule in each.hold}.intersection(taken)
    if held and isinstance(sink, NotifySink):
        problem = f"`inhibit` holds nothing back on an edge, so {min(held)!r} always reaches it"
        yield warning("run_on", problem, "take that rule in a sink that workers run, if it must")


def _edges_of(config: Config, name: str) -> set[str] | None:
    """Those that have a source, or the readings of a feed or rule. None stands for all."""
    is_source = name not in config.feeds and name in config.sources
    edges: set[str] = set()
    for each in [name] if is_source else needs_of(config, [name], enriching=False).sources:
        if isinstance(source := config.sources[each], EdgeSource):
            if source.edges is None:
                return None
            edges.update(source.edges)
    return edges


def _is_on_one_edge(config: Config, names: list[str]) -> bool:
    return all((it := _edges_of(config, name)) is not None and len(it) <= 1 for name in names)


def _are_apart(config: Config, names: list[str]) -> bool:
    """A source whose variables this process lacks names no edge, and so proves nothing."""
    placed = [edges for name in names if (edges := _edges_of(config, name))]
    return bool(placed) and not set.intersection(*placed)
