"""A feed's `hold`, checked against the feeds that it derives from and the rules that read it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import TYPE_CHECKING

from feeds.formats.base import POSITIONS
from models.config import Config
from models.config.staleness import stale_after
from models.faults import Fault, suggest

if TYPE_CHECKING:
    from feeds.plans.plan import FeedPlan

_STORED = ("file", "sql")
_MEANING = {"type", "from_", "reduce", "scale", "offset"}  # Of a field's options.


@dataclass(frozen=True, slots=True)
class HoldPlan:
    """What one feed holds, and for how long."""

    # The name under which each field is stored. It changes when an edit changes what a value means.
    tags: dict[str, str]
    stale_after: int | None
    sources: list[str]  # Those whose heartbeats tell its listening time.
    stored_sources: frozenset[str]  # Those whose readings arrive long after they were taken.
    is_merged: bool


def plan_hold(config: Config, lineage: Sequence["FeedPlan"]) -> HoldPlan:
    """`lineage` is the feeds that one derives from, and then itself."""
    plan = lineage[-1]
    hold, fixed = plan.config.hold, _never_held(lineage)
    named = plan.incoming if hold is True else hold or ()
    names = [name for name in named if name in plan.incoming and name not in fixed]
    sources = {source for each in lineage for source in each.sources}
    return HoldPlan(
        {name: _tag(name, lineage) for name in names},
        stale_after(config, plan.name),
        # A `kafka` source has no heartbeats that a replay could read, so its records' times count.
        sorted(source for source in sources if config.sources[source].type != "kafka"),
        frozenset(name for name in sources if config.sources[name].type in _STORED),
        any(len(each.parents) + bool(each.sources) > 1 for each in lineage),
    )


def stamp_fields(lineage: Sequence["FeedPlan"]) -> set[str]:
    """The fields that these feeds' stamps are made of, or that say where a reading was sent."""
    names = set(POSITIONS)
    for plan in lineage:
        if time := plan.decoder and plan.decoder.time:
            names.update(time.names, plan.stamp.names if plan.stamp else ())
            names.update(n for n, spec in plan.config.fields.items() if spec.from_ in time.names)
    return names


def hold_faults(lineage: Sequence["FeedPlan"]) -> Iterator[Fault]:
    plan = lineage[-1]
    assert plan.hold
    hold, path, fixed = plan.config.hold, ("feeds", plan.name, "hold"), _never_held(lineage)
    for name in hold if isinstance(hold, list) else ():
        if name in fixed:
            yield Fault(path, f"{name!r} is never held, as it is {fixed[name]}", "remove it")
        elif name not in plan.incoming:
            remedy = suggest(name, plan.incoming)
            if name in plan.config.set or name in plan.config.enrich:
                remedy = "it is worked out afterwards, so hold the fields that it rests on"
            yield Fault(path, f"the feed takes in no field {name!r}", remedy)
    if hold is True and not plan.hold.tags:
        yield Fault(path, "the feed has no field but its key and its stamp", "remove `hold`")
    key = plan.key or plan.format_key
    for name in sorted(key.names & {*plan.config.set, *plan.config.enrich} if key else ()):
        problem = f"the key rests on {name!r}, which is worked out only after `hold`"
        yield Fault(path, problem, "make the key of decoded or matched fields")
    for each in filter(lambda it: it.edge_filter, lineage):
        problem = f"the feed {plan.name} would go on holding values that a dropped message changed"
        yield Fault(("feeds", each.name, "edge_filter"), problem, "use `where` in its place")


def hold_warnings(lineage: Sequence["FeedPlan"]) -> Iterator[Fault]:
    plan = lineage[-1]
    if len(plan.parents) > 1 and not any(each.key or each.format_key for each in lineage):
        problem = "with no `key`, each topic or input is a device of its own, so nothing is joined"
        remedy = "name the device in each `match`, as in pumps/{id}/power, and add `key: id`"
        yield Fault(("feeds", plan.name, "hold"), problem, remedy, warning=True)


def _never_held(lineage: Sequence["FeedPlan"]) -> dict[str, str]:
    """Such fields, each with the reason."""
    key = lineage[-1].key or lineage[-1].format_key
    fixed = dict.fromkeys(stamp_fields(lineage), "part of the stamp, or a position")
    for plan in lineage:
        moved = {name for name, spec in plan.config.fields.items() if spec.from_}
        own = set(plan.decoder.format.unheld if plan.decoder else ()) - moved
        fixed |= dict.fromkeys(own, f"what {plan.config.format_name} says of just one reading")
    return fixed | dict.fromkeys(key.names if key else (), "part of the key")


def _tag(name: str, lineage: Sequence["FeedPlan"]) -> str:
    plan = lineage[-1]
    specs = [each.config.fields[name] for each in lineage if name in each.config.fields]
    meaning = {spec.model_dump_json(include=_MEANING, exclude_defaults=True) for spec in specs}
    meaning.update(each.config.set[name] for each in lineage[:-1] if name in each.config.set)
    text = repr((name, plan.incoming[name], sorted(meaning)))
    return blake2b(text.encode(), digest_size=4).hexdigest()
