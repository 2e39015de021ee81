import pytest

from tests.relays.network import Network


@pytest.fixture
async def network(tmp_path, monkeypatch):
    async with Network(tmp_path, monkeypatch) as running:
        yield running
