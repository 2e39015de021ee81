"""Moves the state of the rules stage, which has been drained."""

from collections.abc import Sequence

from agents.runtime.placement import placement
from app.repartition.states import Pieces, TaskState, set_table, table_of, with_inputs_moved
from rules.rebuilding.editions import EDITION, EDITIONS_TABLE
from rules.ruleset import RuleSet
from rules.splitting import split_state

RULES_TABLE, _ORDER_TABLE = "rules", "order"


def move_rules(before: Sequence[TaskState], count: int, rules: RuleSet) -> list[TaskState]:
    after, place = with_inputs_moved(before, count), placement(count).__getitem__
    shares = split_state(rules.plans.values(), table_of(before, RULES_TABLE), count, place)
    set_table(after, RULES_TABLE, shares)
    set_table(after, EDITIONS_TABLE, [_editions(before)] * count)
    set_table(after, _ORDER_TABLE, [{}] * count)  # It holds no pack, and knows the old count.
    return after


def _editions(states: Sequence[TaskState]) -> Pieces:
    """Partitions differ only in how much history their rebuilds had. The least goes for all."""
    pieces = [item for share in table_of(states, EDITIONS_TABLE) for item in share.items()]
    return dict(sorted(pieces, key=lambda item: EDITION.decode(item[1]).whole_from))
