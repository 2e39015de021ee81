"""A feed as its source sees it: the topics that it matches, and the fields taken from them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from feeds.fields.absence import absent_in, mark_of
from feeds.fields.cells import Cells
from feeds.fields.converters import converter, field_converter
from feeds.formats import Decoder
from feeds.plans.matching import Matcher, ignorer, matcher, remembering
from feeds.plans.plan import FeedPlan
from feeds.work.steps import Mode, with_fields
from models.blocks import Block
from models.columns import Columns, mapped, rows_where, values_of

Captured = tuple[dict[str, Any], tuple[str, ...]]  # The fields, and the flags of invalid ones.


class TopicFields:
    """A feed's `match`, which picks its rows by their topics and fills fields from those."""

    def __init__(self, plan: FeedPlan, mode: Mode) -> None:
        self._plan, self._mode = plan, mode
        self._capture = capturer(plan)
        self._by_type = cache(self._remembering)

    def entrance(self, source: str) -> "Entrance":
        plan = self._plan
        assert plan.decoder
        patterns, kind = plan.config.match, self._mode.source_type(source)
        if not patterns:
            return Entrance(plan.name, None, plan.decoder, self.fill)
        is_fallback = plan.name in self._mode.unmatched
        match, ignores = matcher(patterns, kind), ignorer(patterns, kind)
        return Entrance(plan.name, match, plan.decoder, self.fill, ignores, is_fallback)

    def fill(self, block: Block, *_: object) -> Block | None:
        """The rows whose topics fit, with their captured fields."""
        if not self._plan.config.match:
            return block
        found = mapped(self._captured, block.meta["source"], block.meta["topic"])
        if not all(values_of(found)):
            fitting = block.only(rows_where(found))
            return fitting and self.fill(fitting)
        if any(flags for _, flags in values_of(found)):
            block.flags = mapped(lambda old, new: old + new[1], block.flags, found)
        for name in self._plan.captured:
            column = mapped(lambda it, old, n=name: it[0].get(n, old), found, block.field(name))
            if self._plan.marks_absence:
                absent = absent_in(block, name)
                absent = mapped(lambda it, was, n=name: was and n not in it[0], found, absent)
                with_fields(block, {mark_of(name): absent})
            with_fields(block, {name: column})
        return block

    def _captured(self, source: str, topic: str | None) -> Captured | None:
        """Where `match` is skipped, a topic that fits still fills its fields."""
        unmatched: Captured | None = ({}, ()) if self._plan.name in self._mode.unmatched else None
        return self._by_type(self._mode.source_type(source))(topic) or unmatched

    def _remembering(self, source_type: str) -> Callable[[str | None], Captured | None]:
        match = matcher(self._plan.config.match or (), source_type)

        def captured(topic: str | None) -> Captured | None:
            return None if (texts := match(topic)) is None else self._capture(texts)

        remembered = remembering(captured)
        return lambda topic: remembered(topic) or captured(topic)


class Entrance(NamedTuple):
    """What a source needs to give its messages to one feed."""

    feed: str
    match: Matcher | None
    decoder: Decoder
    # What is done to the rows once they are typed.
    finish: Callable[[Block], Block | None]
    ignores: Callable[[str | None], bool | None] = lambda topic: False
    is_fallback: bool = False  # It also takes a message whose topic fits no feed.

    def block(self, places: Sequence[int], cells: Cells, meta: Columns) -> Block | None:
        data, flags, stamps = self.decoder.type_cells(cells)
        return self.finish(Block.decoded(self.feed, places, data, meta, flags, stamps))


class Entrances:
    """The feeds that one source's messages are offered to."""

    def __init__(self, entrances: list[Entrance]) -> None:
        self.all = entrances
        self.have_match = any(entrance.match for entrance in entrances)
        self._remembered = remembering(self._fitting)

    def fitting(self, topic: str | None) -> tuple[int, ...]:
        """The numbers of those that want a message of this topic."""
        return self._fitting(topic) if (known := self._remembered(topic)) is None else known

    def ignores(self, topic: str | None) -> bool:
        """Whether a feed names it with `!`, so that it is no dead letter if none takes it."""
        return any(each.ignores(topic) for each in self.all)

    def _fitting(self, topic: str | None) -> tuple[int, ...]:
        fits = [each.match and each.match(topic) is not None for each in self.all]
        is_open = not any(fits) and not self.ignores(topic)
        return tuple(
            number
            for number, (each, its_own) in enumerate(zip(self.all, fits, strict=True))
            if its_own or not each.match or (each.is_fallback and is_open)
        )


def capturer(plan: FeedPlan) -> Callable[[Mapping[str, str]], Captured]:
    """The function types what `match` captured."""
    specs, types = plan.config.fields, plan.incoming
    converters = {
        name: field_converter(specs[name]) if name in specs else converter(type_)
        for name in plan.captured
        if isinstance(type_ := types[name], str) and type_ != "any"
    }

    def capture(texts: Mapping[str, str]) -> Captured:
        values: dict[str, Any] = dict.fromkeys(texts)
        flags: tuple[str, ...] = ()
        for name, text in texts.items():
            try:
                values[name] = converters[name](text)
            except (ValueError, ArithmeticError):
                flags += (f"invalid:{name}",)
        return values, flags

    return capture
