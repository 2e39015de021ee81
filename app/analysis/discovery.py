"""Finds the files of rule tests, and the config that each one tests."""

from collections.abc import Iterator
from pathlib import Path

from models.faults import UserError


def find_test_files(paths: tuple[Path, ...], config: Path | None) -> Iterator[Path]:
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


def config_for(file: Path, named: Path | None, in_folder: bool) -> Path:
    """In a folder, each file goes with the config beside it, whichever the command names."""
    beside = file.with_name(file.name.replace(".test.", "."))
    if beside != file and beside.is_file() and (in_folder or not named):
        return beside
    if not named:
        raise UserError(f"which config does {file} test? Pass -c FILE, or add `config: FILE` to it")
    return named
