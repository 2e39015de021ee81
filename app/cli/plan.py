"""`headwater plan`"""

import asyncio
from pathlib import Path
from typing import Any

import click

from app.changes.edit import PartChange
from app.changes.plan import plan_edit
from app.cli.options import config_option, json_option
from app.output.terminal import print_json, print_table, wants_json
from app.project import load_worker_project
from models.faults import UserError


@click.command()
@click.argument("edited", metavar="[NEW.yaml]", required=False, type=click.Path(path_type=Path))
@config_option(required=False)
@json_option
def command(edited: Path | None, config_file: Path | None, as_json: bool) -> None:
    """Say what a config would do to the running installation. It changes nothing.

    It exits with 2 if the workers would refuse the edit. Run it with a worker's variables.
    """
    if not (file := edited or config_file):
        raise UserError("no config given; name the edited one, as in `headwater plan NEW.yaml`")
    edit = asyncio.run(plan_edit(load_worker_project(file)))
    if wants_json(as_json):
        print_json(map(_public, edit.changes))
    else:
        print_table(("kind", "name", "change", "what that means"), map(_row, edit.changes))
    if refusal := edit.refusal:
        click.secho(f"{refusal}\nThe workers would refuse {file}", err=True, fg="red")
        raise SystemExit(2)
    if edit.running is None:
        click.secho(
            f"No worker named {edit.config.name} has run on this Kafka yet, so this would be a new "
            "installation. If you meant to edit one, check `name` and `kafka.servers`",
            err=True,
            fg="yellow",
        )
        return
    click.secho(f"{file} is safe to take up", err=True, fg="green")


def _row(change: PartChange) -> tuple[str, ...]:
    if change.refusals:
        return change.kind, change.name, "refused", "see below"
    notes = [f"it was {change.was}"] * bool(change.was) + change.notes
    return change.kind, change.name, change.verdict, "; ".join(dict.fromkeys(notes))


def _public(change: PartChange) -> dict[str, Any]:
    return {
        "type": change.kind,
        "name": change.name,
        "change": change.verdict,
        "was": change.was,
        "notes": change.notes,
        "refusals": change.refusals,
    }
