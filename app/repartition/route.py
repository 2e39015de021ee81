"""Moves the state of the route stage to the tasks that will have its edges and `kafka` partitions.

It is not drained. What it has yet to read of NAME.raw is found by `agents/route/strays.py`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import count as numbers
from typing import Any

import msgspec
from aiokafka import TopicPartition

from agents.route.strays import FOLLOW_MS, STRAYS_TABLE, Cursor, Strays
from agents.runtime.input_topics import INPUTS_TABLE, KnownInputs
from agents.runtime.placement import placement
from app.repartition.states import Pieces, TaskState, set_table, table_of, with_inputs_moved
from clients.kafka.metadata import TopicState
from feeds.clocks.clock import heard_at
from feeds.clocks.held import HELD
from feeds.memory.births import BIRTHS_TABLE
from feeds.memory.journal import stored_afresh, stored_entries
from feeds.memory.unique import merged_memory
from models.layout import sharing_keys
from models.redriven import REDRIVEN_TABLE
from models.status import ROUTE_STATUS, FeedLedger

_JOURNAL_PIECE = re.compile(rb"(.*/|s|)\d{8}", re.DOTALL)
_HELD_READING = re.compile(rb"(.*/held/)\d{16}", re.DOTALL)


@dataclass(frozen=True, slots=True)
class RawTopic:
    """NAME.raw once it has been grown."""

    name: str
    state: TopicState
    starts: dict[int, int]
    counts: Collection[int]  # Every count by which an edge may have placed itself.
    now: int


class _Task:
    """One task of the old count, with the new task of each of its edges."""

    def __init__(self, number: int, state: TaskState, raw: str, count: int) -> None:
        self.number, self.tables = number, state.tables
        statuses = map(ROUTE_STATUS.decode, state.tables["status"].values())
        edges = {it.edge for it in statuses if not isinstance(it, FeedLedger)}
        self.homes = {f"kafka-{n}": n % count for topic, n in state.offsets if topic != raw}
        self.homes |= {edge: placement(count)[edge] for edge in edges}
        self.heirs = set(self.homes.values())

    def home_of(self, text: str) -> set[int]:
        """Of the edge that this is, or with which it begins. Failing that, those of all."""
        while text not in self.homes and "/" in text:
            text = text.rpartition("/")[0]
        return {self.homes[text]} if text in self.homes else self.heirs


def move_route(before: Sequence[TaskState], count: int, raw: RawTopic) -> list[TaskState]:
    after = with_inputs_moved(before, count)
    tasks = [_Task(number, state, raw.name, count) for number, state in enumerate(before)]
    for table, move in MOVES.items():
        shares: list[Pieces] = [{} for _ in after]
        move([(task, task.tables[table]) for task in tasks], shares)
        set_table(after, table, shares)
    _follow_strays(before, after, raw)
    return after


def _follow_strays(before: Sequence[TaskState], after: Sequence[TaskState], raw: RawTopic) -> None:
    unread = _first_unread(before, raw)
    for number, state in enumerate(after):
        former = {n for old in raw.counts for n in sharing_keys(number, len(after), old)}
        strays = Strays(raw.state.id)
        strays.cursors = {n: Cursor(unread[n], raw.now + FOLLOW_MS) for n in former - {number}}
        state.tables[STRAYS_TABLE] = {key: piece for key, piece in strays.changes() if piece}
        if (own := TopicPartition(raw.name, number)) in state.offsets and _is_same(state, raw):
            state.offsets[own] = unread[number]


def _first_unread(states: Sequence[TaskState], raw: RawTopic) -> dict[int, int]:
    """By partition, where the task that is furthest behind in it has got to."""
    offsets = defaultdict[int, list[int]](list)
    for state in filter(lambda state: _is_same(state, raw), states):
        for (topic, number), offset in state.offsets.items():
            offsets[number] += [offset] * (topic == raw.name)
    reached = {number: min(offsets[number], default=start) for number, start in raw.starts.items()}
    for pieces in table_of(states, STRAYS_TABLE):
        (strays := Strays()).restore(pieces)
        for number in strays.followed if strays.topic_id == raw.state.id else ():
            reached[number] = min(reached[number], strays.cursors[number].offset)
    return reached


def _is_same(state: TaskState, raw: RawTopic) -> bool:
    """Whether its offset is of the topic that is there now."""
    (known := KnownInputs()).restore(state.tables[INPUTS_TABLE])
    return all(it.id == raw.state.id for tp, it in known.topics.items() if tp.topic == raw.name)


_Shares = Sequence[tuple[_Task, Pieces]]
_Move = Callable[[_Shares, list[Pieces]], None]


def _by_piece(homes: Callable[[_Task, bytes, bytes], Iterable[int]]) -> _Move:
    def move(before: _Shares, after: list[Pieces]) -> None:
        for task, pieces in before:
            for key, piece in pieces.items():
                for number in homes(task, key, piece):
                    after[number][key] = piece

    return move


def _status_homes(task: _Task, _: bytes, piece: bytes) -> set[int]:
    status = ROUTE_STATUS.decode(piece)
    return {task.number} if isinstance(status, FeedLedger) else task.home_of(status.edge)


def _part_homes(task: _Task, key: bytes, _: bytes) -> set[int]:
    return task.home_of(key[:-4].split(b"/", 2)[2].decode())


def _by_entry(
    homes: Callable[[_Task, Any], Iterable[int]], age: Callable[[bytes], int] = lambda _: 0
) -> _Move:
    """For a table's journals. Where two tasks had one key, the entry of greater `age` is kept."""

    def move(before: _Shares, after: list[Pieces]) -> None:
        merged = defaultdict[tuple[int, bytes], dict[Any, msgspec.Raw]](dict)
        for task, pieces in before:
            matches = filter(None, map(_JOURNAL_PIECE.fullmatch, pieces))
            for prefix in {match[1] for match in matches}:
                for key, entry in stored_entries(pieces, prefix).items():
                    for entries in (merged[number, prefix] for number in homes(task, key)):
                        if key not in entries or age(bytes(entry)) > age(bytes(entries[key])):
                            entries[key] = entry
        for (number, prefix), entries in merged.items():
            after[number] |= stored_afresh(entries, prefix)

    return move


