"""How `make test` shares the files out among its processes."""

from xdist.scheduler import LoadFileScheduling

# Each runs a cluster, a fleet or a browser for minutes, and two at once slow each other badly.
HEAVY = (
    "tests/agents/test_exactly_once.py",
    "tests/chaos/",
    "tests/examples/test_demos.py",
    "tests/web/test_browser.py",
)


class HeavyFilesInTurn(LoadFileScheduling):
    """Gives all the heavy files to one process, which begins them when the first is due."""

    def _split_scope(self, nodeid):
        return "heavy" if nodeid.startswith(HEAVY) else super()._split_scope(nodeid)
