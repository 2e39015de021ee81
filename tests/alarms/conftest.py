import pytest

from app.edge.alarms import service
from tests.alarms.rig import Shop


@pytest.fixture
async def shop(tmp_path, receiver, monkeypatch):
    monkeypatch.setenv("URL", receiver.url)
    monkeypatch.setattr(service, "_TICK_S", 0.02)
    monkeypatch.setattr(service, "_GOODBYE_S", 0.2)
    made = Shop(tmp_path, receiver)
    yield made
    await made.stop()
