import json
import textwrap
import time

import pytest

from tests.support import wait_for
from tests.support.topics import produce


@pytest.fixture
def fridges(write_config, name):
    """Writes a config whose `fridge` feed reads JSON from the topic NAME.in."""

    def write(**sections):
        source = {"type": "kafka", "topic": f"{name}.in"}
        fields = {"id": "str", "temp": "float"}
        feed = {"from": "fridges", "format": "json", "key": "id", "time": "ts", "fields": fields}
        return write_config({"sources": {"fridges": source}, "feeds": {"fridge": feed}} | sections)

    return write


@pytest.fixture
def with_plugin(fridges, tmp_path):
    def write(source, **sections):
        (tmp_path / "site.py").write_text(textwrap.dedent(source))
        return fridges(plugins=["site.py"], **sections)

    return write


@pytest.fixture
def start():
    """The second from which `send` counts: a whole hour, yesterday."""
    return (int(time.time()) - 86_400) // 3600 * 3600


@pytest.fixture
def send(kafka, name, start):
    """`send((id, seconds, temp), ...)`"""

    def send(*readings):
        records = [
            (id_, json.dumps({"id": id_, "ts": start + at, "temp": t})) for id_, at, t in readings
        ]
        produce(kafka, f"{name}.in", records)

    return send


@pytest.fixture
def told(follow, name):
    """`told(rule)` waits for that rule's alert, and `told(rule, "resolved")` for its end."""
    alerts = follow(f"{name}.alerts")

    def find(rule, state):
        return next((a for a in alerts.json() if (a["rule"], a["state"]) == (rule, state)), None)

    return lambda rule, state="firing": wait_for(lambda: find(rule, state), f"{rule} {state}")
