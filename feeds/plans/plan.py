"""One feed's config, checked in the order in which the feed works."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

from feeds.enrich.lookups import LookupPlan
from feeds.enrich.models import label_faults
from feeds.enrich.steps import EnrichStep, build_model_step, build_step
from feeds.formats import Decoder, build_decoder
from feeds.formats.base import POSITIONS
from feeds.plans.hold_plan import HoldPlan
from feeds.plans.matching import captured_names
from models.config.feeds import Feed, Unique
from models.config.formats import FieldSpec
from models.expressions import (
    Expression,
    ExpressionError,
    Scope,
    check,
    check_condition,
    paths_in,
    reading_scope,
)
from models.extensions import Extensions
from models.faults import ConfigError, Fault, KeyPath, suggest
from models.shapes import Enriched, Shape

_FOR_MESSAGES = ("format", "fields", "time", "max_ahead", "max_behind", "edge_filter")


@dataclass(slots=True)
class FeedPlan:
    """One feed's checked config: its decoder, enrichment, expressions and resulting shape."""

    name: str
    config: Feed
    sources: list[str]
    parents: list[str]
    decoder: Decoder | None = None
    captured: list[str] = field(default_factory=list)  # The fields that `match` fills.
    incoming: Shape = field(default_factory=dict)  # Before `enrich`.
    stamp: Expression | None = None  # Where the stamp is computed from those.
    hold: HoldPlan | None = None
    marks_absence: bool = False  # It holds, or a feed that derives from it does.
    steps: list[EnrichStep] = field(default_factory=list)
    computed: dict[str, Expression] = field(default_factory=dict)
    key: Expression | None = None
    format_key: Expression | None = None
    where: Expression | None = None
    unique: Unique | None = None
    unique_values: list[Expression] = field(default_factory=list)
    edge_filter: Expression | None = None
    shape: Shape = field(default_factory=dict)
    id: str = ""  # What its state is stored under. It outlasts renames.

    @property
    def inputs_and_references(self) -> list[str]:
        """The feeds that must come before this one."""
        referred = (step.reference_feed for step in self.config.enrich.values())
        return [*self.parents, *filter(None, referred)]

    def enriched(self, inherited: Enriched) -> Enriched:
        """A lookup's data is whole, so its miss is an answer. Another step's is only a gap."""
        found = dict(inherited)

        def steps_behind(names: frozenset[str]) -> frozenset[str]:
            alone = names <= found.keys()
            return frozenset(step for name in names if alone for step in found[name])

        for step in (step for step in self.steps if step.lookup):
            asked_by = frozenset(name for each in step.inputs for name in each.names)
            found[step.name] = steps_behind(asked_by) or frozenset({step.name})
        for name, expression in self.computed.items():
            found[name] = steps_behind(expression.names)
            if not found[name]:
                del found[name]
        return {name: steps for name, steps in found.items() if name in self.shape}

    def for_the_edge(self) -> tuple[list[EnrichStep], dict[str, Expression]]:
        """The steps and computed fields that `edge_filter` rests on."""
        return self._beneath(self.edge_filter)[:2]

    @property
    def decoded_in_key(self) -> set[str]:
        """The incoming fields that the key rests on."""
        return self._beneath(self.key or self.format_key)[2] & self.incoming.keys()

    def _beneath(
        self, top: Expression | None
    ) -> tuple[list[EnrichStep], dict[str, Expression], set[str]]:
        needed = set(top.names if top else ())
        steps, computed = [], {}
        for name, expression in reversed(self.computed.items()):
            if name in needed:
                computed[name] = expression
                needed = needed - {name} | expression.names
        for step in reversed(self.steps):
            if step.name in needed:
                steps.append(step)
                needed.update(*(each.names for each in step.inputs))
        return steps[::-1], dict(reversed(computed.items())), needed


