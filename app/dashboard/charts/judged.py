"""What a rule's conditions were given for one key, as one block.

Its `meta` also has a column for each name of the rule's context, such as `prev`, a window's values
or a pattern's steps, which is where compiled expressions look for those.
"""

import asyncio
from bisect import bisect_left, bisect_right
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, compress, count
from operator import attrgetter, itemgetter
from typing import Any

from app.dashboard.store.index import Period
from app.dashboard.views.history import History, Hit
from models.blocks import ENVELOPE, Block
from models.columns import Column, Constant, LazyColumns, Selection, joined
from models.outputs import WindowRow, from_json
from models.packs import Pack
from models.readings import NO_META, Reading
from models.times import DAY_MS, to_datetime
from rules.engine import Engine
from rules.inputs import joined_shape, output_as_reading
from rules.plan import RulePlan
from rules.rebuilding.reach import lead_in
from rules.ruleset import RuleSet
from rules.runners.memory import Memory
from rules.state import KeyState

_LEADS_MS = (60_000, 3_600_000, DAY_MS, 8 * DAY_MS, 400 * DAY_MS)  # To find earlier readings in.


class RuleInputs:
    """Reads what one key gave a rule, and works out again what was not stored."""

    def __init__(self, history: History, rules: RuleSet, key: str) -> None:
        self._history, self._rules, self._key = history, rules, key

    async def judged(self, plan: RulePlan, period: Period) -> Block | None:
        """It may begin before the period."""
        if not (window := plan.rule.window):
            return _remembering(plan, await self._seen(plan, period))
        with_prev = _earlier(period, max(window.reach, 60_000))
        if not (rows := await self._rows(plan, with_prev)):
            return None
        ends = list(map(attrgetter("end"), rows))
        lasts = _table(plan, [(0, _blank(self._key), 0)] * len(rows))
        if plan.keeps_last:
            seen = await self._seen(plan, Period(rows[0].start, ends[-1] + 1), 1)
            find = bisect_right if window.sliding or window.last else bisect_left
            if readings := _remembering(plan, seen):
                times = list(readings.times)
                lasts = _selected(readings, [max(0, find(times, end) - 1) for end in ends])

        def column(name: str) -> Column:
            if name in ("start", "end"):
                return [to_datetime(getattr(row, name)) for row in rows]
            values = list(map(attrgetter("values"), rows))
            return [None, *values[:-1]] if name == "prev" else [it.get(name) for it in values]

        names = ["prev", "start", "end", *plan.summaries.calculation.shape]
        return with_columns(replace(lasts, times=ends), LazyColumns(names, column))

    async def _rows(self, plan: RulePlan, period: Period) -> list[WindowRow]:
        """In their last revisions. They are made again by the engine where Kafka has none."""
        assert plan.rule.window
        if self._rules.publishes_rows(plan.name):
            chunks = self._history.rows(plan.name, self._key, period)
            stored = [hit[1] async for hits in chunks for hit in hits]
            return await asyncio.to_thread(_last_revisions, stored)
        period = _earlier(period, plan.rule.window.reach + lead_in(plan))
        hits = await self._inputs(plan, period, plan.rule.window.last or 0)
        return await asyncio.to_thread(self._run, plan, hits) if hits else []

    def _run(self, plan: RulePlan, hits: list[Hit]) -> list[WindowRow]:
        others = self._rules.plans.keys() - {plan.name}
        engine = Engine(self._rules, owns=bool, rows_of={plan.name}, paused=others)
        table, blocks = _table(plan, hits), []
        for each in plan.inputs:
            group = plan.group if each.makes is Reading else plan.forwarded_as(each.makes)
            if rows := list(compress(count(), map(each.name.__eq__, table.meta["feed"]))):
                blocks.append(replace(_selected(table, rows), feed=each.name, group=group))
        return [row for row in engine.take(Pack(blocks)) if isinstance(row, WindowRow)]

    async def _seen(self, plan: RulePlan, period: Period, earlier: int = 0) -> list[Hit]:
        """Without those that `where` or the rule's hours hid."""
        hits = await self._inputs(plan, period, max(earlier, plan.looks_back))
        return await asyncio.to_thread(_unhidden, plan, self._key, hits)

    async def _inputs(self, plan: RulePlan, period: Period, earlier: int) -> list[Hit]:
        """Those of the period and, from each input, at least so many from before it."""
        found: list[Hit] = []
        for name, makes in ((each.name, each.makes) for each in plan.inputs):
            hits, start = await self._input(plan, name, makes, period), period.start
            wanted = len(hits) + earlier
            for lead in _LEADS_MS:
                if len(hits) < wanted and start > Period().start:
                    before = Period(_earlier(period, lead).start, start)
                    hits, start = await self._input(plan, name, makes, before) + hits, before.start
            found += hits
        return sorted(found, key=itemgetter(0)) if plan.inputs[1:] else found

    async def _input(self, plan: RulePlan, name: str, makes: type, period: Period) -> list[Hit]:
        if makes is Reading:
            # Copies for `via` lie in one partition, among the whole fleet's.
            chunks = self._history.readings([name], self._key, period, plan.rule.by)
            return list(chain.from_iterable([hits async for hits in chunks]))
        if makes is not WindowRow or plan.rule.by:
            return []
        rows = await self._rows(self._rules.plans[name], _earlier(period, 1))
        readings = [
            output_as_reading(it, NO_META) for it in rows if period[0] <= it.end < period[1]
        ]
        blocks = Pack.of(readings).blocks
        hits = ((time, block, row) for block in blocks for row, time in enumerate(block.times))
        return sorted(hits, key=itemgetter(0))


