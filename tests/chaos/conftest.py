import pytest

from tests.chaos.site import running_site


@pytest.fixture
def site(tmp_path):
    with running_site(tmp_path) as running:
        yield running
