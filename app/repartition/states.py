"""Tasks' stored state outside any worker, and what moves alike in every stage."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from aiokafka import TopicPartition

from agents.runtime.input_topics import INPUTS_TABLE, input_of
from agents.runtime.task import OFFSETS, OFFSETS_KEY
from clients.kafka.outbox import Pair
from clients.kafka.reader import Offsets

Pieces = dict[bytes, bytes]


@dataclass(slots=True)
class TaskState:
    """One task's offsets, and the pieces of each of its tables."""

    offsets: Offsets = field(default_factory=dict)
    tables: defaultdict[str, Pieces] = field(default_factory=lambda: defaultdict(dict))

    @classmethod
    def of(cls, records: Mapping[bytes, bytes]) -> Self:
        state = cls()
        for key, value in records.items():
            if key == OFFSETS_KEY:
                state.offsets = {TopicPartition(t, n): at for t, n, at in OFFSETS.decode(value)}
            else:
                table, _, piece = key.partition(b"/")
                state.tables[table.decode()][piece] = value
        return state

    def changes_from(self, before: "TaskState") -> Iterator[Pair]:
        """The records that make the one into the other."""
        for table in sorted(self.tables.keys() | before.tables.keys()):
            now, then, prefix = self.tables[table], before.tables[table], f"{table}/".encode()
            yield from ((prefix + key, None) for key in then.keys() - now.keys())
            yield from ((prefix + key, it) for key, it in now.items() if then.get(key) != it)
        if self.offsets != before.offsets:
            yield OFFSETS_KEY, OFFSETS.encode([(t, n, at) for (t, n), at in self.offsets.items()])


def with_inputs_moved(before: Sequence[TaskState], count: int) -> list[TaskState]:
    """Each input's offset goes to the task that will read it. The tables stay where they are."""
    after = [TaskState() for _ in range(count)]
    for state, same in zip(before, after, strict=False):
        for tp, offset in state.offsets.items():
            after[tp.partition % count].offsets[tp] = offset
        for key, piece in state.tables[INPUTS_TABLE].items():
            after[input_of(key).partition % count].tables[INPUTS_TABLE][key] = piece
        for table in state.tables.keys() - {INPUTS_TABLE}:
            same.tables[table] = state.tables[table]
    return after


def table_of(states: Sequence[TaskState], table: str) -> list[Pieces]:
    return [state.tables[table] for state in states]


def set_table(states: Sequence[TaskState], table: str, shares: Sequence[Pieces]) -> None:
    for state, pieces in zip(states, shares, strict=True):
        state.tables[table] = pieces
