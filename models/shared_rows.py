"""The records of NAME.reference that carry window rows to the `latest` steps of every worker.

A row's key is its kind, its rule's tag and its own key. The newest row of a key has a record
apart from the revisions of older ones, so that compaction keeps it. A record with no value says
that the key was retired.
"""

from typing import Any

from msgspec import Struct

from models.versioned import Codec

NEWEST, OLDER = "row", "older-row"
ROW_PREFIXES = (f"{NEWEST}/".encode(), f"{OLDER}/".encode())


class SharedRow(Struct, array_like=True):
    """One revision of a window's row."""

    id: str
    revision: int
    start: int
    end: int
    values: dict[str, Any]


SHARED_ROW: Codec[SharedRow] = Codec("shared row", SharedRow)


def record_key(kind: str, tag: str, key: str) -> bytes:
    return f"{kind}/{tag}/{key}".encode()


def tag_and_key(stored: bytes) -> tuple[str, str]:
    tag, _, key = stored.decode(errors="replace").partition("/")[2].partition("/")
    return tag, key
