"""Headwater beside Kafka Streams, Quix Streams and stock Faust, on the job in bench/fleet.

Arguments go to fleet.py; with none, it runs the two exactly-once peers in all three modes.
Kafka Streams needs a JDK.
"""

import shlex
import subprocess
import sys
import venv
from pathlib import Path

from app.demo.local.java import cache_folder
from bench.rig import broker

FLEET = Path(__file__).parent / "fleet"


def peers_python() -> Path:
    """The peers pin other versions than we do, so they have an environment of their own."""
    folder, requirements = cache_folder() / "bench-peers", FLEET / "requirements.txt"
    python, installed = folder / "bin" / "python", folder / requirements.name
    if not installed.exists() or installed.read_text() != requirements.read_text():
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
        installed.write_text(requirements.read_text())
    return python


def main() -> int:
    worker = [
        str(Path(sys.executable).with_name("headwater")),
        "worker",
        "-c",
        str(FLEET / "headwater.yaml"),
    ]
    ours = ["--command", f"headwater=exec {shlex.join(worker)}"]
    with broker() as kafka:
        fleet = [peers_python(), "-m", "bench.fleet.fleet", "--kafka", kafka, *ours]
        return subprocess.run([*fleet, *(sys.argv[1:] or ["streams", "quix"])]).returncode


if __name__ == "__main__":
    sys.exit(main())
