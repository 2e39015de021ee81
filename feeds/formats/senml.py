"""The format `senml`: RFC 8428's packs, in JSON or CBOR, with their base fields resolved."""

import base64
import math
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from feeds.fields.cells import SenderRecord
from feeds.fields.converters import number_in
from feeds.formats.base import (
    MAX_RUN,
    ORIGIN,
    BadRow,
    Format,
    FormatRequest,
    RecordRun,
    Undecodable,
    excerpt,
    storable,
    typed,
)
from feeds.formats.json import to_json
from feeds.formats.json_lenient import read_leniently
from feeds.formats.text import filled_lines, to_text, trim
from models.config.formats import TimeSpec
from models.readings import Meta

MAX_PACK_BYTES = 4 * 2**20
MAX_NAME = 1024  # Characters of a base name or a unit, which every record repeats.

_RELATIVE_BELOW = 2**28  # A smaller time is in seconds from now.
_LARGEST = 10**300
_VERSIONS = (*range(1, 11), 26)  # RFC 9100's 26 only adds units.
_CBOR_LABELS = {"-1": "bver", "-2": "bn", "-3": "bt", "-4": "bu", "-5": "bv", "-6": "bs"}
_CBOR_LABELS |= dict(
    zip("012345678", ("n", "u", "v", "vs", "vb", "s", "t", "ut", "vd"), strict=True)
)
_BASE_LABELS = frozenset({"bver", "bn", "bt", "bu", "bv", "bs"})
_KNOWN_LABELS = frozenset(_CBOR_LABELS.values())
_OTHER_VALUES = {"vs": "string_value", "vb": "bool_value", "vd": "data_value"}
_FIELDS = typed("str", "base_name name unit") | typed("float", "value sum")
_FIELDS |= typed("str", "string_value") | typed("bool", "bool_value") | typed("bytes", "data_value")
_OWN_NAMES = frozenset({*_FIELDS, "full_name", "time", ORIGIN})
# With no base name, a name such as urn:dev:ow:10e2 is the device's, and one such as temp is not.
_KEY = "coalesce(base_name, name if ':' in name else None, meta.topic, meta.source)"

_decode = msgspec.json.Decoder().decode


def build(request: FormatRequest) -> Format:
    declared = request.fields.get("value")
    takes_any_value = bool(declared and declared.type not in ("int", "float"))

    def read(payload: bytes, meta: Meta) -> Iterator[RecordRun | BadRow]:
        for pack in _packs(payload):
            if isinstance(pack, BadRow):
                yield pack
            else:
                yield from _Resolver(meta.received, takes_any_value).resolve(*pack)

    return Format(
        read, _FIELDS, key=_KEY, time=TimeSpec(field="time"), alone=_alone, unheld=_FIELDS.keys()
    )


def _packs(payload: bytes) -> Iterator[tuple[Any, bytes] | BadRow]:
    """Each with its bytes. A pack is never read in part, as what is lost may be a base field."""
    if payload[:1] >= b"\x80" and not payload.startswith((b"\xef\xbb", b"\xff\xfe", b"\xfe\xff")):
        from feeds.formats.cbor import CBOR

        for found in CBOR.items(payload):
            if isinstance(found, BadRow):
                yield found
            else:
                item, written = found
                yield list(map(_with_json_labels, item if type(item) is list else [item])), written
        return
    whole = _json_pack(payload)
    if not isinstance(whole, BadRow):
        yield whole
        return
    lines = ((number, trim(line)) for number, line in filled_lines(payload))
    first = list(islice(lines, 2))
    if len(first) < 2 or not any(line[0] + line[-1] == "[]" for _, line in first):
        raise Undecodable(whole.problem)
    for number, line in chain(first, lines):  # A file with a pack on each line.
        pack = _json_pack(line.encode(errors="replace"))
        yield replace(pack, line=number) if isinstance(pack, BadRow) else pack


def _json_pack(written: bytes) -> tuple[Any, bytes] | BadRow:
    if len(written) > MAX_PACK_BYTES:
        return BadRow(f"a SenML pack is at most {MAX_PACK_BYTES >> 20} MiB; split it", written)
    try:
        try:
            pack = _decode(written)
        except ValueError as error:
            pack = read_leniently(b'{"pack":%b}' % trim(to_text(written)).encode(), error)["pack"]
    except RecursionError:
        return BadRow("the JSON is nested too deeply", written)
    except ValueError as error:
        return BadRow(storable(str(error)), written)
    return pack if isinstance(pack, list) else [pack], written


