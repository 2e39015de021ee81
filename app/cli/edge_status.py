"""What `headwater status --edge` prints."""

from collections.abc import Mapping
from typing import Any

import click

from app.output.terminal import message_text, print_json, print_table, wants_json

_COUNTS = ("received", "filtered", "spooled", "evicted", "delivered", "refused")


def print_edge_status(status: Mapping[str, Any], as_json: bool) -> None:
    """Takes what `edge.status.read_status` gives."""
    if wants_json(as_json):
        print_json([status])
        return
    for problem in status["problems"]:
        click.secho(message_text(problem), fg="red")
    spool, sources = status["spool"], status["sources"]
    room = f"{spool['bytes'] / 1e6:,.1f} of {spool['max_bytes'] / 1e6:,.1f} MB"
    relayed = f" and {spool['relayed']:,} shipments of other edges" if spool["relayed"] else ""
    parts = [
        ("edge", "running" if status["running"] else "stopped"),
        ("config", status["config"]),
        ("last heartbeat", status["time"]),
        ("uplink", status["uplink"]["problem"] or "delivering"),
        ("spool", spool["problem"] or f"{spool['messages']:,} messages{relayed} wait, in {room}"),
        *((f"source {name}", each["problem"] or "listening") for name, each in sources.items()),
        *((f"sink {name}", _sink_state(each)) for name, each in status["sinks"].items()),
    ]
    print_table(("part", "state"), parts, f"Edge {status['edge']}")
    print()
    ledger = [
        (name, each["rate"], *(f"{each[count]:,}" for count in _COUNTS))
        for name, each in sources.items()
    ]
    print_table(("source", "a second", *_COUNTS), ledger, "Messages")


def _sink_state(sink: Mapping[str, Any]) -> str:
    return f"{sink['problem'] or 'ready'} ({sink['firing']:,} firing, {sink['waiting']:,} waiting)"
