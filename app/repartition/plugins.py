"""Moves the rows of the plugins' tables to the tasks that will get their keys' events.

Nothing stores which event wrote a row. But a table that is keyed by the event's key, or by a tuple
that holds it, shows that: every one of its rows lies in the task to which that key belongs.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from agents.plugins.clocks import CLOSED_KEY, TIME
from agents.plugins.held import HELD_TABLE, STORED_EVENT
from agents.plugins.windows import CLOCKS_SUFFIX, IDLE_SUFFIX, WINDOWS_SUFFIX, split_key
from agents.runtime.placement import placement
from app.repartition.states import Pieces, TaskState, set_table, table_of, with_inputs_moved
from models.faults import UserError
from models.layout import sharing_keys

_LONGEST_TUPLE = 4
_EventKey = Callable[[bytes], str | bytes | None]


def move_plugins(
    before: Sequence[TaskState],
    count: int,
    tables: Collection[str],
    inputs: Sequence[tuple[int, int]],
) -> list[TaskState]:
    """`inputs` has the partitions of each topic that the agents read: before, and after."""
    after = with_inputs_moved(before, count)
    for table in sorted(tables):
        set_table(after, table, _moved(table, table_of(before, table), count, inputs, bytes))
        windows, clocks = f"{table}{WINDOWS_SUFFIX}", f"{table}{CLOCKS_SUFFIX}"
        set_table(after, windows, _moved(table, table_of(before, windows), count, inputs, _own_key))
        set_table(after, clocks, _merged_clocks(table_of(before, clocks), count))
        set_table(after, table + IDLE_SUFFIX, [{} for _ in after])  # Its origins are new too.
    set_table(after, HELD_TABLE, _held_by_partition(table_of(before, HELD_TABLE), count))
    return after


def _own_key(window_key: bytes) -> bytes:
    return split_key(window_key)[2][1:]


def _merged_clocks(shares: Sequence[Pieces], count: int) -> list[Pieces]:
    """A window that any task with its key has closed stays closed. The origins are new."""
    merged: list[Pieces] = []
    for number in range(count):
        former = (shares[it].get(CLOSED_KEY) for it in sharing_keys(number, count, len(shares)))
        closed = max(filter(None, former), key=TIME.decode, default=None)
        merged.append({CLOSED_KEY: closed} if closed else {})
    return merged


def _held_by_partition(shares: Sequence[Pieces], count: int) -> list[Pieces]:
    """What `take` holds goes with the offsets of its partition, as if it were still unread."""
    moved: list[Pieces] = [{} for _ in range(count)]
    for share in shares:
        for key, piece in share.items():
            moved[STORED_EVENT.decode(piece).partition % count][key] = piece
    return moved


def _moved(
    table: str,
    shares: Sequence[Pieces],
    count: int,
    inputs: Sequence[tuple[int, int]],
    own_key: Callable[[bytes], bytes],
) -> list[Pieces]:
    rows = [(task, key, row) for task, share in enumerate(shares) for key, row in share.items()]
    moved: list[Pieces] = [{} for _ in range(count)]
    for event_key in _event_keys():
        for old, new in inputs:
            found = ((task, event_key(own_key(key))) for task, key, _ in rows)
            if all(k is not None and placement(old)[k] % len(shares) == t for t, k in found):
                for _, key, row in rows:
                    moved[placement(new)[event_key(own_key(key)) or b""] % count][key] = row
                return moved
    raise UserError(
        f"the rows of the plugins' table {table} are not keyed by their events' keys, so it is "
        f"unclear where they belong; `--leave-table {table}` leaves each in its partition, which "
        "suits totals and caches"
    )


def _event_keys() -> Iterator[_EventKey]:
    """The ways in which a row's stored key may give its event's key."""
    yield lambda stored: _text(_decoded(stored))
    yield lambda stored: stored
    for index in range(_LONGEST_TUPLE):
        yield lambda stored, index=index: _member(_decoded(stored), index)  # type: ignore[misc]


def _decoded(stored: bytes) -> Any:
    with suppress(ValueError):
        return msgspec.json.decode(stored)
    return None


def _member(key: Any, index: int) -> str | None:
    return _text(key[index]) if isinstance(key, list) and index < len(key) else None


def _text(key: Any) -> str | None:
    return str(key) if isinstance(key, str | int) else None
