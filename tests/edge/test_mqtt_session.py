"""What a broker keeps for an edge that is away, and what is said when it has not."""

import asyncio
import time

import aiomqtt
import pytest

from app.demo.local.mqtt import start_mqtt
from edge.sources.losses import Losses
from tests.edge.harness import running
from tests.edge.test_mqtt import both_versions, mqtt, numbers
from tests.support import eventually, free_port, wait_for


def losses(source):
    return [problem for problem in source.store.reporter.held() if problem.rule == "data_lost"]


def test_s15_a_session_lost_while_the_edge_is_stopped_raises_data_lost(
    edge, mosquitto, processes, follow, name
):
    mosquitto.restart("persistence false")
    it = edge({"s": mqtt(mosquitto.url)}, edge={"id": "e", "tags": {"site": "n"}}).start()
    mosquitto.publish("t/a", b"first")
    it.wait_for_payload(b"first")
    it.process.stop()
    mosquitto.publish("t/a", b"gone")
    mosquitto.restart()
    it.start()
    processes.worker(it.file)
    alerts = follow(f"{name}.alerts")
    (alert,) = wait_for(alerts.json, "an alert")
    assert (alert["rule"], alert["key"], alert["values"]["count"]) == ("data_lost", "e/s", 1)
    assert alert["labels"] == {"site": "n", "edge": "e", "source": "s"}
    assert "persistence" in alert["message"]


@both_versions
async def test_only_a_lost_session_is_a_loss_and_it_outlives_a_restart(
    tmp_path, mosquitto, version
):
    settings = mqtt(mosquitto.url, version=version)
    async with running(tmp_path, settings) as source:
        for kept in (True, False):
            assert losses(source) == []
            mosquitto.stop()
            await source.reports("MQTT broker")
            mosquitto.restart(f"persistence {str(kept).lower()}")
            await eventually(lambda: not source.line.problem)
        (lost,) = losses(source)
    async with running(tmp_path, settings) as source:
        assert losses(source) == [lost]
    assert (lost.cause, lost.count) == ("mqtt_session", 1)


async def test_a_loss_is_reported_for_a_while_and_then_forgotten(tmp_path, mosquitto, monkeypatch):
    async with running(tmp_path, mqtt(mosquitto.url, client_id="old")):
        pass
    async with running(tmp_path, mqtt(mosquitto.url, client_id="new")) as source:
        assert "'old'" in losses(source)[0].what
    monkeypatch.setattr("edge.sources.losses.HOUR_MS", 10)
    async with running(tmp_path, mqtt(mosquitto.url, client_id="new")) as source:
        await eventually(lambda: not losses(source) and "lost" not in source.line.cursors)


async def test_a_renamed_edge_does_not_report_what_was_lost_under_its_old_id(tmp_path, mosquitto):
    for client_id in ("old", "new"):
        async with running(tmp_path, mqtt(mosquitto.url, client_id=client_id)) as source:
            pass
    for edge, expected in [("renamed", []), ("e", ["e/s"])]:
        source.store.reporter.hold("lost/s", [])
        source.line.edge = edge
        with Losses(source.line):
            assert [problem.key for problem in losses(source)] == expected


async def test_a_broker_that_grants_only_qos_0_has_queued_nothing(tmp_path, mosquitto):
    mosquitto.restart("max_qos 0")
    for expected in ([], ["mqtt_qos"]):
        async with running(tmp_path, mqtt(mosquitto.url)) as source:
            assert [problem.cause for problem in losses(source)] == expected


async def test_s15_a_short_expiry_is_named_and_every_retry_is_well_within_it(tmp_path):
    """Mosquitto 2.0 never shortens an expiry, so this broker is a few packets by hand."""
    tries = []

    async def serve(reader, writer):
        await reader.read(1000)
        tries.append(time.monotonic())
        if len(tries) in (1, 9):
            writer.write(b"\x20\x08\0\0\x05\x11\0\0\0\x03")  # No session; it expires in 3 s.
            writer.write(b"\x90\x04" + (await reader.read(1000))[2:4] + b"\0\x01")
            await eventually(lambda: not source.line.problem)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", port := free_port()):
        settings = mqtt(f"mqtt://127.0.0.1:{port}", version="5")
        async with running(tmp_path, settings, ready=False) as source:
            await eventually(lambda: len(tries) > 9)
    assert tries[8] - tries[0] < 12, "doubling waits would take 17 s or more"
    assert "expire after 3s" in losses(source)[0].what


@pytest.mark.parametrize("queued", [1, 200])
async def test_s32_what_the_demos_broker_queued_is_kept(tmp_path, monkeypatch, queued):
    port = free_port()
    monkeypatch.setenv("PATH", "")  # Which hides Mosquitto, and so starts amqtt.
    broker = start_mqtt(tmp_path / "amqtt", port)
    settings = mqtt(f"mqtt://127.0.0.1:{port}", version="3.1.1")
    try:
        async with aiomqtt.Client("127.0.0.1", port) as sender:
            await sender.publish("t/old", b"retained", qos=1, retain=True)
            async with running(tmp_path, settings) as first:
                await sender.publish("t/a", b"live", qos=1)
                await first.until(b"live")
            await sender.publish("other", b"a round trip, for it to see the edge go", qos=1)
            for payload in numbers(0, queued):
                await sender.publish("t/a", payload, qos=1)
            async with running(tmp_path, settings) as second:
                await sender.publish("t/a", b"end", qos=1)
                await second.until(b"end")
    finally:
        broker.stop()
    assert first.payloads + second.payloads == [b"live", *numbers(0, queued), b"end"]
