"""`headwater ddl`."""

from pathlib import Path

import click

from agents.sinks.check import check_sinks
from agents.sinks.files.hive import default_location, hive_ddl, type_warnings
from agents.sinks.plan import plan_sink
from app.cli.options import config_option
from app.project import load_project
from models.config.loader import Role
from models.config.sinks import FilesSink
from models.faults import ConfigError, UserError, suggest


@click.command()
@click.argument("sink")
@click.option("--table", help="The table's name. By default, the sink's.")
@click.option("--location", help="The folder as Hive sees it, such as hdfs:///data/trucks.")
@config_option()
def command(config_file: Path, sink: str, table: str | None, location: str | None) -> None:
    """Print the Hive DDL that reads a files sink's folder."""
    project = load_project(config_file, Role.OFFLINE)
    config, shapes = project.config, project.feeds.shapes | project.rules.shapes
    folders = {name: each for name, each in config.sinks.items() if isinstance(each, FilesSink)}
    if sink not in folders:
        raise UserError(f"no files sink is named {sink!r}; {suggest(sink, folders)}")
    faults = [*project.loaded.unset, *check_sinks(config, shapes, project.extensions)]
    if own := [fault for fault in faults if fault.path[:2] == ("sinks", sink)]:
        raise ConfigError(*map(project.loaded.document.locate, own))
    plan = plan_sink(sink, config, shapes, project.extensions)
    location = location or default_location(folders[sink])
    for warning in type_warnings(plan, folders[sink]):
        click.echo(f"warning: {warning}", err=True)
    if folders[sink].format == "orc":
        click.echo("note: Spark shifts these times unless its JVMs' own zone is UTC", err=True)
    click.echo(hive_ddl(plan, folders[sink], table or sink.replace("-", "_"), location), nl=False)
