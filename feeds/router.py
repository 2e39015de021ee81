"""Messages in; readings, dead letters and their counts out."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cache, partial
from itertools import chain, groupby
from typing import Any

from feeds.delivery.batch import Delivery, Routed, Way
from feeds.delivery.entrance import Entrances
from feeds.delivery.letters import ONLY_FEED, Letters
from feeds.delivery.restoring import (
    ExportedRouting,
    as_first_received,
    loads_files,
    message_takers,
    on_first_line,
    reading_entrances,
)
from feeds.enrich.references import References
from feeds.enrich.web import WebRequest
from feeds.feedset import FeedSet
from feeds.formats import Row
from feeds.memory.unique import Seen
from feeds.messages import Messages
from feeds.work.pipeline import Pipeline
from feeds.work.steps import Mode, Pauses, StepOutput
from models.blocks import Block, envelope_columns
from models.columns import values_of
from models.exports import ORIGIN_ATTRIBUTE
from models.packs import Pack
from models.readings import Meta

__all__ = ["ONLY_FEED", "AsFeed", "Messages", "Routed", "Router"]

_AT_ONCE = 2048  # Messages. Their columns then stay in the processor's cache.
# A message with one of these is not for all of its source's feeds.
_DIVERTING = frozenset({ONLY_FEED, ORIGIN_ATTRIBUTE})

AsFeed = str | tuple[str, ...] | None  # Several must all read one source.
_Diversion = tuple[
    str | None, ExportedRouting | None
]  # The feed that it is redriven for, and its origin.


class Router:
    """Runs messages through their sources' feeds, which decode, enrich and key them."""

    def __init__(
        self,
        feedset: FeedSet,
        references: References,
        *,
        check_clocks: bool = True,
        only: Collection[str] | None = None,
        turn_s: float = 0,
        emits_above: bool = False,
    ) -> None:
        """With `only`, other feeds give no readings, and run only as far as these need them.

        With `turn_s`, `route` yields at least that often, for feeds that may be slow, and
        models run in threads: a part then says what it is `waiting` for.
        With `emits_above`, messages routed as a derived feed's give its inputs' readings too.
        """
        self._feedset = feedset
        self._references = references
        self._turn_s, self._emits_above = turn_s, emits_above
        emitting = feedset.plans.keys() & (feedset.plans if only is None else only)
        self._mode = Mode(feedset.needed_for(emitting), emitting, feedset.source_type, check_clocks)
        self._way = cache(self._build_way)

    def route(self, messages: Messages, seen: Seen, as_feed: AsFeed = None) -> Iterator[Routed]:
        """In order, a few thousand readings at a time. A part may be empty.

        With `as_feed`, they go into that feed and those derived from it, whatever `match` says.
        """
        return self._deliver(messages, as_feed, False, partial(StepOutput, seen))

    def route_rows(
        self, feed: str, rows: Sequence[Row], seen: Seen, entrance: str | None = None
    ) -> Routed:
        """As `route` for that feed, for rows that have the fields of one that decodes for it."""
        pipeline, out = self._way(feed, None, None, False).pipeline, StepOutput(seen)
        entrance, step = entrance or self._feedset.entrance(feed).name, pipeline.places_per_row
        block = Block.decoded(
            entrance,
            range(0, len(rows) * step, step),
            {name: [row.data[name] for row in rows] for name in rows[0].data},
            envelope_columns([row.meta for row in rows]),
            [row.flags for row in rows],
            [row.stamp for row in rows],
        )
        for _ in pipeline.run({entrance: [block]}, out, Pauses(0), True):
            pass
        letters = Letters([])
        for place, failed, reason in out.failures:
            letters.post(place // step, place, reason, b"", rows[place // step].meta, failed)
        return Routed(Pack(out.blocks), letters.take(), dict(out.counts))

    def rehearse(
        self,
        messages: Messages,
        requests: set[WebRequest],
        now: int,
        as_feed: AsFeed,
        seen: Seen | None,
    ) -> Iterator[Future[Any]]:
        """Adds what `http` steps lack to `requests`, and yields the calls of models to be awaited.

        Rehearse again once they are answered, since one answer may lead to the next request.
        """
        if self._references.answers:
            new_output = partial(
                StepOutput, seen.draft() if seen else Seen(), now, requests=requests
            )
            parts = self._deliver(messages, as_feed, True, new_output)
            yield from filter(None, (each.waiting for each in parts))

    def _deliver(
        self,
        messages: Messages,
        as_feed: AsFeed,
        rehearsing: bool,
        new_output: partial[StepOutput],
    ) -> Iterator[Routed]:
        pauses = Pauses(self._turn_s)
        for (redriven_for, arrival), same_way in self._by_way(messages, as_feed):
            way = self._way(as_feed, redriven_for, arrival, rehearsing)
            parts = max(1, round(len(same_way) / _AT_ONCE))
            size = -(-len(same_way) // parts) or 1
            for start in range(0, len(same_way) or 1, size):
                some, letters = (
                    same_way.between(start, start + size),
                    Letters([*self._feedset.plans]),
                )
                yield from Delivery(way, some, letters, new_output).run(pauses)

    def _by_way(self, messages: Messages, as_feed: AsFeed) -> Iterator[tuple[_Diversion, Messages]]:
        """The stretches of messages that go one way. Nearly always, that is all of them."""
        attributes = filter(None, values_of(messages.meta["attributes"]))
        if all(_DIVERTING.isdisjoint(each) for each in attributes):
            yield (None, None), messages
            return
        diverted = [self._diverted(meta, as_feed) for _, meta in messages]
        pairs = list(zip(messages.payloads, (meta for _, meta in diverted), strict=True))
        messages, start = Messages.of(pairs, messages.notices), 0
        for diversion, run in groupby(diversion for diversion, _ in diverted):
            some = messages.between(start, start := start + len(list(run)))
            if as_feed and diversion != (None, None):  # An export may hold other feeds' too.
                entrances = self._way(as_feed, *diversion, False).entrances
                some = Messages.of([m for m in some if entrances(m[1].source).fitting(m[1].topic)])
            yield diversion, some

    def _diverted(self, meta: Meta, as_feed: AsFeed) -> tuple[_Diversion, Meta]:
        """The way of a message that is redriven, or that was loaded from an export, or both."""
        arrival = None
        if as_feed or loads_files(self._feedset, meta.source):
            meta, arrival = as_first_received(meta, self._feedset)
        feed = (meta.attributes or {}).get(ONLY_FEED) or None
        return ("" if feed and feed not in self._feedset.plans else feed, arrival), meta

    def _build_way(
        self,
        as_feed: AsFeed,
        redriven_for: str | None,
        arrival: ExportedRouting | None,
        rehearsing: bool,
    ) -> Way:
        """`redriven_for` is empty for a feed that the config has lost."""
        feedset = self._feedset
        mode = replace(self._mode, rehearsing=rehearsing)
        above: Collection[str] = () if redriven_for == "" else feedset.plans
        given = (as_feed,) if isinstance(as_feed, str) else as_feed or ()
        own_source = feedset.entrance(given[0]).sources[0] if given else None
        if arrival or own_source:
            kind = arrival.source_type if arrival else feedset.source_type(own_source or "")
            mode = replace(mode, source_type=lambda _: kind)
        if above and (feeds := [redriven_for] if redriven_for else given):
            lineages = zip(*map(feedset.lineage, feeds), strict=True)
            above, below = (set[str]().union(*each) for each in lineages)
            mode = replace(
                mode,
                running=(above | below).intersection(mode.running),
                emitting=(above | below if self._emits_above else below).intersection(
                    mode.emitting
                ),
                repeating=redriven_for is not None,
                unmatched=above if as_feed and not arrival else (),
            )
        if rehearsing:
            asking = {feed for feed, _ in self._references.answers}
            running = feedset.needed_for(asking.intersection(mode.running))
            mode = replace(mode, running=running.intersection(mode.running), emitting=())
            above = set(above).intersection(mode.running)
        pipeline = Pipeline(feedset, self._references, mode)

        def entrances(source: str) -> Entrances:
            source = own_source or source
            if arrival and arrival.feed is not None and redriven_for != "":
                return Entrances(
                    reading_entrances(feedset, source, arrival, next(iter(given), None))
                )
            offered = feedset.by_source.get(source, [])
            if arrival:
                offered = message_takers(feedset, source, arrival.source)
            # A feed that does not run still decodes, so that its messages are no dead letters.
            fields = (pipeline.topic_fields(feed) for feed in offered if feed in above)
            found = [each.entrance(source) for each in fields]
            # A capture may hold the topics of a merged feed's other sources too.
            for plan in () if arrival else chain.from_iterable(map(feedset.entrances, given)):
                if plan.config.match and plan.name not in offered:
                    entrance = pipeline.topic_fields(plan.name).entrance(source)
                    found.append(entrance._replace(is_fallback=False))
            return Entrances(found)

        derives = not (arrival and arrival.feed is not None and arrival.several_feeds)
        return Way(pipeline, cache(entrances), derives, on_first_line if arrival else None)
