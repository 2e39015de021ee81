"""A feed's `match`: patterns over an MQTT topic, a URL path or a file name."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")
Matcher = Callable[[str | None], dict[str, str] | None]

MAX_TOPIC_LENGTH = 1024  # A longer one matches nothing, which bounds the time that a pattern takes.

_NOT, _SEVERAL = "!", "..."
_TOKEN = re.compile(r"\{[^{}/]*\}|\*\*/?|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def captured_names(pattern: str) -> list[str]:
    """Raises ValueError, with the way out, for a pattern that is not valid."""
    names = list(_compile(pattern.removeprefix(_NOT), "mqtt").groupindex)
    if pattern == _NOT:
        raise ValueError("'!' must be followed by a pattern; in YAML, put both in quotes")
    return [] if pattern.startswith(_NOT) else names


def matcher(patterns: Sequence[str], source_type: str) -> Matcher:
    """Gives what the first pattern that fits has captured, or None. A `!pattern` overrides all."""
    compiled = [_compile(each, source_type) for each in patterns if not each.startswith(_NOT)]
    ignores = ignorer(patterns, source_type)
    if patterns and not compiled:
        return lambda topic: None if ignores(topic) else {}

    def captures(topic: str) -> dict[str, str] | None:
        fits = (found for pattern in compiled if (found := pattern.fullmatch(topic)))
        return None if ignores(topic) else next((found.groupdict() for found in fits), None)

    return remembering(captures)


def ignorer(patterns: Sequence[str], source_type: str) -> Callable[[str | None], bool | None]:
    """The function says whether one of the patterns that start with `!` fits."""
    compiled = [_compile(each[1:], source_type) for each in patterns if each.startswith(_NOT)]
    if not compiled:
        return lambda topic: False
    return remembering(lambda topic: any(each.fullmatch(topic) for each in compiled))


def remembering(of_topic: Callable[[str], T]) -> Callable[[str | None], T | None]:
    """The function gives None where there is no topic, or one that is too long."""
    cached = lru_cache(maxsize=16_384)(of_topic)
    return lambda topic: cached(topic) if topic and len(topic) <= MAX_TOPIC_LENGTH else None


def _compile(pattern: str, source_type: str) -> re.Pattern[str]:
    prefix, flags = "", re.DOTALL
    if source_type == "http":
        prefix, pattern = "/?", pattern.removeprefix("/")
    elif source_type == "file":
        # A name that may span folders takes those before it too.
        prefix, flags = "(?:.*?/)??" if _SEVERAL + "}" in pattern else "(?:.*/)?", flags | re.I
    levels = pattern.split("/")
    if any("#" in level for level in levels[:-1]):
        raise ValueError("'#' stands for all the rest, so it must come last; use '+' for one level")
    suffix = ""
    if levels[-1] == "#":
        levels.pop()
        suffix = "(?:/.*)?" if levels else ".*"
    # A whole level of '+' is a wildcard. Anywhere else, as in a file's name, it is itself.
    tokens = _TOKEN.findall("/".join("*" if level == "+" else level for level in levels))
    names = [
        token[1:-1].removesuffix(_SEVERAL) for token in tokens if len(token) > 1 and token[0] == "{"
    ]
    if "{" in tokens or "}" in tokens or not all(map(str.isidentifier, names)):
        raise ValueError("braces must hold the name of a new field, as in trucks/{depot}/#")
    if len(set(names)) < len(names):
        raise ValueError("two pairs of braces hold the same name; rename one")
    return re.compile(prefix + "".join(map(_translate, tokens)) + suffix, flags)


def _translate(token: str) -> str:
    if token.endswith(_SEVERAL + "}"):
        return f"(?P<{token[1:-1].removesuffix(_SEVERAL)}>.+?)"
    if token[0] == "{":
        return f"(?P<{token[1:-1]}>[^/]+?)"
    return _WILDCARDS.get(token) or re.escape(token)
