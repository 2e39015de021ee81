"""Runs the feeds over decoded blocks, each feed once, after those that it reads or enriches from.

Every row has a place, and a derived reading's place follows that of the one that it came from. So
whatever depends on order, as `latest` and `unique` do, goes by places, and comes out as if each row
had gone through all the feeds before the next was decoded.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from feeds.delivery.entrance import TopicFields
from feeds.enrich.references import References
from feeds.feedset import FeedSet
from feeds.fields.absence import marks, without_marks
from feeds.plans.plan import FeedPlan
from feeds.work.feed_steps import twin_steps, work_steps
from feeds.work.hold import HoldStep
from feeds.work.steps import FeedStep, Mode, Pauses, StepOutput, run_steps, with_fields
from feeds.work.timing import Timing, local_time_steps
from models.blocks import Block
from models.columns import Constant, mapped

Blocks = Mapping[str, Sequence[Block]]  # By feed.


@dataclass(frozen=True, slots=True)
class _Feed:
    """One feed's steps: for the rows of its sources, for those of its parents, and for both."""

    plan: FeedPlan
    admit: list[FeedStep]
    take_over: list[FeedStep]
    work: list[FeedStep]


class Pipeline:
    """The steps of every feed that runs in one mode."""

    def __init__(self, feedset: FeedSet, references: References, mode: Mode) -> None:
        self.mode = mode
        self._identities = feedset.identities
        self._references, self._reference_feeds = references, feedset.reference_feeds
        plans = [plan for plan in feedset.plans.values() if plan.name in mode.running]
        self.topic_fields = cache(lambda feed: TopicFields(feedset.plans[feed], mode))
        self._feeds = [
            _Feed(
                plan,
                list(self._admitting(plan)),
                [FeedStep(self.topic_fields(plan.name).fill), FeedStep(partial(fill_in, plan))],
                list(work_steps(plan, feedset, references, mode)),
            )
            for plan in plans
        ]
        self._holds = [
            HoldStep(plan.id, plan.hold, feedset.identities) for plan in plans if plan.hold
        ]
        # How far a reading's place is from its parent's, and how many places each needs.
        self._offsets: dict[tuple[str, str], int] = {}
        room: dict[str, int] = {}
        for plan in reversed(plans):
            room[plan.name] = 1
            for child in (each for each in plans if plan.name in each.parents):
                self._offsets[plan.name, child.name] = room[plan.name]
                room[plan.name] += room[child.name]
        self.places_per_row = max(room.values(), default=1)

    def run(
        self, decoded: Blocks, out: StepOutput, pauses: Pauses, derives: bool
    ) -> Iterator[None]:
        """It yields where it pauses. A decoded block that has its keys is finished as it is."""
        made: dict[str, Block] = {}
        for feed in self._feeds:
            name = feed.plan.name
            given = decoded.get(name, ())
            finished = [block for block in given if block.keys[0] is not None]
            for each in finished if feed.plan.marks_absence else ():
                with_fields(each, marks(each, feed.plan.shape))
            fresh = [block for block in given if block.keys[0] is None]
            parents = [made[each] for each in feed.plan.parents if derives and each in made]
            if (fresh or parents) and (
                block := (yield from self._work(feed, fresh, parents, out, pauses))
            ):
                finished.append(block)
            if finished:
                made[name] = Block.merged(finished)
                self._keep(
                    without_marks(made[name]) if feed.plan.marks_absence else made[name], out
                )
        for hold in self._holds:
            hold.take_beats(out)
        self._references.add_remaining(out.additions)
        for name in out.counts.keys() - self.mode.emitting:
            del out.counts[name]

    def _work(
        self, feed: _Feed, fresh: list[Block], parents: list[Block], out: StepOutput, pauses: Pauses
    ) -> Generator[None, None, Block | None]:
        inputs = []
        if fresh:
            inputs.append((yield from run_steps(feed.admit, Block.merged(fresh), out, pauses)))
        for parent in parents:
            block, offset = parent.copy(), self._offsets[parent.feed, feed.plan.name]
            block.feed, block.places = feed.plan.name, [at + offset for at in parent.places]
            inputs.append((yield from run_steps(feed.take_over, block, out, pauses)))
        if not (blocks := list(filter(None, inputs))):
            return None
        return (yield from run_steps(feed.work, Block.merged(blocks), out, pauses))

    def _keep(self, block: Block, out: StepOutput) -> None:
        mode, is_emitted = self.mode, block.feed in self.mode.emitting
        if mode.rehearsing:
            return
        if block.feed in self._reference_feeds and (is_emitted or not mode.repeating):
            self._references.add_later(block, out.additions)
        if is_emitted:
            out.blocks.append(block)
            out.counts[block.feed].kept += len(block)

    def _admitting(self, plan: FeedPlan) -> Iterator[FeedStep]:
        if not plan.decoder:
            return
        yield FeedStep(partial(fill_in, plan))
        yield from local_time_steps(plan)
        yield FeedStep(Timing(plan, self.mode).find_times)
        yield from twin_steps(plan, self.mode)
        if not plan.key and not plan.format_key:
            yield FeedStep(self._key_by_topic)

    def _key_by_topic(self, block: Block, out: StepOutput) -> Block:
        name = self._identities.first_name("feed", block.feed)

        def key(source: str, topic: str | None) -> str:
            return (self.mode.source_type(source) == "mqtt" and topic) or name

        block.keys = mapped(key, block.meta["source"], block.meta["topic"])
        return block


def fill_in(plan: FeedPlan, block: Block, out: StepOutput) -> Block:
    """One input of a feed may lack the fields of another."""
    blank = Constant(None, len(block))
    absent = marks(block, plan.incoming) if plan.marks_absence else {}
    block.data = {name: block.data.get(name, blank) for name in plan.incoming} | absent
    return block
