"""A device's stamp, however it is written, as epoch milliseconds."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from feeds.fields.local_time import set_back_ms
from feeds.fields.mending import Whole, mended
from models.columns import Column, bounds, values_of, with_values
from models.config.formats import StampStyle
from models.times import HOUR_MS, all_to_ms, to_datetime, to_datetimes, to_ms

DateOrder = Literal["day", "month"]  # Which comes first.

_EARLIEST = to_ms(datetime(1, 1, 2, tzinfo=UTC))
_LATEST = to_ms(datetime(9999, 12, 31, tzinfo=UTC))
FIRST_OF_THIS_CENTURY = 10**12
_THIS_CENTURY = range(FIRST_OF_THIS_CENTURY, 4 * 10**12)  # From 2001 to 2096.
_WHOLE = list[int]
_QUOTED = list[Annotated[int, msgspec.Meta(lt=2**53)]]  # msgspec may read these through a float.
_LONGEST_TEXT = 100
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
RFC_822_HOURS = {"UT": 0, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5}
RFC_822_HOURS |= {"MST": -7, "MDT": -6, "PST": -8, "PDT": -7}

_EPOCH_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d{1,2})?", re.ASCII)
_YEAR_LAST = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)\b,?(.*)", re.ASCII)
_YEAR_FIRST_OR_MONTH_NAME = re.compile(r"^\d{4}\D|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec")
_RUN_TOGETHER = re.compile(r"(%[ymdHMS]){2,}(\.%f)?")
_DOTNET = re.compile(r"/Date\((-?\d+)(?:[+-]\d{4})?\)/", re.ASCII)  # The number is in UTC.
_END_OF_DAY = re.compile(r"(?<![\d:+-])24(:00(?::00(?:[.,]0+)?)?)(?![\d:.,])")
_NAMED_OFFSET = re.compile(r"(?:GMT|UTC)?([+-]\d\d?:?(?:\d\d)?)(?: +[A-Z]{2,5}| +\(.*\))?$")


def stamp_reader(
    spec: StampStyle, fold: int = 0, zone: tzinfo | None = None
) -> Callable[[Any], int | None]:
    """The function gives None for a value that is absent or unreadable. `zone` overrides."""
    zone = zone or (ZoneInfo(spec.zone) if spec.zone else UTC)
    layout, unit = spec.format, spec.unit

    def read(value: Any) -> int | None:
        try:
            ms = _read(value, layout, unit, zone, fold)
        except (ValueError, ArithmeticError):
            return None
        return ms if _EARLIEST <= ms <= _LATEST else None

    return read


def moment_reader(spec: StampStyle) -> Callable[[Any], datetime | None]:
    """As `stamp_reader`, in UTC. A local time that could be two instants has `fold` set."""
    read, read_otherwise = stamp_reader(spec), stamp_reader(spec, fold=1)
    zone = ZoneInfo(spec.zone) if spec.zone else None

    def read_moment(value: Any) -> datetime | None:
        if (ms := read(value)) is None:
            return None
        in_doubt = zone and set_back_ms(zone, ms // HOUR_MS) and read_otherwise(value) != ms
        return to_datetime(ms).replace(fold=1) if in_doubt else to_datetime(ms)

    return read_moment


def stamps_reader(spec: StampStyle) -> Callable[[Column], Column]:
    """As `stamp_reader`, for a column."""
    whole, single = _stamps_at_once(spec), stamp_reader(spec)
    return lambda cells: with_values(cells, mended(whole, single, values_of(cells))[0])


def moments_at_once(spec: StampStyle) -> Whole | None:
    """As `moment_reader`, for a column of a field that has no zone."""
    read = _stamps_at_once(spec)
    return read and (lambda cells: to_datetimes(read(cells)))


def _stamps_at_once(spec: StampStyle) -> Whole | None:
    """For a column that is all ISO 8601, or all whole numbers of one unit."""

    def read(cells: Sequence[Any]) -> Sequence[int]:
        if type(cells[0]) is str and cells[0][4:5] == "-":
            if spec.format or {text[4:5] for text in cells} != {"-"}:
                raise ValueError("not all ISO 8601")
            moments = list(map(datetime.fromisoformat, cells))
            times = all_to_ms(moments, assume_utc=not spec.zone)
        elif type(cells[0]) is datetime:
            times = all_to_ms(cells, assume_utc=not spec.zone)
        elif spec.format:
            raise ValueError("not of the layout")
        else:
            return _from_epochs(cells, spec.unit)
        _require_range(*bounds(times))
        return times

    return read


def _from_epochs(cells: Sequence[Any], unit: str | None) -> Sequence[int]:
    is_quoted = type(cells[0]) is not int
    numbers: list[int] = msgspec.convert(
        cells, _QUOTED if is_quoted else _WHOLE, strict=not is_quoted
    )
    least, most = bounds(numbers)
    if least < 0 or (not unit and _unit_of(least) != _unit_of(most)):
        raise ValueError("not all of one unit")
    _require_range(_from_epoch(least, unit), _from_epoch(most, unit))
    per_second = _PER_SECOND[unit or _unit_of(least)]
    if per_second != 1000:
        return [number * 1000 // per_second for number in numbers]
    return numbers if is_quoted else cells


def _require_range(earliest: int, latest: int) -> None:
    if earliest < _EARLIEST or latest > _LATEST:
        raise ValueError("out of range")


def has_wrong_unit(ms: int) -> bool:
    """Whether a time in early 1970 would be of this century, had its number a larger unit."""
    return ms < _THIS_CENTURY.start and any(ms * 1000**n in _THIS_CENTURY for n in (1, 2))


def _read(value: Any, layout: str | None, unit: str | None, zone: tzinfo, fold: int) -> int:
    if type(value) is int and not layout:
        return _from_epoch(value, unit)
    if type(value) is float and not layout and unit in (None, "s") and 0 < value < 1e11:
        # As its digits say: 0.7 s times 1000 would be cut to 699 ms.
        return ms - (ms / 1000 > value) if (ms := round(value * 1000)) else 0
    if isinstance(value, datetime):
        return to_ms(value if value.tzinfo else value.replace(tzinfo=zone, fold=fold))
    if isinstance(value, date):
        return to_ms(datetime(value.year, value.month, value.day, tzinfo=zone))
    if not isinstance(value, str | int | float | Decimal) or len(str(value)) > _LONGEST_TEXT:
        raise ValueError("not a time")
    text = str(value).strip()
    if not layout and _EPOCH_NUMBER.fullmatch(text):
        return _from_epoch(Decimal(text.replace(",", ".")), unit)
    if not layout and (dotnet := _DOTNET.fullmatch(text)):
        return int(dotnet[1])
    text, ends_day = _END_OF_DAY.subn(r"00\1", text) if "24:00" in text else (text, 0)
    if layout and (parts := _run_together(layout)):
        text, ends_day = _padded(text, parts) or (text, ends_day)
    moment = _by_layout(text, layout) if layout else _parse(text)
    return _read(moment + timedelta(days=1) if ends_day else moment, None, None, zone, fold)


def _from_epoch(number: int | Decimal, unit: str | None) -> int:
    return math.floor(number * 1000) // _PER_SECOND[unit or _unit_of(number)]


def _unit_of(number: float | Decimal) -> str:
    size = abs(int(number))
    return "s" if size < 1e11 else "ms" if size < 1e14 else "us" if size < 1e17 else "ns"


@lru_cache(maxsize=256)
def _run_together(layout: str) -> list[str] | None:
    """Its words, if any is several two-digit numbers with nothing between them."""
    parts = layout.split()
    return parts if any(map(_RUN_TOGETHER.fullmatch, parts)) else None


def _padded(text: str, parts: list[str]) -> tuple[str, int] | None:
    """Else 130 would be 13:00 under %H%M. With it comes whether it said 2400."""
    words, ends_day = text.split(), 0
    if len(words) != len(parts):
        return None
    for at, (word, part) in enumerate(zip(words, parts, strict=True)):
        if _RUN_TOGETHER.fullmatch(part):
            whole, mark, fraction = word.partition(".")
            whole = whole.zfill(len(part.partition(".")[0]))
            if part.startswith("%H") and whole == "24".ljust(len(whole), "0"):
                whole, ends_day = "00" + whole[2:], 1
            words[at] = whole + mark + fraction
    return " ".join(words), ends_day


def _by_layout(text: str, layout: str) -> datetime:
    try:
        return datetime.strptime(text, layout)
    except ValueError:
        if not re.match(r"\d{4}-\d\d-\d\d", text) or layout.startswith("%Y-%d"):
            raise
        return datetime.fromisoformat(text)


def _parse(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if written := numeric_date(text):
            return _parse(written.as_iso(written.order))
        return _parse_words(text)


@lru_cache(maxsize=1024)
def _parse_words(text: str) -> datetime:
    from dateutil import parser

    if not _YEAR_FIRST_OR_MONTH_NAME.search(text.lower()):
        raise ValueError("not a date")
    # dateutil reads "GMT+1" as an hour behind GMT, and lets a name spoil the offset before it.
    text = _NAMED_OFFSET.sub(r"\1", text)
    # It also takes what the text lacks from a default, which two different defaults reveal.
    first, second = (
        parser.parse(text, default=default, tzinfos=_named_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if first != second:
        raise ValueError("not a whole date")
    return first


def _named_zone(name: str | None, offset: int | None) -> Any:
    if offset is not None or name is None:
        return offset
    if name not in RFC_822_HOURS:
        raise ValueError("a zone's initials do not tell its offset")
    return RFC_822_HOURS[name] * 3600


class NumericDate(NamedTuple):
    """A date such as 01/02/2026, where either the day or the month may come first."""

    first: int
    second: int
    year: int
    rest: str
    dotted: bool

    @property
    def order(self) -> DateOrder | None:
        """The order that this date proves, if any."""
        if self.first > 12 or (self.dotted and self.second <= 12):
            return "day"
        return "month" if self.second > 12 else None

    def as_iso(self, order: DateOrder | None) -> str:
        if order is None and self.first != self.second:
            raise ValueError("could have the day or the month first")
        month, day = (self.first, self.second) if order == "month" else (self.second, self.first)
        return f"{self.year:04}-{month:02}-{day:02}{self.rest}"


def numeric_date(text: str) -> NumericDate | None:
    if not (match := _YEAR_LAST.fullmatch(text)):
        return None
    first, mark, second, year, rest = match.groups()
    if len(year) == 2 and mark == "-":
        return None  # 26-01-02 may as well have the year first.
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    return NumericDate(int(first), int(second), century + int(year), rest, mark == ".")
