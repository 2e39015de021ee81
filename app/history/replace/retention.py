"""Whether Kafka still holds all of a stretch, and how far it has got."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from agents.sinks.events import Events
from agents.sinks.replaced import FROM_EDGES, Ends, message_topic
from app.history.extents import Extent, NoHistory
from app.history.raw import raw_topics
from clients.kafka.reader import Offsets, open_reader
from clients.kafka.refusals import no_topic
from models.columns import distinct
from models.config import Config
from models.faults import UserError
from models.times import format_time, now_ms
from models.topics import Topics


@dataclass(frozen=True, slots=True)
class Retention:
    """What Kafka has removed of the topics that a replacement is made from."""

    whole_since: dict[str, int]  # By topic, for those that have lost their beginning.
    message_starts: Ends  # The first offsets of messages, with `--from-raw`.

    @classmethod
    async def read(cls, config: Config, from_raw: bool) -> Self:
        topics = Topics(config)
        messages = raw_topics(config) if from_raw else []
        async with open_reader(config.kafka) as reader:
            starts = await reader.starts(await reader.partitions(topics.readings.name, *messages))
            cut = [tp for tp, start in starts.items() if start]
            firsts = await reader.first_times(cut) if cut else {}
        whole_since: dict[str, int] = {}
        for tp in cut:
            # Heartbeats leave no gap in these. Any other may only have been quiet.
            if tp.topic == topics.readings.name or (tp.topic == topics.raw.name and tp in firsts):
                since = firsts.get(tp, now_ms())
                whole_since[tp.topic] = max(since, whole_since.get(tp.topic, 0))
        lost = {tp: starts[tp] for tp in cut if tp.topic in messages}
        return cls(whole_since, message_ends(config, lost))

    def check_start(self, start: int) -> None:
        """A record reaches Kafka after its own time, so all from then on is still there."""
        for topic, since in sorted(self.whole_since.items(), key=lambda item: -item[1]):
            if start < since:
                raise UserError(
                    f"Kafka's retention has removed records of {topic} before "
                    f"{format_time(since)}, so it does not hold that stretch whole, and nothing "
                    "was changed; start later, and leave room for the windows that reach back"
                )

    def check_messages(self, readings: Events) -> None:
        """Each stored reading's message must be there to be decoded again."""
        for block in readings.blocks().blocks:
            places = (block.meta[name] for name in ("edge", "topic", "partition", "offset"))
            for edge, topic, partition, offset in distinct(*places):
                topic = message_topic(edge, topic, partition)
                if offset < self.message_starts.get(topic, {}).get(partition, 0):
                    raise UserError(
                        f"Kafka's retention has removed messages of {topic or 'the edges'} that "
                        "the stretch's readings came from, so it does not hold that stretch "
                        "whole, and nothing was changed; start later, or leave out --from-raw"
                    )


async def all_of(config: Config, topics: Sequence[str]) -> Extent:
    """All that is committed in these topics now."""
    async with open_reader(config.kafka) as reader:
        if not (partitions := await reader.partitions(*topics)):
            raise NoHistory(no_topic(topics[0]))
        return Extent(await reader.starts(partitions), await reader.ends(partitions))


async def last_written(config: Config, ends: Offsets) -> int:
    """Now, or later if a record before these ends was stamped by a clock that is ahead of ours."""
    time, step = now_ms(), 250
    async with open_reader(config.kafka) as reader:
        while any(at < ends[tp] for tp, at in (await reader.offsets(ends, time + 1)).items()):
            time, step = time + step, 2 * step
    return time


def by_topic(offsets: Offsets) -> Ends:
    ends: Ends = {}
    for (topic, partition), offset in offsets.items():
        ends.setdefault(topic, {})[partition] = offset
    return ends


def message_ends(config: Config, offsets: Offsets) -> Ends:
    raw = Topics(config).raw.name
    return {FROM_EDGES if topic == raw else topic: at for topic, at in by_topic(offsets).items()}
