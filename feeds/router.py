"""Messages in; readings, dead letters and their counts out."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache

from feeds.delivery import ONLY_FEED, Delivery, Message, Routed
from feeds.enrich.web import WebRequest
from feeds.entrance import Entrance, Entrances
from feeds.feedset import FeedSet
from feeds.formats import Row
from feeds.pipeline import Mode, build_pipeline, capturer, topic_matcher
from feeds.references import References
from feeds.unique import Seen

__all__ = ["ONLY_FEED", "Routed", "Router"]

Messages = Sequence[Message]


class Router:
    def __init__(
        self,
        feedset: FeedSet,
        references: References,
        *,
        check_clocks: bool = True,
        only: Collection[str] | None = None,
    ) -> None:
        """With `only`, other feeds give no readings, and run only as far as these need them."""
        self._feedset = feedset
        self._references = references
        emitting = feedset.plans.keys() & (feedset.plans if only is None else only)
        self._mode = Mode(feedset.needed_for(emitting), emitting, check_clocks)
        self._entrances = cache(self._build_entrances)
        self._asks_the_web = bool(references.answers)

    def route(self, source: str, messages: Messages, seen: Seen) -> Iterator[Routed]:
        """In order, a few thousand readings at a time. The last may be empty."""
        return self._deliver(Delivery(source, self._feedset.plans, seen), messages, source)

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
        if self._entrances(source, as_feed, None, True).all:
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
            if delivery.is_full:
                yield delivery.hand_over()
            payload, meta = message
            offered = entrances.all
            if meta.attributes and (feed := meta.attributes.get(ONLY_FEED)):
                known = feed in self._feedset.plans
                offered = self._entrances(source, as_feed, feed, rehearsing).all if known else []
            yield from delivery.offer(offered, payload, meta)
        yield delivery.hand_over()

    def _source_of(self, feed: str) -> str:
        plan = self._feedset.plans[feed]
        return plan.sources[0] if plan.sources else self._source_of(plan.parents[0])

    def _build_entrances(
        self, source: str, as_feed: str | None, redriven_for: str | None, rehearsing: bool
    ) -> Entrances:
        feedset = self._feedset
        kind = feedset.config.sources[source].type if source in feedset.config.sources else ""
        mode = replace(self._mode, source_type=kind, rehearsing=rehearsing)
        offered = feedset.by_source.get(source, [])
        if feed := redriven_for or as_feed:
            above, below = feedset.lineage(feed)
            offered = [name for name in offered if name in above]
            mode = replace(
                mode,
                running=(above | below).intersection(mode.running),
                emitting=below.intersection(mode.emitting),
                repeating=redriven_for is not None,
                unmatched=above if as_feed else (),
            )
        if rehearsing:
            asking = {feed for feed, _ in self._references.answers}
            running = feedset.needed_for(asking.intersection(mode.running))
            mode = replace(mode, running=running.intersection(mode.running), emitting=())
            offered = [name for name in offered if name in mode.running]
        return Entrances([self._entrance(name, mode) for name in offered])

    def _entrance(self, feed: str, mode: Mode) -> Entrance:
        plan = self._feedset.plans[feed]
        assert plan.decoder
        # A feed that is left out still decodes, so that its messages are no dead letters.
        running = feed in mode.running
        run = build_pipeline(plan, self._feedset, self._references, mode) if running else _ignore
        return Entrance(feed, topic_matcher(plan, mode), plan.decoder, capturer(plan), run)


def _ignore(*reading: object) -> None:
    pass
