"""The format `influx`: InfluxDB's line protocol.

measurement,tag=text field=21.5,count=3i,note="text",on=t 1772445600000000000
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from feeds.fields.cells import SenderRecord
from feeds.formats.base import (
    ORIGIN,
    BadRow,
    Format,
    FormatRequest,
    Undecodable,
    all_but,
    excerpt,
    origin_line,
    typed,
)
from feeds.formats.single import read_singles
from feeds.formats.text import LINE_TOO_LONG, MAX_LINE, bad_line, filled_lines, trim
from models.config.formats import TimeSpec
from models.readings import Meta
from models.times import to_datetime

MAX_SERIES = 2**12  # Characters of a measurement with its tags.

_OWN_NAMES = frozenset({"measurement", "series", "time"})
_TRUTH = dict.fromkeys(("t", "T", "true", "True", "TRUE"), True)
_TRUTH |= dict.fromkeys(("f", "F", "false", "False", "FALSE"), False)

# A backslash escapes only what would end that part. Before anything else it is itself.
_MEASUREMENT = r"(?:[^, \\\0-\x1f]++|\\[, ]?+)++"
_NAME = r"(?:[^,= \\\0-\x1f]++|\\[,= ]?+)++"
_TEXT = r'"(?:[^"\\\n\r]++|\\.)*+"'
_FLOAT = r"[+-]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?+\d++)?+"
# InfluxDB refuses the last three, which firmware prints for a failed sensor. They flag one field.
_WORD = r"(?i:true|false|[tf]|[+-]?(?:nan|inf(?:inity)?|ovf))"
_PAIR = re.compile(
    rf"({_NAME})=(?:([+-]?\d{{1,20}})[iu]|({_FLOAT})|({_TEXT})|({_WORD}))(?:,(?! |$)|(?= |$))"
    r"|(.+)",
    re.ASCII | re.DOTALL,
)
_SERIES = re.compile(r"(?:[^ \\]++|\\ ?+)++")
_TAGGED = re.compile(rf"({_MEASUREMENT})((?:,{_NAME}={_NAME})*+)")
_TAG = re.compile(rf",({_NAME})=({_NAME})")
_STAMP = re.compile(r" ++(-?\d{1,19})", re.ASCII)
_ESCAPE_IN_MEASUREMENT = re.compile(r"\\([, ])")
_ESCAPE_IN_NAME = re.compile(r"\\([,= ])")
_ESCAPE_IN_TEXT = re.compile(r'\\(["\\])')


def build(request: FormatRequest) -> Format:
    return Format(
        _read,
        typed("str", "measurement series"),
        key="series",
        time=TimeSpec(field="time"),
        read_each=lambda wanted: read_singles(_stamped_line),
        any_case=True,
        added_fields=all_but(_OWN_NAMES),
        alone=origin_line,
    )


def _read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
    if not payload.strip():
        raise Undecodable("the message is empty")
    for number, line in filled_lines(payload):
        if (text := trim(line)).startswith("#"):
            continue
        try:
            record = parse_line(text)
        except ValueError as error:
            yield bad_line(number, str(error), line)
        else:
            record.setdefault("time", to_datetime(meta.received))  # As InfluxDB stamps it.
            record[ORIGIN] = text
            yield record


def _stamped_line(payload: bytes) -> SenderRecord | None:
    text = trim(payload.decode())
    record = parse_line(text)
    return record if "time" in record and text[0] != "#" else None


def parse_line(line: str) -> dict[str, Any]:
    """Raises ValueError. A name that is taken gets `tags.` or `fields.` before it."""
    if len(line) > MAX_LINE:
        raise ValueError(LINE_TOO_LONG)
    end = series.end() if (series := _SERIES.match(line)) else 0
    if end > MAX_SERIES:
        raise ValueError(f"the measurement and its tags are over {MAX_SERIES:,} characters long")
    record, field = dict(tags := _series(line[:end])), None
    for name, whole, fraction, text, word, rest in _PAIR.findall(line[end:].lstrip(" ")):
        if rest:
            if not field or not (stamp := _STAMP.fullmatch(rest)):
                raise ValueError(_why_not(rest, has_fields=bool(field)))
            record["time"] = int(stamp[1])
            break
        field = _ESCAPE_IN_NAME.sub(r"\1", name) if "\\" in name else name
        if field in _OWN_NAMES:
            field = f"fields.{field}"
        elif field in tags:
            record[f"tags.{field}"] = tags[field]
        if whole:
            record[field] = int(whole)
        elif fraction:
            record[field] = float(fraction)
        elif text:
            record[field] = _ESCAPE_IN_TEXT.sub(r"\1", text[1:-1]) if "\\" in text else text[1:-1]
        else:
            record[field] = _TRUTH.get(word, word)
    if not field:
        raise ValueError(f"not line protocol: {excerpt(line)} has no field=value after a space")
    return record


@lru_cache(maxsize=2**12)
def _series(text: str) -> dict[str, Any]:
    """Tags in any order are one series."""
    if not (found := _TAGGED.fullmatch(text)):
        raise ValueError(
            f"not line protocol: {excerpt(text)} is not a measurement with tag=value pairs; "
            "put a backslash before a comma, space or equals sign within a name"
        )
    pairs = sorted(_TAG.findall(found[2]))
    record = {
        "measurement": _ESCAPE_IN_MEASUREMENT.sub(r"\1", found[1]),
        "series": ",".join([found[1], *map("=".join, pairs)]),
    }
    for pair in pairs:
        name, value = (_ESCAPE_IN_NAME.sub(r"\1", each) for each in pair)
        if (name := f"tags.{name}" if name in _OWN_NAMES else name) in record:
            raise ValueError(f"the tag {excerpt(name)} comes twice")
        record[name] = value
    return record


def _why_not(rest: str, has_fields: bool) -> str:
    if has_fields and rest.startswith(" "):
        return f"not line protocol: {excerpt(rest.strip())} is not a stamp, which is a whole number"
    return (
        f"not line protocol: {excerpt(rest)} does not start with a whole field=value; put text in "
        "double quotes, and a backslash before a space within a name or a tag"
    )
