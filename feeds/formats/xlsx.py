"""The format `xlsx`: a workbook's sheets, each read as the same table would be in CSV."""

import io
import signal
import subprocess
import sys
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from feeds.formats import csv
from feeds.formats.base import BadRow, Format, FormatRequest, Undecodable, excerpt, storable
from feeds.formats.containers import MAX_UNPACKED_BYTES, is_workbook
from feeds.formats.csv_layout import find_layout
from models.config.formats import CsvOptions, XlsxOptions
from models.faults import suggest
from models.readings import Meta

MAX_MEMORY = 512 * 2**20
MAX_CPU_S = 60
MAX_PARTS = 10_000

_CONVERTER = Path(__file__).with_name("xlsx_to_csv.py")
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_AT_A_LIMIT = (signal.SIGABRT, signal.SIGKILL, signal.SIGXCPU)
_TOO_MUCH = (
    f"the workbook needs over {MAX_MEMORY >> 20} MiB or {MAX_CPU_S} s to open; remove any cells "
    "that lie far from the table, or save it as CSV"
)


class _Converted(msgspec.Struct):
    """What the converter prints: the sheets that have any cell, as CSV; or why it could not."""

    sheets: dict[str, str] = {}
    names: list[str] = []
    problem: str | None = None


def build(request: FormatRequest) -> Format:
    options: XlsxOptions = request.options or XlsxOptions()
    as_csv = CsvOptions(**options.model_dump(exclude={"sheet"}))
    # A dead letter holds its row as CSV, and a sender may save a sheet so too.
    table = csv.build(replace(request, options=as_csv))

    def read(payload: bytes, meta: Meta) -> Iterator[object]:
        if payload.startswith(_OLD_OFFICE):
            raise Undecodable("the workbook is an old .xls, or has a password; save it as .xlsx")
        if not is_workbook(payload):
            yield from table.read(payload, meta)
            return
        sheets = _sheets(payload, options.sheet)
        for name in [*sheets] if options.sheet else _best_fitting(sheets, request.wanted, as_csv):
            text = sheets[name].encode("utf-8-sig")
            try:
                for each in table.read(text, meta):
                    is_bad = isinstance(each, BadRow)
                    yield _in_sheet(name, each) if is_bad else each  # type: ignore[arg-type]
            except Undecodable as error:
                yield _in_sheet(name, BadRow(error.reason, text))

    return replace(table, read=read, reads_workbooks=True)  # type: ignore[arg-type]


def _in_sheet(name: str, bad: BadRow) -> BadRow:
    row = f", row {bad.line}" if bad.line else ""
    return BadRow(f"sheet {excerpt(name)}{row}: {bad.problem}", bad.payload)


def _sheets(workbook: bytes, names: list[str] | None) -> dict[str, str]:
    """The library holds a sheet as a full rectangle, and aborts its process for want of memory.

    A few bytes can ask for terabytes, so it has a process of its own, with limits.
    """
    _check_size(workbook)
    limits = map(str, (MAX_MEMORY, MAX_CPU_S))
    command = [sys.executable, "-P", str(_CONVERTER), *limits, *(names or ())]
    done = subprocess.run(command, input=workbook, capture_output=True, start_new_session=True)
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if -done.returncode in _AT_A_LIMIT or b"MemoryError" in done.stderr:
            raise Undecodable(_TOO_MUCH)
        raise Undecodable(f"the workbook could not be opened: {complaint[:200] or done.returncode}")
    converted = msgspec.json.decode(done.stdout, type=_Converted)
    if converted.problem and "limit exceeded" in converted.problem:
        raise Undecodable(_TOO_MUCH)
    if converted.problem:
        raise Undecodable(f"the workbook is damaged or cut short: {converted.problem:.200}")
    for name in (name for name in names or () if name not in converted.names):
        raise Undecodable(f"the workbook has no sheet {name!r}; {suggest(name, converted.names)}")
    if not converted.sheets:
        raise Undecodable("the workbook is empty")
    return converted.sheets


def _check_size(workbook: bytes) -> None:
    if workbook.count(b"PK\x01\x02") > MAX_PARTS:
        raise Undecodable(f"the workbook has over {MAX_PARTS:,} parts")
    try:
        parts = zipfile.ZipFile(io.BytesIO(workbook)).infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise Undecodable(storable(f"the workbook is damaged or cut short: {error}")) from None
    if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
        raise Undecodable(f"unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB; send smaller files")


def _best_fitting(
    sheets: dict[str, str], wanted: Collection[str], options: CsvOptions
) -> list[str]:
    """Those that name the most wanted columns, such as each month's and not the notes."""

    def fit(text: str) -> int:
        try:
            return len(set(find_layout(text, wanted, options).columns).intersection(wanted))
        except Undecodable:
            return 0

    fits = {name: fit(text) for name, text in sheets.items()} if len(sheets) > 1 else {}
    if not (best := max(fits.values(), default=0)) or options.columns or not options.header:
        if len(sheets) > 1 and wanted and (options.columns or not options.header):
            names = ", ".join(map(excerpt, list(sheets)[:10]))
            raise Undecodable(f"the workbook has several sheets ({names}); choose with `sheet`")
        return list(sheets)[:1]
    return [name for name in sheets if fits[name] == best]
