"""The steps of a feed's work on a block: `hold`, `enrich`, `set`, `key`, `where` and so on."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from math import inf
from typing import Any

from feeds.enrich.references import References
from feeds.enrich.steps import EnrichStep
from feeds.enrich.web import WebRequest
from feeds.feedset import FeedSet
from feeds.fields.absence import final_marks, mark_computed
from feeds.fields.local_time import second_pass_test
from feeds.fields.typers import flagged
from feeds.memory.key_memory import PREVIOUS, KeyMemory, PreviousReading
from feeds.memory.unique import digest
from feeds.plans.hold_plan import stamp_fields
from feeds.plans.plan import FeedPlan
from feeds.work.hold import HoldStep
from feeds.work.scoring import model_step
from feeds.work.steps import Failure, FeedStep, Mode, StepOutput, with_fields
from models.blocks import Block
from models.columns import Column, Constant, common_form, distinct, mapped, rows_where, values_of
from models.expressions import Expression, key_text
from models.readings import UNASKED
from models.sphere import is_position

MAX_KEY_LENGTH = 1024


def work_steps(
    plan: FeedPlan, feedset: FeedSet, references: References, mode: Mode
) -> Iterator[FeedStep]:
    key = plan.key or plan.format_key
    to_all = bool(plan.key or not plan.parents)
    keying = FeedStep(partial(_give_keys, key, to_all), [key]) if key else None
    is_first_time = plan.name in mode.emitting or not mode.repeating
    if plan.hold:
        hold = HoldStep(plan.id, plan.hold, feedset.identities, is_first_time)
        yield FeedStep(partial(_hold, hold, keying), keying.inputs if keying else ())
    yield from field_steps(plan, plan.steps, plan.computed, references, mode)
    if keying:
        yield keying
    if plan.name in mode.emitting:
        yield FeedStep(_count_flags)
    if plan.where:
        yield FeedStep(lambda block, out, verdicts: out.keep(block, verdicts), [plan.where])
    if plan.unique and is_first_time and not mode.rehearsing:
        yield FeedStep(_Unique(plan, feedset).drop_repeats, plan.unique_values)
    yield FeedStep(partial(_select, plan))


def field_steps(
    plan: FeedPlan,
    enrichments: Iterable[EnrichStep],
    computed: Mapping[str, Expression],
    references: References,
    mode: Mode,
) -> Iterator[FeedStep]:
    for step in enrichments:
        if step.config.model:
            yield model_step(plan.name, step, plan.name in mode.emitting)
        else:
            yield FeedStep(partial(_enrich, plan.name, step, references, mode), step.inputs)
        if plan.marks_absence:
            yield FeedStep(
                partial(_mark, step.name, {n for each in step.inputs for n in each.names})
            )
    for name, expression in computed.items():
        yield FeedStep(partial(_set, name), [expression])
        if plan.marks_absence:
            yield FeedStep(partial(_mark, name, expression.names))


def twin_steps(plan: FeedPlan, mode: Mode) -> Iterator[FeedStep]:
    """For a format that sends one event in two forms."""
    twins = plan.decoder and plan.decoder.format.twins
    if not twins or mode.rehearsing or mode.repeating:
        return

    def drop_twins(block: Block, out: StepOutput) -> Block | None:
        events = map(list, zip(*map(block.field, twins.fields), strict=True))
        rows = zip(events, block.field(twins.mark), block.times, strict=True)
        is_twin = partial(out.seen.is_twin, plan.id)
        return out.keep(block, [not is_twin(e, m is None, t, twins.within) for e, m, t in rows])

    yield FeedStep(drop_twins)


def _enrich(
    feed: str,
    step: EnrichStep,
    references: References,
    mode: Mode,
    block: Block,
    out: StepOutput,
    *inputs: Column,
) -> Block | None:
    asked = inputs
    if step.to_key:
        short = [each.shortened(column) for each, column in zip(step.inputs, inputs, strict=True)]
        to_key = key_text if len(inputs) == 1 and not step.config.http else step.to_key
        asked = (mapped(to_key, *short) if short else Constant(step.to_key(), len(block)),)
    if mode.rehearsing and step.config.http:
        lacks = references.answers[feed, step.name].lacks
        urls = {url for (url,) in distinct(asked[0]) if url and lacks(url, out.now)}
        out.requests.update(WebRequest(feed, step.name, url) for url in urls)
        rows = [row for row, url in enumerate(asked[0]) if url not in urls]
        if not (answered := block.only(rows)):
            return None
        block, asked = answered, ([asked[0][row] for row in rows],)
    found = references.find((feed, step.name), block, asked, out.additions)
    if None in values_of(found):
        could_ask = (lambda by: by is not None) if step.to_key else is_position
        missing = rows_where(mapped(lambda value: value is None, found))
        unasked = [row for row in missing if not could_ask(*(each[row] for each in asked))]
        block.flags = flagged(block.flags, missing, f"missing:{step.name}")
        block.flags = flagged(block.flags, unasked, UNASKED + step.name)
        if step.default is not None:
            found = mapped(lambda value: step.default if value is None else value, found)
    return with_fields(block, {step.name: found})


def _set(name: str, block: Block, out: StepOutput, values: Column) -> Block:
    return with_fields(block, {name: values})


def _mark(name: str, inputs: Collection[str], block: Block, out: StepOutput) -> Block:
    return with_fields(block, mark_computed(block, name, inputs))


def _hold(
    hold: HoldStep, keying: FeedStep | None, block: Block, out: StepOutput, *key_values: Column
) -> Block | None:
    """The block keeps its keys for now, since until its own step `key` is that of its input."""
    if not keying:
        return hold.fill(block, out, block.keys)
    if not (keyed := keying.apply(block.copy(), out, *key_values)):
        return None
    places = set(keyed.places)
    usable = block.only([row for row, place in enumerate(block.places) if place in places])
    return usable and hold.fill(usable, out, keyed.keys)


def _give_keys(
    key: Expression, to_all: bool, block: Block, out: StepOutput, values: Column
) -> Block | None:
    """A format's key is not for the readings that came from another feed, with a key of theirs."""
    keys = mapped(key_text, key.shortened(values))
    block.keys = keys if to_all else mapped(lambda old, new: old or new, block.keys, keys)
    found = values_of(block.keys)
    if all(found) and max(map(len, found)) <= MAX_KEY_LENGTH:
        return block
    is_usable = [bool(each) and len(each) <= MAX_KEY_LENGTH for each in block.keys]
    none = f"the reading has no key: `{key.text}` has no value"
    too_long = f"the reading's key, `{key.text}`, is over {MAX_KEY_LENGTH:,} characters long"
    for place, each, usable in zip(block.places, block.keys, is_usable, strict=True):
        if not usable:
            out.failures.append(Failure(place, block.feed, too_long if each else none))
    return block.only(rows_where(is_usable))


