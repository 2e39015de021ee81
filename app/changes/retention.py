"""Which topics a changed `kafka.retention` is applied to, and what that deletes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from app.output.terminal import counted
from clients.kafka.layout import group_offsets, read_layout
from clients.kafka.reader import open_reader
from clients.kafka.topic_settings import own_retentions
from models.config import Config
from models.layout import KnownTopic
from models.times import format_duration, format_time
from models.topics import Topics


@dataclass(slots=True)
class RetentionPlan:
    """What is to be done about the retention of each topic that Headwater named."""

    wanted: int
    ours: dict[str, int] = field(default_factory=dict)  # By topic, the value that it has.
    by_hand: list[str] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)  # Who has yet to read what would go.
    oldest: int | None = None  # When the oldest record that would go was written.
    cut: int = 0

    @property
    def due(self) -> list[str]:
        return [t for t, now in self.ours.items() if now != self.wanted and t not in self.unread]

    def notes(self) -> list[str]:
        if not (changing := [*self.due, *self.unread]):
            return []
        notes = [f"{counted(len(changing), 'topic')} will keep {format_duration(self.wanted)}"]
        if self.oldest is not None:
            span = f"{format_time(self.oldest)} to {format_time(self.cut)}"
            notes.append(f"Kafka will delete the history from {span} for good")
        notes += (f"{topic} keeps it until {who} has read it" for topic, who in self.unread.items())
        return notes + [f"{topic} keeps the retention that was set on it" for topic in self.by_hand]


def sort_by_author(
    wanted: int, found: Mapping[str, int], known: Mapping[str, KnownTopic], made_with: int | None
) -> RetentionPlan:
    """A value is ours if we stored it. If we stored none, it is ours if we made the topics with it.

    Since that is a guess, it is never the ground for deleting anything.
    """
    plan = RetentionPlan(wanted)
    for topic, value in sorted(found.items()):
        stored = known[topic].retention if topic in known else []
        if value in (wanted, *stored) or (
            not stored and value == made_with and 0 <= value < wanted
        ):
            plan.ours[topic] = value
        else:
            plan.by_hand.append(topic)
    return plan


async def plan_retention(config: Config, now: int) -> RetentionPlan:
    topics, wanted = Topics(config), config.kafka.retention
    named = [it.name for it in (*topics.own(), *topics.feeds_named_by_us()) if it.expires]
    found = await own_retentions(config.kafka, named)
    # Of the topics that expire, this is the one that nobody has a reason to set by hand.
    made_with = found.get(topics.devices.name)
    plan = sort_by_author(wanted, found, (await read_layout(config)).topics, made_with)
    if lowered := [topic for topic, value in plan.ours.items() if value > wanted]:
        await _find_losses(config, plan, lowered, now - wanted)
    return plan


async def _find_losses(
    config: Config, plan: RetentionPlan, topics: Collection[str], cut: int
) -> None:
    async with open_reader(config.kafka) as reader:
        partitions = await reader.partitions(*topics)
        firsts, kept = await reader.first_times(partitions), await reader.at_time(partitions, cut)
    plan.oldest, plan.cut = min((at for at in firsts.values() if at < cut), default=None), cut
    for stage, offsets in (await group_offsets(config)).items():
        for tp, offset in offsets.items():
            if offset < kept.get(tp, 0):
                plan.unread[tp.topic] = f"the {stage} stage"
