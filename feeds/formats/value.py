"""The format `value`: a bare number or word, such as `21.5` or `on`."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress, count

from feeds.fields.cells import Cells, SenderRecord
from feeds.formats.base import BadRow, Format, FormatRequest, Undecodable, excerpt, typed
from feeds.formats.text import bad_line, filled_lines, trim
from models.columns import Rows
from models.readings import Meta

MAX_LENGTH = 1024

_PLAIN = re.compile(rb"[\w+.-][\w+.,:%%-]{0,%d}" % (MAX_LENGTH - 1))
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_QUOTED = re.compile(r'"([^"\\]*)"')


def build(request: FormatRequest) -> Format:
    readers = [spec for name, spec in request.fields.items() if (spec.from_ or name) == "value"]
    # A `pattern` can find the value within anything, for firmware that has changed to JSON.
    takes_json = any(spec.pattern for spec in readers)
    return Format(
        partial(_read, takes_json),
        {} if readers else typed("float", "value"),
        names=["value"],
        read_each=lambda wanted: _read_each,
        alone=lambda record: str(record["value"]).encode(),
        added_fields=dict,
    )


def _read(takes_json: bool, payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
    for number, line in filled_lines(payload):
        text = trim(line)
        if _CONTROL.search(text):
            raise Undecodable("this is binary, and not a bare value; name its format")
        if text.startswith(("{", "[")) and not takes_json:
            raise Undecodable(f"{excerpt(text)} is not a bare value; use `format: json`")
        if len(text) > MAX_LENGTH:
            problem = f"a value is at most {MAX_LENGTH:,} characters long; use `format: text`"
            yield bad_line(number, problem, line)
        else:
            yield {"value": quoted[1] if (quoted := _QUOTED.fullmatch(text)) else text}


def _read_each(payloads: Sequence[bytes]) -> tuple[Rows, Cells]:
    is_plain = list(map(_PLAIN.fullmatch, payloads))
    values = list(map(bytes.decode, compress(payloads, is_plain)))
    return list(compress(count(), is_plain)), Cells(len(values), {"value": values})
