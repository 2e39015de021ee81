"""What an edit does to the sinks: where each goes on from, and what would be lost or doubled."""

import asyncio
from collections.abc import Iterator

from agents.sinks.plan import SinkPlan, plan_sink
from app.changes.edit import Edit, PartChange
from app.changes.sink_backlogs import Undelivered, undelivered
from app.changes.sink_facts import COLUMNS, ON_EDGE, PLACE, SERVER, START, TABLE, WHERE
from app.changes.sink_stores import StoreContents, inspect_store
from models.config.sinks import ALERTS, SqlSink
from models.faults import UserError
from models.history import Part
from models.identities import Identities
from models.sink_starts import InputId, covering, since_of

_KEEPERS = ("sql", "files")  # The types whose past `replay --replace` can fill.
_ENDS_ON_EDGES = "edges ran it, and each resolves at an mqtt or http receiver what it has fired"
_FILL = "`headwater replay --replace` fills in the past"


async def judge_sinks(edit: Edit) -> None:
    project, left = edit.project, dict[str, Undelivered]()
    shapes = project.feeds.shapes | project.rules.shapes
    for change in edit.of_kind("sink", "removed"):
        left[change.name] = await _undelivered(edit, change.before, None)
        is_edges = ON_EDGE in change.before.facts
        change.notes.append(_ENDS_ON_EDGES if is_edges else _left_behind(left[change.name]))
    inspections = []
    for change in (each for each in edit.of_kind("sink") if each.after):
        plan = plan_sink(change.name, edit.config, shapes, project.extensions, edit.identities)
        if plan.sink.runs_on_edge or (change.before and ON_EDGE in change.before.facts):
            await _judge_edge_sink(edit, change, plan)
            continue
        if change.before:
            change.notes += _notes_on_edit(change, plan)
            change.notes += _notes_on_upsert(edit, plan)
            await _judge_dropped_inputs(edit, change)
        elif edit.running:
            change.notes.append(_note_on_start(edit, change, plan))
            _judge_suspects(edit, change, plan, left)
        inspections.append(_judge_store(edit, change, plan))
    await asyncio.gather(*inspections)


async def _judge_edge_sink(edit: Edit, change: PartChange, plan: SinkPlan) -> None:
    """One that edges run, before this edit or after it."""
    if not plan.sink.runs_on_edge:
        if any(not plan.starts_now(one.kind) for one in plan.inputs.each):
            change.refusals.append(
                "it moves from the edges to the workers, who would send again all that Kafka "
                "still holds; write `start: now`"
            )
        change.notes.append(
            "it moves from the edges to the workers, starts now, and is told of the open "
            "incidents; an edge that has yet to take this edit up sends its records too"
        )
    elif change.before and ON_EDGE not in change.before.facts:
        left = await _undelivered(edit, change.before, None)
        change.notes += [
            "it moves from the workers to the edges, each of which runs it from when it takes this "
            "edit up; no edge resolves an incident that the workers have sent it",
            _left_behind(left),
        ]
    elif change.verdict != "kept":
        change.notes.append("edges run it, and each takes this up by itself")


def _left_behind(left: Undelivered) -> str:
    if not left.events:
        return "it has nothing left to deliver"
    return f"it has yet to deliver {left}, or those that pass its `where`, and now never will"


def _note_on_start(edit: Edit, change: PartChange, plan: SinkPlan) -> str:
    kinds = {one.kind for one in plan.inputs.each}
    is_back = any(part.id == change.after.id for part in _removed_earlier(edit).values())
    past = "goes on from where it was removed" if is_back else "gets all that Kafka still holds"
    now = sorted(filter(plan.starts_now, kinds))
    if not now:
        return f"it {past}"
    told = ", and is told of the open incidents" * ("alerts" in now)
    if len(now) == len(kinds):
        return f"it starts now{told}"
    return f"it starts now for {' and '.join(now)}{told}; of the rest it {past}"


def _notes_on_edit(change: PartChange, plan: SinkPlan) -> Iterator[str]:
    before, after, sink = change.before, change.after, plan.sink
    if isinstance(sink, SqlSink) and not sink.table and plan.table != plan.name and change.was:
        yield f"it keeps the table {plan.table}"
    if _differs(change, START):
        yield "it keeps its place, since `start` is only for what is new to it"
    if _differs(change, WHERE):
        yield "the new `where` holds for what it has yet to deliver"
    if isinstance(sink, SqlSink) and _refills(change):
        yield "the other database is filled from Kafka, from where its own positions end"
    elif after.type == "sql" != before.type:
        yield "its table is filled with all that Kafka still holds"
    elif _differs(change, PLACE) or before.type != after.type:
        rest = _FILL if after.type in _KEEPERS else "what was open at the old one is not told again"
        yield f"it goes on from where it is, at the new destination; {rest}"
    known = since_of(before)
    for one in plan.inputs.each:
        if covering(known, plan.id_of(one)):
            continue
        if plan.starts_now(one.kind):
            yield f"it takes {one.name} from now" + ", with its open incidents" * (
                one.kind == "alerts"
            )
        elif any(old.kind == one.kind for old in known):
            yield f"it takes {one.name} from where it is" + f"; {_FILL}" * (after.type in _KEEPERS)
        else:
            yield f"it takes {one.name} from as far back as it has not read"


