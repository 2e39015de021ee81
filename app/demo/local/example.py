"""A working copy of an example, so that a demo writes nothing into the installed package."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from app.demo.simulate.catalog import RELAYS, USUAL_PORTS

# In a checkout this is a link to config/, and a wheel holds the files themselves.
EXAMPLES_FOLDER = Path(__file__).parent.with_name("examples").resolve()

_VARIABLE = re.compile(r"\$\{(\w+):-([^}]*)\}")
_LOOPBACK_ADDRESS = re.compile(r"127\.0\.0\.1:(\d+)")


def copy_example(name: str, folder: Path, moved: Mapping[int, str]) -> Path:
    """Returns the copy's config. `moved` gives the address to use in place of each usual port.

    Every variable is replaced by its default. Simulated readings must never reach a real
    database or pager because the user's shell happens to name one.
    """
    if (EXAMPLES_FOLDER / name).is_dir():
        (folder / name).mkdir()
        for file in filter(Path.is_file, (EXAMPLES_FOLDER / name).iterdir()):
            copied = Path(shutil.copyfile(file, folder / name / file.name))
            if file.suffix != ".onnx":
                copied.write_text(_moved(file.read_text("utf-8"), moved), "utf-8")
    shutil.copyfile(EXAMPLES_FOLDER / f"{name}.test.yaml", folder / f"{name}.test.yaml")
    text = (EXAMPLES_FOLDER / f"{name}.yaml").read_text("utf-8")
    copy = folder / f"{name}.yaml"
    copy.write_text(_filled(text, moved), "utf-8")
    return copy


def copy_for_relays(name: str, folder: Path, moved: Mapping[int, str]) -> list[Path]:
    """A config for each relay, if the example has any. Its own copy then ships to the first."""
    text = (EXAMPLES_FOLDER / f"{name}.yaml").read_text("utf-8")
    relays, uplink, copies = RELAYS.get(name, ()), "", []
    for relay in reversed(relays):
        copies.append(folder / f"{name}.{relay}.yaml")
        copies[-1].write_text(_filled(text, moved, EDGE=relay, UPLINK=uplink), "utf-8")
        uplink = f"http://127.0.0.1:{USUAL_PORTS[relay]}"
    if relays:
        (folder / f"{name}.yaml").write_text(_filled(text, moved, UPLINK=uplink), "utf-8")
    return copies


def _filled(text: str, moved: Mapping[int, str], **variables: str) -> str:
    return _moved(_VARIABLE.sub(lambda found: variables.get(found[1], found[2]), text), moved)


def _moved(text: str, moved: Mapping[int, str]) -> str:
    return _LOOPBACK_ADDRESS.sub(lambda found: moved.get(int(found[1]), found[0]), text)
