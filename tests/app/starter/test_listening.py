"""`init` on a real broker."""

import json
import signal
import time

import paho.mqtt.publish
import pytest

from app.demo.local.mqtt import start_mqtt
from tests.app.starter.written import Written, headwater
from tests.edge.certificates import self_signed
from tests.edge.harness import running
from tests.support import free_port, wait_for


def listening(processes, *arguments):
    process = processes.headwater("init", *arguments, "--for", "10m")
    return process.wait_for_output("Listening for")


async def test_ctrl_c_writes_what_was_heard_and_an_edge_then_reads_the_same(
    processes, mosquitto, folder
):
    mosquitto.restart("log_type all")
    mosquitto.publish("fridges/old-1", '{"ts": 1600000000, "temp": 1}', retain=True)
    mosquitto.publish("homeassistant/sensor/a/config", '{"token": "s3cret"}', retain=True)
    process = listening(processes, mosquitto.url)
    for key in ("a-1", "b-2"):
        mosquitto.publish(f"fridges/{key}", json.dumps({"ts": time.time(), "temp": 4}))
    mosquitto.publish("camera/c-1", b"\xff\xd8\xff\x00")
    wait_for(lambda: mosquitto.child.output().count("Sending PUBLISH to headwater-init") == 5)
    assert process.stop(signal.SIGINT) == 0

    written = Written(process.output(), ["headwater.capture.jsonl"])
    assert [key for key, _ in written.readings(feed="fridges")] == ["a-1", "b-2"]
    shown = headwater("decode", "-c", "headwater.yaml", "fridges", written.files[0]).stdout
    assert [json.loads(line)["key"] for line in shown.splitlines()] == ["old-1", "a-1", "b-2"]
    assert (written.feeds["fridges"]["time"], written.feeds["camera"]["format"]) == ("ts", "raw")
    capture = folder / "headwater.capture.jsonl"
    assert ("s3cret" in capture.read_text(), capture.stat().st_mode & 0o777) == (False, 0o600)
    log = [line for line in mosquitto.child.output().splitlines() if "headwater-init" in line]
    assert any("(p5, c1," in line for line in log) and any("DISCONNECT" in line for line in log)
    assert not any("Received PUBLISH" in line for line in log)

    async with running(folder, written.config["sources"]["broker"]) as source:
        mosquitto.publish("other/x", b"unwanted")
        mosquitto.publish("fridges/new-3", b"wanted")
        assert await source.has(1) == [b"wanted"]


def test_a_password_goes_into_no_file_and_no_output(processes, mosquitto, folder, monkeypatch):
    mosquitto.publish("t/a1", '{"temp": 4}', retain=True)
    tls, users = self_signed(folder), folder / "users"
    assert processes.spawn("mosquitto_passwd", "-c", "-b", users, "ann", "p@ss/1").wait() == 0
    secure = [f"certfile {tls['cert']}", f"keyfile {tls['key']}"]
    mosquitto.restart(*secure, f"password_file {users}", "allow_anonymous false")

    def init(login):
        return headwater(
            "init",
            f"mqtts://{login}@{mosquitto.address}",
            "--ca",
            tls["cert"],
            "--for",
            "1s",
            "--force",
        )

    refused = init("ann:hunter2")
    assert "refused the password of 'ann'" in refused.stderr and "hunter2" not in refused.output
    result = init("ann:p%40ss%2F1")
    assert "export MQTT_PASSWORD=" in result.output
    texts = [result.output, *(file.read_text() for file in folder.glob("headwater.*"))]
    assert not any("p@ss" in text or "p%40ss" in text for text in texts)
    monkeypatch.setenv("MQTT_PASSWORD", "p@ss/1")
    source = Written(init("ann").output, []).config["sources"]["broker"]
    assert (source["username"], source["password"]) == ("ann", "${MQTT_PASSWORD}")
    assert source["url"] == f"mqtts://{mosquitto.address}"


def test_over_websockets_and_within_the_topics_that_were_asked_for(mosquitto):
    for topic in ("site-1/a1", "site-2/a1"):
        mosquitto.publish(topic, '{"temp": 4}', retain=True)
    url = f"ws://{mosquitto.with_websockets()}"
    result = headwater("init", url, "--topic", "site-1/#", "--for", "1s")
    source = Written(result.output, []).config["sources"]["broker"]
    assert (source["url"], source["topics"]) == (url, ["site-1/+"])


def test_a_broker_that_goes_away_leaves_a_short_sample(processes, mosquitto):
    mosquitto.restart("log_type all")
    process = listening(processes, mosquitto.url)
    mosquitto.publish("t/a1", '{"temp": 4}')
    wait_for(lambda: "Sending PUBLISH to headwater-init" in mosquitto.child.output())
    mosquitto.stop()
    assert process.wait() == 0
    assert "the broker closed the connection" in Written(process.output(), []).doubts


@pytest.mark.parametrize(
    ("retained", "message"),
    [(None, "listen for longer"), ("homeassistant/a/b/config", "as discovery messages")],
)
def test_with_nothing_to_go_by_no_config_is_written(mosquitto, folder, retained, message):
    if retained:
        mosquitto.publish(retained, "{}", retain=True)
    result = headwater("init", mosquitto.url, "--for", "1s")
    assert result.exit_code and message in result.stderr
    assert not list(folder.glob("headwater.*"))


def test_a_broker_that_speaks_only_mqtt_3(folder, monkeypatch):
    monkeypatch.setenv("PATH", "")  # With no Mosquitto to be found, this starts amqtt.
    broker = start_mqtt(folder, port := free_port())
    try:
        paho.mqtt.publish.single("t/a1", '{"temp": 4}', 1, True, hostname="127.0.0.1", port=port)
        result = headwater("init", f"mqtt://127.0.0.1:{port}", "--for", "1s")
    finally:
        broker.stop()
    assert Written(result.output, []).feed["fields"] == {"temp": "float"}


def test_no_broker():
    result = headwater("init", f"mqtt://127.0.0.1:{free_port()}")
    assert (result.exit_code, "nothing listens there" in result.stderr) == (2, True)
