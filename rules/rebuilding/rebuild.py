"""One pass over history, for the rules that were paused together."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from models.blocks import Block
from models.columns import Column, mapped, rows_where
from models.outputs import Alert, WindowRow
from models.packs import Pack
from models.readings import Reading, Retire
from rules.arrivals import Arrivals
from rules.engine import Engine
from rules.outbox import Forward, Output
from rules.rebuilding.handover import Handover
from rules.rebuilding.placement import unjudged_until
from rules.rebuilding.reach import (
    are_unfilled,
    inputs_whole_from,
    lack_lead_in,
    span_of,
    unfinished_since,
)
from rules.ruleset import RuleSet
from rules.saved import Saved
from rules.state import FOREVER, NEVER

_PACK_COST = 20  # In readings.


class Rebuild:
    """Takes history, then the handover, and then what has come since the edit.

    The methods that take readings are generators, which pause after every `at_once` of them.
    """

    def __init__(
        self,
        rules: RuleSet,
        handovers: Sequence[Handover],
        whole_from: int,
        *,
        owns: Callable[[str], bool],
        rows_of: Container[str],
        at_once: int,
        passes_pause: bool,
    ) -> None:
        """The history that it is given has every reading from `whole_from` on.

        With `passes_pause`, that goes on into readings which the old rules had yet to take.
        """
        self.outputs: list[Output] = []
        self.cost = 0
        # By rule and key, the newest row that history gives a rule that `latest` names.
        self.newest_rows: dict[tuple[str, str], WindowRow] = {}
        self.handovers = {each.plan.name: each for each in handovers}
        self.whole_from = dict.fromkeys(self.handovers, whole_from)
        self._rules, self._owns, self._rows_of, self._at_once = rules, owns, rows_of, at_once
        self._history_from, self._passes_pause = whole_from, passes_pause
        self._running = rules.lineage(self.handovers)
        self._plans = [rules.plans[name] for name in self._running]
        self._pages: dict[bytes, bytes] = {}
        self._engine = self._new_engine(owns)
        self._arrivals: Arrivals | None = None

    def take_regrouped(self, partition: int, written: int, pack: Pack) -> Iterator[None]:
        """Every partition's packs, from when they were not placed as the rules now need."""
        if self._arrivals is None:
            self._arrivals = Arrivals({feed for plan in self._plans for feed in plan.feeds})
            self._engine = self._new_engine(None)
        blocks = filter(None, map(self._wanted_of, pack.of_feeds().blocks))
        self.cost += _PACK_COST
        if arrived := self._arrivals.add(partition, written, Pack(list(blocks), pack.notices)):
            yield from self.take_past(Pack.of(arrived), 0)

    def end_regrouped(self) -> Iterator[None]:
        if self._arrivals is not None:
            yield from self.take_past(Pack.of(self._arrivals.flush()), 0)
            plans = {plan.id: plan for plan in self._plans}
            saved = self._saved().only(lambda id_, key: self._owns(plans[id_].partition_text(key)))
            self._engine, self._arrivals, self._pages = self._new_engine(self._owns), None, {}
            self._load(saved)

    def take_past(self, pack: Pack, lag_ms: int) -> Iterator[None]:
        self.cost += _PACK_COST + len(pack)
        for outputs in self._engine.take_in_turns(pack, self._at_once, lag_ms):
            self.outputs += filter(self._was_never_sent, outputs)
            self._note_rows(outputs)
            yield
        self._note_retirements(pack)
        self._note_pages(self._engine.tidy())

    def needs_from(self) -> int:
        """An earlier time from which history should have been read, or FOREVER."""
        needed = FOREVER
        for name, handover in self.handovers.items() if self._history_from > NEVER else ():
            runners = self._engine.runners_of(name)
            begun = min(map(unfinished_since, runners[0].states.values()), default=FOREVER)
            if (start := begun - span_of(self._rules, name)) < self._history_from:
                needed = min(needed, start)
            plan, states = handover.plan, runners[0].states.values()
            is_short = are_unfilled(plan, states) or lack_lead_in(plan, states, self._history_from)
            if is_short or handover.lacks_history(runners):
                needed = min(needed, self._history_from)
        # A row that is owed may have closed since, as a session that began before history has.
        if any(isinstance(row, WindowRow) and row.partial for row in self.outputs):
            needed = min(needed, self._history_from)
        return needed

    def hand_over(self, lacking_until: Mapping[str, int]) -> None:
        """`lacking_until` says, by rule, before when stored readings lack what it sums."""
        for name, handover in self.handovers.items():
            runners, lacking = self._engine.runners_of(name), lacking_until.get(name, NEVER)
            self.whole_from[name] = runners[0].whole_from = max(self._whole_from(name), lacking)
            for state in runners[0].states.values() if lacking > self._history_from else ():
                if windows := state.windows:
                    unread = FOREVER if handover.plan.upstream else state.time + 1
                    windows.whole_from = max(windows.whole_from, min(unread, lacking))
            if self._history_from > handover.pause.time - span_of(self._rules, name):
                handover.drop_partial_keys(runners[0])
                self._note_pages(self._engine.tidy(now=True))  # The old pages take their names.
            self._load(handover.kept_keys(runners, self._history_from))
            self._engine.take([])  # What loading has resolved, the handover tells.
            unjudged = unjudged_until(self._rules, name)
            self.outputs += handover.settle(runners, self._history_from, unjudged)
        for row in (*self.outputs, *self.newest_rows.values()):
            if isinstance(row, WindowRow) and row.start < lacking_until.get(row.rule, NEVER):
                row.partial = True
        self._engine.reconsider()

    def take(self, pack: Pack, lag_ms: int) -> Iterator[list[Output]]:
        """What has come since the edit. It gives what that makes, to be added to `outputs`."""
        for outputs in self._engine.take_in_turns(pack, self._at_once, lag_ms):
            yield [output for output in outputs if _rule_of(output) in self.handovers]
        self._note_retirements(pack)
        self._note_pages(self._engine.tidy())

    def state(self) -> Saved:
        """That of the rebuilt rules, as it is now."""
        return self._saved().of({each.plan.id for each in self.handovers.values()})

    def _new_engine(self, owns: Callable[[str], bool] | None) -> Engine:
        return Engine(
            self._rules,
            owns=owns,
            rows_of={name for name in self.handovers if name in self._rows_of},
            paused=self._rules.plans.keys() - self._running,
            whole_from={name: self._whole_from(name) for name in self._running},
        )

    def _whole_from(self, name: str) -> int:
        return inputs_whole_from(self._rules, name, self._history_from)

    def _wanted_of(self, block: Block) -> Block | None:
        """Its readings that this partition's keys rest on."""
        texts: list[Column] = []
        for plan in (plan for plan in self._plans if block.feed in plan.feeds):
            if plan.upstream and (plan.group or any(each.via for each in self._plans)):
                return block
            if any(each.name == block.feed and each.makes is Reading for each in plan.inputs):
                texts.append(mapped(plan.partition_text, plan.keys_of(block)))
        owned = (mapped(lambda text: text is not None and self._owns(text), it) for it in texts)
        return block.only(rows_where(mapped(max, *owned, [False] * len(block)))) if texts else None

    def _note_rows(self, outputs: list[Output]) -> None:
        shared = self._rules.shared.intersection(self.handovers)
        for row in outputs if shared else ():
            if isinstance(row, WindowRow) and row.rule in shared:
                known = self.newest_rows.get((row.rule, row.key))
                if not known or known.end <= row.end:
                    self.newest_rows[row.rule, row.key] = row

    def _note_retirements(self, pack: Pack) -> None:
        for order in (notice for _, notice in pack.notices if type(notice) is Retire):
            for name in self.handovers:
                if order.applies_to(self._rules.plans[name].feeds):
                    self.newest_rows.pop((name, order.key), None)

    def _was_never_sent(self, output: Output) -> bool:
        if not isinstance(output, WindowRow | Alert) or output.rule not in self.handovers:
            return False
        handover = self.handovers[output.rule]
        if self._passes_pause and handover.is_after_pause(output):
            return self._owns(handover.plan.partition_text(output.key))
        return isinstance(output, WindowRow) and handover.was_never_sent(output)

    def _saved(self) -> Saved:
        self._note_pages(self._engine.tidy(now=True))
        return Saved(self._engine.states(), self._pages, self._engine.lines.by_number)

    def _load(self, saved: Saved) -> None:
        self._engine.load(saved)
        self._pages |= saved.pages

    def _note_pages(self, changes: list[tuple[bytes, bytes | None]]) -> None:
        for name, page in changes:
            if page is None:
                self._pages.pop(name, None)
            else:
                self._pages[name] = page


def _rule_of(output: Output) -> str:
    return output.reading.feed if isinstance(output, Forward) else output.rule
