"""`headwater status`: the pipeline's health and its ledger, read from Kafka."""

from pathlib import Path

import click
import msgspec

from app.cli.edge_status import print_edge_status
from app.cli.options import config_file_of, config_name_option, json_option, state_option
from app.cli.outline import Outline, edge_config
from app.cli.running import run
from app.dashboard.overview.conditions import owed_text
from app.dashboard.overview.ledger import MessageLedger, ReadingLedger
from app.dashboard.overview.status import Status
from app.dashboard.store.follower import reading
from app.dashboard.views.reports import StatusView
from app.output.terminal import message_text, print_json, print_table, wants_json
from models.config import Config
from models.config.document import file_fingerprint
from models.problems import MAX_EXAMPLES
from models.times import now_ms


@click.command()
@config_name_option
@state_option
@click.option("--edge", "of_edge", is_flag=True, help="Show this machine's spool. Needs no Kafka.")
@click.option("--check", is_flag=True, help="Exit with 1 while a built-in alert is open.")
@json_option
def command(
    config_name: str | None, state: Path, of_edge: bool, check: bool, as_json: bool
) -> None:
    """Show the health of workers and edges, and what became of every message."""
    if of_edge:
        healthy = _show_edge(edge_config(config_name, state), as_json)
    else:
        healthy = _show_fleet(config_file_of(config_name), as_json)
    if check and not healthy:
        raise SystemExit(1)


def _show_edge(config: Config, as_json: bool) -> bool:
    from edge.status import read_status

    status = read_status(config)
    print_edge_status(status, as_json)
    return bool(status["healthy"])


def _show_fleet(config_file: Path, as_json: bool) -> bool:
    status = run(_read(Outline(config_file, "edge").config))
    if wants_json(as_json):
        print_json([msgspec.to_builtins(status)])
    else:
        _print_tables(status, file_fingerprint(config_file.read_bytes()))
    return status.ok


async def _read(config: Config) -> Status:
    async with reading(StatusView, config) as view:
        return await view.status(now_ms())


def _print_tables(status: Status, fingerprint: str) -> None:
    for problem in status.problems:
        click.secho(message_text(problem), fg="red")
    for warning in status.warnings:
        click.secho(message_text(warning.text), fg="yellow")
    if status.light == "ok":
        click.secho(f"{status.name} is healthy", fg="green")
    for rule, share in status.rebuilding.items():
        click.secho(f"rule {rule} is rebuilding from stored readings: {share:.0%}", fg="yellow")
    workers = [
        (
            w.worker,
            "live" if w.live else f"gone since {w.time}",
            f"{sum(task.ready for task in w.tasks)}/{len(w.tasks)}",
            sum(task.lag for task in w.tasks if not task.owing),
            _size(w.memory_bytes),
            w.version,
        )
        for w in status.workers
    ]
    edges = [
        (
            edge.edge,
            edge.state,
            edge.last_seen,
            " > ".join(edge.via),
            edge.config or "unknown",
            f"{_size(edge.health.spool_bytes)} of {_size(edge.health.spool_limit_bytes)}",
            f"{sum(source.rate for source in edge.sources.values()):,.1f}/s",
        )
        for edge in status.edges
    ]
    rollout = [
        (
            it.config or "unknown",
            it.version,
            len(it.edges),
            _some(it.edges),
            " ".join((it.refused or "").splitlines()),
        )
        for it in status.rollout
    ]
    messages = [
        (
            f"{edge.edge}/{name}{' (removed)' * source.removed}",
            *msgspec.structs.astuple(source.ledger),
        )
        for edge in status.edges
        for name, source in edge.sources.items()
    ]
    sinks = [(name, owed_text(sink), sink.dead) for name, sink in status.sinks.items()]
    readings = [(feed, *msgspec.structs.astuple(ledger)) for feed, ledger in status.feeds.items()]
    for title, columns, rows in (
        ("Workers", ("worker", "state", "tasks ready", "lag", "memory", "release"), workers),
        (
            f"Edges' configs (this file is {fingerprint})",
            ("config", "release", "edges", "which", "refused"),
            rollout,
        ),
        ("Edges", ("edge", "state", "last heard", "via", "config", "spool", "messages"), edges),
        ("Messages", ("source", *MessageLedger.__struct_fields__), messages),
        ("Readings", ("feed", *ReadingLedger.__struct_fields__), readings),
        ("Sinks", ("sink", "owes", "dead letters"), sinks),
    ):
        if rows:
            click.echo()
            print_table(columns, rows, title)


def _some(names: list[str]) -> str:
    more = len(names) - MAX_EXAMPLES
    return ", ".join(names[:MAX_EXAMPLES]) + (f" and {more:,} more" if more > 0 else "")


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"
