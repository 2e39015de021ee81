"""`headwater repartition`"""

from collections.abc import Sequence
from pathlib import Path

import click

from app.cli.options import config_option
from app.cli.running import run
from app.repartition.command import repartition
from clients.logs import configure_logs


@click.command()
@click.argument("count", metavar="N", type=click.IntRange(1, 1000))
@config_option()
@click.option(
    "--leave-table",
    "tables_left",
    metavar="NAME",
    multiple=True,
    help="Leave the rows of this table of a plugin in their partitions.",
)
def command(count: int, config_file: Path, tables_left: Sequence[str]) -> None:
    """Move the installation to N partitions, with all its state. Then edit kafka.partitions.

    Run it with a worker's config and variables. Workers pause meanwhile, and edges go on. If it is
    interrupted, run it again.
    """
    configure_logs("warning")
    run(repartition(config_file, count, tables_left, click.echo))
