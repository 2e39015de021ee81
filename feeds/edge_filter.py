"""Decides in the edge which messages are worth the uplink. In doubt, a message is sent."""

from collections.abc import Iterator
from functools import cache, partial

from feeds.delivery.batch import Delivery, Routed, Way
from feeds.delivery.entrance import Entrances, TopicFields
from feeds.delivery.letters import Letters
from feeds.enrich.references import References
from feeds.feedset import FeedSet
from feeds.memory.unique import Seen
from feeds.messages import Message, Messages
from feeds.plans.plan import FeedPlan
from feeds.work.feed_steps import field_steps
from feeds.work.pipeline import Blocks, fill_in
from feeds.work.steps import FeedStep, Mode, Pauses, StepOutput, run_steps
from feeds.work.timing import Timing, computed_stamp_steps
from models.blocks import Block
from models.columns import Column, mapped
from models.config import Config
from models.config.sources import EdgeSource
from models.exports import ORIGIN_ATTRIBUTE
from models.extensions import Extensions
from models.readings import Meta


def feeds_for_edge(config: Config, extensions: Extensions) -> FeedSet:
    """With only the models that this edge filters by, so that it needs no other's files."""
    draft, edge = FeedSet(config, extensions, models=()), config.edge.name
    sources = config.sources.items()
    own = {name for name, it in sources if isinstance(it, EdgeSource) and it.runs_on(edge)}
    models = {
        (name, step.name)
        for name, plan in draft.plans.items()
        for step in plan.for_the_edge()[0]
        if step.config.model and own.intersection(plan.sources)
    }
    return FeedSet(config, extensions, models=models) if models else draft


class EdgeFilter:
    """Decodes messages in the edge, and tests them against the feeds' `edge_filter`."""

    places_per_row = 1

    def __init__(self, feedset: FeedSet, references: References) -> None:
        self._feedset, self._references = feedset, references
        filtering = [plan for plan in feedset.plans.values() if plan.edge_filter]
        self.sources = {source for plan in filtering for source in plan.sources}
        self.lookups = {  # By source.
            source: {
                step.lookup
                for plan in filtering
                for step in plan.for_the_edge()[0]
                if step.lookup and source in plan.sources
            }
            for source in self.sources
        }
        self.models = {  # By source, as FEED.STEP.
            source: [
                f"{plan.name}.{step.name}"
                for plan in filtering
                for step in plan.for_the_edge()[0]
                if step.model and source in plan.sources
            ]
            for source in self.sources
        }
        self._mode = Mode((), feedset.plans, feedset.source_type, check_clocks=False)
        self._steps = {plan.name: list(self._filtering(plan)) for plan in filtering}
        self._way = Way(self, cache(self._entrances))

    def wanted(self, source: str, messages: list[Message]) -> list[bool]:
        """False only where a feed could read all of a message, and no feed wants any of it."""
        verdicts: list[bool] = []
        for _ in self.judge(source, messages, verdicts, Pauses(0)):
            pass
        return verdicts

    def judge(
        self, source: str, messages: list[Message], verdicts: list[bool], pauses: Pauses
    ) -> Iterator[Routed]:
        """As `wanted`, into `verdicts`. It yields the parts, with what each is `waiting` for."""
        if source not in self.sources or self.lookups[source] - self._references.lookups.keys():
            verdicts += [True] * len(messages)
            return
        wanted = set()
        for number, (payload, meta) in enumerate(messages):
            meta.index = number
            # What is from an export has passed an edge before.
            if ORIGIN_ATTRIBUTE in (meta.attributes or ()) or self._is_in_doubt(payload, meta):
                wanted.add(number)
        letters = Letters([])
        delivery = Delivery(self._way, Messages.of(messages), letters, partial(StepOutput, Seen()))
        for routed in delivery.run(pauses):
            yield routed
            wanted.update(letters.messages, *(block.meta["index"] for block in routed.pack.blocks))
            if len(wanted) == len(messages):
                break
        verdicts += (number in wanted for number in range(len(messages)))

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

    def _filtering(self, plan: FeedPlan) -> Iterator[FeedStep]:
        assert plan.edge_filter
        yield FeedStep(partial(fill_in, plan))
        yield from computed_stamp_steps(plan)
        yield FeedStep(Timing(plan, self._mode).find_times)
        steps, computed = plan.for_the_edge()
        yield from field_steps(plan, steps, computed, self._references, self._mode)
        doubts = {f"missing:{step.name}" for step in steps if step.config.model}
        yield FeedStep(partial(_keep_wanted, doubts), [plan.edge_filter])

    def _entrances(self, source: str) -> Entrances:
        plans = (self._feedset.plans[feed] for feed in self._feedset.by_source[source])
        return Entrances([TopicFields(plan, self._mode).entrance(source) for plan in plans])


def _keep_wanted(doubts: set[str], block: Block, out: StepOutput, verdicts: Column) -> Block | None:
    """A reading with one of these flags is kept too: a model had no answer for it."""
    if doubts:
        verdicts = mapped(
            lambda it, flags: it or not doubts.isdisjoint(flags), verdicts, block.flags
        )
    return out.keep(block, verdicts)
