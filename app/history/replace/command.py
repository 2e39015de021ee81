"""Checks a request to replace a stretch, and puts together what carries it out."""

import secrets
from contextlib import ExitStack, closing

from agents.sinks.check import check_sinks
from agents.sinks.plan import SinkPlan, plan_sink
from agents.sinks.replaced import Stretch
from app.history.identified import identified
from app.history.ranges import Earliest, Offsets, Passage
from app.history.replace.folder import open_folder_target
from app.history.replace.marks import Marks
from app.history.replace.neighbours import foreign_columns, share_a_place
from app.history.replace.replacer import Replacer
from app.history.replace.table import open_sql_target
from app.history.replace.target import Job, Tally, Target
from app.output.progress import Progress
from app.project import Project
from models.config.sinks import FilesSink, SqlSink
from models.faults import ConfigError, UserError, suggest
from models.system_feed import SYSTEM
from models.times import parse_time

_BEFORE_ANY, _AFTER_ANY = parse_time("0001-01-02"), parse_time("9999-12-30")


async def replace_stretch(
    project: Project, name: str, passage: Passage, progress: Progress
) -> Tally:
    _plans(project, name)  # Its faults are told without asking Kafka.
    [project], _ = await identified(project)
    plans = _plans(project, name)
    plan = plans[name]
    neighbours = [each for each in plans.values() if share_a_place(plan, each)]
    stretch = _stretch(project, plan, passage, progress)
    with ExitStack() as stack:
        marks = stack.enter_context(closing(Marks()))
        job = Job(secrets.token_hex(6), plan, stretch, marks, foreign_columns(plan, neighbours))
        target: Target
        if isinstance(plan.sink, FilesSink):
            target = stack.enter_context(open_folder_target(job, plan.sink, progress))
        else:
            assert isinstance(plan.sink, SqlSink)
            target = stack.enter_context(open_sql_target(job, plan.sink))
        return await Replacer(project, job, target, neighbours, passage.from_raw, progress).run()


def _plans(project: Project, name: str) -> dict[str, SinkPlan]:
    """Of every sink that keeps its records."""
    config, shapes = project.config, project.feeds.shapes | project.rules.shapes
    keeping = [n for n, sink in config.sinks.items() if isinstance(sink, SqlSink | FilesSink)]
    if name not in config.sinks:
        raise UserError(f"there is no sink {name!r}; {suggest(name, keeping)}")
    if name not in keeping:
        raise UserError(f"{name!r} cannot take back what it sent; name a `sql` or `files` sink")
    faults = [*project.loaded.unset, *check_sinks(config, shapes, project.extensions)]
    if own := [fault for fault in faults if fault.path[:2] == ("sinks", name)]:
        raise ConfigError(*map(project.loaded.document.locate, own))
    sound = (each for each in keeping if all(it.path[:2] != ("sinks", each) for it in faults))
    return {
        each: plan_sink(each, config, shapes, project.extensions, project.rules.identities)
        for each in sound
    }


def _stretch(project: Project, plan: SinkPlan, passage: Passage, progress: Progress) -> Stretch:
    start, end = passage.span.start, passage.span.end
    if start is None or isinstance(start, Offsets) or isinstance(end, Offsets | Earliest):
        raise UserError(
            "--replace takes a stretch of the records' own times; give it like "
            "--from 2026-01-30 --to 2026-01-31, or all of it with --from start"
        )
    inputs, closed = set(), set()
    for one in plan.inputs.each:
        if one.kind == "alerts":
            progress.note("alerts are a record of what was sent, and are left as they are")
        elif one.name == SYSTEM and passage.from_raw:
            progress.note("`system` readings are not decoded, and are left as they are")
        else:
            inputs.add(id_ := plan.owner.inputs[one.name])
            window = project.config.rules[one.name].window if one.kind == "rows" else None
            closed |= {id_} if window and (window.sliding or window.last) else set()
    if not inputs:
        raise UserError(f"{plan.name!r} takes nothing that can be replaced; name another sink")
    if start == end:
        raise UserError("the stretch is empty, since it stops before --to; make that later")
    first, last = _BEFORE_ANY if isinstance(start, Earliest) else start, end or _AFTER_ANY
    return Stretch(first, last, frozenset(inputs), frozenset(closed))
