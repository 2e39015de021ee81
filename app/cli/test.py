"""`headwater test`"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import click
import msgspec

from app.cli.common import config_option, json_option, print_json, wants_json
from app.offline.cases import CaseFile
from app.offline.compare import Difference
from app.offline.testing import run_case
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
    for file in _test_files(paths, config_file):
        document = Document.read(file)
        if isinstance(tree := document.tree, dict) and "feeds" in tree and "tests" not in tree:
            raise UserError(f"{file} is a config, not its tests; run `headwater test -c {file}`")
        cases = document.validate(CaseFile)
        project = load(cases.config or _config_for(file, config_file, in_folder=file not in paths))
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


def _test_files(paths: tuple[Path, ...], config: Path | None) -> Iterator[Path]:
    if not paths and not config:
        raise UserError("no tests given; name their files, or pass -c CONFIG")
    if not paths and config:
        paths = (config.with_suffix(f".test{config.suffix}"),)
        if not paths[0].exists():
            raise UserError(f"{config} has no tests; write them in {paths[0]}, or name their file")
    for path in paths:
        if not path.is_dir():
            yield path
        elif found := sorted([*path.glob("*.test.yaml"), *path.glob("*.test.yml")]):
            yield from found
        else:
            raise UserError(f"{path} has no file named like NAME.test.yaml")


def _config_for(file: Path, named: Path | None, in_folder: bool) -> Path:
    """In a folder, each file goes with the config beside it, whichever the command names."""
    beside = file.with_name(file.name.replace(".test.", "."))
    if beside != file and beside.is_file() and (in_folder or not named):
        return beside
    if not named:
        raise UserError(f"which config does {file} test? Pass -c FILE, or add `config: FILE` to it")
    return named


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
        lines.append(
            f"  {kind:<8}expected  {_as_yaml(expected) if expected is not None else 'none'}"
        )
        lines.append(f"  {'':<8}actual    {_as_yaml(actual) if actual is not None else 'none'}")
    if len(found) > _MOST_SHOWN:
        lines.append(f"  and {len(found) - _MOST_SHOWN} more")
    click.echo("\n".join(lines), err=piped)


def _as_yaml(value: Any) -> str:
    """As it would be written in the test."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_as_yaml(k)}: {_as_yaml(v)}' for k, v in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w-]*|-?\d+[a-z]+", value)
    if is_word and value.lower() not in ("true", "false", "null"):
        return str(value)
    return msgspec.json.encode(value).decode()
