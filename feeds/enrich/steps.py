"""A feed's `enrich` steps, checked: what each one asks of its store, and what it adds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from feeds.enrich.lookups import LookupPlan, row_key
from feeds.enrich.models import ANY_ANSWER, open_model
from feeds.enrich.nearest import RECORDED
from feeds.enrich.web import url_builder
from feeds.formats import Decoder, build_decoder
from models.config.feeds import Enrichment
from models.config.formats import Decoding
from models.expressions import Expression, ExpressionError, Scope, check
from models.faults import ConfigError, Fault, KeyPath, suggest
from models.shapes import Shape

if TYPE_CHECKING:
    from feeds.inference.model import Model

_USUAL_POSITIONS = (("latitude", "longitude"), ("lat", "lon"), ("lat", "lng"), ("lat", "long"))


@dataclass(frozen=True, slots=True)
class EnrichStep:
    """One checked `enrich` step: the expressions that it searches by, and the fields it adds."""

    name: str
    config: Enrichment
    shape: Shape
    inputs: list[Expression]
    # From the inputs' values to the text that is looked up. None where they are a position.
    to_key: Callable[..., str | None] | None = None
    default: dict[str, Any] | None = None
    kept: tuple[str, ...] = ()  # Of the reference feed's fields.
    position: tuple[str, ...] = ()  # Likewise.
    decoder: Decoder | None = None  # Of a web service's answer.
    rule: str | None = None  # The window rule that its `latest` names, in place of a feed.
    model: "Model | None" = None  # Unless this process never runs the step.

    @property
    def lookup(self) -> str | None:
        return self.config.lookup or self.config.geofence


def build_step(
    name: str,
    config: Enrichment,
    path: KeyPath,
    scope: Scope,
    lookups: Mapping[str, LookupPlan],
    shapes: Mapping[str, Shape],
    row_shapes: Mapping[str, Shape],
) -> EnrichStep:
    """The lookup, feed or rule that it names must be among those given. Raises ConfigError."""
    if config.http:
        return _web_step(name, config, config.http.get_secret_value(), path, scope)
    inputs = _inputs(config, path, scope)
    if (rule := config.latest) and rule in row_shapes:
        return replace(_feed_step(name, config, path, inputs, row_shapes[rule], "rule"), rule=rule)
    if feed := config.reference_feed:
        return _feed_step(name, config, path, inputs, shapes[feed])
    lookup = lookups[config.lookup or config.geofence or ""]
    if config.geofence and not lookup.config.has_zones:
        problem = f"the lookup {lookup.name!r} has no zones"
        raise ConfigError(Fault((*path, "geofence"), problem, "load it with `geojson`"))
    if config.lookup and len(inputs) != len(lookup.keys):
        problem = f"the lookup {lookup.name!r} is keyed by {', '.join(lookup.keys)}"
        raise ConfigError(Fault((*path, "by"), problem, "give one expression for each"))
    to_key = row_key if config.lookup else None
    return EnrichStep(name, config, lookup.shape, inputs, to_key, lookup.default)


def build_model_step(
    name: str, config: Enrichment, path: KeyPath, scope: Scope, is_run: bool
) -> EnrichStep:
    """Raises ConfigError."""
    inputs = _inputs(config, path, scope)
    model = open_model(config, [each.type for each in inputs], path) if is_run else None
    return EnrichStep(name, config, model.shape if model else ANY_ANSWER, inputs, model=model)


def _inputs(config: Enrichment, path: KeyPath, scope: Scope) -> list[Expression]:
    path = (*path, "input" if config.model else "at" if config.at else "by")
    try:
        inputs = [check(text, scope) for text in config.expressions]
    except ExpressionError as error:
        raise ConfigError(error.at(path)) from None
    for each in inputs if config.at else ():
        if each.type not in ("float", "int", "any"):
            raise ConfigError(Fault(path, f"{each.text!r} is not a number", "make it a float"))
    if config.at and inputs[0].text.lower().rpartition(".")[2] in ("longitude", "lon", "lng"):
        raise ConfigError(Fault(path, "the longitude comes first", "write [latitude, longitude]"))
    return inputs


def _feed_step(
    name: str,
    config: Enrichment,
    path: KeyPath,
    inputs: list[Expression],
    theirs: Shape,
    kind: str = "feed",
) -> EnrichStep:
    for key, names in (("select", config.select), ("position", config.position)):
        if unknown := [field for field in names or () if field not in theirs]:
            problem = f"the {kind} {config.reference_feed!r} has no field {unknown[0]!r}"
            raise ConfigError(Fault((*path, key), problem, suggest(unknown[0], theirs)))
    shape = {field: theirs[field] for field in config.select or theirs}
    if config.latest:
        if len(inputs) != 1:
            problem = f"`latest` searches by the {kind}'s key, which is one value"
            raise ConfigError(Fault((*path, "by"), problem, "give one expression"))
        return EnrichStep(name, config, shape, inputs, row_key, kept=tuple(shape))
    choices = [config.position] if config.position else [config.at or (), *_USUAL_POSITIONS]
    for position in choices:
        if all(theirs.get(field) in ("float", "int", "any") for field in position):
            return EnrichStep(
                name, config, shape | RECORDED, inputs, kept=tuple(shape), position=tuple(position)
            )
    problem = f"the feed {config.nearest!r} has no numeric latitude and longitude"
    raise ConfigError(Fault((*path, "nearest"), problem, "name two such fields in `position`"))


def _web_step(name: str, config: Enrichment, url: str, path: KeyPath, scope: Scope) -> EnrichStep:
    decoder = build_decoder(Decoding(fields=config.fields), path)
    if "${" in url:  # Unset in this process: an edge, which needs only the step's shape.
        return EnrichStep(name, config, decoder.shape, [], lambda: None, decoder=decoder)
    try:
        to_url, inputs = url_builder(url, lambda text: check(text, scope))
    except ExpressionError as error:
        raise ConfigError(error.at((*path, "http"))) from None
    return EnrichStep(name, config, decoder.shape, inputs, to_url, decoder=decoder)
