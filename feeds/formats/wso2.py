"""WSO2 CEP's events: its JSON mapping, flat JSON, its text publisher, and the sample's CSV."""

import re
from collections.abc import Iterator
from typing import Any

from feeds.fields.cells import SenderRecord
from feeds.formats import csv
from feeds.formats.base import ORIGIN, BadRow, Format, FormatRequest, RecordRun, singly, typed
from feeds.formats.json import to_json
from feeds.formats.json_syntax import json_objects
from feeds.formats.text import filled_lines, to_text, trim
from models.config.formats import CsvOptions
from models.readings import Meta

# In the order of the CSV. The stamp is a number of no fixed meaning, so it is not the time.
_COLUMNS = (
    typed("int", "timestamp sensorId")
    | typed("str", "sensorName")
    | typed("float", "longitude latitude humidity sensorValue")
)
_SECTIONS = ("metaData", "correlationData", "payloadData")
_PREFIXES = tuple(f"{name}_" for name in (*_SECTIONS, "meta", "correlation"))
_PAIR = re.compile(r"\s*(\w+):(.*)")


def build(request: FormatRequest) -> Format:
    wanted = _COLUMNS | request.wanted
    prefixed = {start + name: spec for start in ("", *_PREFIXES) for name, spec in wanted.items()}
    read_named = csv.table_reader(prefixed, CsvOptions())
    read_headless = csv.table_reader(wanted, CsvOptions(header=False, columns=list(_COLUMNS)))

    def events(payload: bytes, meta: Meta) -> Iterator[SenderRecord | RecordRun | BadRow]:
        head = trim(to_text(payload)[:4096])
        if not head or head.startswith(("{", "[")):
            return json_objects(payload)
        if all(map(_PAIR.match, head.splitlines()[:2])):
            return _text_events(payload)
        if "sensorid" in re.sub("[ _]", "", head.lower()):
            return read_named(payload, meta)
        return read_headless(payload, meta)

    def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
        for event in singly(events(payload, meta)):
            yield event if isinstance(event, BadRow) else _flat(event)

    fields = _COLUMNS | typed("bool", "isPowerSaverEnabled")
    return Format(read, fields, "sensorId", any_case=True, alone=_alone)


def _text_events(payload: bytes) -> Iterator[SenderRecord]:
    """`name:value` lines. A name that comes again starts the next event."""
    event: dict[str, str] = {}
    for _, line in filled_lines(payload):
        if pair := _PAIR.match(line):
            if (name := pair[1]) in event:
                yield event
                event = {}
            event[name] = pair[2].strip().removesuffix(",")
    yield event


def _flat(event: SenderRecord) -> SenderRecord:
    """Every attribute by its plain name, as well as by the one that it came under."""
    flat: dict[str, Any] = {}
    for name, value in event.items():
        if name.startswith(_PREFIXES):
            flat[name.partition("_")[2]] = value
    mapped = event.get("event", event)
    for section in _SECTIONS:
        if isinstance(mapped, dict) and isinstance(mapped.get(section), dict):
            flat |= mapped[section]
    return flat | dict(event)


def _alone(record: SenderRecord) -> bytes:
    return csv.alone(record) if isinstance(record.get(ORIGIN), tuple) else to_json(record)
