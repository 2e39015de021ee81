import pytest

from tests.edge.harness import EdgeUnderTest


@pytest.fixture
def edge(write_config, processes, follow, name):
    """`edge(sources, **sections)` describes a `headwater edge` process, which `start` runs."""

    def describe(sources, **sections):
        file = write_config({"sources": sources, **sections})
        return EdgeUnderTest(file, processes, follow(f"{name}.raw"))

    return describe
