"""A plan as commented YAML. A device's text stays text, both in a value and in a comment."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from app.starter.plan import Plan, PlanEntry, Variable
from feeds.formats.base import excerpt
from feeds.infer.drafts import Draft
from feeds.infer.notes import Note

_WIDTH = 100
_ORDER = ("type", "from", "match", "format", "key", "time", "hold", "unique", "fields", "set")
_PLAIN = re.compile(
    r"(?!(true|false|null|yes|no|on|off|y|n)$)[a-z_][\w./]*|\d+[smhd]", re.I | re.ASCII
)
_NEXT = """
# Your own rules go above, such as:
#   too_warm: {from: FEED, when: temp > 8, for: 5m}
# Alerts show on the dashboard. To be told of them as well, add a sink:
# sinks:
#   pager: {type: notify, from: alerts, url: "${NOTIFY_URL}"}
"""


def config_text(plan: Plan, origin: str) -> str:
    heading = f"Written by `headwater init` {origin}."
    if plan.doubts:
        heading += " Check each comment that starts with UNSURE."
    lines = list(comment(heading))
    for section, entries in plan.sections.items():
        lines += ["", f"{section}:"]
        for number, entry in enumerate(entries):
            lines += [""] * (number > 0 and section == "feeds")
            lines += _entry(entry)
    return "\n".join(lines) + "\n" + _NEXT


def _entry(entry: PlanEntry | Draft) -> Iterator[str]:
    settings = {name: value for name, value in entry.settings.items() if value not in (None, {})}
    yield f"  {entry.name}:"
    named = [*_ORDER, *settings, *(note.setting for note in entry.notes)]
    for name in dict.fromkeys(named):
        yield from note_comments((it for it in entry.notes if it.setting == name), "    ")
        if name == "fields" and name in settings and isinstance(entry, Draft):
            yield from _fields(settings[name], entry.examples)
        elif name in settings:
            yield from _setting(name, settings[name])


def _setting(name: str, value: Any) -> Iterator[str]:
    if name in ("from", "match") and isinstance(value, list) and len(value) == 1:
        value = value[0]
    if len(line := f"    {name}: {flow(value)}") <= _WIDTH or not isinstance(value, list):
        yield line
    else:
        yield from (f"    {name}:", *(f"      - {flow(item)}" for item in value))


def _fields(fields: Mapping[str, Any], examples: Mapping[str, Any]) -> Iterator[str]:
    yield "    fields:"
    for name, spec in fields.items():
        line = f"      {flow(name)}: {flow(spec)}"
        if name in examples:
            value = examples[name]
            shown = excerpt(value) if isinstance(value, str) else str(value)[:40]
            line = f"{line:38}  # {printable(shown.lower() if isinstance(value, bool) else shown)}"
        yield line


def note_comments(notes: Iterable[Note], indent: str = "") -> Iterator[str]:
    for note in notes:
        yield from comment("UNSURE: " * note.unsure + note.text, indent)


def comment(text: str, indent: str = "") -> list[str]:
    start = f"{indent}# "
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=start,
        subsequent_indent=start,
        break_on_hyphens=False,
    )


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would obey. YAML has the same escapes."""
    return "".join(it if it.isprintable() else it.encode("unicode_escape").decode() for it in text)


def flow(value: Any, *, has_variables: bool = True) -> str:
    """On one line. `has_variables` says that the file's reader fills in `${NAME}`."""

    def inner(item: Any) -> str:
        return flow(item, has_variables=has_variables)

    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{inner(name)}: {inner(it)}" for name, it in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inner, value)) + "]"
    if not isinstance(value, str):
        return str(value).lower()
    if _PLAIN.fullmatch(value):
        return value
    if has_variables and not isinstance(value, Variable):
        value = value.replace("${", "$${")
    return '"' + printable(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'