def _count_flags(block: Block, out: StepOutput) -> Block:
    columns = (
        Constant(block.feed, len(block)),
        block.meta["edge"],
        block.meta["source"],
        block.flags,
    )
    if isinstance(common_form(columns), Constant):
        out.flag_counts[tuple(column[0] for column in columns)] += len(block)
    else:
        out.flag_counts.update(zip(*columns, strict=True))
    return block


def _select(plan: FeedPlan, block: Block, out: StepOutput) -> Block:
    absent = final_marks(block, plan.shape) if plan.marks_absence else {}
    block.data = {name: block.data[name] for name in plan.shape} | absent
    return block


class _Unique:
    """Drops the readings whose `unique` values have come before."""

    def __init__(self, plan: FeedPlan, feedset: FeedSet) -> None:
        self._plan = plan
        time = (decoder := feedset.entrance(plan.name).decoder) and decoder.time
        stamps = stamp_fields(feedset.ancestry(plan.name))
        self._unstamped = [name for name in plan.incoming if name not in stamps]
        self._is_second_pass = None
        if time and time.zone and any(each.names & set(time.names) for each in plan.unique_values):
            self._is_second_pass = second_pass_test(time.zone)

    def drop_repeats(self, block: Block, out: StepOutput, *columns: Column) -> Block | None:
        plan, unique = self._plan, self._plan.unique
        assert unique
        others = self._unstamped if unique.consecutive else list(plan.incoming)
        columns = columns or (block.keys, *map(block.field, others))
        rows: list[list[Any]] = list(map(list, zip(*columns, strict=True)))
        for row, values in enumerate(rows):
            # Two readings that both lack a serial number are not the same for that.
            if plan.config.unique and None in values:
                values += [block.keys[row], *(block.data[name][row] for name in others)]
            # As text, the stamps of the hour that autumn repeats are the same in both passes.
            if self._is_second_pass and self._is_second_pass(block.times[row]):
                values.append("again")
        digests = list(map(digest, rows))  # Before any is remembered, as this could fail.
        if unique.consecutive:
            meta, is_new = block.meta, partial(self._follows_another, out.seen.keys)
            lines = block.keys, digests, block.times, meta["edge"], meta["received"]
            return out.keep(block, list(map(is_new, *lines)))
        repeats = partial(out.seen.repeats, plan.id, unique.within, unique.remember)
        return out.keep(block, [not it for it in map(repeats, digests, block.times)])

    def _follows_another(
        self, memory: KeyMemory, key: str, digest: int, time: int, edge: str, received: int
    ) -> bool:
        """Whether a reading differs from its key's last, or is too long after it."""
        feed, unique = self._plan.id, self._plan.unique
        assert unique
        last = memory.get(PREVIOUS, feed, name := f"{edge}/{key}")
        if last and last.digest == digest and abs(time - last.time) <= (unique.within or inf):
            return False
        memory.put(PREVIOUS, feed, name, PreviousReading(digest, time, received))
        return True
