"""Writes what this release stores into its folder here: python -m tests.stored.sample v2

Run it on the final code of a release that changes a format. For a new folder, first copy the last
one and change its `name`s. What earlier releases wrote is never touched.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

from msgspec import msgpack

from bench.rig import broker, rig
from tests.stored import depot, fleet
from tests.stored.topics import save_topics
from tests.support.topics import delete_topics

HERE = Path(__file__).parent
VERSIONS = sorted(folder.name for folder in HERE.glob("v*"))
_GIVEN = ("headwater.yaml", "site.py", "limits.csv")  # The other files are made from these.


def main(version):
    if version != VERSIONS[-1]:
        sys.exit(f"only the newest folder, {VERSIONS[-1]}, can be written")
    with broker() as kafka:
        _write(kafka, depot.make, f"stored-{version}", HERE / version)
        _write(kafka, fleet.make, f"fleet-{version}", HERE / version / "fleet")


def _write(kafka, make, name, folder):
    with rig(kafka) as run:
        for file in (it for it in folder.iterdir() if it.name in _GIVEN):
            shutil.copy(file, run.folder)
        (saved := run.folder / "saved").mkdir()
        try:
            make(run.processes, kafka, name, saved)
            save_topics(kafka, name, saved, partial(_without_path, run.folder.resolve()))
        except Exception:
            print(*run.processes.logs().values(), sep="\n", file=sys.stderr)
            raise
        finally:
            delete_topics(kafka, f"{name}.")
        for made in (it for it in saved.iterdir() if it.is_dir()):
            shutil.rmtree(folder / made.name, ignore_errors=True)
        shutil.copytree(saved, folder, dirs_exist_ok=True)


def _without_path(folder, value):
    """A stored lookup names the worker and the folder that its file came from."""
    value = value.replace(*(msgpack.encode(f"first:{it}") for it in (folder, "/etc/headwater")))
    assert bytes(folder) not in value, f"a record names {folder}"
    return value


if __name__ == "__main__":
    main(sys.argv[1])