class Planner:
    """Fills in a plan. A part with a fault is typed `any`, so that the rest is still checked."""

    def __init__(
        self,
        plan: FeedPlan,
        extensions: Extensions,
        lookups: Mapping[str, LookupPlan],
        shapes: Mapping[str, Shape],
        row_shapes: Mapping[str, Shape],
        is_draft: bool = False,
        models: Container[tuple[str, str]] | None = None,
    ) -> None:
        """In a draft, the types of some rules' rows are yet to be known. See FeedSet's `models`."""
        self._models = models
        self._plan = plan
        self._feed = plan.config
        self._extensions = extensions
        self._lookups = lookups
        self._shapes, self._row_shapes, self._is_draft = shapes, row_shapes, is_draft
        self._path: KeyPath = ("feeds", plan.name)
        self._faults: list[Fault] = []
        self._positions: list[str] = []  # Those that expressions use, and no field declares.

    def run(self) -> list[Fault]:
        """Raises ConfigError if not even the incoming fields can be known."""
        plan = self._plan
        plan.incoming = self._incoming()
        plan.shape = dict(plan.incoming)
        self._stamp()
        self._enrich()
        for name, text in self._feed.set.items():
            if expression := self._check(text, "set", name):
                plan.computed[name] = expression
            plan.shape[name] = expression.type if expression else "any"
        self._key()
        if self._feed.where is not None:
            plan.where = self._check(self._feed.where, "where", keyed=True, how=check_condition)
        self._unique()
        self._edge_filter()
        self._select()
        return self._faults

    def _incoming(self) -> Shape:
        plan = self._plan
        for pattern in self._feed.match or ():
            try:
                plan.captured += [n for n in captured_names(pattern) if n not in plan.captured]
            except ValueError as error:
                self._fault("match", str(error), "")
        inputs = [self._shapes[parent] for parent in plan.parents]
        if plan.sources:
            plan.decoder = self._decoder(inputs)
            inputs.insert(0, plan.decoder.shape)
        for key in _FOR_MESSAGES if not plan.sources else ():
            if key in self._feed.model_fields_set:
                problem = f"`{key}` is for a feed that reads a source, and this one reads a feed"
                self._fault(key, problem, "move it to that feed; here, use `set` and `select`")
        shape: Shape = {}
        for name, type_ in (item for each in inputs for item in each.items()):
            if shape.setdefault(name, type_) != type_ and not self._is_draft:
                problem = f"the inputs give {name!r} different types"
                self._fault("from", problem, "convert it with `set`, or leave it out with `select`")
        for name in plan.captured:
            if isinstance(shape.setdefault(name, "str"), dict) or shape[name] == "any":
                self._fault("match", f"{name!r} is a field already", "choose another name")
        return shape

    def _decoder(self, parents: list[Shape]) -> Decoder:
        """`index` and `list_index` need no declaring, if nothing else has those names."""
        feed = self._feed
        decoder = build_decoder(feed, self._path, self._extensions, self._plan.captured)
        texts = [feed.time and feed.time.expr, feed.key, feed.where, feed.edge_filter]
        texts += [*feed.set.values(), *(feed.select or ())]
        texts += (feed.unique and feed.unique.fields) or ()
        texts += (text for step in feed.enrich.values() for text in step.expressions)
        used = {path[0] for text in texts if text for path in paths_in(text)}
        taken = set(decoder.shape).union(feed.enrich, self._plan.captured, *parents)
        taken |= {n for n, text in feed.set.items() if (n,) not in paths_in(text)}
        self._positions = [name for name in POSITIONS if name in used - taken]
        if not self._positions:
            return decoder
        added = {
            n: FieldSpec.model_validate({"type": "int", "from": f"#{n}"}) for n in self._positions
        }
        feed = feed.model_copy(update={"fields": feed.fields | added})
        return build_decoder(feed, self._path, self._extensions, self._plan.captured)

    def _stamp(self) -> None:
        """The decoder finds a stamp that is sent as it is. Any other is computed from fields."""
        plan = self._plan
        if not (time := plan.decoder and plan.decoder.time):
            return
        reduced = [name for name, spec in self._feed.fields.items() if spec.reduce]
        text = time.expr
        if {*plan.captured, *reduced}.intersection(time.names):
            fields = [f"field({name!r})" for name in time.names]
            text = " + ' ' + ".join(f"str({it})" for it in fields) if fields[1:] else fields[0]
        if text is None or not (stamp := self._check(text, "time")):
            return
        plan.stamp = stamp
        if stamp.type not in ("time", "int", "float", "str", "any"):
            self._fault("time", "this gives no time", "give a time, an epoch number or text")
        elif "meta.time" in stamp.paths:
            self._fault("time", "`meta.time` is what this computes", "use `meta.received`")
        elif not stamp.names:
            self._fault("time", "it would give every reading one time", "use a field in it")

    def _enrich(self) -> None:
        plan = self._plan
        for name, config in self._feed.enrich.items():
            path = (*self._path, "enrich", name)
            if name in plan.shape:
                self._faults.append(Fault(path, f"{name!r} is a field already", "rename this step"))
                continue
            scope = self._scope()
            lookup, feed = config.lookup or config.geofence, config.reference_feed
            # Whatever is missing here has a fault of its own.
            known = self._shapes.keys() | self._row_shapes.keys()
            if config.http or config.model or lookup in self._lookups or feed in known:
                try:
                    if config.model:
                        is_run = self._models is None or (plan.name, name) in self._models
                        step = build_model_step(name, config, path, scope, is_run)
                    else:
                        step = build_step(
                            name, config, path, scope, self._lookups, self._shapes, self._row_shapes
                        )
                except ConfigError as error:
                    self._faults += error.faults
                else:
                    plan.steps.append(step)
                    plan.shape[name] = step.shape
            plan.shape.setdefault(name, "any")

    def _key(self) -> None:
        plan = self._plan
        if self._feed.key is not None:
            plan.key = self._check(self._feed.key, "key")
            if plan.key and isinstance(plan.key.type, dict):
                self._fault("key", "a nested value cannot be a key", "name one of its fields")
        elif plan.decoder and plan.decoder.key:
            plan.format_key = self._check(plan.decoder.key, "format")

    def _unique(self) -> None:
        plan, unique = self._plan, self._feed.unique
        if unique is None and plan.decoder and plan.decoder.unique:
            unique = Unique.model_validate({"fields": plan.decoder.unique})
        if unique:
            # A field whose name is no identifier can still be named plainly here.
            named = unique.fields or ()
            texts = [f"field({text!r})" if text in plan.shape else text for text in named]
            checked = [self._check(text, "unique", keyed=True) for text in texts]
            plan.unique, plan.unique_values = unique, list(filter(None, checked))

    def _edge_filter(self) -> None:
        plan = self._plan
        if self._feed.edge_filter is None:
            return
        plan.edge_filter = self._check(self._feed.edge_filter, "edge_filter", how=check_condition)
        if plan.decoder and plan.decoder.format.read_in_order:
            problem = "only a worker knows the births that name this format's values"
            self._fault("edge_filter", problem, "use `where`")
        for step in plan.for_the_edge()[0]:
            if not (step.lookup or step.config.model):
                problem = f"it rests on {step.name!r}, and an edge has no `{step.config.kind}`"
                remedy = "use fields, lookups, zones and models; or use `where`"
                self._fault("edge_filter", problem, remedy)

    def _select(self) -> None:
        shape = self._plan.shape
        for name in self._feed.select or ():
            if name not in shape:
                remedy = "give it a name with `set`" if "." in name else suggest(name, shape)
                self._fault("select", f"the feed has no field {name!r}", remedy)
        kept = [name for name in shape if name not in self._positions or name in self._feed.set]
        self._plan.shape = {name: shape.get(name, "any") for name in self._feed.select or kept}

    def _scope(self, keyed: bool = False) -> Scope:
        """Until the feed has its own key, `key` is that of the feed that it reads."""
        keyed = keyed or not self._plan.sources
        return reading_scope(self._plan.shape, self._extensions.functions, keyed=keyed)

    def _check(
        self,
        text: str,
        *place: str,
        keyed: bool = False,
        how: Callable[[str, Scope], Expression] = check,
    ) -> Expression | None:
        for step in self._plan.steps:
            labels = step.model.labels if step.model else ()
            self._faults += label_faults(text, step.name, labels, (*self._path, *place))
        try:
            return how(text, self._scope(keyed))
        except ExpressionError as error:
            self._faults.append(error.at((*self._path, *place)))
            return None

    def _fault(self, key: str, problem: str, remedy: str) -> None:
        self._faults.append(Fault((*self._path, key), problem, remedy))
