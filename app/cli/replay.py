"""`headwater replay`"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

import click

from app.cli.options import chosen_rules, config_option, json_option, passage_options
from app.cli.running import run
from app.history.destination import open_destination
from app.history.ranges import Passage
from app.history.rerun import Rerun
from app.history.trials import Results, Trial
from app.output.progress import Progress
from app.output.terminal import counted, print_outputs
from app.project import load_project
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
@json_option
def command(
    config_file: Path,
    passage: Passage,
    rules: tuple[str, ...],
    keys: tuple[str, ...],
    readings: bool,
    into: str | None,
    as_json: bool,
) -> None:
    """Run history through the config's rules again; by default, all that Kafka has.

    Nothing reaches live topics, state or sinks. With --from-raw, exits with 1 on any dead letter.
    """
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