def _with_json_labels(record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    return {_CBOR_LABELS.get(label, label): value for label, value in record.items()}


class _Resolver:
    """The base fields of one pack, each of which holds until a later record changes it."""

    def __init__(self, received: int, takes_any_value: bool) -> None:
        self._now, self._takes_any_value = received / 1000, takes_any_value
        self._base: dict[str, Any] = {}

    def resolve(self, pack: list[Any], written: bytes) -> Iterator[RecordRun | BadRow]:
        """In order of time, as a resolved pack is."""
        resolved: list[Any] = []
        bad: list[BadRow] = []
        for number, record in enumerate(pack, 1):
            try:
                self._take_base(record)
            except ValueError as error:
                yield BadRow(storable(f"record {number} of the SenML pack {error}"), written)
                return
            try:
                if reading := self._resolved(record):
                    resolved.append(reading)
            except ValueError as error:
                if len(bad) == MAX_RUN:
                    yield BadRow(f"the SenML pack has over {MAX_RUN:,} bad records", written)
                    return
                problem = storable(f"record {number} of the SenML pack {error}")
                bad.append(BadRow(problem, _written(self._base | record)))
        resolved.sort(key=itemgetter("time"))
        yield from (resolved[at : at + MAX_RUN] for at in range(0, len(resolved), MAX_RUN))
        yield from bad

    def _take_base(self, record: Any) -> None:
        """What it refuses puts the whole pack in doubt."""
        if not isinstance(record, dict):
            raise ValueError("is not an object")
        if not _KNOWN_LABELS.issuperset(record):
            if needed := next((label for label in record if label.endswith("_")), None):
                raise ValueError(
                    f"has the unknown field {excerpt(needed)}, which must be understood"
                )
            if isinstance(record.get("e"), list):
                raise ValueError(
                    "is of a draft before RFC 8428; use `format: {json: {records: e}}`"
                )
        if _BASE_LABELS.isdisjoint(record):
            return
        given = {label: record[label] for label in _BASE_LABELS if record.get(label) is not None}
        for label in sorted(given):
            given[label] = (_text if label in ("bn", "bu") else _number)(given, label)
        if given.get("bver", 10) not in _VERSIONS:
            raise ValueError(f"is of version {given['bver']:g}, and only 10 is known")
        self._base = self._base | given

    def _resolved(self, record: dict[str, Any]) -> SenderRecord | None:
        base, value = self._base, record.get("v")
        base_name, name = base.get("bn", ""), _text(record, "n")
        reading = {"base_name": base_name or None, "name": name or base_name}
        if value is not None:
            value = reading["value"] = _added(base.get("bv"), value)
        else:
            for label in (each for each in _OTHER_VALUES if record.get(each) is not None):
                value = reading[_OTHER_VALUES[label]] = _other_value(label, record[label])
            if value is None and "v" not in record and "s" not in record:
                if record and _BASE_LABELS.issuperset(record):
                    return None
                if "bv" not in base and "bs" not in base:
                    raise ValueError("has no value: none of v, vs, vb, vd and s")
                value = reading["value"] = base.get("bv")
            elif self._takes_any_value:
                reading["value"] = value
        if not (name or base_name):
            raise ValueError("has no name")
        if "s" in record or "bs" in base:
            reading["sum"] = _added(base.get("bs"), record.get("s", 0))
        time = base.get("bt", 0) + _number(record, "t")
        reading["time"] = round(time + self._now if time < _RELATIVE_BELOW else time, 6)
        reading["unit"] = record.get("u", base.get("bu"))
        reading["full_name"], reading[ORIGIN] = base_name + name, (base, record)
        if name not in _OWN_NAMES:
            reading[name] = value
        return reading


def _text(record: dict[str, Any], label: str) -> str:
    if type(text := record.get(label, "")) is not str or len(text) > MAX_NAME:
        raise ValueError(f"has a {label} that is not text of up to {MAX_NAME:,} characters")
    return text


def _number(record: dict[str, Any], label: str) -> float:
    number: Any = record.get(label, 0)
    number = number_in(number) if type(number) is str else number
    if type(number) not in (int, float) or not -_LARGEST < number < _LARGEST:
        raise ValueError(f"has a {label} that is not a number")
    return cast(float, number)


def _added(base: float | None, value: Any) -> Any:
    """What is no number is left for its field to flag."""
    if not base or value is None:
        return value
    try:
        total = base + _number({"v": value}, "v")
    except ValueError:
        return math.nan
    return total if type(total) is int else float(f"{total:.15g}")  # 20.1 + 0.2 is 20.3.


def _other_value(label: str, value: Any) -> Any:
    """JSON has bytes in the base64 of URLs, without padding."""
    if label == "vd" and isinstance(value, str):
        return value.replace("-", "+").replace("_", "/") + "=" * (-len(value) % 4)
    return value


def _alone(reading: SenderRecord) -> bytes:
    base, record = reading[ORIGIN]
    return _written(base | record)


def _written(record: dict[str, Any]) -> bytes:
    """A pack of one record, in JSON even if it came in CBOR."""
    return to_json([{label: _plain(value) for label, value in record.items()}])


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.urlsafe_b64encode(value).decode().rstrip("=")
    return value if isinstance(value, str | int | float | None) else repr(value)[:100]
