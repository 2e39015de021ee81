"""`headwater replay`"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict
from pathlib import Path

import click

from app.cli.options import chosen_rules, config_option, json_option, passage_options
from app.cli.running import run
from app.history.destination import open_destination
from app.history.ranges import Passage
from app.history.rerun import Rerun
from app.history.trials import Results, Trial
from app.output.progress import Progress
from app.output.terminal import counted, print_json, print_outputs, wants_json
from app.project import Project, load_project
from models.config.loader import Role
from models.outputs import Dead, WindowRow, public
from models.readings import Reading


@click.command()
@config_option()
@passage_options
@click.option("--rule", "rules", metavar="RULE", multiple=True, help="Only this. May be repeated.")
@click.option("--key", "keys", metavar="KEY", multiple=True, help="Only this key's. Likewise.")
@click.option("--readings", is_flag=True, help="Print the readings too.")
@click.option(
    "--into",
    metavar="NAME",
    help="Write to the new topics NAME.alerts, NAME.windows, NAME.late and NAME.dead.",
)
@click.option(
    "--replace",
    "sink",
    metavar="SINK",
    help="Write this stretch of a `sql` or `files` sink again. The range is of the records' times.",
)
@json_option
def command(
    config_file: Path,
    passage: Passage,
    rules: tuple[str, ...],
    keys: tuple[str, ...],
    readings: bool,
    into: str | None,
    sink: str | None,
    as_json: bool,
) -> None:
    """Run history through the config's rules again; by default, all that Kafka has.

    Nothing reaches live topics or state, nor any sink but that of --replace. With --from-raw,
    exits with 1 on any dead letter.
    """
    if sink is not None:
        if rules or keys or readings or into is not None or passage.warm is not None:
            raise click.UsageError(
                "--replace writes all of the stretch, from all of history; leave out --rule, "
                "--key, --readings, --into and --warm"
            )
        _replace(load_project(config_file, Role.CLIENT), sink, passage, as_json)
        return
    if readings and into is not None:
        raise click.UsageError("--readings are only printed; leave out --readings or --into")
    project = load_project(config_file, Role.CLIENT)
    trial = Trial(project, chosen_rules(rules, project.config.rules), readings)
    with Progress("messages" if passage.from_raw else "readings") as progress:
        replay = _Replay(trial, passage, keys, progress)
        run(replay.print(as_json) if into is None else replay.write(into))
    if replay.dead:
        click.echo(counted(replay.dead, "dead letter"), err=True)
        raise SystemExit(1)


def _replace(project: Project, sink: str, passage: Passage, as_json: bool) -> None:
    from app.history.replace.command import replace_stretch

    with Progress("messages" if passage.from_raw else "readings") as progress:
        tally = run(replace_stretch(project, sink, passage, progress))
        if tally.left:
            progress.note(f"the stretch has {counted(tally.left, 'record')} of others, left alone")
    if wants_json(as_json):
        print_json([{"type": "replaced", "sink": sink} | asdict(tally)])
    else:
        click.echo(f"{sink}: removed {counted(tally.removed, 'record')}, wrote {tally.written:,}")
    if tally.dead:
        click.echo(f"{counted(tally.dead, 'dead letter')} in that stretch", err=True)
        raise SystemExit(1)


class _Replay:
    def __init__(
        self, trial: Trial, passage: Passage, keys: tuple[str, ...], progress: Progress
    ) -> None:
        self.dead = 0
        self._rerun = Rerun([trial], passage, progress)
        self._project, self._keys, self._progress = trial.project, keys, progress

    async def print(self, as_json: bool) -> None:
        async with aclosing(self._results()) as batches:
            async for results in batches:
                self._progress.clear()
                print_outputs(map(public, results), as_json, follow=True)

    async def write(self, name: str) -> None:
        async with (
            open_destination(self._project.config, name) as destination,
            aclosing(self._results()) as batches,
        ):
            async for results in batches:
                await destination.write(r for r in results if not isinstance(r, Reading))
        counts = ", ".join(f"{count:,} to {topic}" for topic, count in destination.counts.items())
        self._progress.note(f"wrote {counts}")

    async def _results(self) -> AsyncGenerator[Results]:
        rules = self._project.rules
        unpublished = {name for name in rules.windowed if not rules.publishes_rows(name)}
        async with aclosing(self._rerun.outcomes()) as outcomes:
            async for _, results in outcomes:
                self.dead += sum(isinstance(result, Dead) for result in results)
                yield [
                    result
                    for result in results
                    if not (isinstance(result, WindowRow) and result.rule in unpublished)
                    if not self._keys or isinstance(result, Dead) or result.key in self._keys
                ]
