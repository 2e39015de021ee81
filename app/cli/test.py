"""`headwater test`"""

from functools import cache
from pathlib import Path

import click

from app.analysis.cases import CaseFile
from app.analysis.compare import Difference, Shown
from app.analysis.discovery import config_for, find_test_files
from app.analysis.testing import run_case
from app.cli.options import config_option, json_option
from app.output.terminal import print_json, wants_json
from app.output.yaml_text import yaml_text
from app.project import load_project
from models.config.document import Document
from models.config.loader import Role
from models.faults import ConfigError, Fault, UserError

_MOST_SHOWN = 20


@click.command()
@config_option(required=False)
@click.argument("paths", metavar="[FILE|FOLDER]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("-k", "words", metavar="TEXT", default="", help="Only tests with this in their name.")
@json_option
def command(config_file: Path | None, paths: tuple[Path, ...], words: str, as_json: bool) -> None:
    """Run your rule tests, with no servers. Those of NAME.yaml are in NAME.test.yaml."""
    piped, passed, faults = wants_json(as_json), list[bool](), list[Fault]()
    load = cache(lambda file: load_project(file, Role.OFFLINE))
    for file in find_test_files(paths, config_file):
        document = Document.read(file)
        if isinstance(tree := document.tree, dict) and "feeds" in tree and "tests" not in tree:
            raise UserError(f"{file} is a config, not its tests; run `headwater test -c {file}`")
        cases = document.validate(CaseFile)
        project = load(cases.config or config_for(file, config_file, in_folder=file not in paths))
        for index, case in enumerate(cases.tests):
            if words.casefold() not in case.name.casefold():
                continue
            try:
                with document.locating():
                    found = run_case(project, case, ("tests", index))
            except ConfigError as error:
                faults += error.faults
            else:
                passed.append(not found)
                _report(case.name, file, document.lines["tests", index], found, piped)
    if faults:
        raise ConfigError(*faults)
    if not passed:
        raise UserError(f"no test has {words!r} in its name")
    summary = f"{sum(passed)} passed, {passed.count(False)} failed"
    click.secho(summary, err=piped, fg="green" if all(passed) else "red")
    if not all(passed):
        raise SystemExit(1)


def _report(name: str, file: Path, line: int, found: list[Difference], piped: bool) -> None:
    if piped:
        where = {"type": "test", "name": name, "file": str(file), "line": line}
        print_json([where | {"passed": not found, "differences": [d._asdict() for d in found]}])
    if not found:
        if not piped:
            click.echo(f"{click.style('ok', fg='green')}    {name}")
        return
    lines = [f"{click.style('FAIL', fg='red')}  {name} ({file}:{line})"]
    for kind, expected, actual in found[:_MOST_SHOWN]:
        lines.append(f"  {kind:<8}expected  {_as_written(expected)}")
        lines.append(f"  {'':<8}actual    {_as_written(actual)}")
    if len(found) > _MOST_SHOWN:
        lines.append(f"  and {len(found) - _MOST_SHOWN} more")
    click.echo("\n".join(lines), err=piped)


def _as_written(shown: Shown | None) -> str:
    return "none" if shown is None else yaml_text(shown, one_line=True)
