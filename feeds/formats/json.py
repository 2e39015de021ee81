"""The format `json`: an object, an array of them, or one after another."""

import json
from collections.abc import Iterator
from typing import Any

from feeds.cells import SenderRecord, follow, path_steps
from feeds.formats.base import BadRow, Format, FormatRequest, RecordRun, shared, storable
from feeds.formats.json_objects import ObjectReader
from feeds.formats.json_syntax import json_objects, json_runs
from models.config.formats import JsonOptions
from models.readings import Meta


def build(request: FormatRequest) -> Format:
    options: JsonOptions = request.options or JsonOptions()
    if not (path := options.records):
        return Format(
            _read, read_each=lambda wanted: ObjectReader(wanted).read, any_case=True, alone=to_json
        )

    def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
        for outer in json_objects(payload):
            yield from [outer] if isinstance(outer, BadRow) else _records_at(path, outer)

    def alone(record: SenderRecord) -> bytes:
        nested: Any = [record]
        for step in reversed(path_steps(path)):
            nested = {step: nested}
        return to_json(nested)

    return Format(read, any_case=True, alone=alone)


def _read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | RecordRun | BadRow]:
    return json_runs(payload)


def _records_at(path: str, outer: SenderRecord) -> Iterator[SenderRecord | BadRow]:
    steps = path_steps(path)
    found = follow(outer, steps)
    around = shared(_without(outer, steps))
    if not isinstance(found, list | dict):
        yield bad_record(f"has no list at {path!r}", outer)
        return
    for record in found if isinstance(found, list) else [found]:
        if isinstance(record, dict):
            yield around | record
        else:
            yield bad_record(f"an item of {path!r} is not an object", record)


def _without(outer: SenderRecord, steps: list[str]) -> dict[str, Any]:
    rest = {name: value for name, value in outer.items() if name != steps[0]}
    if len(steps) > 1 and isinstance(inner := outer.get(steps[0]), dict):
        rest[steps[0]] = _without(inner, steps[1:])
    return rest


def to_json(record: Any) -> bytes:
    """Python's own writer, which keeps the NaN and the half characters that a sender wrote."""
    try:
        return json.dumps(record, separators=(",", ":")).encode()
    except (ValueError, RecursionError):
        return b""


def bad_record(reason: str, record: Any) -> BadRow:
    return BadRow(storable(reason), to_json(record))
