"""A feed's `match`: patterns over an MQTT topic, a URL path or a file name."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")
Matcher = Callable[[str | None], dict[str, str] | None]

MAX_TOPIC_LENGTH = 1024  # A longer one matches nothing, which bounds the time that a pattern takes.

_TOKEN = re.compile(r"\{[^{}/]*\}|\*\*/?|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def captured_names(pattern: str) -> list[str]:
    """Raises ValueError, with the way out, for a pattern that is not valid."""
    return list(_compile(pattern, "mqtt").groupindex)


def matcher(patterns: Sequence[str], source_type: str) -> Matcher:
    """Gives what the first pattern that fits has captured, or None."""
    compiled = [_compile(pattern, source_type) for pattern in patterns]

    def captures(topic: str) -> dict[str, str] | None:
        fits = (found for pattern in compiled if (found := pattern.fullmatch(topic)))
        return next((found.groupdict() for found in fits), None)

    return remembering(captures)


def remembering(of_topic: Callable[[str], T]) -> Callable[[str | None], T | None]:
    """The function gives None where there is no topic, or one that is too long."""
    cached = lru_cache(maxsize=16_384)(of_topic)
    return lambda topic: cached(topic) if topic and len(topic) <= MAX_TOPIC_LENGTH else None


def _compile(pattern: str, source_type: str) -> re.Pattern[str]:
    prefix, flags = "", re.DOTALL
    if source_type == "http":
        prefix, pattern = "/?", pattern.removeprefix("/")
    elif source_type == "file":
        prefix, flags = "(?:.*/)?", flags | re.IGNORECASE
    levels = pattern.split("/")
    if any("#" in level for level in levels[:-1]):
        raise ValueError("'#' stands for all the rest, so it must come last; use '+' for one level")
    suffix = ""
    if levels[-1] == "#":
        levels.pop()
        suffix = "(?:/.*)?" if levels else ".*"
    # A whole level of '+' is a wildcard. Anywhere else, as in a file's name, it is itself.
    tokens = _TOKEN.findall("/".join("*" if level == "+" else level for level in levels))
    names = [token[1:-1] for token in tokens if len(token) > 1 and token[0] == "{"]
    if "{" in tokens or "}" in tokens or not all(map(str.isidentifier, names)):
        raise ValueError("braces must hold the name of a new field, as in trucks/{depot}/#")
    if len(set(names)) < len(names):
        raise ValueError("two pairs of braces hold the same name; rename one")
    return re.compile(prefix + "".join(map(_translate, tokens)) + suffix, flags)


def _translate(token: str) -> str:
    if token[0] == "{":
        return f"(?P<{token[1:-1]}>[^/]+?)"
    return _WILDCARDS.get(token) or re.escape(token)
