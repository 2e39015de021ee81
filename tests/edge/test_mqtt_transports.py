"""MQTT over WebSockets, and shared subscriptions."""

import pytest
from pydantic import SecretStr, ValidationError

from clients.mqtt import client_options
from edge.sharing.places import place_of
from models.mqtt_filters import distinct_filters
from tests.edge.certificates import self_signed
from tests.edge.harness import configure, running
from tests.edge.test_conflicts import EDGE, start
from tests.edge.test_mqtt import both_versions, mqtt, numbers
from tests.support import wait_for


@pytest.mark.parametrize(
    ("url", "port", "path", "secure"),
    [
        ("ws://h", 80, "/mqtt", False),
        ("ws://h:9001/", 9001, "/", False),
        ("wss://u:p@h/ws?token=a%2Fb", 443, "/ws?token=a%2Fb", True),
        ("mqtts://h", 8883, None, True),
    ],
)
def test_a_urls_port_and_path(url, port, path, secure):
    options = client_options(SecretStr(url))
    assert (options["port"], options.get("websocket_path")) == (port, path)
    assert bool(options["tls_context"]) == secure


@both_versions
@pytest.mark.parametrize("scheme", ["ws", "wss"])
async def test_a_session_over_websockets_loses_and_doubles_nothing(
    tmp_path, mosquitto, version, scheme
):
    secure, more = [], {"version": version}
    if scheme == "wss":
        tls = self_signed(tmp_path)
        secure, more["tls"] = (
            [f"certfile {tls['cert']}", f"keyfile {tls['key']}"],
            {"ca": tls["cert"]},
        )
    settings = mqtt(f"{scheme}://{mosquitto.with_websockets(*secure)}", **more)
    large = bytes(range(256)) * 3000
    async with running(tmp_path, settings) as first:
        mosquitto.publish("t/a", large, *numbers(0, 200))
        await first.has(201)
    mosquitto.publish("t/a", *numbers(200, 400))
    async with running(tmp_path, settings) as second:
        await second.has(200)
    assert first.payloads + second.payloads == [large, *numbers(0, 400)]


async def test_a_port_that_speaks_no_websockets_is_named(tmp_path, mosquitto):
    async with running(tmp_path, mqtt(f"ws://{mosquitto.address}"), ready=False) as source:
        await source.reports("did not open a WebSocket")


@pytest.mark.parametrize("text", ["$share", "$share/g", "$share//a", "$share/+/a", "$share/g/#/a"])
def test_a_shared_subscription_needs_a_group_and_a_filter(tmp_path, text):
    with pytest.raises(ValidationError, match=r"not a shared subscription|not an MQTT topic"):
        configure(tmp_path, mqtt("mqtt://h", text))


def test_a_share_covers_only_the_filters_of_its_own_group():
    assert distinct_filters(["$share/g/a/#", "$share/g/a/b"]) == ["$share/g/a/#"]
    assert distinct_filters(["$share/g/a/b", "#"]) == ["#"]
    assert distinct_filters(["$share/g/a", "a"]) == ["a"]
    for kept in (["$share/g/#", "$share/h/a", "b"], ["$share/g/#", "$share/g/$SYS/a"]):
        assert distinct_filters(kept) == kept


def test_edges_take_turns_only_where_they_would_get_the_same_messages_or_session(tmp_path):
    def place(topics, **more):
        source = configure(tmp_path, mqtt("mqtt://h", topics, **more)).sources["s"]
        return place_of("fleet", "s", source)

    assert place("$share/g/a") is None
    assert place(["$share/g/a", "b"])
    assert place("$share/g/a", client_id="x") != place("$share/g/a", client_id="y")


@both_versions
def test_two_edges_each_read_their_share(edge, processes, mosquitto, version):
    mosquitto.publish("t/old", b"old", retain=True)
    edge = edge({"m": mqtt(mosquitto.url, "$share/edges/t/#", version=version)}, edge=EDGE)
    first, _ = start(edge, processes, "a"), start(edge, processes, "b")

    def readers():
        shipments = edge.received().shipments
        return {it.edge for it in shipments if any(hasattr(e, "payload") for e in it.entries)}

    wait_for(lambda: mosquitto.publish("t/x", b"probe") or readers() == {"a", "b"})
    assert first.stop() == 0
    mosquitto.publish("t/x", *numbers(0, 20), retain=True)
    first.start()
    wait_for(lambda: set(numbers(0, 20)) <= set(edge.received().payloads))
    edge.wait_for_beats(4)
    counted = [each for each in edge.received().payloads if each != b"probe"]
    assert sorted(counted, key=int) == numbers(0, 20)
    assert {message.topic for message in edge.received().messages} == {"t/x"}
    assert not any(beat.problems for beat in edge.received().beats)
