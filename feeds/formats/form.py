"""The format `form`: a URL's query or a form's body, such as `id=van-7&lat=10.5`."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from urllib.parse import quote, unquote_plus

from feeds.fields.cells import SenderRecord
from feeds.formats.base import (
    ORIGIN,
    BadRow,
    Format,
    FormatRequest,
    Undecodable,
    origin_line,
    storable,
)
from feeds.formats.containers import GZIP, MAX_DEPTH
from feeds.formats.json import to_json
from feeds.formats.json_syntax import json_objects
from feeds.formats.single import read_singles
from feeds.formats.text import LINE_TOO_LONG, MAX_LINE, bad_line, filled_lines, trim
from models.readings import Meta

MAX_PARAMETERS = 1000

# Perhaps the URL up to its query, and perhaps a few bare words. Then a name and an equals sign.
_START = re.compile(r"(?:(?:https?://|/)[^?\s]*+)?+\??+(?=[^\0- {<\",=]*+=)")
_LOST_PLUS = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::[\d.]+)?) ([01]\d(?::?\d\d)?)")
_CONTROL = re.compile(r"[\0-\x1f]")


def build(request: FormatRequest) -> Format:
    return Format(
        _read,
        read_each=lambda wanted: read_singles(lambda payload: parse_form(trim(payload.decode()))),
        any_case=True,
        alone=lambda record: origin_line(record) if ORIGIN in record else to_json(record),
    )


def _read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
    if not payload.strip():
        raise Undecodable("the message is empty")
    if payload.startswith(b"{"):  # As an `http` source stores the parameters that it keeps.
        yield from json_objects(payload)
        return
    for number, line in filled_lines(payload):
        try:
            yield parse_form(trim(line)) | {ORIGIN: line}
        except ValueError as error:
            yield bad_line(number, str(error), line)


def posted_form(body: bytes, media_type: str) -> dict[str, str] | None:
    """None if it is no form, whatever it claims, as many senders claim that. Raises ValueError."""
    body = _unpacked(body)
    if media_type.lower().startswith("multipart/form-data"):
        return _multipart(body, media_type)
    text = trim(body[: MAX_LINE + 1].decode(errors="replace"))
    if len(body) > MAX_LINE and _START.match(text):
        raise ValueError(f"the form is over {MAX_LINE >> 20} MiB")
    return parse_form(_CONTROL.sub(lambda it: quote(it[0]), text)) if _START.match(text) else None


def _unpacked(body: bytes) -> bytes:
    """Of a gzip, enough to tell a form, and whether it is too long."""
    for _ in range(MAX_DEPTH + 1):
        if not body.startswith(GZIP):
            return body
        try:
            with gzip.open(io.BytesIO(body)) as stream:
                body = stream.read(MAX_LINE + 1)
        except (OSError, EOFError, zlib.error):
            raise ValueError("the gzip is damaged or cut short") from None
    raise ValueError(f"the gzip is nested over {MAX_DEPTH} deep")


def _multipart(body: bytes, media_type: str) -> dict[str, str]:
    """The parts that are not files."""
    from email import message_from_bytes

    if len(body) > MAX_LINE or body.count(b"\n--") > MAX_PARAMETERS:
        raise ValueError(f"the form is over {MAX_LINE >> 20} MiB or {MAX_PARAMETERS:,} parameters")
    try:
        whole = message_from_bytes(b"Content-Type: %b\r\n\r\n%b" % (media_type.encode(), body))
    except RecursionError:
        raise ValueError("the form is nested too deeply") from None
    if whole.defects:
        raise ValueError("the form is damaged or cut short")
    form = {}
    for part in whole.walk():
        name = part.get_param("name", header="content-disposition")
        if (
            isinstance(name, str)
            and isinstance(value := part.get_payload(decode=True), bytes)
            and not part.get_filename()
        ):
            form[storable(name)] = value.decode(errors="replace")
    return form


def with_offset(value: str) -> str:
    """Senders forget to escape the + of a stamp's offset, which then stands for a space."""
    return f"{found[1]}+{found[2]}" if (found := _LOST_PLUS.fullmatch(value)) else value


def parse_form(line: str) -> dict[str, str]:
    """Of a name that comes twice, the last value. Raises ValueError, which never quotes it."""
    if len(line) > MAX_LINE:
        raise ValueError(LINE_TOO_LONG)
    if not (start := _START.match(line)) or (not line.isprintable() and _CONTROL.search(line)):
        raise ValueError("not a form, which is written name=value&name=value")
    if len(parameters := line[start.end() :].split("&", MAX_PARAMETERS)) > MAX_PARAMETERS:
        raise ValueError(f"the form has over {MAX_PARAMETERS:,} parameters")
    form = {}
    for parameter in filter(None, parameters):
        name, _, value = parameter.partition("=")
        if "%" in parameter or "+" in parameter:
            name, value = unquote_plus(name), with_offset(unquote_plus(value))
        form[name] = value
    return form
