"""Decides in the edge which messages are worth the uplink. In doubt, a message is sent."""

from collections.abc import Iterator
from functools import cache, partial

from feeds.delivery import Delivery, Way
from feeds.entrance import Entrances, TopicFields
from feeds.feedset import FeedSet
from feeds.letters import Letters
from feeds.messages import Message, Messages
from feeds.pipeline import Blocks, fill_in
from feeds.plan import FeedPlan
from feeds.references import References
from feeds.steps import Mode, Pauses, Step, StepOutput, run_steps
from feeds.timing import Timing, computed_stamp_steps
from feeds.unique import Seen
from feeds.work import field_steps
from models.exports import ORIGIN_ATTRIBUTE
from models.readings import Meta


class EdgeFilter:
    """Decodes messages in the edge, and tests them against the feeds' `edge_filter`."""

    places_per_row = 1

    def __init__(self, feedset: FeedSet, references: References) -> None:
        self._feedset, self._references = feedset, references
        filtering = [plan for plan in feedset.plans.values() if plan.edge_filter]
        self.sources = {source for plan in filtering for source in plan.sources}
        self._lookups = {
            source: {
                step.lookup
                for plan in filtering
                for step in plan.for_the_edge()[0]
                if step.lookup and source in plan.sources
            }
            for source in self.sources
        }
        self.lookups: set[str] = set().union(*self._lookups.values())
        self._mode = Mode((), (), feedset.source_type, check_clocks=False)
        self._steps = {plan.name: list(self._filtering(plan)) for plan in filtering}
        self._way = Way(self, cache(self._entrances))

    def wanted(self, source: str, messages: list[Message]) -> list[bool]:
        """False only where a feed could read all of a message, and no feed wants any of it."""
        if source not in self.sources or self._lookups[source] - self._references.lookups.keys():
            return [True] * len(messages)
        wanted = set()
        for number, (payload, meta) in enumerate(messages):
            meta.index = number
            # What is from an export has passed an edge before.
            if ORIGIN_ATTRIBUTE in (meta.attributes or ()) or self._is_in_doubt(payload, meta):
                wanted.add(number)
        letters = Letters([])
        delivery = Delivery(self._way, Messages.of(messages), letters, partial(StepOutput, Seen()))
        for routed in delivery.run(Pauses(0)):
            wanted.update(letters.messages, *(block.meta["index"] for block in routed.pack.blocks))
            if len(wanted) == len(messages):
                break
        return [number in wanted for number in range(len(messages))]

    def run(
        self, decoded: Blocks, out: StepOutput, pauses: Pauses, derives: bool
    ) -> Iterator[None]:
        """In place of the pipeline: it keeps the rows that a feed wants."""
        for feed, blocks in decoded.items():
            for block in blocks:
                if kept := (yield from run_steps(self._steps.get(feed, ()), block, out, pauses)):
                    out.blocks.append(kept)

    def _is_in_doubt(self, payload: bytes, meta: Meta) -> bool:
        """Only a worker knows which schema an id names."""
        return any(
            (schemas := each.decoder.format.writer_schemas)
            and (not each.match or each.match(meta.topic) is not None)
            and not schemas.is_certain_of(payload)
            for each in self._way.entrances(meta.source).all
        )

    def _filtering(self, plan: FeedPlan) -> Iterator[Step]:
        assert plan.edge_filter
        yield Step(partial(fill_in, plan))
        yield from computed_stamp_steps(plan)
        yield Step(Timing(plan, self._mode).find_times)
        yield from field_steps(plan, *plan.for_the_edge(), self._references, self._mode)
        yield Step(lambda block, out, verdicts: out.keep(block, verdicts), [plan.edge_filter])

    def _entrances(self, source: str) -> Entrances:
        plans = (self._feedset.plans[feed] for feed in self._feedset.by_source[source])
        return Entrances([TopicFields(plan, self._mode).entrance(source) for plan in plans])
