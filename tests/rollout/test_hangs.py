"""An edge that hangs with a new config goes back to the old one by itself."""

import sys

import pytest

from tests.edge.harness import send
from tests.support import free_port, wait_for

IMPATIENT = """
from app.cli import main
from app.edge import watchdog
watchdog.HUNG_S = %d
main()
"""
PLUGIN = """
import threading
from app.plugin import function

@function
def is_wanted(n: int) -> bool:
    return n != 1 or threading.Event().wait()
"""


@pytest.mark.parametrize("when", ["start", pytest.param("message", marks=pytest.mark.chaos)])
def test_it_goes_back_and_says_why(write_config, processes, tmp_path, when):
    hangs = 'import sys\nif "--check-edit" not in sys.argv: threading.Event().wait()\n'
    (tmp_path / "mine.py").write_text(PLUGIN + hangs * (when == "start"))
    feed, port = {"from": "s", "key": "'a'", "fields": {"n": "int"}}, free_port()
    tree = {"sources": {"s": {"type": "tcp", "listen": port}}, "edge": {"heartbeat": "200ms"}}
    file = write_config(tree | {"feeds": {"f": feed}})
    script = IMPATIENT % (5 if when == "start" else 20)
    edge = processes.spawn(sys.executable, "-c", script, "edge", "-c", file)
    edge.wait_for_output("is ready")

    filtering = {"f": feed | {"edge_filter": "is_wanted(n)"}}
    write_config(tree | {"feeds": filtering, "plugins": ["mine.py"]})
    if when == "message":
        edge.wait_for_output("is in force")
        send(port, b'{"n": 1}\n')
    wait_for(lambda: "is ready" in edge.output().partition("the edge hangs")[2], "the old config")
    assert "mine.py" in edge.output().partition("the edge hangs")[2]
    send(port, b'{"n": 1}\n')
    wait_for(lambda: "the edge hung" in processes.run("status", "--edge", config=file).stdout)
