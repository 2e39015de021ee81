"""Adds to an explanation the readings that it rests on, and where they came from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from app.analysis.explain.conditions import SeenReading
from app.analysis.explain.explanation import ExplainedStep, Explanation
from app.analysis.explain.tracer import RuleTracer
from app.project import Project
from models.outputs import plain, public
from models.readings import Reading
from models.times import format_time
from rules.inputs import joined_shape
from rules.plan import RulePlan

MOST_SHOWN = 100


def exhibit(
    explanation: Explanation,
    tracer: RuleTracer,
    seen: Sequence[SeenReading],
    roles: Mapping[int, str],
) -> None:
    """`roles` are by the reading's number. Those with one are shown before any without."""
    ranked = sorted(seen, key=lambda s: (s.taken.number not in roles, -s.taken.number))
    shown = sorted(ranked[:MOST_SHOWN], key=lambda s: s.taken.number)
    explanation.readings = [_shown(tracer, each, roles.get(each.taken.number)) for each in shown]
    explanation.fields = list(_fields_read(tracer.plan))
    explanation.readings_left_out = len(seen) - len(shown)
    explanation.edges = sorted({each.reading.meta.edge for each in seen} - {""})
    decisive = [s for s in shown if roles.get(s.taken.number) not in (None, "before", "resolved")]
    latest = {each.reading.feed: each.reading for each in decisive or shown}
    explanation.enrichment = [
        found for reading in latest.values() for found in _enrichment(tracer.project, reading)
    ]


def _fields_read(plan: RulePlan) -> Iterator[str]:
    """Also through `prev`, a step or a feed's name, and in a window's aggregates."""
    read = [f".{path}." for path in plan.paths]
    for name, type_ in joined_shape(plan.inputs).items():
        members = [f"{name}.{member}" for member in type_] if isinstance(type_, dict) else []
        if named := [it for it in members if any(f".{it}." in path for path in read)]:
            yield from named
        elif any(f".{name}." in path for path in read if not path.startswith(".meta.")):
            yield from members or [name]


def _shown(tracer: RuleTracer, seen: SeenReading, role: str | None) -> dict[str, Any]:
    reading, meta = seen.taken.reading, seen.taken.reading.meta
    shown = public(reading) | {
        "key": reading.device or reading.key,
        "role": "late" if seen.taken.late else "hidden by where" if seen.hidden else role,
        "partition": seen.taken.partition,
        "offset": seen.taken.offset,
        "edge": meta.edge or None,
        "source": meta.source or None,
        "received": format_time(meta.received),
    }
    if reading.feed in tracer.project.config.feeds:
        shown["raw"] = {"partition": meta.partition, "offset": meta.offset, "index": meta.index}
    return shown


def _enrichment(project: Project, reading: Reading) -> Iterator[ExplainedStep]:
    if reading.feed not in project.feeds.plans:
        return
    above, _ = project.feeds.lineage(reading.feed)
    for feed in (name for name in project.feeds.plans if name in above):
        for name, step in project.config.feeds[feed].enrich.items():
            if name in reading.data:
                # A web service's URL may hold a secret.
                source = step.lookup or step.geofence or step.reference_feed
                value = plain(reading.data[name])
                yield ExplainedStep(name, step.kind, source, format_time(reading.time), value)