def _move_clocks(before: _Shares, after: list[Pieces]) -> None:
    """A device's clock goes wherever its next reading may come. What is held goes with its edge."""
    _by_entry(lambda task, _: task.heirs, heard_at)(before, after)
    number = numbers()
    for task, pieces in before:
        for match in filter(None, map(_HELD_READING.fullmatch, sorted(pieces))):
            edge = HELD.decode(piece := pieces[match[0]]).reading.meta.edge
            home = task.homes.get(edge, task.number)
            after[home][b"%b%016d" % (match[1], next(number))] = piece


def _move_births(before: _Shares, after: list[Pieces]) -> None:
    _by_entry(_Task.home_of)(before, after)
    _by_piece(lambda task, key, _: task.home_of(key[1:].decode()) if key[:1] == b"b" else ())(
        before, after
    )


def _move_unique(before: _Shares, after: list[Pieces]) -> None:
    """A digest does not say which edge it came by."""
    for number, share in enumerate(after):
        share |= merged_memory([pieces for task, pieces in before if number in task.heirs])


def _move_reached(before: _Shares, after: list[Pieces]) -> None:
    """The heartbeats of a `kafka` partition must reach wherever its keys have gone."""
    for _, pieces in before:
        for key, piece in pieces.items():
            partition = int(msgspec.json.decode(key).rpartition("/")[2])
            reached = msgspec.json.decode(piece[1:])
            now = {n for old in reached for n in sharing_keys(old, len(before), len(after))}
            after[partition % len(after)][key] = piece[:1] + msgspec.json.encode(sorted(now))


def _move_redriven(before: _Shares, after: list[Pieces]) -> None:
    """A letter's id does not say which edge it came by."""
    _by_piece(lambda task, *_: sharing_keys(task.number, len(before), len(after)))(before, after)


MOVES: dict[str, _Move] = {
    "status": _by_piece(_status_homes),
    "parts": _by_piece(_part_homes),
    "last_rows": _by_entry(lambda task, key: task.home_of(key.partition("/")[2])),
    "keys": _by_entry(_Task.home_of),
    "streaks": _by_entry(lambda task, key: task.home_of(key[0][1]) & task.heirs),
    "clocks": _move_clocks,
    "unique": _move_unique,
    "reached": _move_reached,
    BIRTHS_TABLE: _move_births,
    REDRIVEN_TABLE: _move_redriven,
}
# These are a task's own: `expected` is only task 0's, and `health` only hands old alerts over.
STAYING = ("expected", "health")
