"""A program that prints the sheets of the workbook on its standard input, as CSV within JSON.

Its arguments are its limits, in bytes and in seconds, and the sheets' names. With none, it takes
all that are not hidden. It imports nothing of Headwater's, so that it starts quickly.
"""

import csv
import io
import json
import re
import resource
import signal
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

_DECIMAL_COMMA = re.compile(r"\d,\d")
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
# A spreadsheet keeps and shows fifteen digits.
_AS_TEXT: dict[type, Callable[[Any], str]] = {
    str: str,
    float: lambda number: f"{number:.15g}" if number % 1 else f"{number:.0f}",
    int: str,
    bool: lambda truth: str(truth).lower(),
    datetime: lambda moment: str(moment.isoformat()),
    date: date.isoformat,
    time: time.isoformat,
    timedelta: lambda span: f"{span.total_seconds():.15g}",
    CellError: lambda error: str(error.value),
}


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A worker that is stopping finishes its batch.
    memory, seconds, *names = sys.argv[1:]
    limits = {resource.RLIMIT_DATA: int(memory), resource.RLIMIT_CPU: int(seconds)}
    for kind, wanted in (limits | {resource.RLIMIT_CORE: 0}).items():
        _, most = resource.getrlimit(kind)
        limit = wanted if most == resource.RLIM_INFINITY else min(wanted, most)
        resource.setrlimit(kind, (limit, limit))
    try:
        result = _convert(sys.stdin.buffer.read(), names)
    except CalamineError as error:
        result = {"problem": str(error)}
    json.dump(result, sys.stdout)


def _convert(content: bytes, names: list[str]) -> dict[str, Any]:
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = {}
    for each in workbook.sheets_metadata:
        is_chosen = each.name in names if names else each.visible == SheetVisibleEnum.Visible
        if is_chosen and each.typ == SheetTypeEnum.WorkSheet:
            has_merges = b"xl/workbook." in content  # The library cannot find those of an .ods.
            sheet = workbook.get_sheet_by_name(each.name, load_merged_cells=has_merges)
            if sheet.start:
                sheets[each.name] = _as_csv(sheet, sheet.merged_cell_ranges if has_merges else [])
    return {"sheets": sheets, "names": workbook.sheet_names}


def _as_csv(sheet: CalamineSheet, merges: list[tuple[tuple[int, int], tuple[int, int]]]) -> str:
    """Its lines are numbered as the sheet's rows are."""
    rows: list[list[Any]] = sheet.to_python(preserve_errors=True)
    top, left = sheet.start or (0, 0)
    for (first, column), (last, _) in merges:  # A cell that spans several rows is in each of them.
        if 0 <= first - top < len(rows) and 0 <= column - left < len(rows[0]):
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    as_text = _AS_TEXT
    texts = {cell for row in rows for cell in row if type(cell) is str}
    if any(map(_DECIMAL_COMMA.search, texts)):
        as_text = _AS_TEXT | {float: _beside_commas}
    written = io.StringIO()
    csv.writer(written).writerows([as_text[type(cell)](cell) for cell in row] for row in rows)
    return "\n" * top + written.getvalue()


def _beside_commas(number: float) -> str:
    """Where some text is written 21,5, the number 1.234 would be taken for a thousand and more."""
    text = _AS_TEXT[float](number)
    return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text


if __name__ == "__main__":
    main()
