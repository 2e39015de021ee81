"""Dead letters for a person at a terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from app.history.dead.letters import Letter
from app.output.terminal import cell_text, print_table
from models.times import format_time

_PREVIEW = 40
_ROW_BYTES = 16
_MOST_BYTES = 4_096


def row_of(letter: Letter) -> tuple[str, ...]:
    dead = letter.dead
    preview = dead.payload[:_PREVIEW].decode(errors="backslashreplace")
    preview += "..." * (len(dead.payload) > _PREVIEW)
    received = format_time(dead.received or letter.written)[:19].replace("T", " ")
    return dead.id, received, dead.source, letter.state, dead.reason, preview


def print_rows(rows: Sequence[Sequence[str]]) -> None:
    print_table(("id", "received (UTC)", "source", "state", "reason", "payload"), rows)


def print_groups(groups: Sequence[dict[str, Any]]) -> None:
    columns = ("count", "redriven", "source", "reason", "last", "example")
    print_table(columns, ([group[column] for column in columns] for group in groups))


def print_letter(letter: Letter) -> None:
    payload = letter.dead.payload
    details = letter.shown() | {
        "cannot redrive": letter.obstacle,
        "size": f"{len(payload):,} bytes",
    }
    for name, value in details.items():
        if value and name not in ("type", "payload", "redrivable"):
            click.echo(f"{name + ':':<16}{cell_text(value)}")
    click.echo("\n".join(["", *_lines_of(payload), ""]))
    if len(payload) > _MOST_BYTES:
        click.echo(
            f"`headwater dead show {cell_text(letter.dead.id)} --raw > FILE` saves it all.\n"
        )


def text_of(payload: bytes) -> str | None:
    try:
        return payload.decode()
    except UnicodeDecodeError:
        return None


def _lines_of(payload: bytes) -> Iterator[str]:
    """Text as it is; anything with a byte that cannot be seen, as a hex dump."""
    text = text_of(payload)
    if text and text.replace("\r\n", "").replace("\n", "").isprintable():
        yield from text[:_MOST_BYTES].splitlines()
        return
    for start in range(0, min(len(payload), _MOST_BYTES), _ROW_BYTES):
        row = payload[start : start + _ROW_BYTES]
        visible = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)
        yield f"{start:08x}  {row.hex(' '):<{3 * _ROW_BYTES}} {visible}"
