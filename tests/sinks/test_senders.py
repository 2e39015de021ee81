"""The sinks that send: http, mqtt and notify."""

import asyncio
import json
import socket
import sys
import tempfile
import time
from email.utils import formatdate
from importlib import import_module
from pathlib import Path

import pytest
import requests
from paho.mqtt.subscribe import simple

from agents.sinks.escalation import Escalations
from agents.sinks.http_status import raise_for
from agents.sinks.interface import Unavailable
from agents.sinks.wording import chat_text
from app.demo.local.mqtt import start_mqtt
from models.actions import Actions
from models.outputs import WindowRow, public
from tests.sinks.making import T0, alert, reading
from tests.support import eventually, free_port


def http(receiver, **options):
    return {"type": "http", "url": receiver.url} | options


def notify(receiver, scheme="json", **options):
    url = f"{scheme}://{receiver.address}/hooktoken"
    return {"type": "notify", "from": "alerts", "url": url} | options


@pytest.mark.parametrize("kind", [http, notify])
async def test_retry_after_is_respected_and_the_retry_is_the_same(rig, receiver, kind):
    receiver.answer = lambda _: 200 if receiver.requests else (429, {"Retry-After": 1}, b"")
    await rig(kind(receiver) | {"from": "alerts"}).send([alert()])
    first, second = receiver.requests
    assert second.time - first.time >= 1
    assert first.body == second.body


def test_retry_after_may_be_a_date():
    with pytest.raises(Unavailable) as raised:
        raise_for(503, formatdate(time.time() + 1000, usegmt=True), b"")
    assert 900 < raised.value.retry_after_s <= 1000


async def test_each_event_has_its_own_idempotency_key_in_every_worker(rig, receiver):
    for _ in range(2):
        sink = rig(http(receiver) | {"from": ["alerts", "fridge"]})
        await sink.send([alert(), alert("resolved")])
        await sink.send([reading(1), reading(1)])
    keys = [request.headers["Idempotency-Key"] for request in receiver.requests]
    assert keys[:2] == ["a1-firing", "a1-resolved"]
    assert keys[:4] == keys[4:] and len(set(keys)) == 4
    assert receiver.requests[0].json == public(alert())


@pytest.mark.parametrize("status", [302, 401, 404, 500])
async def test_a_failure_that_is_not_the_records_fault_blocks(rig, receiver, status):
    receiver.answer = lambda _: 200 if receiver.requests else (status, {"Location": "/moved"}, b"")
    assert await rig(http(receiver)).send([reading(1)]) == []
    assert [request.path for request in receiver.requests] == ["/in", "/in"]


async def test_secrets_are_sent_and_never_shown(rig, receiver, caplog):
    secrets = {"url": f"{receiver.url}/pathsecret?k=querysecret", "auth": {"token": "tokensecret"}}
    sink = rig(http(receiver, headers={"X-Key": "headersecret"}, **secrets))
    receiver.answer = lambda r: (
        200 if r.json["data"]["n"] else (400, {}, f"{r.path} {r.headers}".encode())
    )
    [dead] = await sink.send([reading(0), reading(1)])
    headers = receiver.requests[0].headers
    assert (headers["Authorization"], headers["X-Key"]) == ("Bearer tokensecret", "headersecret")
    assert "400" in dead.reason and "secret" not in dead.reason

    receiver.answer = lambda _: (200, {"Bad Header\r\n": "x"}, b"")
    sending = asyncio.create_task(sink.send([reading(2)]))
    assert "secret" not in await eventually(lambda: sink.task.problem) + caplog.text
    sending.cancel()


async def test_wso2_mappings_follow_the_fields_prefixes(rig, receiver):
    data = {"metaData_sensorId": 7, "correlation_latitude": 2.5, "ok": True, "note": "a,\nb:1"}
    item = reading(1)
    item.data = data
    for format_ in ("wso2_json", "wso2_text"):
        await rig(http(receiver, format=format_)).send([item])
    as_json, as_text = receiver.requests
    assert as_json.json["event"] == {
        "metaData": {"sensorId": 7},
        "correlationData": {"latitude": 2.5},
        "payloadData": {"ok": True, "note": "a,\nb:1"},
    }
    assert as_text.body == b"meta_sensorId:7,\ncorrelation_latitude:2.5,\nok:true,\nnote:a, b:1"
    assert as_text.headers["Content-Type"].startswith("text/plain")


