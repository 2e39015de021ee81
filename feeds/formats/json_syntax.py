"""Finds the objects in a message, forgiving what small firmware does to JSON.

Forgiven: JSON5 (trailing commas, single quotes, bare keys, comments), the words that C, Arduino and
Python print for missing numbers, padded numbers, control characters in text, and NULs around it.
Never forgiven: anything cut short, where the last number could be half of itself.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from feeds.fields import Record
from feeds.formats.base import BadRow, Undecodable, excerpt, storable
from feeds.formats.text import to_text

# Strict JSON is limited only by Python's stack, at about 900 levels.
MAX_LENIENT_DEPTH = 200
_TOO_DEEP = "the JSON is nested too deeply"

_strict = msgspec.json.Decoder().decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode

_QUOTED = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_COMMENT = r"//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
_BETWEEN = re.compile(rf"(?:[\s,\x00-\x1f]++|\xef\xbb\xbf|{_COMMENT})*+".encode("latin-1"))
_STRUCTURE = re.compile(rf"{_QUOTED}|{_COMMENT}|[{{}}]|\n[ \t]*+(?={{)".encode())
_NOT_JSON5 = re.compile(
    r"""(?P<text>"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?)"""
    rf"|(?P<comment>{_COMMENT})"
    r"|(?<![\w.$#+-])(?:"
    r"(?P<unknown>[+-]?(?:nan(?:\(\w*\))?|inf(?:inity)?|ovf|1\.#\w+))"
    r"|(?P<word>true|false|null|none|nil|undefined)"
    r"|(?P<sign>[+-]?)0*(?P<number>\d++(?:\.\d*+)?(?:e[+-]?\d++)?)"
    r")(?![\w$]|\s*+:)"
    r"|(?P<empty>:)(?=\s*+[,}])|\w++",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
_ESCAPED_CONTROLS = {code: f"\\u{code:04x}" for code in (*range(32), 0x2028, 0x2029)}


def json_objects(payload: bytes) -> Iterator[Record | BadRow]:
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
    if payload[:64].lstrip().startswith(b"["):
        return _items(payload)  # Left as bytes, so that a long array costs little memory.
    return _strict(payload)


def _from_array(items: list[msgspec.Raw]) -> Iterator[Record | BadRow]:
    for number, item in enumerate(items, 1):
        yield _parse(bytes(item), f"item {number} of the array")


def _one_by_one(payload: bytes) -> Iterator[Record | BadRow]:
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
            if open_arrays > MAX_LENIENT_DEPTH or open_arrays < -MAX_LENIENT_DEPTH:
                raise Undecodable(_TOO_DEEP)
            position += 1
            continue
        record, position = _next_record(payload, position, f"line {line}")
        yield record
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


def _next_record(payload: bytes, start: int, place: str) -> tuple[Record | BadRow, int]:
    if payload[start] != ord("{"):
        end = _line_end(payload, start)
    else:
        if start == 0 or payload[start - 1] == ord("\n"):
            end = _line_end(payload, start)
            try:
                return _strict(payload[start:end]), end
            except (ValueError, RecursionError, msgspec.DecodeError):
                pass
        end = _object_end(payload, start)
    return _parse(payload[start:end], place), end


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
            if depth > MAX_LENIENT_DEPTH:
                return _line_end(payload, token.end())
        elif token[0] == b"}":
            depth -= 1
            if not depth:
                return token.end()
        elif token[0].startswith(b"\n") and len(token[0]) - 1 <= indent:
            return token.start()
    return len(payload)


def _parse(piece: bytes, place: str) -> Record | BadRow:
    try:
        try:
            value = _strict(piece)
        except (ValueError, msgspec.DecodeError) as error:
            value = _lenient(piece, error)
    except RecursionError:
        return BadRow(f"{place}: {_TOO_DEEP}", piece)
    except ValueError as error:
        return BadRow(storable(f"{place}: {error}"), piece)
    if not isinstance(value, dict):
        return BadRow(f"{place}: {excerpt(to_text(piece[:200]))} is not a JSON object", piece)
    return value


def _lenient(piece: bytes, complaint: Exception) -> Any:
    import pyjson5

    if not piece.startswith(b"{"):
        raise ValueError(f"not valid JSON: {excerpt(to_text(piece[:200]).strip())}")
    try:
        return pyjson5.decode(_NOT_JSON5.sub(_as_json5, to_text(piece)), MAX_LENIENT_DEPTH)
    except pyjson5.Json5NestingTooDeep:
        raise RecursionError from None
    except pyjson5.Json5EOF:
        raise ValueError("not valid JSON: it is cut short, or a quote is not closed") from None
    except pyjson5.Json5Exception:
        problem = str(complaint).removeprefix("JSON is malformed: ")
        offset = re.search(r"\(byte (\d+)\)", problem)
        near = f" at {excerpt(to_text(piece[int(offset[1]) :][:200]))}" if offset else ""
        raise ValueError(f"not valid JSON: {problem}{near}") from None


def _as_json5(token: re.Match[str]) -> str:
    if token["text"]:
        return token[0].translate(_ESCAPED_CONTROLS)
    if token["unknown"]:
        return "NaN"
    if word := token["word"]:
        return word.lower() if word.lower() in ("true", "false") else "null"
    if number := token["number"]:
        # Python's own reading of it, so that 1e999 is infinite and not an error.
        exact = number.isdigit() and len(number) < 400
        return token["sign"] + (number if exact else repr(float(number)).replace("inf", "NaN"))
    return ":null" if token["empty"] else token[0]
