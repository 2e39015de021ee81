import json
import textwrap

import pytest
from click.testing import CliRunner

from app.cli import main


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in the working folder: text, or a list of objects as JSON lines."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HEADWATER_CONFIG", raising=False)

    def write_file(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(each) + "\n" for each in content)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(content).lstrip("\n"))

    return write_file


@pytest.fixture
def headwater():
    """Runs a command in this process. The result's `objects` are what it printed."""

    def run(command, **options):
        result = CliRunner().invoke(main, command, catch_exceptions=False, **options)
        result.objects = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run
