"""A query's rows as a table, CSV or JSON."""

import csv
import io
import math
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

import click
import msgspec

from agents.sinks.files.formats import csv_cell
from app.output.terminal import TABLE_ROWS, print_json, print_table
from models.outputs import plain


def print_result(
    columns: Sequence[tuple[str, str]], found: Iterator[Sequence[Any]], format_: str
) -> None:
    if not (names := _distinct([name for name, _ in columns])):
        return
    shows = [_from_json if type_ == "JSON" else _shown for _, type_ in columns]
    rows = ([show(value) for show, value in zip(shows, row, strict=True)] for row in found)
    if format_ == "json":
        print_json(dict(zip(names, row, strict=True)) for row in rows)
    elif format_ == "csv":
        _print_csv(names, rows)
    else:
        print_table(names, ([*map(_rounded, row)] for row in islice(rows, TABLE_ROWS)))
        if next(rows, None) is not None:
            click.echo(f"only the first {TABLE_ROWS:,} rows; --csv and --json give all", err=True)


def _distinct(names: Sequence[str]) -> list[str]:
    """A join may give two columns one name, which an object cannot hold."""
    distinct: list[str] = []
    for name in names:
        while name in distinct:
            name += "_"
        distinct.append(name)
    return distinct


def _from_json(text: str | None) -> Any:
    try:
        return text and msgspec.json.decode(text)
    except ValueError:  # DuckDB lets NaN into its JSON.
        return text


def _shown(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case datetime():
            return plain(value if value.tzinfo else value.replace(tzinfo=UTC))
        case bytes():
            return plain(value)
        case dict():
            return {str(_shown(name)): _shown(member) for name, member in value.items()}
        case list() | tuple():
            return [_shown(item) for item in value]
        case timedelta():
            return value.total_seconds()
        case Decimal():
            return float(value)
    return str(value)


def _rounded(value: Any) -> Any:
    return float(f"{value:.10g}") if isinstance(value, float) else value


def _print_csv(names: Sequence[str], rows: Iterator[list[Any]]) -> None:
    text = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8", newline="")
    try:
        writer = csv.writer(text)
        writer.writerow(map(csv_cell, names))
        writer.writerows(map(_cell, row) for row in rows)
    finally:
        text.detach().flush()


def _cell(value: Any) -> Any:
    return csv_cell(
        msgspec.json.encode(value).decode() if isinstance(value, dict | list) else value
    )
