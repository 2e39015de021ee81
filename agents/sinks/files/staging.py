"""Moves staged files into a sink's folder, durably."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

UNFINISHED = ".part"  # Keeps a staged file out of globs that look into hidden folders.


def publish(root: Path, staged: Path) -> None:
    """Safe to repeat, and to run in two workers at once."""
    folders = set()
    for folder, _, files in os.walk(staged, onerror=unless_gone):
        destination = root / Path(folder).relative_to(staged)
        for file in files:
            destination.mkdir(parents=True, exist_ok=True)
            folders.add(destination)
            Path(folder, file).replace(destination / file.removesuffix(UNFINISHED))
    sync_up_from(root, folders)
    remove_staged(staged)


def remove_staged(staged: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(staged)


def sync_up_from(root: Path, folders: set[Path]) -> None:
    for folder in folders.union(*(folder.parents for folder in folders)):
        if folder.is_relative_to(root):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
