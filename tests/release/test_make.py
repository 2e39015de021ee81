"""What `make` shows while it installs. A script stands in for Python, and so for pip."""

import shutil
import subprocess

import pytest

from tests.support import needs
from tests.support.needs import ROOT

PIP_LOG = (
    "Collecting a\\n  Downloading a.whl\\nCollecting b\\nInstalling collected packages: a, b\\n"
)


@pytest.fixture
def install(tmp_path):
    def run(status):
        shutil.copy(ROOT / "Makefile", tmp_path)
        (programs := tmp_path / ".venv/bin").mkdir(parents=True)
        for name in ("pyproject.toml", ".venv/bin/pip"):
            (tmp_path / name).touch()
        script = f'#!/bin/sh\n[ "$2" = compileall ] || printf "{PIP_LOG}"\nexit {status}\n'
        (programs / "python").write_text(script)
        (programs / "python").chmod(0o755)
        command = [needs("make"), "--no-print-directory", ".venv/has-all"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_it_shows_progress_and_not_the_log(install, tmp_path):
    done = install(0)
    assert done.returncode == 0
    assert done.stdout.splitlines() == [
        "Fetching what Headwater[all] needs into .venv ..",
        "Unpacking it, which takes about a minute",
    ]
    assert (tmp_path / ".venv/has-all").exists()


def test_a_failure_shows_the_end_of_the_log_and_is_tried_again(install, tmp_path):
    done = install(1)
    assert done.returncode != 0
    assert "Downloading a.whl" in done.stdout
    assert ".venv/install.log" in done.stdout
    assert not (tmp_path / ".venv/has-all").exists()
