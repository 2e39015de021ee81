"""Notices that a table's ids have started again, as after it was emptied and filled. Pure.

The evidence is the table's first and last rows. Edits and deletions change one or the other, but
a table that starts with another first row, and has lost its last, holds new rows.
"""

from typing import NamedTuple

from msgspec import Struct


class End(NamedTuple):
    """The first or the last row of a table."""

    id: int
    checksum: int


class Ends(Struct, frozen=True):
    """A table's first and last rows at one scan, to compare with those of the next."""

    first: End
    last: End
    columns: list[str]  # With other columns, the same row has another checksum.
    storage: str  # Changes when a server empties or makes the table anew.


def has_restarted(before: Ends, now: Ends, former_last: End | None, reuses_ids: bool) -> bool:
    """`former_last` is the row that has the id of `before.last` now."""
    is_comparable = before.columns == now.columns
    is_replaced = is_comparable and now.first.id == before.first.id and now.first != before.first
    if not (is_replaced or now.first.id < before.first.id):
        return False
    if now.last.id < before.last.id:
        return True
    may_reuse = reuses_ids or now.storage != before.storage
    return may_reuse and is_comparable and former_last != before.last
