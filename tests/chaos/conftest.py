import pytest

from tests.chaos.shop import Shop
from tests.chaos.site import running_site


@pytest.fixture
def site(tmp_path):
    with running_site(tmp_path) as running:
        yield running


@pytest.fixture
def shop(tmp_path):
    with running_site(tmp_path, Shop) as running:
        yield running
