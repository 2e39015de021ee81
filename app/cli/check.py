"""`headwater check`"""

from pathlib import Path
from typing import Any

import click

from app.analysis.checking import faults_in
from app.cli.options import config_option, json_option
from app.output.terminal import counted, print_json, wants_json
from models.config.loader import Role
from models.faults import Fault


@click.command()
@config_option()
@click.option(
    "--for",
    "process",
    type=click.Choice(["edge", "worker"]),
    help="Ask only for the environment variables and files that this process uses.",
)
@json_option
def command(config_file: Path, process: str | None, as_json: bool) -> None:
    """Report every fault in the config, with its line and the remedy. It contacts no server."""
    found = faults_in(config_file, Role[process.upper()] if process else Role.ALL)
    if wants_json(as_json):
        print_json(map(_public, found))
    for fault in found:
        click.secho(fault, err=True, fg="yellow" if fault.warning else None)
    if faults := sum(not fault.warning for fault in found):
        click.secho(f"{counted(faults, 'fault')} in {config_file}", err=True, fg="red")
        raise SystemExit(2)
    warnings = f", with {counted(len(found), 'warning')}" if found else ""
    click.secho(f"{config_file} is good{warnings}", err=True, fg="green")


def _public(fault: Fault) -> dict[str, Any]:
    return {
        "type": "warning" if fault.warning else "fault",
        "file": fault.file,
        "line": fault.line,
        "path": ".".join(map(str, fault.path)),
        "problem": fault.problem,
        "remedy": fault.remedy,
    }
