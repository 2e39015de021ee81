"""Finds the objects in a message, so that one bad line or item does not cost the others."""

import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from feeds.fields.cells import SenderRecord
from feeds.formats.base import MAX_RUN, BadRow, RecordRun, Undecodable, excerpt, singly, storable
from feeds.formats.json_lenient import COMMENT, MAX_DEPTH, read_leniently
from feeds.formats.text import to_text

MAX_VALUES = 4_000_000  # In one record. An array of records may have any number.
_MAX_ITEMS_AT_ONCE = 1_000_000
_TOO_DEEP = "the JSON is nested too deeply"

_decode = msgspec.json.Decoder().decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode

_QUOTED = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_BETWEEN = re.compile(rf"(?:[\s,\x00-\x1f]++|\xef\xbb\xbf|{COMMENT})*+".encode("latin-1"))
_STRUCTURE = re.compile(rf"{_QUOTED}|{COMMENT}|[{{}}]|\n[ \t]*+(?={{)".encode())


def json_objects(payload: bytes) -> Iterator[SenderRecord | BadRow]:
    return singly(json_runs(payload))


def json_runs(payload: bytes) -> Iterator[SenderRecord | RecordRun | BadRow]:
    try:
        whole = _whole(payload)
    except (ValueError, RecursionError, msgspec.DecodeError):
        whole = None
    if isinstance(whole, dict):
        yield whole
    elif isinstance(whole, list):
        yield from _from_array(whole)
    else:
        yield from _one_by_one(payload)


def _whole(payload: bytes) -> Any:
    if not payload[:64].lstrip().startswith(b"["):
        return _strict(payload)
    # Items are left as bytes, and a very long array to `_one_by_one`, to spare memory.
    return _items(payload) if payload.count(b",") <= _MAX_ITEMS_AT_ONCE else None


def _strict(piece: bytes) -> Any:
    if len(piece) > MAX_VALUES and sum(map(piece.count, b",[{")) > MAX_VALUES:
        raise ValueError(f"one record has over {MAX_VALUES:,} values")
    return _decode(piece)


def _from_array(items: list[msgspec.Raw]) -> Iterator[SenderRecord | BadRow]:
    for number, item in enumerate(items, 1):
        if isinstance(found := _parse(bytes(item)), BadRow):
            found = replace(found, problem=f"item {number} of the array: {found.problem}")
        yield found


def _one_by_one(payload: bytes) -> Iterator[SenderRecord | RecordRun | BadRow]:
    if b"\0" in payload[2:4] and payload[0] >= 0xFE:
        payload = to_text(payload).encode()  # UTF-16, which cannot be split as bytes.
    position = counted = open_arrays = 0
    line = 1
    found = False
    while (position := _skip_between(payload, position)) < len(payload):
        found = True
        line += payload.count(b"\n", counted, position)
        counted = position
        if payload[position] in b"[]" and not _is_text_in_brackets(payload, position):
            open_arrays += 1 if payload[position] == ord("[") else -1
            if abs(open_arrays) > MAX_DEPTH:
                raise Undecodable(_TOO_DEEP)
            position += 1
            continue
        run, end = _whole_lines(payload, position)
        if run:
            yield run
            line += len(run) - 1
            counted = _skip_between(payload, payload.rfind(b"\n", 0, end - 1) + 1)
        else:
            end = (_object_end if payload[position] == ord("{") else _line_end)(payload, position)
            record = _parse(payload[position:end])
            yield replace(record, line=line) if isinstance(record, BadRow) else record
        position = end
    if not found:
        raise Undecodable("the message is empty")
    if open_arrays > 0:
        yield BadRow("not valid JSON: the array is cut short", payload[counted:])


def _skip_between(payload: bytes, position: int) -> int:
    match = _BETWEEN.match(payload, position)
    return match.end() if match else position


def _is_text_in_brackets(payload: bytes, position: int) -> bool:
    """Such as the [INFO] of a log line."""
    return payload[position] == ord("[") and payload[position + 1 : position + 2].isalnum()


def _whole_lines(payload: bytes, start: int) -> tuple[list[SenderRecord], int]:
    """The objects from here on that are a line each, and where they end."""
    run: list[SenderRecord] = []
    if payload[start] == ord("{") and (start == 0 or payload[start - 1] == ord("\n")):
        lines = BytesIO(payload)
        lines.seek(start)
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            for line in islice(lines, MAX_RUN):
                if type(record := _strict(line)) is not dict:
                    break
                run.append(record)
                start += len(line)
    return run, start


def _line_end(payload: bytes, start: int) -> int:
    end = payload.find(b"\n", start)
    return len(payload) if end < 0 else end


def _object_end(payload: bytes, start: int) -> int:
    """Where its brace closes or, if it was cut short, where the next object starts a line."""
    before = payload[max(start - 64, 0) : start].rpartition(b"\n")[2]
    indent = len(before) if before.isspace() else 0
    depth = 0
    for token in _STRUCTURE.finditer(payload, start):
        if token[0] == b"{":
            depth += 1
            if depth > MAX_DEPTH:
                return _line_end(payload, token.end())
        elif token[0] == b"}":
            depth -= 1
            if not depth:
                return token.end()
        elif token[0].startswith(b"\n") and len(token[0]) - 1 <= indent:
            return token.start()
    return len(payload)


def _parse(piece: bytes) -> SenderRecord | BadRow:
    try:
        try:
            value = _strict(piece)
        except (ValueError, msgspec.DecodeError) as error:
            value = read_leniently(piece, error)
    except RecursionError:
        return BadRow(_TOO_DEEP, piece)
    except ValueError as error:
        return BadRow(storable(str(error)), piece)
    if not isinstance(value, dict):
        return BadRow(f"{excerpt(to_text(piece[:200]))} is not a JSON object", piece)
    return value
