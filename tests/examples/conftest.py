import pytest

from app.demo.local.kafka import Broker
from models.problems import BUILT_IN_RULES
from tests.examples.running import Demo
from tests.support.processes import Processes

AT_ONCE = 5


@pytest.fixture(scope="module")
def demos(request, tmp_path_factory):
    """Gives the named demo. Demos mostly wait, so those of the next few tests run meanwhile."""
    folder = tmp_path_factory.mktemp("demos")
    tests = [item for item in request.session.items if "demo" in item.fixturenames]
    queue = list(dict.fromkeys(test.callspec.params["demo"] for test in tests))
    running = {}

    def advance_to(name):
        while queue[0] != name:
            running.pop(queue.pop(0)).process.stop()
        for upcoming in queue[:AT_ONCE]:
            if upcoming not in running:
                running[upcoming] = Demo(processes, upcoming, broker.address)
        running[name].process.wait_for_output("The demo is ready")
        return running[name]

    # The examples name their own topics, so they cannot share a broker with another run.
    broker = Broker(folder / "kafka", sync=False, heap="1g").start()
    with Processes(folder) as processes:
        yield advance_to
    broker.kill()


@pytest.fixture
def demo(request, demos):
    running = demos(request.param)
    yield running
    for log in running.folder.glob("*.log"):
        text = log.read_text()
        print(f"{log}:\n{text[-4000:]}")
        assert "Traceback" not in text
    assert running.name == "system" or running.dead() == []
    built_in = {alert["rule"] for alert in running.alerts()} & BUILT_IN_RULES.keys()
    assert built_in <= running.means_to_show
