import pytest

from app.local.kafka import Broker
from tests.examples.running import Demo
from tests.support.processes import Processes


@pytest.fixture(scope="module")
def demos(request, tmp_path_factory):
    """Every example that the selected tests need, running at once, since they mostly wait."""
    folder = tmp_path_factory.mktemp("demos")
    tests = [item for item in request.session.items if "demo" in item.fixturenames]
    # The examples name their own topics, so they cannot share a broker with another run.
    broker = Broker(folder / "kafka", sync=False, heap="1g").start()
    with Processes(folder) as processes:
        running = {}
        for name in dict.fromkeys(test.callspec.params["demo"] for test in tests):
            running[name] = Demo(processes, name, broker.address)
            running[name].process.wait_for_output("The demo is ready")
        yield running
    broker.kill()


@pytest.fixture
def demo(request, demos):
    running = demos[request.param]
    yield running
    for log in running.folder.glob("*.log"):
        text = log.read_text()
        print(f"{log}:\n{text[-4000:]}")
        assert "Traceback" not in text
    assert running.name == "system" or running.dead() == []
