"""Where a task that opens goes on in each input, and which other tasks it must wait for there."""

import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial

from aiokafka import TopicPartition

from agents.runtime.input_topics import INPUTS_TABLE, KnownInputs
from agents.runtime.inputs import Gate
from agents.runtime.losses import made_anew
from agents.runtime.task import Task
from clients.kafka.layout import read_layout
from clients.kafka.metadata import TopicState
from clients.kafka.reader import Expired, Offsets, Reader, open_reader
from models.config import Config
from models.layout import Boundary, sharing_keys
from models.notices import Skipped

log = logging.getLogger("headwater")


class Positions:
    """Sets the positions of a task that has been restored."""

    def __init__(self, task: Task, reader: Reader, stage: str) -> None:
        self._task, self._reader, self._stage = task, reader, stage
        self._known = task.share(INPUTS_TABLE, lambda _: KnownInputs())
        self._topics: dict[str, TopicState] = {}
        self._new: set[TopicPartition] = set()

    async def find(self, inputs: frozenset[TopicPartition], since: int | None) -> Offsets:
        """Returns where the inputs end. One that was never read starts at `since`."""
        task, reader = self._task, self._reader
        self._topics = await reader.topics({tp.topic for tp in inputs})
        if gone := {tp.topic for tp in inputs} - self._topics.keys():
            raise OSError(f"the topic {min(gone)} is gone")
        starts, ends = await reader.starts(inputs), await reader.ends(inputs)
        if new := inputs - task.positions.keys():
            self._new = set(new)
            task.positions |= (
                await reader.at_time(new, since) if since else {tp: starts[tp] for tp in new}
            )
        for tp in inputs:
            known, now = self._known.topics.get(tp), self._topics[tp.topic]
            if known is None or known.id != now.id:
                self._known.put(tp, now)
            if (known and known.id != now.id) or await self._is_shorter(tp, ends[tp]):
                log.error("%s partition %d was made anew; reading it from its start", *tp)
                task.reporter.note(made_anew(tp.topic))
                task.positions[tp] = starts[tp]
            elif (removed := starts[tp] - task.positions[tp]) > 0:
                log.error("retention removed %d unread records of %s partition %d", removed, *tp)
                task.reporter.note(Skipped(self._stage, tp.topic, tp.partition, removed).problem())
                task.positions[tp] = starts[tp]
        return ends

    async def gates_of_growth(
        self, tp: TopicPartition, progress: Callable[[Offsets], Awaitable[Offsets]]
    ) -> list[Gate]:
        """For a user's topic, whose keys move to other partitions when it gains some.

        A new partition waits for what the old ones held before its first record. An old one does
        not count as listening until the new ones are read, since its keys may be there.
        """
        now, reader = self._topics[tp.topic], self._reader
        if added := _partitions(tp.topic, range(self._known.topics[tp].partitions, now.partitions)):
            return [Gate(await reader.ends(added), on_open=partial(self._known.put, tp, now))]
        if tp in self._new and (first := (await reader.first_times([tp])).get(tp)):
            older = await progress(dict.fromkeys(_partitions(tp.topic, range(tp.partition)), 0))
            if older:
                return [Gate(await reader.at_time(older, first), self._task.positions[tp])]
        return []

    async def gates_at(self, tp: TopicPartition, boundaries: Sequence[Boundary]) -> list[Gate]:
        """For one of our topics: a key's records wait for those in its former partition."""
        gates, own = [], tp.partition
        for index, (old, _, time, _) in enumerate(boundaries):
            counts = (later.new for later in boundaries[index:] if own < later.new)
            sharing = {number for count in counts for number in sharing_keys(own, count, old)}
            if former := _partitions(tp.topic, sharing - {own}):
                awaited = await self._reader.at_time([tp, *former], time)
                if self._task.positions[tp] <= (offset := awaited.pop(tp)):
                    gates.append(Gate(awaited, offset))
        return gates

    async def _is_shorter(self, tp: TopicPartition, end: int) -> bool:
        """The end can seem behind us just after a change of leader. A fetch is never wrong."""
        try:
            if (position := self._task.positions[tp]) > end:
                await self._reader.fetch({tp: position}, most_bytes=1)
        except Expired:
            return True
        return False


async def recover_offsets(task: Task, config: Config, state: str, shown: Offsets) -> None:
    """A task whose state topic was deleted goes on from the group's copy of its offsets.

    To read its inputs from their start would send everything a second time.
    """
    if shown:
        async with open_reader(config.kafka) as reader:
            found = await reader.topics([state])
        if state in found and (await read_layout(config)).has_lost(state, found[state].id):
            task.positions, task.has_lost_state = dict(shown), True


def _partitions(topic: str, numbers: Collection[int]) -> list[TopicPartition]:
    return [TopicPartition(topic, number) for number in sorted(numbers)]
