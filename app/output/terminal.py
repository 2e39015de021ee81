"""Printing: one JSON object a line when piped, and tables for a person."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import click
import msgspec

TABLE_ROWS = 1_000  # A table is laid out whole, so it cannot be any length.
# A device's text must not reach the terminal as escape sequences.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


def wants_json(as_json: bool) -> bool:
    return as_json or not sys.stdout.isatty()


def print_json(objects: Iterable[Mapping[str, Any]]) -> None:
    sys.stdout.buffer.writelines(msgspec.json.encode(shown) + b"\n" for shown in objects)
    sys.stdout.buffer.flush()


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "") -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    headers = (Column(Text(cell_text(name)), overflow="fold") for name in columns)
    table = Table(
        *headers, box=None, title=Text(title, "bold") if title else None, title_justify="left"
    )
    for row in rows:
        table.add_row(*(Text(cell_text(value)) for value in row))
    Console().print(table)


def cell_text(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (
            (k, f"({cell_text(v)})" if isinstance(v, Mapping) else cell_text(v))
            for k, v in value.items()
        )
        return " ".join(f"{cell_text(name)}={text}" for name, text in pairs)
    if isinstance(value, list | tuple):
        return ", ".join(map(cell_text, value))
    return "-" if value is None else str(value).translate(_CONTROLS)


def message_text(message: str) -> str:
    """Its later lines are indented, so that none can pass for a message of its own."""
    return "\n  ".join(map(cell_text, message.split("\n")))


def print_outputs(
    objects: Iterable[Mapping[str, Any]], as_json: bool, follow: bool = False
) -> None:
    """Print objects made by `models.outputs.public`: as a table, if they are few and all known."""
    if wants_json(as_json):
        print_json(objects)
        return
    rows = map(_summary, objects)
    first = [] if follow else list(islice(rows, TABLE_ROWS + 1))
    if 0 < len(first) <= TABLE_ROWS:
        print_table(("time", "type", "from", "key", "details"), first)
        return
    for row in chain(first, rows):
        click.echo("  ".join(map(cell_text, row)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _summary(shown: Mapping[str, Any]) -> tuple[Any, ...]:
    kind = shown["type"]
    time = shown.get("time") or shown.get("end") or shown.get("received")
    origin = shown.get("rule") or shown.get("feed") or shown.get("source")
    if kind == "reading":
        details = [shown["data"], *shown["flags"]]
    elif kind == "window":
        details = [
            shown["values"],
            f"from {shown['start']}",
            *([f"revision {shown['revision']}"] if shown["revision"] else []),
        ]
    elif kind == "late":
        details = [f"{shown['behind_ms']} ms behind"]
    else:
        details = [shown.get("message") or shown.get("reason")]
    return time, shown.get("state", kind), origin, shown.get("key"), details
