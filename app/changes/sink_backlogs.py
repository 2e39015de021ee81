"""Counts what a running sink has yet to deliver, from its stored positions."""

from collections.abc import Iterator
from contextlib import aclosing, suppress
from typing import NamedTuple

from aiokafka import TopicPartition

from agents.runtime.task import OFFSETS, OFFSETS_KEY
from agents.sinks.inputs import input_id, input_of
from agents.sinks.intake import indexed
from agents.sinks.notices import NOTICE, NOTICE_PREFIX
from agents.sinks.progress import BOOKMARK, BOOKMARK_KEY, PROGRESS_TABLE
from clients.kafka.reader import Offsets, Reader, open_reader
from models.config import Config
from models.identities import Identities
from models.outputs import Alert, WindowRow, from_json
from models.sink_starts import InputId, covering
from models.stored_packs import PACK
from models.topics import Topics

_MOST_BYTES = 64 * 2**20  # A worker counts too, before it takes up an edit.
_BOOKMARK_KEY = f"{PROGRESS_TABLE}/".encode() + BOOKMARK_KEY


class Undelivered(NamedTuple):
    """How many events a sink has yet to take, before its `where`."""

    events: int = 0
    is_whole: bool = True  # Otherwise the count was cut short.

    def __str__(self) -> str:
        count = f"{self.events:,} record{'s' * (self.events != 1)}"
        return count if self.is_whole else f"at least {count}"


class _State(NamedTuple):
    """What is stored of all a sink's tasks."""

    offsets: Offsets
    done: dict[TopicPartition, tuple[int, int]]  # The last event that was delivered.
    owed: list[InputId]  # The notifications that are due, or yet to fall due.


async def undelivered(
    config: Config, identities: Identities, sink_id: str, inputs: set[InputId] | None
) -> Undelivered:
    """`identities` are those that it runs under. With no `inputs`, all that it reads counts."""
    topics, wanted = Topics(config), dict.fromkeys(inputs or ())
    read = {topics.readings.name, topics.windows.name, topics.alerts.name}

    def is_wanted(one: InputId) -> bool:
        return inputs is None or bool(covering(wanted, one))

    async with open_reader(config.kafka) as reader:
        state = await _read_state(reader, topics.sink_state(sink_id).name, identities)
        partitions = [tp for tp in state.offsets if tp.topic in read]
        firsts, ends = await reader.starts(partitions), await reader.ends(partitions)
        starts = {tp: max(first, state.offsets[tp]) for tp, first in firsts.items()}
        count, size = sum(map(is_wanted, state.owed)), 0
        async with aclosing(reader.read(starts, ends)) as chunks:
            async for tp, records in chunks:
                done = state.done.get(tp, (-1, -1))
                for record in records:
                    value = record.value or b""
                    for one, places in _held(value, tp.topic == topics.readings.name, identities):
                        if is_wanted(one):
                            count += sum((record.offset, place) > done for place in places)
                    if (size := size + len(value)) > _MOST_BYTES:
                        return Undelivered(count, is_whole=False)
    return Undelivered(count)


def _held(
    stored: bytes, is_pack: bool, identities: Identities
) -> Iterator[tuple[InputId, list[int]]]:
    """The inputs that one record has events of, with their indexes."""
    with suppress(ValueError, TypeError):
        if is_pack:
            for block in indexed(PACK.decode(stored)).of_feeds().blocks:
                yield input_id(block.feed, "readings", identities), list(block.places)
        elif isinstance(output := from_json(stored), Alert | WindowRow):
            is_alert = isinstance(output, Alert)
            yield input_id(output.rule, "alerts" if is_alert else "rows", identities), [0]


async def _read_state(reader: Reader, topic: str, identities: Identities) -> _State:
    partitions, latest = await reader.partitions(topic), dict[tuple[int, bytes], bytes | None]()
    async for tp, records in reader.read(
        await reader.starts(partitions), await reader.ends(partitions)
    ):
        latest.update(((tp.partition, record.key or b""), record.value) for record in records)
    state = _State({}, {}, [])
    for (partition, key), value in latest.items():
        if value and key == OFFSETS_KEY:
            state.offsets.update({TopicPartition(t, n): at for t, n, at in OFFSETS.decode(value)})
        elif value and key == _BOOKMARK_KEY:
            done = BOOKMARK.decode(value).done.items()
            state.done.update({TopicPartition(t, partition): at[:2] for t, at in done})
        elif value and key.partition(b"/")[2].startswith(NOTICE_PREFIX):
            notice = NOTICE.decode(value)
            state.owed.extend(() if notice.sent else [input_of(notice.event, identities)])
    return state
