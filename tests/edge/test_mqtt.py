import asyncio
import signal

import aiomqtt
import pytest

from app.demo.local.mqtt import start_mqtt
from edge.sources.redelivery import Redeliveries, RetainedFlag
from models.mqtt_filters import distinct_filters
from tests.edge.certificates import self_signed
from tests.edge.harness import running
from tests.support import eventually, free_port

both_versions = pytest.mark.parametrize("version", ["5", "3.1.1"])


def mqtt(url, topics="t/#", **more):
    return {"type": "mqtt", "url": url, "topics": topics, **more}


def numbers(start, stop):
    return [b"%d" % number for number in range(start, stop)]


def marks(source):
    return [key for key in source.line.cursors if key.startswith("unconfirmed/")]


@both_versions
async def test_every_qos_arrives_once_and_equal_messages_are_no_repeats(
    tmp_path, mosquitto, version
):
    async with running(tmp_path, mqtt(mosquitto.url, ["t/#", "t/+"], version=version)) as source:
        for qos in (0, 1, 2):
            mosquitto.publish(f"t/{qos}", b"same", b"same", qos=qos)
        mosquitto.publish("t/end", b"end")
        await source.until(b"end")
    assert [each.topic[2:] for each in source.messages] == [*"001122", "end"]
    assert marks(source) == []


@both_versions
async def test_a_retained_message_is_a_reading_only_when_it_is_published(
    tmp_path, mosquitto, version
):
    mosquitto.publish("t/old", b"old", retain=True)
    async with running(tmp_path, mqtt(mosquitto.url, version=version)) as first:
        mosquitto.publish("t/a", b"live", retain=True)
        await first.has(1)
    mosquitto.publish("t/b", b"while away", retain=True)
    async with running(tmp_path, mqtt(mosquitto.url, version=version)) as second:
        mosquitto.publish("t/c", b"end")
        await second.until(b"end")
    assert first.payloads + second.payloads == [b"live", b"while away", b"end"]


@both_versions
async def test_f16_the_session_waits_for_us_and_a_lost_one_is_made_again(
    tmp_path, mosquitto, version
):
    mosquitto.restart("persistence false")
    async with running(tmp_path, mqtt(mosquitto.url, version=version)):
        pass
    mosquitto.publish("t/a", *numbers(0, 300))
    async with running(tmp_path, mqtt(mosquitto.url, version=version)) as source:
        await source.has(300)
        mosquitto.stop()
        await source.reports("MQTT broker")
        mosquitto.start()
        await eventually(lambda: not source.line.problem)
        mosquitto.publish("t/a", b"300")
        assert await source.has(301) == numbers(0, 301)


@both_versions
async def test_a_message_whose_puback_was_lost_is_not_stored_twice(
    tmp_path, mosquitto, proxy, version
):
    link = proxy(mosquitto.port)
    async with running(tmp_path, mqtt(f"mqtt://{link.address}", version=version)) as source:
        link._up_open.clear()
        mosquitto.publish("t/a", *[b"same"] * 10)
        await source.has(10)
        link.cut()
        await source.reports("MQTT broker")
        link.mend()
        mosquitto.publish("t/a", b"same", b"end")
        assert await source.until(b"end") == [b"same"] * 11 + [b"end"]
        await eventually(lambda: not marks(source))


async def test_a_topic_that_left_the_config_is_unsubscribed(tmp_path, mosquitto):
    async with running(tmp_path, mqtt(mosquitto.url, "old/#")):
        pass
    async with running(tmp_path, mqtt(mosquitto.url, "new/#")) as source:
        mosquitto.publish("old/a", b"old")
        mosquitto.publish("new/a", b"new")
        assert await source.has(1) == [b"new"]


async def test_refused_messages_are_acknowledged_and_block_nothing(tmp_path, mosquitto):
    async with running(tmp_path, mqtt(mosquitto.url, in_flight=2), max_size="400kB") as source:
        await asyncio.to_thread(mosquitto.publish, "t/a", *[b"x" * 200_001] * 3, b"good")
        await source.until(b"good")
    assert ["over the limit" in (it.refused or "") for it in source.messages] == [1, 1, 1, 0]


async def test_a_flood_at_qos_0_is_held_back_in_order(tmp_path, mosquitto):
    sent = [each.ljust(2000) for each in numbers(0, 1500)]
    async with running(tmp_path, mqtt(mosquitto.url), max_size="8MB") as source:
        mosquitto.publish("t/a", *sent, qos=0)
        assert await source.has(1500) == sent


