import pytest

from tests.changes.memory import Site


@pytest.fixture
async def new_site(tmp_path, monkeypatch):
    sites = []

    def new(**options):
        sites.append(Site(tmp_path, monkeypatch, **options))
        return sites[-1]

    yield new
    for site in sites:
        await site.stop()


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture
def no_spare_history(monkeypatch):
    """As in a large installation, where a rebuild reads only what it must."""
    monkeypatch.setattr("agents.rules.rebuilding._CHEAP", 0)
