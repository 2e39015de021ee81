"""The format `json`: an object, an array of them, or one after another."""

import json
from collections.abc import Iterator
from typing import Any

from feeds.fields.cells import SenderRecord
from feeds.formats.base import BadRow, Format, FormatRequest, RecordRun, storable
from feeds.formats.json_objects import ObjectReader
from feeds.formats.json_syntax import json_objects, json_runs
from feeds.formats.nesting import nested_format
from models.readings import Meta


def build(request: FormatRequest) -> Format:
    return nested_format(request, json_objects, to_json) or Format(
        _read, read_each=lambda wanted: ObjectReader(wanted).read, any_case=True, alone=to_json
    )


def _read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | RecordRun | BadRow]:
    return json_runs(payload)


def to_json(record: Any) -> bytes:
    """Python's own writer, which keeps the NaN and the half characters that a sender wrote."""
    try:
        return json.dumps(record, separators=(",", ":")).encode()
    except (ValueError, RecursionError):
        return b""


def bad_record(reason: str, record: Any) -> BadRow:
    return BadRow(storable(reason), to_json(record))
