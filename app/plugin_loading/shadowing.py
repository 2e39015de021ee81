"""Refuses to run where a user's file would be imported in place of one of our packages."""

import importlib.util
import sys
from pathlib import Path

PACKAGES = ("agents", "app", "clients", "edge", "feeds", "models", "rules")
ROOT = Path(__file__).resolve().parents[2]


def collision(file: Path, name: str) -> str:
    shown = file.parent if file.name == "__init__.py" else file
    return f"{shown} has the name of Headwater's own package `{name}`; rename it, as to my_{name}"


def refuse_shadows() -> None:
    """It must import none of them, since that is what would fail."""
    for name in PACKAGES:
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != ROOT / name:
            print(collision(Path(spec.origin), name), file=sys.stderr)
            sys.exit(2)
