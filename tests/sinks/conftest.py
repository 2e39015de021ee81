import threading

import paho.mqtt.client as mqtt
import pytest

from tests.sinks.making import Rig
from tests.sinks.receiver import Receiver


@pytest.fixture
def receiver():
    started = Receiver()
    yield started
    started.close()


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
