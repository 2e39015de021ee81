"""The short way to write a run of values in a rule test: `5 9x6 _x3 5+1x3`."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

GAP = "_"
MAX_READINGS = 1_000_000

_NUMBER = r"\d+(?:\.\d+)?"
_COUNT = r"[x\u00d7](?P<count>\d{1,9})"
_RUN = re.compile(rf"(?P<value>-?{_NUMBER}|_|null|true|false){_COUNT}")
_RAMP = re.compile(rf"(?P<value>-?{_NUMBER})(?P<step>[+-]{_NUMBER}){_COUNT}")
_SPACED_RUN = re.compile(rf"(?P<value>.*\S) {_COUNT}")
_ITEM = re.compile(rf"\S+(?: {_COUNT}(?!\S))?")


def expand(series: Any) -> list[Any]:
    """Text is split at spaces. In a list, each item is one value or run, and may hold spaces."""
    if isinstance(series, str):
        series = [item[0] for item in _ITEM.finditer(" ".join(series.split()))]
    values: list[Any] = []
    for item in series if isinstance(series, list) else [series]:
        run = isinstance(item, str) and next(_runs(item), None)
        if not run:
            values.append(None if item == "null" else item)
            continue
        count = int(run["count"])
        if len(values) + count > MAX_READINGS:
            raise ValueError(f"this is over {MAX_READINGS:,} values; use a longer `every`")
        if run.re is _RAMP:
            first, step = Decimal(run["value"]), Decimal(run["step"])
            values += (str(first + step * n) for n in range(count))
        else:
            values += [None if run["value"] == "null" else run["value"]] * count
    return values


def _runs(item: str) -> Iterator[re.Match[str]]:
    return filter(None, (form.fullmatch(item) for form in (_RUN, _RAMP, _SPACED_RUN)))
