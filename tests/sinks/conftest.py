import json
import threading

import paho.mqtt.client as mqtt
import pytest

from tests.sinks.mail import MailServer
from tests.sinks.making import Rig
from tests.support.topics import create_topic, produce


@pytest.fixture
async def rig(tmp_path):
    """`rig(sink's config)` gives a Rig, whose sink is closed afterwards."""
    made = []

    def make(sink, **options):
        made.append(Rig(sink, tmp_path, **options))
        return made[-1]

    yield make
    for each in made:
        await each.sink.close()


@pytest.fixture
def published(mosquitto):
    """Every message that the broker gets from now on."""
    messages, subscribed = [], threading.Event()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _client, _data, message: messages.append(message)
    client.on_subscribe = lambda *_: subscribed.set()
    client.connect(mosquitto.host, mosquitto.port)
    client.subscribe("#", qos=1)
    client.loop_start()
    assert subscribed.wait(60)
    yield messages
    client.disconnect()
    client.loop_stop()


@pytest.fixture
def send(kafka, name):
    create_topic(kafka, f"{name}.in")

    def send_temperatures(**by_key):
        messages = [(key, json.dumps({"id": key, "temp": temp})) for key, temp in by_key.items()]
        produce(kafka, f"{name}.in", messages)

    return send_temperatures


@pytest.fixture
def configure(write_config, name):
    def write(sinks, **sections):
        fields = {"id": "str", "temp": "float"}
        mean = {"from": "fridge", "window": {"last": 1}, "compute": {"mean": "mean(temp)"}}
        tree = {
            "sources": {"in": {"type": "kafka", "topic": f"{name}.in"}},
            "feeds": {"fridge": {"from": "in", "format": "json", "key": "id", "fields": fields}},
            "rules": {
                "warm": {"from": "fridge", "when": "temp > 8"},
                "recent": mean | {"topic": f"{name}.recent"},
            },
        }
        return write_config(tree | {"sinks": sinks} | sections)

    return write


@pytest.fixture
def mail():
    server = MailServer()
    yield server
    server.close()


@pytest.fixture
def built_in(follow, name):
    """`built_in(rule, state)` gives those built-in alerts so far."""
    alerts = follow(f"{name}.alerts")
    return lambda rule, state="firing": [
        alert for alert in alerts.json() if (alert["rule"], alert["state"]) == (rule, state)
    ]


@pytest.fixture
def pagerduty(rig, receiver, monkeypatch):
    from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP, NotifyPagerDuty

    monkeypatch.setitem(PAGERDUTY_API_LOOKUP, "us", receiver.url)
    monkeypatch.setattr(NotifyPagerDuty, "request_rate_per_sec", 0)
    return rig({"type": "notify", "from": "alerts", "url": "pagerduty://routing@api"})
