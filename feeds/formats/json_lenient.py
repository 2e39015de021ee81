"""Reads one object that a strict parser refused, forgiving what small firmware does to JSON.

Forgiven: JSON5 (trailing commas, single quotes, bare keys, comments), the words that C, Arduino and
Python print for missing numbers, padded numbers, and unescaped controls and backslashes in text.
Never forgiven: anything cut short, where the last number could be half of itself.
"""

import re
from typing import Any

from feeds.formats.base import excerpt
from feeds.formats.text import to_text

MAX_BYTES = 2**20
MAX_DEPTH = 200  # Strict JSON is limited only by Python's stack, at about 900 levels.
COMMENT = r"//[^\n]*+|/\*(?:(?!/\*|\*/)(?s:.))*+\*/"
_CUT_SHORT = "not valid JSON: it is cut short, or a quote is not closed"

_NOT_JSON5 = re.compile(
    r"""(?P<text>"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?)"""
    rf"|(?P<comment>{COMMENT})"
    r"|(?<![\w.$#+-])(?:"
    r"(?P<unknown>[+-]?(?:nan(?:\(\w*\))?|inf(?:inity)?|ovf|1\.#\w+))"
    r"|(?P<word>true|false|null|none|nil|undefined)"
    r"|(?P<sign>[+-]?)0*(?P<number>\d++(?:\.\d*+)?(?:e[+-]?\d++)?)"
    r")(?![\w$]|\s*+:)"
    r"|(?P<empty>:)(?=\s*+[,}])|\w++",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
_ESCAPED_CONTROLS = {code: f"\\u{code:04x}" for code in (*range(32), 0x2028, 0x2029)}
_ESCAPE = re.compile(
    r"""\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u(?P<half>[dD][89a-fA-F][\da-fA-F]{2})"""
    r"""|u[\da-fA-F]{4}|x[\da-fA-F]{2}|["'\\/bfnrt]|(?P<stray>))""",
    re.ASCII,
)


def read_leniently(piece: bytes, complaint: Exception) -> Any:
    """`complaint` is the strict parser's. Raises ValueError or RecursionError."""
    import pyjson5

    if not piece.startswith(b"{"):
        raise ValueError(f"not valid JSON: {excerpt(to_text(piece[:200]).strip())}")
    try:
        if len(piece) <= MAX_BYTES:
            return pyjson5.decode(_NOT_JSON5.sub(_as_json5, to_text(piece)), MAX_DEPTH)
    except pyjson5.Json5NestingTooDeep:
        raise RecursionError from None
    except pyjson5.Json5EOF:
        raise ValueError(_CUT_SHORT) from None
    except pyjson5.Json5Exception:
        pass
    problem = str(complaint).removeprefix("JSON is malformed: ")
    if offset := re.search(r"\(byte (\d+)\)", problem):
        start = int(offset[1])
        problem += f" at {excerpt(to_text(piece[start : start + 200]))}"
    raise ValueError(_CUT_SHORT if problem.endswith("truncated") else f"not valid JSON: {problem}")


def _as_json5(token: re.Match[str]) -> str:
    if token["text"]:
        return _ESCAPE.sub(_as_meant, token[0]).translate(_ESCAPED_CONTROLS)
    if token["unknown"]:
        return "NaN"
    if word := token["word"]:
        return word.lower() if word.lower() in ("true", "false") else "null"
    if number := token["number"]:
        # Python's own reading of it, so that 1e999 is infinite and not an error.
        exact = number.isdigit() and len(number) < 400
        return token["sign"] + (number if exact else repr(float(number)).replace("inf", "NaN"))
    return ":null" if token["empty"] else token[0]


def _as_meant(escape: re.Match[str]) -> str:
    """Half a character spoils only its own field. A stray backslash is a backslash."""
    if escape["half"]:
        return chr(int(escape["half"], 16))
    return escape[0] if escape["stray"] is None else "\\\\"
