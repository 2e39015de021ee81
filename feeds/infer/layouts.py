"""How a column of stamps is written, and whether its values prove that."""

import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from typing import Any, NamedTuple

from feeds.fields.stamps import DateOrder, numeric_date, stamp_reader
from models.config.formats import StampStyle

_TRIED = 200  # Values, spread over the column, that a layout is tried on.
_PLAUSIBLE = range(9 * 10**11, 4 * 10**12)  # From 1998 to 2096.
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AaPp][Mm]|Z|[+-]\d\d:?\d\d)?")
_RUN_TOGETHER = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%I:%M:%S%p", "%H.%M.%S")
_AFTER_DATE = [
    "",
    *(
        f"{gap}{clock}{zone}"
        for zone in ("", "%z", " %z")
        for gap in (" ", ", ", "T")
        for clock in _CLOCKS
    ),
]


class StampLayout(NamedTuple):
    """One way to read a column of stamps."""

    format: str | None = None
    order: DateOrder | None = None  # Only where the other order would read them all too.

    def read(self, values: Iterable[Any], zone: str | None = None) -> list[int | None]:
        return list(map(stamp_reader(StampStyle(format=self.format, zone=zone)), values))


def spread(values: Sequence[Any]) -> Sequence[Any]:
    return values[:: len(values) // _TRIED + 1]


def is_number(value: Any) -> bool:
    return not isinstance(value, bool) and bool(_NUMBER.fullmatch(str(value).strip()))


def is_time_of_day(value: Any) -> bool:
    return isinstance(value, time) or bool(_TIME_OF_DAY.fullmatch(str(value).strip()))


def is_date_alone(value: Any) -> bool:
    if isinstance(value, date):
        return not isinstance(value, datetime) or value.time() == time()
    text = str(value).strip()
    if is_number(text):
        return len(text) == 8
    if re.fullmatch(r"\d{8} \d{6}|(\d+ ){3,5}\d+", text):  # Several columns, joined.
        return False
    return not re.search(r"\d:\d|\dT\d|\d \d\d\.\d\d|^/Date\(", text)


def is_plausible(stamp: int | None) -> bool:
    return stamp is not None and stamp in _PLAUSIBLE


def is_local(value: Any, layout: StampLayout) -> bool:
    """Whether it names no zone."""
    return layout.read([value]) != layout.read([value], "Etc/GMT-5")


def layouts_of(values: Sequence[Any]) -> list[StampLayout]:
    """None if they are no stamps, and two if either the day or the month may come first."""
    tried = spread(values)
    if not tried:
        return []
    if isinstance(tried[0], str) and numeric_date(tried[0].strip()):
        return _of_numeric_dates(values)
    digits = str(tried[0]).strip()
    if digits.isdigit() and digits.startswith(("19", "20")) and len(digits) in _RUN_TOGETHER:
        together = StampLayout(_RUN_TOGETHER[len(digits)])
        if all(map(is_plausible, together.read(tried))):
            return [together]
    stamps = StampLayout().read(tried)
    # Any small number is a time in 1970. Text that is one comes from a clock that was never set.
    good = [
        is_plausible(stamp) if is_number(value) else stamp is not None
        for value, stamp in zip(tried, stamps, strict=True)
    ]
    return [StampLayout()] if 2 * sum(good) >= len(good) else []


def _of_numeric_dates(values: Sequence[Any]) -> list[StampLayout]:
    texts = [str(value).strip() for value in values]
    proven = {written.order for text in texts if (written := numeric_date(text))} - {None}
    if len(proven) == 2:
        return []
    orders: list[DateOrder] = [order for order in ("day", "month") if {order} >= proven]
    mark, year = re.findall(r"\d+(\D)\d+\D(\d+)", texts[0])[0]
    found = []
    for order in orders:
        parts = ["%d", "%m"] if order == "day" else ["%m", "%d"]
        start = mark.join([*parts, "%Y" if len(year) == 4 else "%y"])
        fitting = (
            start + rest for rest in _AFTER_DATE if StampLayout(start + rest).read(texts[:1])[0]
        )
        layout = StampLayout(next(fitting, None), None if proven else order)
        # Such as a midnight that is written as its date alone.
        is_uneven = None in layout.read(spread(texts))
        found.append(StampLayout() if proven and is_uneven else layout)
    return found