def _notes_on_upsert(edit: Edit, plan: SinkPlan) -> Iterator[str]:
    columns = {"feed", "rule"}.intersection(getattr(plan.sink, "upsert", ()))
    for renamed in (it for it in edit.changes if it.was and it.kind in ("feed", "rule")):
        taken = {renamed.name, ALERTS} if renamed.kind == "rule" else {renamed.name}
        if columns and taken.intersection(plan.sink.from_):
            yield (
                f"`upsert` goes by {' and '.join(sorted(columns))}, so the rows of {renamed.was} "
                f"stay beside those of {renamed.name} until you update or delete them"
            )


async def _judge_dropped_inputs(edit: Edit, change: PartChange) -> None:
    kept = since_of(change.after)
    dropped = {one for one in since_of(change.before) if not covering(kept, one)}
    if dropped and (left := await _undelivered(edit, change.before, dropped)).events:
        change.notes.append(f"of what it no longer takes, up to {left} will never be delivered")


def _judge_suspects(
    edit: Edit, change: PartChange, plan: SinkPlan, left: dict[str, Undelivered]
) -> None:
    if plan.sink.was is not None:
        return
    starts_now = any(plan.starts_now(one.kind) for one in plan.inputs.each)
    removed = edit.of_kind("sink", "removed")
    if unknown := [old.name for old in removed if not old.before.type]:  # Of format version 1.
        change.refuse_as_unclear(unknown, "what that delivered may be delivered again")
    for old in removed:
        is_suspect = old.name in change.suspects
        is_near = is_suspect and old.before.facts[SERVER] == change.after.facts[SERVER]
        if is_near and old.before.facts[PLACE] == change.after.facts[PLACE]:
            change.refuse_as_unclear(old.name, "what that delivered is delivered again")
        elif is_near and not getattr(plan.sink, "table", None):
            loss = (
                "it starts another table"
                if isinstance(plan.sink, SqlSink)
                else "much is sent again"
            )
            change.refuse_as_unclear(old.name, loss)
        elif is_suspect and starts_now and left[old.name].events:
            change.refuse_as_unclear(old.name, f"{left[old.name]} will never be delivered")


async def _judge_store(edit: Edit, change: PartChange, plan: SinkPlan) -> None:
    """Only a sink that the edit touches is looked at, so that no other can hold the edit up."""
    is_touched = not change.before or _differs(change, PLACE) or _differs(change, COLUMNS)
    if change.after.type not in _KEEPERS or not (is_touched or edit.is_upgrade_with_edit):
        return
    try:
        holding = await inspect_store(plan)
    except UserError as error:
        place = "table" if change.after.type == "sql" else "folder"
        change.notes.append(f"its {place} could not be checked: {error}")
        return
    # With nothing running there is nothing to protect, and the sink waits until it is mended.
    (change.refusals if edit.running else change.notes).extend(holding.obstacles)
    if not change.refusals and holding.has_records and not getattr(plan.sink, "upsert", None):
        change.refusals += _doubling(edit, change, plan, holding)


def _doubling(
    edit: Edit, change: PartChange, plan: SinkPlan, holding: StoreContents
) -> Iterator[str]:
    if change.before:
        if _refills(change) and not holding.has_positions:
            yield (
                f"{plan.table} has rows in the other database, but that has no positions for it, "
                "so they would be written again; copy the table headwater_positions there too, "
                f"or empty {plan.table}"
            )
        return
    from_start = {plan.id_of(it): it for it in plan.inputs.each if not plan.starts_now(it.kind)}
    gone = {it.name: it.before for it in edit.of_kind("sink", "removed")}
    for name, old in (_removed_earlier(edit) | gone).items():
        if old.id == change.after.id or old.facts.get(PLACE) != change.after.facts[PLACE]:
            continue
        shares_input = any(covering(since_of(old), one) for one in from_start)
        shares_input |= any(covering(from_start, one) for one in since_of(old))
        is_meant = plan.sink.was is False and old.facts[WHERE] != change.after.facts[WHERE]
        if shares_input and not is_meant:
            yield (
                f"the sink {name} has written the same records there, and they would be doubled; "
                f"write `was: {name}` to go on from where that stopped, or `start: now`, "
                "or give it an empty place"
            )


def _refills(change: PartChange) -> bool:
    """A `sql` sink takes its table in another database for a backup, which has lost rows."""
    before, after = change.before, change.after
    is_same_table = before.type == after.type == "sql" and not _differs(change, TABLE)
    return is_same_table and _differs(change, SERVER)


def _differs(change: PartChange, fact: str) -> bool:
    return bool(change.before.facts.get(fact) != change.after.facts[fact])


def _removed_earlier(edit: Edit) -> dict[str, Part]:
    return edit.running.removed.sink if edit.running and edit.running.removed else {}


async def _undelivered(edit: Edit, part: Part, only: set[InputId] | None) -> Undelivered:
    assert edit.running
    if ON_EDGE in part.facts:
        return Undelivered()
    inputs = only or set(since_of(part)) or None
    return await undelivered(edit.config, Identities(edit.running.parts), part.id, inputs)