async def test_a_rules_rows_reach_where_with_their_types(rig, receiver):
    rules = {
        "mean": {"from": "fridge", "window": {"tumbling": "1m"}, "compute": {"at": "last(at)"}}
    }
    shapes = {"mean": {"id": "str", "start": "time", "end": "time", "at": "time"}}
    sink = rig(http(receiver, where="at > start") | {"from": "mean"}, shapes=shapes, rules=rules)
    rows = [
        WindowRow(id="w", rule=rule, key="a", start=T0, end=T0, revision=1, values={"at": at})
        for rule, at in [("mean", "2026-01-02"), ("mean", "2025-01-02"), ("other", "2026-01-02")]
    ]
    await sink.send(rows)
    assert [(r.headers["Idempotency-Key"], r.json) for r in receiver.requests] == [
        ("w-1", public(rows[0]))
    ]


async def test_a_device_adds_no_level_or_wildcard_to_a_topic(rig, mosquitto, published):
    sink = {"type": "mqtt", "url": mosquitto.url, "topic": "{key}/set", "message": "{temp:.0f} C"}
    keys = ["a/b", "#", "+", "$SYS", "100%", "a\0\n\uffff", "plain ü"]
    assert await rig(sink).send([reading(1, key) for key in keys]) == []
    await eventually(lambda: len(published) == len(keys))
    levels = ["a%2Fb", "%23", "%2B", "%24SYS", "100%25", "a%00%0A%EF%BF%BF", "plain ü"]
    assert [(m.topic, m.payload) for m in published] == [(f"{x}/set", b"4 C") for x in levels]


