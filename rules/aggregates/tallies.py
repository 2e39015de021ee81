"""Dicts in a summary that can grow long, of which a commit writes only the newest entries.

A tally has three slots: the newest entries, the numbers of the chunks that hold the rest (None once
it has passed the cap), and how many chunks there may be before they are merged. Merging when their
number has doubled keeps both the work and the memory in proportion to the distinct values.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rules.pages import Pages
from rules.pieces import stored_as

CHUNK_ENTRIES = 256
MAX_ENTRIES = 1_000_000

Combine = Callable[[Any, Any], Any]
Chunks = Pages[bytes]

_CHUNK = stored_as("tally", dict[Any, Any])


def whole(
    tallies: Iterable[Sequence[Any]], combine: Combine, chunks: Chunks | None
) -> dict[Any, Any] | None:
    """All the entries of several tallies, or None if some cannot be had."""
    merged: dict[Any, Any] = {}
    for newest, numbers, *_ in tallies:
        if numbers is None or (numbers and chunks is None):
            return None
        older = (_CHUNK.decode(chunks[number]) for number in numbers) if chunks else ()
        for entries in itertools.chain(older, [newest]):
            shared = {key: combine(merged[key], entries[key]) for key in entries if key in merged}
            merged |= entries
            merged |= shared
    return merged


def spill(summary: list[Any], at: int, combine: Combine, chunks: Chunks) -> bool:
    """Move the newest entries into a chunk. False if the tally is past the cap, and lost."""
    entries, numbers, most = summary[at : at + 3]
    if numbers is not None and len(numbers) >= most:
        entries = whole([(entries, numbers)], combine, chunks) or {}
        discard(summary, at, chunks)
        numbers = [] if len(entries) <= MAX_ENTRIES else None
        most = min(2 * len(entries), MAX_ENTRIES * 5 // 4) // CHUNK_ENTRIES + 2
    if numbers is not None:
        remaining = iter(entries.items())
        while chunk := dict(itertools.islice(remaining, CHUNK_ENTRIES)):
            numbers.append(chunks.add(_CHUNK.encode(chunk)))
    summary[at : at + 3] = {}, numbers, most
    return numbers is not None


def discard(summary: list[Any], at: int, chunks: Chunks) -> None:
    for number in summary[at + 1] or ():
        chunks.remove(number)
