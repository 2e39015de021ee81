"""The Trucking IoT records: fields joined by `|`, where their number tells the kinds apart."""

from collections.abc import Iterator, Sequence
from itertools import compress

from feeds.fields.cells import Cells, SenderRecord
from feeds.formats.base import (
    ORIGIN,
    BadRow,
    Format,
    FormatRequest,
    Undecodable,
    origin_line,
    typed,
)
from feeds.formats.text import bad_line, filled_lines, trim
from models.columns import Rows, picked, rows_where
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

    def read_each(payloads: Sequence[bytes]) -> tuple[Rows, Cells]:
        width = len(fields)
        rows = rows_where([payload.count(b"|") == width - 1 for payload in payloads])
        lines = [line.rstrip(b"\r\n") for line in picked(payloads, rows)]
        if (text := _tidy(b"|".join(lines))) is None:
            tidy = [_tidy(line) for line in lines]
            rows, text = list(compress(rows, tidy)), "|".join(filter(None, tidy))
        cells = text.split("|")
        return rows, Cells(len(rows), {name: cells[at::width] for at, name in enumerate(fields)})

    time = TimeSpec(field="eventTime")
    return Format(
        read,
        fields,
        key,
        time,
        read_each=lambda _: read_each,
        one_per_line=True,
        names=names,
        alone=origin_line,
    )


def _mismatch(kind: str, expected: int, count: int, line: str) -> str:
    if "|truck_geo_event|" in line or "|truck_speed_event|" in line:
        return "this is the HDF trucking app's format, which differs; read it as csv"
    other = f", like a {_KINDS[count]} record" if count in _KINDS else ""
    return f"a {kind} record has {expected} fields joined by '|'; this has {count}{other}"


def _tidy(cells: bytes) -> str | None:
    """Their text, unless they have padding, blanks, a header or another encoding."""
    text = cells.decode(errors="replace")
    untidy = ("||", "| ", " |", "eventTime", "\ufffd")
    bounded = f"|{text}|"
    return None if not text.isprintable() or any(each in bounded for each in untidy) else text
