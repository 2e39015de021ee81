"""Settles which instant a local time means, in the hour that a zone repeats or skips.

    UTC      00:00   00:40   01:00   01:40   02:00
    Berlin   02:00   02:40   02:00   02:40   03:00      the last Sunday of October

The time of receipt picks the pass if it can, and otherwise the order of the sender's rows does.
"""

from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from msgspec import Struct

from feeds.memory.journal import Journal
from models.readings import Meta
from models.times import HOUR_MS, to_datetime, to_ms

_NEAR_MS = 10 * 60_000  # A stamp this close to its receipt is a live one.
_JITTER_MS = 60_000  # Rows that are no further apart may merely have overtaken each other.
_VICINITY_HOURS = 4  # Only so close to a change of offset are rows remembered.
_MAX_SENDERS = 250_000


class LastRow(Struct, array_like=True, gc=False):
    """A sender's last row, and the way in which its rows have been going."""

    time: int
    received: int
    is_certain: bool
    step: int = 0  # From the stamp before. Its sign is the order of the rows.
    rows: int = 1  # With this stamp,
    rows_before: int = 1  # and with the one before.
    is_batched: bool = False  # It arrived faster than its stamp followed the one before.


class LastRows(Journal[str, LastRow]):
    """The stored last row of each sender, by which an ambiguous local time is settled."""

    def __init__(self) -> None:
        super().__init__(str, LastRow, _MAX_SENDERS, lambda row: row.received)


Settle = Callable[[datetime | None, object, Meta, LastRows], datetime | None]


def settler(zone_name: str, column: str) -> Settle:
    """The function takes what `moment_reader` gave and the row's sender, and gives the instant."""
    zone = ZoneInfo(zone_name)

    def settle(
        moment: datetime | None, sender: object, meta: Meta, rows: LastRows
    ) -> datetime | None:
        if moment is None or not (change := set_back_ms(zone, (time := to_ms(moment)) // HOUR_MS)):
            return moment
        received = meta.received if meta.receipt_known else None
        if change < 0:
            # A skipped time is of a clock that is yet to be put forward, unless that is to come.
            is_early = moment.fold and received is not None and time > received + _NEAR_MS
            return to_datetime(time + change if is_early else time)
        key = f"{column}/{meta.edge}/{sender}"
        last = rows.entries.get(key)
        if last and abs(time - last.time) > 2 * _VICINITY_HOURS * HOUR_MS:
            last = None
        if moment.fold:
            time = _pick(time, time + change, received, last)
        rows.put(key, _after(last, LastRow(time, meta.received, not moment.fold)))
        return to_datetime(time)

    return settle


def second_pass_test(zone_name: str) -> Callable[[int], bool]:
    """The function says whether an instant's local time has come once before."""
    zone = ZoneInfo(zone_name)
    return lambda time: (
        set_back_ms(zone, time // HOUR_MS) > 0 and to_datetime(time).astimezone(zone).fold == 1
    )


@lru_cache(maxsize=4096)
def set_back_ms(zone: ZoneInfo, hour: int) -> int:
    """By how much the zone's clocks are set back, in the vicinity of this hour."""
    before, after = (
        to_datetime((hour + hours) * HOUR_MS).astimezone(zone).utcoffset()
        for hours in (-_VICINITY_HOURS, _VICINITY_HOURS)
    )
    assert before is not None and after is not None
    return round((before - after).total_seconds() * 1000)


def _pick(first: int, second: int, received: int | None, last: LastRow | None) -> int:
    if received is not None and second > received + _NEAR_MS:
        return first
    if last is None:
        is_nearer = received is not None and received - second < (second - first) // 2
        return second if is_nearer else first
    ordered = _by_order(first, second, last)
    if ordered == first and received is not None and received - second <= _NEAR_MS:
        return first if _is_backlog(first, received, last) else second
    return ordered


def _by_order(first: int, second: int, last: LastRow) -> int:
    ahead, behind = (second, first) if last.step >= 0 else (first, second)
    # Hourly rows show the second pass only by coming once too often.
    if behind == last.time and abs(last.step) >= second - first and last.rows >= last.rows_before:
        return ahead
    if last.is_certain:
        return first if last.time < first else second
    gone = behind - last.time if last.step >= 0 else last.time - behind
    return behind if gone >= -_JITTER_MS else ahead


def _is_backlog(time: int, received: int, last: LastRow) -> bool:
    """Whether a row follows on from the last, in an upload that happens to be an hour late."""
    step = time - last.time
    is_faster = received - last.received <= step // 2
    return is_faster or (last.is_batched and step <= abs(last.step) * 3 // 2)


def _after(last: LastRow | None, row: LastRow) -> LastRow:
    if last is None:
        return row
    if row.time == last.time:
        row.step, row.rows, row.rows_before = last.step, last.rows + 1, last.rows_before
        row.is_batched = last.is_batched
        return row
    row.step, row.rows_before = row.time - last.time, last.rows
    row.is_batched = row.received - last.received <= abs(row.step) // 2
    if abs(row.step) <= _JITTER_MS and not (last.is_certain and row.is_certain) and last.step:
        row.step = last.step
    return row
