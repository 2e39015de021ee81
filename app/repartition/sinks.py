"""Moves what a `notify` sink owes for each key. Any sink's offsets and bookmarks stay valid."""

from collections import Counter
from collections.abc import Sequence

from agents.runtime.placement import placement
from agents.sinks.notices import ESCALATIONS_TABLE, NOTICE
from agents.sinks.owed import OWED, OWED_TABLE
from agents.sinks.starting import START_TABLE, is_telling_due
from app.repartition.states import Pieces, TaskState, set_table, table_of, with_inputs_moved
from models.faults import UserError


def move_sink(stage: str, before: Sequence[TaskState], count: int) -> list[TaskState]:
    if any(map(is_telling_due, table_of(before, START_TABLE))):
        raise UserError(
            f"the {stage} stage is new, and has yet to deliver the incidents that were open when "
            "it began; let a worker do that first"
        )
    return with_inputs_moved(before, count)


def move_pager(before: Sequence[TaskState], count: int) -> list[TaskState]:
    """It has been drained, so a firing alert's notice goes where its resolution will come."""
    after, places = with_inputs_moved(before, count), placement(count)
    notices: list[Pieces] = [{} for _ in after]
    for share in table_of(before, ESCALATIONS_TABLE):
        for key, piece in share.items():
            notices[places[NOTICE.decode(piece).event.key]][key] = piece
    set_table(after, ESCALATIONS_TABLE, notices)

    missed: list[Pieces] = [{} for _ in after]
    numbers = Counter[tuple[int, str]]()
    for share in table_of(before, OWED_TABLE):
        for owed in sorted(map(OWED.decode, share.values()), key=lambda owed: owed.number):
            task = places[owed.events[0].key]
            owed.number = numbers[task, owed.target]
            numbers[task, owed.target] += 1
            missed[task][owed.key] = OWED.encode(owed)
    set_table(after, OWED_TABLE, missed)
    return after