async def test_a_broker_that_goes_silent_is_not_listened_to(tmp_path, mosquitto):
    async with running(tmp_path, mqtt(mosquitto.url)) as source:
        mosquitto.child.process.send_signal(signal.SIGSTOP)
        try:
            await source.reports("stopped answering")
        finally:
            mosquitto.child.process.send_signal(signal.SIGCONT)
        await eventually(lambda: not source.line.problem)


async def test_tls_and_a_password_and_what_is_said_when_either_is_wrong(
    tmp_path, mosquitto, processes, caplog
):
    tls, users = self_signed(tmp_path), tmp_path / "users"
    assert processes.spawn("mosquitto_passwd", "-c", "-b", users, "ann", "p@ss/1").wait() == 0
    secure = [f"certfile {tls['cert']}", f"keyfile {tls['key']}"]
    mosquitto.restart(*secure, f"password_file {users}", "allow_anonymous false")
    url, trust = f"mqtts://ann:p%40ss%2F1@{mosquitto.address}", {"ca": tls["cert"]}
    for settings, problem in (
        (mqtt(url), "certificate is not trusted"),
        (mqtt(url, tls=trust, password="hunter2"), "refused the password of 'ann'"),
    ):
        async with running(tmp_path, settings, ready=False) as source:
            await source.reports(problem)
    assert "hunter2" not in caplog.text
    login = {"username": "ann", "password": "p@ss/1"}
    parameters = aiomqtt.TLSParameters(ca_certs=tls["cert"])
    async with (
        running(tmp_path, mqtt(url, tls=trust)) as source,
        aiomqtt.Client(mosquitto.host, mosquitto.port, tls_params=parameters, **login) as sender,
    ):
        await sender.publish("t/a", b"x" * 700_000, qos=1)
        assert await source.has(1) == [b"x" * 700_000]


async def test_a_broker_without_mqtt_5_needs_no_setting(tmp_path, monkeypatch):
    port = free_port()
    monkeypatch.setenv("PATH", "")  # Which hides Mosquitto, and so starts amqtt.
    broker = start_mqtt(tmp_path / "amqtt", port)
    try:
        async with (
            running(tmp_path, mqtt(f"mqtt://127.0.0.1:{port}")) as source,
            aiomqtt.Client("127.0.0.1", port) as sender,
        ):
            await sender.publish("t/a", b"a", qos=1, retain=True)
            assert await source.has(1) == [b"a"]
    finally:
        broker.stop()


def test_only_a_dup_with_the_same_id_and_content_is_a_repeat():
    stored = Redeliveries({})
    assert not stored.is_repeat(7, "t", b"a", dup=False)
    assert stored.is_repeat(7, "t", b"a", dup=True)
    cursors = stored.remember()
    for packet_id, topic, payload, dup, expected in (
        (7, "t", b"a", True, True),
        (7, "t", b"a", False, False),
        (8, "t", b"a", True, False),
        (7, "u", b"a", True, False),
        (7, "t", b"b", True, False),
    ):
        assert Redeliveries(cursors).is_repeat(packet_id, topic, payload, dup) == expected
    stored.confirm(cursors)
    assert not stored.is_repeat(7, "t", b"a", dup=True)


@pytest.mark.parametrize(("stored", "repeats"), [(8000, 300), (70_000, 300), (70_000, 0)])
def test_a_queue_of_equal_messages_longer_than_the_packet_ids(stored, repeats):
    def is_repeat(connection, number):
        return connection.is_repeat(number % 65_535 + 1, "t", b"same", dup=True)

    before = Redeliveries({})
    assert not any(is_repeat(before, number) for number in range(stored))
    after = Redeliveries(before.remember())
    found = [number for number in range(stored - repeats, 90_000) if is_repeat(after, number)]
    assert found == list(range(stored - repeats, stored))


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (["a/#", "a", "a/b/+", "a/#"], ["a/#"]),
        (["a/+", "a/#"], ["a/#"]),
        (["+/+", "a/b", "a/b/c"], ["+/+", "a/b/c"]),
        (["#", "$SYS/#", "/x"], ["#", "$SYS/#"]),
    ],
)
def test_filters_that_others_cover_are_left_out(given, kept):
    assert distinct_filters(given) == kept


def test_a_replay_that_was_cut_short_or_comes_before_its_suback_is_still_a_replay():
    resumed = RetainedFlag(v5=False)
    assert resumed.is_replay(qos=1, dup=True)
    assert resumed.is_replay(qos=1, dup=False)
    early = RetainedFlag(v5=False)
    early.on_pong()
    assert early.is_replay(qos=1, dup=False)
