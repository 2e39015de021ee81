"""Puts stored pieces back, and ends whatever an edit of the config has left without a rule."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from models.problems import Inherited
from models.shares import Changes
from rules import pieces
from rules.alerts import end_incident
from rules.lines import Lines
from rules.outbox import RuleOutputs
from rules.runners.base import Runner
from rules.state import NEVER, KeyState
from rules.tables import RuleGroup


def restore(
    stored: Mapping[bytes, bytes],
    tables: Mapping[str, RuleGroup],
    runners: Sequence[Runner],
    lines: Lines,
    outbox: RuleOutputs,
) -> Changes:
    """Gives the deletions of the pieces that nothing reads any longer."""
    by_prefix = {table.prefix: table for table in tables.values()}
    stores = {prefix: s for runner in runners for prefix, s in runner.rule_state.stores.items()}
    pages: dict[tuple[bytes, str], dict[int, bytes]] = defaultdict(dict)
    orphans: list[KeyState] = []
    stale: Changes = []
    for piece_key, piece in stored.items():
        if piece_key.startswith(pieces.KEY_PREFIX):
            table = by_prefix.get(pieces.split_key(piece_key)[0])
            orphans += _put_back(pieces.KEY_STATES.decode(piece), table)
            if table is None:
                stale.append((piece_key, None))
        elif piece_key.startswith(pieces.PAGE_PREFIX):
            prefix, number, key = pieces.split_page(piece_key)
            if prefix in stores:
                pages[prefix, key][number] = piece
            else:
                stale.append((piece_key, None))
        elif piece_key.startswith(pieces.LINE_PREFIX):
            lines.restore(pieces.LINE.decode(piece))
    for (prefix, key), its_pages in pages.items():
        stores[prefix].by_key[key] = stores[prefix].load(its_pages)

    names = {runner.plan.id for runner in runners}
    for state in sorted(orphans, key=lambda state: (state.rule, state.key)):
        reason = "rule edited" if state.rule.split()[0] in names else "rule removed"
        end_incident(state, lines.clock(state), reason, outbox)
        _hand_over_trouble(state, outbox)
    for runner in runners:
        runner.rule_state.unscheduled |= dict.fromkeys(runner.states)
        for key in sorted(runner.states):
            if _hand_over_trouble(runner.states[key], outbox):
                runner.rule_state.table.touched[key] = None
            if (alarm := runner.states[key].alarm) and alarm.open:
                alarm.open.rule = runner.plan.name
            runner.restored(runner.states[key])
        for blindness in runner.watched:
            blindness.restored()
    return stale


def _hand_over_trouble(state: KeyState, outbox: RuleOutputs) -> bool:
    """Format version 1 kept a key's built-in alert here. The health stage now resolves it."""
    alert, state.trouble, state.trouble_until = state.trouble, None, 0
    if alert:
        outbox.problems.reporter.send(Inherited(alert, None))
    return alert is not None


def _put_back(states: list[KeyState], table: RuleGroup | None) -> list[KeyState]:
    """Gives those that have no rule now."""
    orphans = []
    for state in states:
        if table and (rule_state := table.rule_states.get(state.rule)):
            state.rule = rule_state.rule  # One string for all the keys.
            state.quick_until = NEVER  # It was worked out for the rule as it then was.
            rule_state.states[state.key] = state
        else:
            orphans.append(state)
            if table:
                table.touched[state.key] = None
    return orphans
