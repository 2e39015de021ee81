"""The Trucking IoT records: fields joined by `|`, where their number tells the kinds apart."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from feeds.fields import SenderRecord
from feeds.formats.base import (
    ORIGIN,
    BadRow,
    Clean,
    Format,
    FormatRequest,
    Undecodable,
    origin_line,
    typed,
)
from feeds.formats.structs import clean_record_type
from feeds.formats.text import bad_line, filled_lines, trim
from models.config.formats import FieldSpec, TimeSpec
from models.readings import Meta

_TRUCK = (
    typed("int", "eventTime truckId driverId")
    | typed("str", "driverName")
    | typed("int", "routeId")
    | typed("str", "routeName")
    | typed("float", "latitude longitude")
    | typed("int", "speed")
    | typed("str", "eventType")
)
_TRAFFIC = typed("int", "eventTime routeId congestionLevel")
_KINDS = {3: "traffic", 6: "driver statistics", 10: "truck", 13: "enriched truck", 14: "joined"}


def build_truck(request: FormatRequest) -> Format:
    # Some senders add their own weather, which a feed gets only by listing it in `fields`.
    return _format("truck", _TRUCK, "driverId", optional=("foggy", "rainy", "windy"))


def build_traffic(request: FormatRequest) -> Format:
    return _format("traffic", _TRAFFIC, "routeId")


def _format(
    kind: str, fields: dict[str, FieldSpec], key: str, optional: tuple[str, ...] = ()
) -> Format:
    names = (*fields, *optional)

    def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
        empty = True
        for number, line in filled_lines(payload):
            empty = False
            count = line.count("|") + 1
            if count not in (len(fields), len(names)):
                yield bad_line(number, _mismatch(kind, len(fields), count, line), line)
                continue
            cells = [trim(cell) or None for cell in line.split("|")]
            if cells[0] != "eventTime":  # A saved file's header.
                yield dict(zip(names, cells, strict=False)) | {ORIGIN: line}
        if empty:
            raise Undecodable("the message is empty")

    def clean(specs: Mapping[str, FieldSpec]) -> Clean | None:
        return _clean(clean_record_type(specs, cells=True)) if specs == fields else None

    time = TimeSpec(field="eventTime")
    return Format(read, fields, key, time, clean=clean, one_per_line=True, alone=origin_line)


def _mismatch(kind: str, expected: int, count: int, line: str) -> str:
    if "|truck_geo_event|" in line or "|truck_speed_event|" in line:
        return "this is the HDF trucking app's format, which differs; read it as csv"
    other = f", like a {_KINDS[count]} record" if count in _KINDS else ""
    return f"a {kind} record has {expected} fields joined by '|'; this has {count}{other}"


def _clean(struct: Any) -> Clean:
    convert, separators = msgspec.convert, len(struct.__struct_fields__) - 1

    def read(payload: bytes) -> Any:
        text = payload.decode()
        cells = text.split("|", separators + 1)
        # Padding and blanks are for the full reader.
        if not text.isprintable() or "" in cells or "| " in text or " |" in text or text[-1] == " ":
            raise ValueError("not one clean record")
        return convert(cells, struct, strict=False)

    return read
