"""What the subcommands share: the config option, and printing."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from models.faults import UserError

if TYPE_CHECKING:
    from models.config import Config

# A device's text must not reach the terminal as escape sequences.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def config_option(required: bool = True) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Passes `config_file`. The option may come before the subcommand or after it."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @click.option("-c", "--config", metavar="FILE", help="The config; or set HEADWATER_CONFIG.")
        @functools.wraps(function)
        def with_config(config: str | None, **arguments: Any) -> Any:
            earlier = click.get_current_context().find_root().params.get("config")
            name = config or earlier or os.environ.get("HEADWATER_CONFIG")
            if required and not name:
                raise UserError("no config given; pass -c FILE, or set HEADWATER_CONFIG")
            return function(config_file=Path(name) if name else None, **arguments)

        return with_config

    return decorate


def config_to_reach(file: Path) -> "Config":
    """The workers run on through a bad edit, so the commands that watch them must too."""
    from models.config.loader import load_connection

    config, faults = load_connection(file)
    for fault in faults:
        click.secho(fault, err=True, fg="yellow")
    return config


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


def print_outputs(
    objects: Iterable[Mapping[str, Any]], as_json: bool, follow: bool = False
) -> None:
    """Print objects made by `models.outputs.public`. A table needs them all; `follow` does not."""
    if wants_json(as_json):
        print_json(objects)
    elif follow:
        for shown in objects:
            click.echo("  ".join(map(cell_text, _summary(shown))))
    elif rows := [_summary(shown) for shown in objects]:
        print_table(("time", "type", "from", "key", "details"), rows)


def _summary(shown: Mapping[str, Any]) -> tuple[Any, ...]:
    kind = shown["type"]
    time = shown.get("time") or shown.get("start") or shown.get("received")
    origin = shown.get("rule") or shown.get("feed") or shown.get("source")
    if kind == "reading":
        details = [shown["data"], *shown["flags"]]
    elif kind == "window":
        details = [
            shown["values"],
            *([f"revision {shown['revision']}"] if shown["revision"] else []),
        ]
    elif kind == "late":
        details = [f"{shown['behind_ms']} ms behind"]
    else:
        details = [shown.get("message") or shown.get("reason")]
    return time, shown.get("state", kind), origin, shown.get("key"), details
