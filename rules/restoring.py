"""Puts stored state into runners, and ends whatever an edit has left without a rule."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from models.problems import Inherited
from rules import pieces
from rules.alerts import end_incident
from rules.lines import Lines
from rules.outbox import RuleOutputs
from rules.runners.base import Runner
from rules.saved import Saved
from rules.state import NEVER, KeyState
from rules.tables import RuleGroup


class Restored(NamedTuple):
    """What no runner took of the stored pieces."""

    stale: list[bytes]  # The pieces that nothing reads any longer.
    paused: Saved  # The state of the paused rules, which stays stored as it is.


def restore(
    stored: Mapping[bytes, bytes],
    tables: dict[str, RuleGroup],
    runners: Sequence[Runner],
    paused: Container[str],
    lines: Lines,
    outbox: RuleOutputs,
    renamed: Mapping[str, str],
) -> Restored:
    """`paused` has the ids of rules. It adds to `tables` those that only stored keys have.

    `renamed` has today's name for each former name of a feed or rule.
    """
    running = {(each.rule_state.table.name, each.rule_state.rule) for each in runners}
    stores = {prefix for runner in runners for prefix in runner.rule_state.stores}
    own, left, orphans = Saved(), Restored([], Saved()), list[KeyState]()
    for name, piece in stored.items():
        if name.startswith(pieces.KEY_PREFIX):
            if (table := tables.get(table_name := pieces.table_of(name))) is None:
                table = tables[table_name] = RuleGroup(table_name)
            for state in pieces.KEY_STATES.decode(piece):
                if renamed and state.context:
                    state.context = {renamed.get(n, n): it for n, it in state.context.items()}
                if (table_name, state.rule) in running:
                    own.states.append(state)
                elif pieces.rule_id(state.rule) in paused:
                    table.rule_state(state.rule).states[state.key] = state
                    left.paused.states.append(state)
                else:
                    orphans.append(state)
                    table.touched[state.key] = None
        elif name.startswith(pieces.PAGE_PREFIX):
            if pieces.split_page(name)[0] in stores:
                own.pages[name] = piece
            elif pieces.page_owner(name)[0] in paused:
                left.paused.pages[name] = piece
            else:
                left.stale.append(name)
        elif name.startswith(pieces.LINE_PREFIX):
            lines.restore(pieces.LINE.decode(piece))

    ids = {runner.plan.id for runner in runners}
    for state in sorted(orphans, key=lambda state: (state.rule, state.key)):
        reason = "rule edited" if pieces.rule_id(state.rule) in ids else "rule removed"
        end_incident(state, lines.clock(state), reason, outbox)
        _hand_over_trouble(state, outbox)
    load(own, runners, outbox)
    return left


def load(saved: Saved, runners: Iterable[Runner], outbox: RuleOutputs) -> None:
    """Each state must be one of these runners', and count by their lines."""
    by_name = {runner.rule_state.rule: runner for runner in runners}
    stores = {p: s for runner in by_name.values() for p, s in runner.rule_state.stores.items()}
    pages: dict[tuple[bytes, str], dict[int, bytes]] = defaultdict(dict)
    for name, page in saved.pages.items():
        prefix, number, key = pieces.split_page(name)
        if prefix in stores:
            pages[prefix, key][number] = page
    for (prefix, key), its_pages in pages.items():
        stores[prefix].by_key[key] = stores[prefix].load(its_pages)

    keys: dict[str, list[str]] = defaultdict(list)
    for state in saved.states:
        rule_state = by_name[state.rule].rule_state
        state.rule = rule_state.rule  # One string for all the keys.
        state.quick_until = NEVER  # It was worked out for the rule as it then was.
        rule_state.states[state.key] = state
        keys[state.rule].append(state.key)
    for rule, runner in by_name.items():
        runner.rule_state.unscheduled |= dict.fromkeys(keys[rule])
        for state in map(runner.states.__getitem__, sorted(keys[rule])):
            if _hand_over_trouble(state, outbox):
                runner.rule_state.table.touched[state.key] = None
            if state.alarm and state.alarm.open:
                state.alarm.open.rule = runner.plan.name
            runner.restored(state)
        for blindness in runner.watched:
            blindness.restored()


def _hand_over_trouble(state: KeyState, outbox: RuleOutputs) -> bool:
    """Format version 1 kept a key's built-in alert here. The health stage now resolves it."""
    alert, state.trouble, state.trouble_until = state.trouble, None, 0
    if alert:
        outbox.problems.reporter.send(Inherited(alert, None))
    return alert is not None
