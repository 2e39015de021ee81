"""Messages in; readings, dead letters and their counts out."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache

from feeds.code import Run
from feeds.delivery import DIVERTING, ONLY_FEED, Delivery, Message, Routed
from feeds.enrich.web import WebRequest
from feeds.entrance import Entrance, Entrances
from feeds.feedset import FeedSet
from feeds.formats import Row
from feeds.pipeline import Mode, capturer, source_pipelines, topic_matcher
from feeds.references import References
from feeds.restoring import (
    Arrival,
    as_first_received,
    loads_files,
    message_takers,
    on_first_line,
    reading_entrances,
)
from feeds.unique import Seen
from models.readings import Meta

__all__ = ["ONLY_FEED", "Messages", "Routed", "Router"]

Messages = Sequence[Message]


class Router:
    """Runs a source's messages through its feeds, which decode, enrich and key them."""

    def __init__(
        self,
        feedset: FeedSet,
        references: References,
        *,
        check_clocks: bool = True,
        only: Collection[str] | None = None,
        compact: Collection[str] = (),
        turn_s: float = 0,
    ) -> None:
        """With `only`, other feeds give no readings, and run only as far as these need them.

        The readings of the `compact` feeds may have compact data. With `turn_s`, `route` yields
        at least that often, for feeds that may be slow.
        """
        self._feedset = feedset
        self._references = references
        self._turn_s = turn_s
        emitting = feedset.plans.keys() & (feedset.plans if only is None else only)
        self._mode = Mode(feedset.needed_for(emitting), emitting, check_clocks, compact=compact)
        self._entrances = cache(self._build_entrances)
        self._asks_the_web = bool(references.answers)

    def route(self, source: str, messages: Messages, seen: Seen) -> Iterator[Routed]:
        """In order, a few thousand readings at a time. The last may be empty."""
        delivery = Delivery(source, self._feedset.plans, seen, turn_s=self._turn_s)
        return self._deliver(delivery, messages, source)

    def route_as(self, feed: str, messages: Messages, seen: Seen) -> Iterator[Routed]:
        """Straight into one feed and those derived from it, whatever its `match` says."""
        delivery = Delivery(self._source_of(feed), self._feedset.plans, seen)
        return self._deliver(delivery, messages, self._source_of(feed), feed)

    def route_rows(self, feed: str, rows: Sequence[Row], seen: Seen) -> Iterator[Routed]:
        """As `route_as`, for rows that are decoded already, with every field of the format."""
        source = self._source_of(feed)
        delivery = Delivery(source, self._feedset.plans, seen)
        yield from delivery.take_rows(self._entrances(source, feed, None, False).all[0], rows)
        yield delivery.hand_over()

    def missing_answers(
        self, source: str, messages: Messages, now: int = 0, as_feed: str | None = None
    ) -> set[WebRequest]:
        """What `http` steps need first. Ask again once answered: one may lead to the next."""
        if not self._asks_the_web:
            return set()
        source = self._source_of(as_feed) if as_feed else source
        delivery = Delivery(source, self._feedset.plans, Seen(), now)
        if self._entrances(source, as_feed, None, True).all or loads_files(self._feedset, source):
            for _ in self._deliver(delivery, messages, source, as_feed, rehearsing=True):
                pass
        return delivery.out.requests

    def _deliver(
        self,
        delivery: Delivery,
        messages: Messages,
        source: str,
        as_feed: str | None = None,
        rehearsing: bool = False,
    ) -> Iterator[Routed]:
        entrances = self._entrances(source, as_feed, None, rehearsing)
        rest = iter(messages)
        while message := delivery.take_clean(entrances, rest):
            if delivery.is_half_full:
                yield delivery.hand_over()
            elif delivery.is_due_to_pause:
                yield delivery.pause()
            payload, meta = message
            offered = entrances.all
            if meta.attributes and not meta.attributes.keys().isdisjoint(DIVERTING):
                offered, meta = self._diverted(source, as_feed, rehearsing, meta)
                if as_feed and not any(_fits(entrance, meta) for entrance in offered):
                    continue  # An export may hold other feeds' messages too.
            yield from delivery.offer(offered, payload, meta)
        yield delivery.hand_over()

    def _diverted(
        self, source: str, as_feed: str | None, rehearsing: bool, meta: Meta
    ) -> tuple[list[Entrance], Meta]:
        """The way of a message that is redriven, or that was loaded from an export, or both."""
        arrival = None
        if as_feed or loads_files(self._feedset, source):
            meta, arrival = as_first_received(meta, self._feedset)
        feed = (meta.attributes or {}).get(ONLY_FEED) or None
        if feed and feed not in self._feedset.plans:
            return [], meta
        return self._entrances(source, as_feed, feed, rehearsing, arrival).all, meta

    def _source_of(self, feed: str) -> str:
        return self._feedset.entrance(feed).sources[0]

    def _build_entrances(
        self,
        source: str,
        as_feed: str | None,
        redriven_for: str | None,
        rehearsing: bool,
        arrival: Arrival | None = None,
    ) -> Entrances:
        feedset = self._feedset
        kind = feedset.config.sources[source].type if source in feedset.config.sources else ""
        offered = feedset.by_source.get(source, [])
        if arrival:
            kind, offered = arrival.source_type, message_takers(feedset, source, arrival.source)
        mode = replace(self._mode, source_type=kind, rehearsing=rehearsing)
        if feed := redriven_for or as_feed:
            above, below = feedset.lineage(feed)
            offered = [name for name in offered if name in above]
            mode = replace(
                mode,
                running=(above | below).intersection(mode.running),
                emitting=below.intersection(mode.emitting),
                repeating=redriven_for is not None,
                unmatched=above if as_feed and not arrival else (),
            )
        if rehearsing:
            asking = {feed for feed, _ in self._references.answers}
            running = feedset.needed_for(asking.intersection(mode.running))
            mode = replace(mode, running=running.intersection(mode.running), emitting=())
            offered = [name for name in offered if name in mode.running]
        if arrival and arrival.feed is not None:
            found = reading_entrances(feedset, self._references, mode, source, arrival, as_feed)
        else:
            found = [self._entrance(name, mode) for name in offered]
        return Entrances(list(map(on_first_line, found)) if arrival else found)

    def _entrance(self, feed: str, mode: Mode) -> Entrance:
        plan = self._feedset.plans[feed]
        assert plan.decoder
        # A feed that is left out still decodes, so that its messages are no dead letters.
        runs: tuple[Run, Run | None] = _ignore, _ignore
        if feed in mode.running:
            runs = source_pipelines(plan, self._feedset, self._references, mode)
        return Entrance(feed, topic_matcher(plan, mode), plan.decoder, capturer(plan), *runs)


def _fits(entrance: Entrance, meta: Meta) -> bool:
    return not entrance.match or entrance.match(meta.topic) is not None


def _ignore(*reading: object) -> None:
    pass
