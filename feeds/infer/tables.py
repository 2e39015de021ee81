"""A table's records, by names that fit every logger of its make, and with its header's offsets."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice, tee
from typing import Any

from feeds.fields.cells import SenderRecord
from feeds.fields.header_offsets import OFFSET, OFFSET_OF
from feeds.formats.base import BadRow, Format
from feeds.infer.records import Records, open_format, read_records
from feeds.messages import Message

_TABLES = ("csv", "xlsx")
_MOST_FILES = 100
_SERIAL = re.compile(r"\s*\([^()]*S/N[^()]*\)$")
_WITH_OFFSET = re.compile(rf"(?<=\w)(,? (?:{OFFSET.pattern})| ?\((?:{OFFSET.pattern})\))$", re.I)


def sample_records(
    name: str, setting: Any, format_: Format, messages: Iterable[Message]
) -> Records:
    """As `Records.of`, for a format of this name and setting, which may be a table's."""
    if name not in _TABLES:
        return Records.of(format_, messages)
    read, unread = tee(messages)
    records = Records.of(replace(format_, added_fields=_renamed), read)
    records.has_offset = partial(_has_offset, setting, list(islice(unread, _MOST_FILES)))
    return records


def _renamed(record: SenderRecord) -> SenderRecord:
    return dict(zip(_lasting_names(tuple(record)), record.values(), strict=True))


@lru_cache(maxsize=64)
def _lasting_names(names: tuple[str, ...]) -> list[str]:
    """Without a serial number or an offset, which the next file may not share."""
    short = [_WITH_OFFSET.sub("", _SERIAL.sub("", it)) if len(it) < 200 else it for it in names]
    return [it if short.count(it) == 1 else name for name, it in zip(names, short, strict=True)]


def _has_offset(setting: Any, messages: Sequence[Message], paths: Sequence[str]) -> bool:
    """Whether every file's head gives one for these columns. Only a column of times is given it."""
    # With a layout, no date is refused for the order of its day and month.
    format_ = open_format(setting, {path: {"type": "time", "format": "%c"} for path in paths})
    for message in messages:
        found = (it for it, _ in read_records(format_, [message]) if not isinstance(it, BadRow))
        first = next(found, {})
        if not any(OFFSET_OF + path in first for path in paths):
            return False
    return True
