"""A config's feeds and lookups, checked once, and in an order in which they can run."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from feeds.enrich.lookups import LookupPlan
from feeds.enrich.models import label_faults, model_warnings
from feeds.enrich.rows import untyped_row_shapes
from feeds.memory.key_memory import HELD, LISTENED, PREVIOUS
from feeds.plans.hold_plan import hold_faults, hold_warnings, plan_hold
from feeds.plans.plan import FeedPlan, Planner
from models.config import Config
from models.config.feeds import Feed
from models.extensions import Extensions
from models.faults import ConfigError, Fault, suggest
from models.identities import Identities
from models.shapes import Enriched, Shape
from models.system_feed import SYSTEM, SYSTEM_SHAPE


class FeedSet:
    """The plans of all a config's feeds and lookups, with the shape of each feed's readings."""

    def __init__(
        self,
        config: Config,
        extensions: Extensions,
        row_shapes: Mapping[str, Shape] | None = None,
        models: Container[tuple[str, str]] | None = None,
    ) -> None:
        """Raises ConfigError, with every fault that it finds.

        The values of a rule that `latest` names are of any type, unless `row_shapes` has that rule.
        With `models`, only those steps' models are opened, by feed and step. No other can be run.
        """
        self._models = models
        self.reference_rules = config.reference_rules
        self._is_draft = bool(self.reference_rules.difference(row_shapes or ()))
        self._row_shapes = untyped_row_shapes(config) | dict(row_shapes or {})
        self.config = config
        self.functions = extensions.functions
        self.lookups: dict[str, LookupPlan] = {}
        self.plans: dict[str, FeedPlan] = {}  # Each after those that it reads or enriches from.
        self.shapes: dict[str, Shape] = {}
        if faults := [*self._plan_lookups(), *self._plan_feeds(extensions), *self._plan_holds()]:
            raise ConfigError(*faults)
        self.shapes[SYSTEM] = SYSTEM_SHAPE
        self.enriched: dict[str, Enriched] = {}
        for name, plan in self.plans.items():
            inherited = (item for parent in plan.parents for item in self.enriched[parent].items())
            self.enriched[name] = plan.enriched(dict(inherited))

        steps = [step for plan in self.plans.values() for step in plan.steps]
        self.reference_feeds = self.plans.keys() & {it.config.reference_feed for it in steps}
        self.lookups_used = {step.lookup for step in steps if step.lookup}
        self.has_models = any(step.model for step in steps)
        self.by_source = {
            source: [name for name, plan in self.plans.items() if source in plan.sources]
            for source in config.sources
        }
        self.warnings = list(self._warnings())
        self.identify(Identities.as_written(config))

    def identify(self, identities: Identities) -> None:
        """Before anything is routed with it."""
        self.identities = identities
        for name, plan in self.plans.items():
            plan.id = identities.id_of("feed", name)

    def source_type(self, source: str) -> str:
        """Empty for one that the config has lost."""
        return self.config.sources[source].type if source in self.config.sources else ""

    def needed_for(self, feeds: Collection[str]) -> set[str]:
        """These feeds, with all that they read or enrich from."""
        needed = set(feeds)
        for name, plan in reversed(self.plans.items()):
            if name in needed:
                needed.update(plan.inputs_and_references)
        return needed

    def reads_in_order(self, feed: str) -> bool:
        """Whether the meaning of its messages rests on those that came before."""
        decoder = self.entrance(feed).decoder if feed in self.plans else None
        return bool(decoder and decoder.format.read_in_order)

    def entrance(self, feed: str) -> FeedPlan:
        """The feed that decodes for this one, which is itself unless it derives from another."""
        plan = self.plans[feed]
        return plan if plan.sources else self.entrance(plan.parents[0])

    def lineage(self, feed: str) -> tuple[set[str], set[str]]:
        """The feeds that this one derives from, and those derived from it. Both include it."""
        above, below = {feed}, {feed}
        for name, plan in reversed(self.plans.items()):
            if name in above:
                above.update(plan.parents)
        for name, plan in self.plans.items():
            if below.intersection(plan.parents):
                below.add(name)
        return above, below

    def entrances(self, feed: str) -> list[FeedPlan]:
        """All the feeds that decode for this one. Its `entrance` is the first."""
        first = self.entrance(feed)
        return [first, *(it for it in self.ancestry(feed) if it.sources and it is not first)]

    def remembers_keys(self, feed: str) -> bool:
        """Whether its readings pass a feed that holds, or that drops consecutive repeats."""
        above, below = self.lineage(feed)
        ids = {self.plans[name].id for name in above | below}
        return any(id_ in ids for _, id_ in self.key_memories)

    def ancestry(self, feed: str) -> list[FeedPlan]:
        """The plans of the feeds that this one derives from, in order, and then its own."""
        above, _ = self.lineage(feed)
        return [plan for name, plan in self.plans.items() if name in above]

    @property
    def key_memories(self) -> list[tuple[str, str]]:
        """The kinds of entry that each feed keeps for its keys, with the feed's id."""
        plans = self.plans.values()
        kept = [(kind, plan.id) for plan in plans if plan.hold for kind in (HELD, LISTENED)]
        return kept + [(PREVIOUS, it.id) for it in plans if it.unique and it.unique.consecutive]

    def _plan_holds(self) -> Iterator[Fault]:
        for plan in (each for each in self.plans.values() if each.config.hold):
            ancestry = self.ancestry(plan.name)
            plan.hold = plan_hold(self.config, ancestry)
            yield from hold_faults(ancestry)
            for each in (each for each in ancestry if not each.marks_absence):
                each.marks_absence = True
                each.decoder = each.decoder and each.decoder.marking_absence()

    def _plan_lookups(self) -> Iterator[Fault]:
        for name, lookup in self.config.lookups.items():
            try:
                self.lookups[name] = LookupPlan.of(name, lookup)
            except ConfigError as error:
                yield from error.faults

    def _plan_feeds(self, extensions: Extensions) -> Iterator[Fault]:
        plans = {name: self._connect(name, feed) for name, feed in self.config.feeds.items()}
        for plan in plans.values():
            yield from self._unknown_names(plan)
        order, cycles = _in_order(plans)
        yield from cycles
        for plan in order:
            if set(plan.config.from_) - {*plan.sources, *self.shapes.keys() & plan.parents}:
                continue  # An input has a fault of its own.
            known = self.lookups, self.shapes, self._row_shapes
            try:
                yield from Planner(plan, extensions, *known, self._is_draft, self._models).run()
            except ConfigError as error:
                yield from error.faults
            else:
                self.plans[plan.name], self.shapes[plan.name] = plan, plan.shape

    def _connect(self, name: str, feed: Feed) -> FeedPlan:
        """Where a source and a feed share a name, it is the source to a feed that decodes."""
        plan = FeedPlan(name, feed, [], [])
        decodes = feed.format or feed.fields
        for input_ in dict.fromkeys(feed.from_):
            is_feed = input_ in self.config.feeds
            if input_ in self.config.sources and (decodes or input_ == name or not is_feed):
                plan.sources.append(input_)
            elif is_feed:
                plan.parents.append(input_)
        return plan

    def _unknown_names(self, plan: FeedPlan) -> Iterator[Fault]:
        config, path = self.config, ("feeds", plan.name)
        if plan.name == SYSTEM:
            yield Fault(path, f"{SYSTEM!r} is a built-in feed", "choose another name")
        others = [name for name in config.feeds if name != plan.name]
        for name in plan.config.from_:
            if name in plan.sources and self.source_type(name) == "relay":
                remedy = "name the sources of the edges behind it"
                yield Fault(
                    (*path, "from"), f"the relay {name!r} has no messages of its own", remedy
                )
            if name in plan.sources or name in plan.parents:
                continue
            remedy = suggest(name, [*config.sources, *others])
            if name == SYSTEM or name in config.rules:
                remedy = "only rules and sinks can read it"
            yield Fault((*path, "from"), f"{name!r} is neither a source nor a feed", remedy)
        for step, enrichment in plan.config.enrich.items():
            at = (*path, "enrich", step, enrichment.kind)
            kind, known = "lookup", [*config.lookups]
            if enrichment.nearest:
                kind, known = "feed", [*config.feeds]
            elif enrichment.latest:
                windowed = (name for name, rule in config.rules.items() if rule.window)
                kind, known = "feed or window rule", [*config.feeds, *windowed]
            if enrichment.http or enrichment.model:
                continue
            if (name := getattr(enrichment, enrichment.kind)) in known:
                continue
            if enrichment.latest in config.rules:
                yield Fault(at, f"the rule {name!r} makes no rows", "name a rule with a `window`")
            elif enrichment.nearest in config.rules:
                yield Fault(at, f"{name!r} is a rule", "name a feed, or use `latest` and `by`")
            else:
                yield Fault(at, f"there is no {kind} {name!r}", suggest(name, known))

    def _warnings(self) -> Iterator[Fault]:
        for source, feeds in self.by_source.items():
            if not feeds and self.source_type(source) != "relay":
                problem = "no feed reads it, so its messages will be dead letters"
                remedy = f"add a feed with `from: {source}`"
                yield Fault(("sources", source), problem, remedy, warning=True)
        for name, plan in self.plans.items():
            yield from hold_warnings(self.ancestry(name)) if plan.hold else ()
            types = {self.config.sources[source].type for source in plan.sources}
            if plan.edge_filter and types == {"kafka"}:
                problem = "a `kafka` source passes no edge"
                yield Fault(("feeds", name, "edge_filter"), problem, "use `where`", warning=True)
            schemas = plan.decoder and plan.decoder.format.writer_schemas
            if plan.edge_filter and schemas and not schemas.listed:
                problem = "an edge filters framed Avro only if the config names its schema's id"
                remedy = 'list it: format: {avro: {schemas: {"7": FILE}}}'
                yield Fault(("feeds", name, "edge_filter"), problem, remedy, warning=True)
            for step in plan.steps:
                other, by = self.plans.get(step.config.latest or ""), (step.config.by or [""])[0]
                if other and not other.parents and by in other.shape:
                    key = other.key or other.format_key
                    if not key or by not in key.names:
                        problem = f"`by` is matched with the key of {other.name!r}, not its {by!r}"
                        remedy = f"enrich from a feed with `key: {by}`"
                        path = ("feeds", name, "enrich", step.name, "by")
                        yield Fault(path, problem, remedy, warning=True)
                if step.rule:
                    yield from self._key_warnings(plan, step.name, step.rule, by)
                if step.model:
                    yield from self._label_warnings(name, step.name, step.model.labels)
                    yield from model_warnings(step.model, ("feeds", name, "enrich", step.name))

    def _label_warnings(self, feed: str, step: str, labels: Sequence[int | str]) -> Iterator[Fault]:
        """For the rules and later feeds that look for a label which the model never gives."""
        below = self.lineage(feed)[1]
        for section in ("rules", "feeds"):
            for name, reader in getattr(self.config, section).items():
                for key in ("where", "when", "clear") if below.issuperset(reader.from_) else ():
                    if isinstance(text := getattr(reader, key, None), str):
                        yield from label_faults(text, step, labels, (section, name, key), True)

    def _key_warnings(self, plan: FeedPlan, step: str, name: str, by: str) -> Iterator[Fault]:
        """For a step that asks for a site's row where each device has one, or the reverse."""
        rule = self.config.rules[name]
        inputs = {feed for each in rule.from_ for feed in self.lineage(each)[0]}
        if not inputs & self.lineage(plan.name)[0]:
            return
        keys = (self.plans[it].key or self.plans[it].format_key for it in inputs & {*self.plans})
        own = {"key", *(key.text for key in keys if key)}
        if (by in own) != (rule.by is None or rule.by in own):
            problem = f"`by` is matched with the keys of {name!r}, which are " + (
                f"its `by: {rule.by}`" if rule.by else "those of its feed"
            )
            remedy = f"write `by: {rule.by}`" if rule.by else f"give that rule `by: {by}`"
            yield Fault(("feeds", plan.name, "enrich", step, "by"), problem, remedy, warning=True)


def _in_order(plans: dict[str, FeedPlan]) -> tuple[list[FeedPlan], list[Fault]]:
    """The config's own order, as far as it can be kept. Feeds in a cycle are left out."""
    before = {name: plan.inputs_and_references for name, plan in plans.items()}
    faults = []
    while True:
        try:
            TopologicalSorter(before).prepare()
            break
        except CycleError as error:
            cycle = error.args[1]
            problem = f"it depends on itself: {' needs '.join(reversed(cycle))}"
            remedy = "change a `from` or an `enrich`; in a rule, `prev` is the reading before"
            faults.append(Fault(("feeds", cycle[0]), problem, remedy))
            before = {name: needs for name, needs in before.items() if name not in cycle}
    order: dict[str, FeedPlan] = {}

    def place(name: str) -> None:
        if name in before and name not in order:
            for earlier in before[name]:
                place(earlier)
            order[name] = plans[name]

    for name in before:
        place(name)
    return list(order.values()), faults
