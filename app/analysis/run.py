"""What `eval` and `test` share: several inputs, merged and put through the one engine."""

import heapq
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from app.project import Project
from feeds.enrich.lookups import LookupTable
from feeds.feedset import FeedSet
from feeds.router import Routed
from models.blocks import Block
from models.columns import Column, Rows, rows_by_value, values_of
from models.outputs import Dead, Output
from models.packs import Pack
from models.readings import UNSTAMPED, Expect, Item, Reading
from rules.engine import Engine, Forward
from rules.journal import ProblemTimeline

_PACK_SIZE = 5000
_ROWS_PER_INPUT = 250  # In a merged pack. Where inputs take turns, each needs a block in it.
_AT_ONCE = float("-inf")


class FeedInput(NamedTuple):
    """The readings and dead letters that one input gives through one feed."""

    feed: str
    items: Iterable[Pack | Dead]  # Lazy: they are routed as they are asked for.


@dataclass(slots=True, eq=False)
class _Cursor:
    """How far a block has been merged."""

    block: Block
    row: int = 0

    def take(self, places: Rows) -> Block:
        """Its next rows, at these places."""
        start, self.row = self.row, self.row + len(places)
        rows = self.block.only(range(start, self.row))
        assert rows
        taken = rows.copy()
        taken.places = places
        return taken


def flatten(batches: Iterable[Routed]) -> Iterator[Pack | Dead]:
    for routed in batches:
        yield from routed.dead
        yield routed.pack.of_feeds()


def packed(items: Iterable[Reading | Dead]) -> Iterator[Pack | Dead]:
    for kind, group in groupby(items, type):
        alike: Iterator[Any] = group
        while kind is not Dead and (readings := list(islice(alike, _PACK_SIZE))):
            yield Pack.of(readings)
        yield from alike


def unpacked(items: Iterable[Pack | Dead]) -> Iterator[Reading | Dead]:
    for item in items:
        yield from item.readings() if isinstance(item, Pack) else [item]


def merged(
    feeds: FeedSet, inputs: Sequence[FeedInput], order: Callable[[Block], Column]
) -> Iterator[Pack | Dead]:
    """Each input keeps its own order. Those that others enrich from are routed first, in full."""
    streams = [each.items for each in inputs]
    for feed in filter(feeds.reference_feeds.__contains__, feeds.plans):
        above, _ = feeds.lineage(feed)
        for index, each in enumerate(inputs):
            if each.feed in above:
                streams[index] = list(streams[index])
    last_of_feed = {each.feed: index for index, each in enumerate(inputs)}
    for index, each in enumerate(inputs):
        if index < last_of_feed[each.feed] and feeds.reads_in_order(each.feed):
            streams[index] = list(streams[index])  # A later file may need its births.

    def turns(item: Pack | Dead) -> Iterable[tuple[float, _Cursor | Dead]]:
        """Only these pairs are merged. The readings stay in their columns."""
        if isinstance(item, Dead):
            return [(_AT_ONCE, item)]
        return item.in_order(lambda block: zip(order(block), repeat(_Cursor(block))), ())

    pairs = (chain.from_iterable(map(turns, stream)) for stream in streams)
    size = max(_PACK_SIZE, _ROWS_PER_INPUT * len(streams))
    alike: Iterator[Any]
    for kind, alike in groupby(map(itemgetter(1), heapq.merge(*pairs, key=itemgetter(0))), type):
        while kind is _Cursor and (cursors := list(islice(alike, size))):
            yield Pack([cursor.take(places) for cursor, places in rows_by_value(cursors).items()])
        yield from alike


def by_stamp(block: Block) -> Column:
    """An unstamped reading has the wall clock's time, which must not hold up its file."""
    if not any(UNSTAMPED in flags for flags in values_of(block.flags)):
        return block.times
    rows = zip(block.flags, block.times, strict=True)
    return [_AT_ONCE if UNSTAMPED in flags else time for flags, time in rows]


def feeds_run(feeds: FeedSet, given: Iterable[str]) -> set[str]:
    """These feeds, with those that they derive from and those derived from them."""
    return {name for feed in given for part in feeds.lineage(feed) for name in part}


def judge(
    project: Project,
    items: Iterable[Pack | Dead],
    expected: Mapping[str, LookupTable],
    *,
    start: int | None = None,
    until: int | None = None,
    with_readings: bool = False,
    rows_of: Container[str] | None = None,
) -> Iterator[Output | Reading]:
    """`start` and `until` are by default the first stamp and the newest.

    With `rows_of`, it gives the window rows of only those rules.
    """
    journal = ProblemTimeline(project.config.problems.after)
    engine = Engine(project.rules, listening="stamps", reporter=journal, rows_of=rows_of)
    first: int | None = None
    newest: float = _AT_ONCE

    def expectations(since: int) -> list[Item]:
        return [Expect(name, since, list(table.rows)) for name, table in sorted(expected.items())]

    for item in unpacked(items) if with_readings else items:
        if not isinstance(item, Pack):
            yield item  # A reading is followed by what it caused.
        if isinstance(item, Dead) or not (
            pack := item if isinstance(item, Pack) else Pack.of([item])
        ):
            continue
        if first is None:
            stamps = (stamp for stamp in pack.in_order(by_stamp, ()) if stamp != _AT_ONCE)
            first = next(stamps, next(pack.in_order(lambda block: block.times, ())))
            yield from _outputs(engine.take(expectations(first if start is None else start)))
        newest = max(newest, *(max(by_stamp(block)) for block in pack.blocks))
        yield from _outputs(engine.take(pack))
        engine.tidy()
    if first is not None:
        last = first if newest == _AT_ONCE else int(newest)
        journal.until = last if until is None else until
        yield from _outputs(engine.finish(journal.until))
        yield from journal.alerts()
    elif start is not None:
        yield from _outputs(engine.take(expectations(start)))
        yield from _outputs(engine.finish(start if until is None else until))


def _outputs(results: Iterable[Output | Forward]) -> Iterator[Output]:
    return (result for result in results if not isinstance(result, Forward))
