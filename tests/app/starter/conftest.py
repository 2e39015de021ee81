import pytest

from tests.app.starter.written import run_init


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HEADWATER_CONFIG", "MQTT_URL", "MQTT_PASSWORD"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("TZ", "UTC")
    return tmp_path


@pytest.fixture
def init():
    """`init(messages or {file: content}, *options)` gives what was `Written`."""
    return run_init
