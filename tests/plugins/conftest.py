import sys
import textwrap
from types import SimpleNamespace

import pytest

from app.analysis.checking import faults_in
from app.plugin_loading import loader
from app.project import load_project
from models.config.loader import Role
from tests.support.processes import write_yaml

FRIDGES = {
    "sources": {"fridges": {"type": "kafka", "topic": "in"}},
    "feeds": {
        "fridge": {"from": "fridges", "format": "json", "key": "id", "fields": {"id": "str"}}
    },
}
HEADER = "import faust\nfrom app.plugin import app\n"


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    """Writes site.py and its neighbours, and gives the config. The source begins at line 3."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(source, neighbours=None, plugins=("site.py",)):
        files = {"site.py": HEADER + textwrap.dedent(source).lstrip("\n"), **(neighbours or {})}
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        return write_yaml(tmp_path / "headwater.yaml", {"name": "t", "plugins": plugins, **FRIDGES})

    yield write
    loader._make_importable([])
    loader.last_loaded.clear()


@pytest.fixture
def plugin(write_plugin):
    """Loads a plugin, with no Kafka, and gives its names."""

    def load(source, neighbours=None):
        load_project(write_plugin(source, neighbours), Role.OFFLINE)
        return SimpleNamespace(**vars(sys.modules["headwater_plugin_site"]))

    return load


@pytest.fixture
def checked(write_plugin):
    """What `headwater check` says of a plugin."""
    return lambda *args, **more: list(map(str, faults_in(write_plugin(*args, **more), Role.ALL)))