async def test_over_websockets_a_frame_that_is_sent_in_parts_arrives_whole(
    rig, mosquitto, request, monkeypatch
):
    address = mosquitto.with_websockets()
    published, connect = request.getfixturevalue("published"), socket.create_connection

    def with_small_buffer(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        return connection

    monkeypatch.setattr(socket, "create_connection", with_small_buffer)
    sink = rig({"type": "mqtt", "url": f"ws://{address}", "topic": "out", "message": "{id}"})
    texts = [letter * 100_000 for letter in "abc"]
    assert await sink.send([reading(1, id=text) for text in texts]) == []
    await eventually(lambda: len(published) >= len(texts))
    assert [message.payload.decode() for message in published] == texts


async def test_a_message_too_large_for_the_broker_is_a_dead_letter(rig, mosquitto):
    mosquitto.restart("max_packet_size 1000")
    sink = rig({"type": "mqtt", "url": mosquitto.url, "topic": "out"})
    [dead] = await sink.send([reading(1), reading(2, id="x" * 1000), reading(3)])
    assert dead.reason == "the broker takes no message over 1,000 bytes"


async def test_a_message_that_the_brokers_acl_denies_is_not_taken_for_sent(rig, mosquitto):
    with tempfile.NamedTemporaryFile("w") as acl:  # Mosquitto may not enter pytest's folders.
        print("topic read #", file=acl, flush=True)
        Path(acl.name).chmod(0o644)
        mosquitto.restart(f"acl_file {acl.name}")
    sink = rig({"type": "mqtt", "url": mosquitto.url, "topic": "out"})
    sending = asyncio.create_task(sink.send([reading(1)]))
    assert "Not authorized" in await eventually(lambda: sink.task.problem)
    mosquitto.restart("max_keepalive 600")
    assert await sending == []


async def test_an_acl_that_denies_one_device_blocks_no_other(rig, mosquitto):
    with tempfile.NamedTemporaryFile("w") as acl:
        print("topic readwrite out/a", file=acl, flush=True)
        Path(acl.name).chmod(0o644)
        mosquitto.restart(f"acl_file {acl.name}")
    sink = rig({"type": "mqtt", "url": mosquitto.url, "topic": "out/{key}"})
    [dead] = await sink.send([reading(1), reading(2, "denied"), reading(3)])
    assert "Not authorized" in dead.reason and json.loads(dead.payload)["key"] == "denied"


async def test_a_broker_that_speaks_only_mqtt_3_is_served(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # With no Mosquitto to be found, this starts amqtt.
    port = free_port()
    broker = start_mqtt(tmp_path, port)
    try:
        sink = rig(
            {"type": "mqtt", "url": f"mqtt://127.0.0.1:{port}", "topic": "o", "retain": True}
        )
        await sink.send([reading(1)])
        kept = await asyncio.to_thread(simple, "o", hostname="127.0.0.1", port=port)
        assert json.loads(kept.payload) == public(reading(1))
    finally:
        broker.stop()


async def test_notifying_leaves_the_rest_of_the_process_unwatched(rig, receiver):
    import_module("apprise.plugins.email")  # A sink loads only the service that it names.
    await rig(notify(receiver)).send([alert()])
    assert len(receiver.requests) == 1
    assert requests.Session().hooks == {"response": []}
    assert sys.modules["apprise.plugins.custom_json"].requests is requests
    mail = sys.modules["apprise.plugins.email.base"].AppriseSMTPController
    assert mail is sys.modules["apprise.plugins.email.smtp"].AppriseSMTPController


async def test_the_default_notification_reads_well(rig, receiver):
    sink = rig(notify(receiver))
    await sink.send([alert(labels={"site": "north"})])
    await sink.send([alert("resolved", time=T0 + 300_000, values={})])
    firing, resolved = (request.json for request in receiver.requests)
    assert (firing["title"], firing["type"]) == ("[FIRING] warm: a (critical)", "failure")
    assert firing["message"].splitlines() == [
        "a is warm",
        "Since 2026-01-01 00:00:00 UTC",
        "temp: 9.5",
        "site: north",
        "Alert a1",
    ]
    assert resolved["type"] == "success"
    assert "Resolved 2026-01-01 00:05:00 UTC, after 5m" in resolved["message"]


async def test_a_digest_counts_all_and_names_their_keys(rig, receiver):
    await rig(notify(receiver)).send([alert(id=f"i{n}", key=f"k{n}") for n in range(50)])
    [digest] = (request.json for request in receiver.requests)
    assert digest["title"] == "[DIGEST] warm: 50 firing"
    assert all(f"k{n}" in digest["message"] for n in range(50))


def incidents(receiver):
    return [(it.json["event_action"], it.json["dedup_key"]) for it in receiver.requests]


async def test_a_resolution_closes_its_pagerduty_incident(pagerduty, receiver):
    for state in ("firing", "firing", "resolved"):
        await pagerduty.send([alert(state)])
    assert incidents(receiver) == [("trigger", "a1"), ("trigger", "a1"), ("resolve", "a1")]


async def test_a_storms_end_closes_only_the_incidents_that_were_opened(pagerduty, receiver):
    book = Escalations(pagerduty.plan.sink, lambda _: True, Actions(), lambda _: True)
    for event in pagerduty.events([alert(id=f"a{n}") for n in range(50)]):
        book.take(event, wanted=True)
        book.sent(event, T0, alone=event.offset in (3, 40))
    for event in pagerduty.events([alert("resolved", id=f"a{n}") for n in range(50)], offset=50):
        book.take(event, wanted=True)
    await pagerduty.sink.write(book.due(T0, caught_up=True))
    *own, digest = incidents(receiver)
    assert own == [("resolve", "a3"), ("resolve", "a40")]
    assert digest[0] == "resolve" and digest[1].startswith("digest-")


async def test_in_chat_the_template_can_mention_and_a_device_cannot(rig, receiver):
    sink = rig(notify(receiver, "mmost", message="@oncall {message}"))
    await sink.send([alert(message="@channel\n[pay](x)")])
    text = receiver.requests[0].json["text"]
    assert "@oncall" in text
    assert "@channel" not in text and "](" not in text


@pytest.mark.parametrize(
    "markup", ["<!channel>", "!here>", "<@U123>", "x@everyone", "<@&1>", "<users/all>", "<b>"]
)
def test_markup_is_broken_invisibly(markup):
    assert chat_text(markup) != markup
    assert chat_text(markup).replace("\u200b", "") == markup


def test_a_link_cannot_be_disguised_and_ordinary_text_is_untouched():
    assert "|" not in chat_text("<https://a.example|your bank>")
    ordinary = "9 > 8, 3 < 4! Ask ops@a.example or see https://a.example/x?y=1"
    assert chat_text(ordinary) == ordinary
