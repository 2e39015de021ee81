"""What `eval` and `test` share: several inputs, merged and put through the one engine."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from app.project import Project
from feeds.enrich.lookups import LookupTable
from feeds.feedset import FeedSet
from feeds.router import Routed
from models.outputs import Dead, Output
from models.readings import UNSTAMPED, Expect, Item, Reading
from rules.engine import Engine, Forward
from rules.journal import ProblemTimeline

_BATCH_SIZE = 2000
_AT_ONCE = float("-inf")


class FeedInput(NamedTuple):
    """The readings and dead letters that one input gives through one feed."""

    feed: str
    items: Iterable[Reading | Dead]  # Lazy: they are routed as they are asked for.


def flatten(batches: Iterable[Routed]) -> Iterator[Reading | Dead]:
    for routed in batches:
        yield from routed.dead
        yield from routed.readings


def merged(
    feeds: FeedSet, inputs: Sequence[FeedInput], order: Callable[[Reading], float]
) -> Iterator[Reading | Dead]:
    """Each input keeps its own order. Those that others enrich from are routed first, in full."""
    streams = [each.items for each in inputs]
    for feed in filter(feeds.reference_feeds.__contains__, feeds.plans):
        above, _ = feeds.lineage(feed)
        for index, each in enumerate(inputs):
            if each.feed in above:
                streams[index] = list(streams[index])
    yield from heapq.merge(*streams, key=lambda i: order(i) if isinstance(i, Reading) else _AT_ONCE)


def by_stamp(reading: Reading) -> float:
    """An unstamped reading has the wall clock's time, which must not hold up its file."""
    return _AT_ONCE if UNSTAMPED in reading.flags else reading.time


def feeds_run(feeds: FeedSet, given: Iterable[str]) -> set[str]:
    """These feeds, with those that they derive from and those derived from them."""
    return {name for feed in given for part in feeds.lineage(feed) for name in part}


def judge(
    project: Project,
    items: Iterator[Reading | Dead],
    expected: Mapping[str, LookupTable],
    *,
    start: int | None = None,
    until: int | None = None,
    with_readings: bool = False,
) -> Iterator[Output | Reading]:
    """`start` and `until` are by default the first stamp and the newest."""
    journal = ProblemTimeline(project.config.problems.after)
    engine = Engine(project.rules, listening="stamps", reporter=journal)
    newest: Reading | None = None

    def expectations(since: int) -> list[Item]:
        return [Expect(name, since, list(table.rows)) for name, table in sorted(expected.items())]

    # With the readings shown, each is followed by what it caused.
    while batch := list(islice(items, 1 if with_readings else _BATCH_SIZE)):
        readings = [item for item in batch if isinstance(item, Reading)]
        if with_readings or len(readings) < len(batch):
            yield from (item for item in batch if with_readings or isinstance(item, Dead))
        if not readings:
            continue
        if newest is None:
            newest = next((each for each in readings if UNSTAMPED not in each.flags), readings[0])
            yield from _outputs(engine.take(expectations(newest.time if start is None else start)))
        newest = max(newest, *readings, key=by_stamp)
        yield from _outputs(engine.take(readings))
    if newest is not None:
        journal.until = newest.time if until is None else until
        yield from _outputs(engine.finish(journal.until))
        yield from journal.alerts()
    elif start is not None:
        yield from _outputs(engine.take(expectations(start)))
        yield from _outputs(engine.finish(start if until is None else until))


def _outputs(results: Iterable[Output | Forward]) -> Iterator[Output]:
    return (result for result in results if not isinstance(result, Forward))