def with_steps(plan: RulePlan, judged: Block, steps: Mapping[str, Any], span: Period) -> Block:
    """With what one match's steps had taken, from when each could be read until the match ended."""
    times, columns = list(judged.times), {}
    first, stop = (bisect_left(times, time) for time in span)
    records = _records(plan, _selected(judged, range(first, stop))) if stop > first else []
    candidates = enumerate(records, first)
    for step in (step for step in plan.rule.pattern or () if step.step):
        taken: list[tuple[int, dict[str, Any]]] = []
        for data in steps.get(step.step or "", ()):
            same = {(k, v) for k, v in data.items() if type(v) in (int, float, bool)}
            for row, record in candidates:
                if all(record.get(name, value) == value for name, value in same):
                    taken.append((row, record | {"meta": {"time": to_datetime(times[row])}}))
                    break
        column: list[Any] = [None] * len(times)
        for row, record in taken if f"{step.step}." in (step.when or "") else taken[-1:]:
            column[row + 1 : stop] = [record] * (stop - row - 1)
        columns[step.step or ""] = column
    return with_columns(judged, columns)


def with_columns(block: Block, context: Mapping[str, Column]) -> Block:
    return replace(block, meta=ChainMap(context, block.meta))  # type: ignore[arg-type]


def _unhidden(plan: RulePlan, key: str, hits: list[Hit]) -> list[Hit]:
    if hours := plan.taking_hours:
        hits = [hit for hit in hits if hours.active(hit[0])]
    if plan.where_looks_back:
        memory, state, seen = Memory(plan), KeyState(plan.name, key, 0), []
        for hit in hits:
            if memory.sees(state, reading := hit[1].reading(hit[2])):
                memory.remember(state, memory.recall(state, reading))
                seen.append(hit)
        return seen
    if where := plan.where:
        truths = {it: list(where.column(it)) for it in set(map(itemgetter(1), hits))}
        return [hit for hit in hits if truths[hit[1]][hit[2]]]
    return hits


def _remembering(plan: RulePlan, hits: list[Hit]) -> Block | None:
    """With `prev`, and with several feeds each one's last reading."""
    if not hits:
        return None
    table = _table(plan, hits)

    def column(name: str) -> Column:
        records = _records(plan, table)
        if name == "prev":
            return [None, *records[:-1]]
        pairs = zip(records, table.meta["feed"], strict=True)
        own: list[Any] = [record if feed == name else None for record, feed in pairs]
        return list(accumulate(own, lambda last, it: last if it is None else it))

    return with_columns(table, LazyColumns(["prev", *plan.rule.from_], column))


def _records(plan: RulePlan, block: Block) -> list[dict[str, Any]]:
    """Only of the fields that the rule names."""
    named = {name: block.data[name] for name in block.data if name in plan.read}
    return replace(block, data=named).records()


def _table(plan: RulePlan, hits: Sequence[Hit]) -> Block:
    """The rows of many blocks as one. A column is put together when it is first read."""
    blocks = list(dict.fromkeys(map(itemgetter(1), hits)))
    firsts = dict(zip(blocks, accumulate(map(len, blocks), initial=0), strict=False))
    select = Selection([firsts[block] + row for _, block, row in hits])

    def merged(column_of: Callable[[Block], Column]) -> Column:
        return select(joined(list(map(column_of, blocks))))

    def of_envelope(name: str) -> Column:
        return merged(lambda it: Constant(it.feed, len(it)) if name == "feed" else it.meta[name])

    keys = Constant(blocks[0].keys[0], len(hits))
    return Block(
        *(blocks[0].feed, range(len(hits)), keys, list(map(itemgetter(0), hits))),
        LazyColumns(joined_shape(plan.inputs), lambda name: merged(lambda it: it.field(name))),
        LazyColumns([*ENVELOPE, "feed"], of_envelope),
        *(merged(attrgetter("flags")), merged(attrgetter("stamps")), None),
        merged(attrgetter("devices")),
    )


def _selected(block: Block, rows: Sequence[int]) -> Block:
    """Unlike `Block.only`, it takes a row any number of times, and no column until it is read."""
    select = Selection(rows)
    parts = ("places", "keys", "times", "flags", "stamps", "devices")
    own: dict[str, Any] = {part: select(getattr(block, part)) for part in parts}
    return replace(
        block,
        data=LazyColumns(block.data, lambda name: select(block.data[name])),
        meta=LazyColumns(block.meta, lambda name: select(block.meta[name])),
        **own,
    )


def _earlier(period: Period, by: int) -> Period:
    return Period(max(period.start - by, Period().start), period.end)


def _blank(key: str) -> Block:
    return Block.of([Reading("", key, 0, {}, NO_META)], [0])


def _last_revisions(stored: list[bytes]) -> list[WindowRow]:
    """By their ends. A session's end moves from one revision to the next."""
    rows = (it for it in map(from_json, stored) if isinstance(it, WindowRow))
    by_id = {row.id: row for row in sorted(rows, key=attrgetter("revision"))}
    return sorted(by_id.values(), key=attrgetter("end"))
