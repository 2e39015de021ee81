"""Proposes a feed's fields, key and time from sample messages."""

import keyword
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import islice
from typing import Any

from feeds.cells import SenderRecord
from feeds.formats.base import ORIGIN, BadRow, Format, FormatRequest, Undecodable, singly
from feeds.formats.catalog import find_format
from feeds.formats.containers import Member, is_workbook, open_containers
from feeds.formats.text import to_text, trim
from feeds.numbers import AmbiguousNumber, plain_number
from feeds.stamps import numeric_date, stamp_reader
from models.config.formats import Decoding, FieldSpec, StampStyle
from models.extensions import Extensions
from models.readings import Meta
from models.shapes import Scalar

MAX_RECORDS = 100_000
MAX_FIELDS = 1000
_MAX_DEPTH = 8
_MAX_ITEMS = 8  # Of a list, each of which becomes a field.
_UNKNOWN = {"", "null", "none", "na", "n/a", "#n/a", "nan", "inf", "-inf", "-", "--", "?"}
_TIME_NAME = re.compile(r"(?i:time|stamp|date|epoch|^tst?$|_ts$|_at$)")
_KEY_NAME = re.compile(r"(?i:^(id|device|sensor|host|hostname|serial|mac)$|_id$)|[a-z]I[dD]$")
_read_stamp = stamp_reader(StampStyle())


@dataclass(frozen=True, slots=True)
class InferredFields:
    """The `fields`, `key` and `time` that sample messages suggest for a feed."""

    fields: dict[str, FieldSpec]
    key: str | None
    time: str | None


def guess_format(payload: bytes, meta: Meta) -> str:
    files = open_containers(payload, meta, workbooks=True)
    content = next((file.content for file in files if isinstance(file, Member)), b"")
    if is_workbook(content):
        return "xlsx"
    if content.startswith(b"Obj\x01"):
        return "avro"
    if b"<current_observation" in content[:1024] or b"<wx_station_index" in content[:1024]:
        return "noaa"
    return {"{": "json", "[": "json", "<": "xml"}.get(trim(to_text(content[:1024]))[:1], "csv")


def infer(
    feed: Decoding, messages: Iterable[tuple[bytes, Meta]], extensions: Extensions | None = None
) -> InferredFields:
    """From the first 100,000 records. Raises Undecodable if there is none."""
    format_ = find_format(
        feed.format_name, FormatRequest(feed.format_options), extensions or Extensions()
    )
    values: dict[str, list[Any]] = defaultdict(list)
    count, problem = 0, None
    for record in islice(_records(format_, messages), MAX_RECORDS):
        if isinstance(record, BadRow):
            problem = problem or record.reason
            continue
        count += 1
        for path, value in _leaves((format_.added_fields or dict)(record), "", 0):
            if path in values or len(values) < MAX_FIELDS:
                values[path] += [] if _is_unknown(value) else [value]
    if not values:
        raise Undecodable(problem or "there is no record with any field")
    proposal = _propose(values, count)
    if not (format_.added_fields and format_.key):
        return proposal
    added = {name: spec for name, spec in proposal.fields.items() if name not in format_.fields}
    return InferredFields(added, None, None)


def _records(
    format_: Format, messages: Iterable[tuple[bytes, Meta]]
) -> Iterator[SenderRecord | BadRow]:
    for payload, meta in messages:
        for file in open_containers(payload, meta, workbooks=format_.reads_workbooks):
            try:
                yield from [file] if isinstance(file, BadRow) else singly(format_.read(*file[1:]))
            except Undecodable as error:
                yield BadRow(error.reason, payload)


def _leaves(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, Mapping | list):
        yield path, value
    elif depth < _MAX_DEPTH:
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value[:_MAX_ITEMS])
        for name, item in pairs:
            if name not in (ORIGIN, ""):
                yield from _leaves(item, f"{path}.{name}" if path else str(name), depth + 1)


def _is_unknown(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _UNKNOWN)


def _propose(values: dict[str, list[Any]], count: int) -> InferredFields:
    fields: dict[str, FieldSpec] = {}
    complete = []
    for path, seen in values.items():
        name = _field_name(path)
        while name in fields or (name != path and name in values):
            name += "_"
        source = None if name == path else path
        fields[name] = FieldSpec.model_validate({"type": _type(name, seen), "from": source})
        if len(seen) >= count:
            complete.append(name)
    keys = (name for name in complete if _KEY_NAME.search(name))
    times = (name for name, spec in fields.items() if spec.type == "time")
    return InferredFields(fields, next(keys, None), next(times, None))


def _field_name(path: str) -> str:
    """One that an expression and an Avro schema can use."""
    name = re.sub(r"\W+", "_", path, flags=re.ASCII).strip("_") or "field"
    if name[0].isdigit():
        return f"field_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name == "meta" else name


def _type(name: str, values: list[Any]) -> Scalar:
    kinds: set[Scalar] = set()
    for _, value in dict.fromkeys((type(value), value) for value in values):
        kinds.add(_kind(value))
        if "str" in kinds:
            return "str"
    if kinds and kinds <= {"int", "float", "time"} and _TIME_NAME.search(name):
        epochs = (value for value in values[:100] if _kind(value) != "time")
        if all(9e11 < (_read_stamp(value) or 0) < 4e12 for value in epochs):  # 1998 to 2096.
            return "time"
    if kinds == {"int", "float"}:
        return "float"
    return kinds.pop() if len(kinds) == 1 else "str"


def _kind(value: Any) -> Scalar:
    if isinstance(value, str):
        return _kind_of_text(value.strip())
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int):
        return "int" if -(2**63) <= value < 2**63 else "str"
    if isinstance(value, float | Decimal):
        return "float"
    return "time" if isinstance(value, date) else "bytes" if isinstance(value, bytes) else "str"


def _kind_of_text(text: str) -> Scalar:
    if text.lower() in ("true", "false", "yes", "no"):
        return "bool"
    if re.fullmatch(r"0\d+|\d+[eE]\d+", text):
        return "str"  # An id, which its zeros or its hex digit are part of.
    try:
        number = plain_number(text)
    except AmbiguousNumber:
        return "float"
    except ValueError:
        return "time" if numeric_date(text) or _read_stamp(text) is not None else "str"
    if number.lstrip("+-").isdigit():
        return _kind(int(number))
    return "float" if math.isfinite(float(number)) else "str"
