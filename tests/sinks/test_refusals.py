"""Runs of refusals, and what a sink must not take for one."""

import asyncio
import json
import time

import psycopg
import pytest

from agents.sinks.interface import Refused
from models.extensions import Extensions
from tests.sinks.making import SHAPE, alert, reading
from tests.sinks.receiver import Receiver
from tests.support import eventually


@pytest.fixture
def picky(rig):
    """A plugin's sink that refuses any batch with an event for which `refuses` is true."""

    class Picky:
        def __init__(self):
            self.stored, self.attempts, self.refuses = [], 0, lambda event: False

        async def write(self, events):
            self.attempts += 1
            if any(map(self.refuses, events)):
                raise Refused("no")
            self.stored += [event.data.get("n") or event.id for event in events]

    sink = {"type": "picky", "from": ["fridge", "alerts"]}
    return rig(sink, extensions=Extensions(sinks={"picky": Picky}))


async def test_s5_a_sink_that_refuses_all_waits_without_hammering_and_then_keeps_the_order(picky):
    picky.sink.refuses = lambda event: True
    sending = asyncio.create_task(picky.send([reading(n, f"k{n % 7}") for n in range(1, 2001)]))
    await eventually(lambda: picky.task.problem or sending.done())
    assert not sending.done() and picky.sink.attempts < 1000
    picky.sink.refuses = lambda event: False
    assert await sending == []
    assert picky.sink.stored == list(range(1, 2001)) and picky.task.problem is None


@pytest.mark.parametrize(("bad", "good_key"), [(1, "a"), (70, "a"), (1000, "b")])
async def test_s5_a_good_record_behind_bad_ones_is_found_and_sent_once(picky, bad, good_key):
    picky.sink.refuses = lambda event: event.data["n"] < 0
    dead = await picky.send([reading(-1)] * bad + [reading(n, good_key) for n in (1, 2, 3)])
    assert (len(dead), picky.sink.stored) == (bad, [1, 2, 3])


async def test_s5_a_probe_that_overtook_its_own_key_is_sent_again_last(picky):
    picky.sink.batch_size = 1
    picky.sink.refuses = lambda event: picky.sink.attempts == 1
    assert await picky.send([reading(1), reading(2)]) == []
    assert picky.sink.stored[-2:] == [1, 2]


async def test_s5_a_bad_head_does_not_outlast_a_wrong_key(picky):
    picky.sink.refuses = lambda event: True
    sending = asyncio.create_task(picky.send([reading(n) for n in (1, 2, 3)]))
    await eventually(lambda: picky.task.problem or sending.done())
    picky.sink.refuses = lambda event: event.data["n"] == 1
    assert len(await sending) == 1
    assert picky.sink.stored[-2:] == [2, 3]


async def test_a_sink_that_has_just_accepted_a_record_is_not_failing(picky, monkeypatch):
    monkeypatch.setattr("agents.sinks.failing._WORKS_FOR_S", 3600)
    picky.sink.refuses = lambda event: event.key == "bad"
    await picky.send([reading(1)])
    sending = asyncio.create_task(picky.send([reading(2, "bad"), reading(3, "bad")]))
    await eventually(lambda: picky.task.problem)
    assert picky.retrier.reporter.held() == []
    sending.cancel()


async def test_s5_a_sink_never_waits_behind_the_alert_that_it_failed(picky):
    picky.sink.refuses = lambda event: True
    own = alert("resolved", rule="sink_failing", labels={"sink": "out"})
    assert len(await picky.send([own])) == 1


async def test_s6_a_409_to_our_own_retry_means_try_later(rig, receiver):
    answers = [503, 409, 409, 409, 200]
    receiver.answer = lambda request: 200 if request.json["data"]["n"] else answers.pop(0)
    sink = rig({"type": "http", "url": receiver.url})
    assert await sink.send([reading(0), reading(1)], written=int(time.time() * 1000) + 1) == []
    assert [request.json["data"]["n"] for request in receiver.accepted()] == [0, 1]


async def test_a_409_to_a_first_attempt_is_a_refusal(rig, receiver):
    receiver.answer = lambda request: 200 if request.json["data"]["n"] else 409
    sink = rig({"type": "http", "url": receiver.url})
    assert len(await sink.send([reading(0), reading(1)], written=int(time.time() * 1000) + 1)) == 1


async def test_s6_a_long_pagerduty_summary_is_cut_and_kept_whole_in_the_details(
    pagerduty, receiver
):
    await pagerduty.send([alert(message="é" * 2000)])
    await pagerduty.send([alert(id="a2")], offset=1)
    long, short = (request.json["payload"] for request in receiver.requests)
    assert len(long["summary"]) <= 1024 and long["summary"].startswith("[FIRING] warm: a")
    assert "é" * 2000 in long["custom_details"]["whole_text"]
    assert "custom_details" not in short


async def test_s6_a_nul_in_text_reaches_postgres(rig, postgres):
    sink = rig({"type": "sql", "url": postgres}, shapes={"fridge": SHAPE | {"extra": "any"}})
    assert await sink.send([reading(1, "a\0b", extra={"x": "\0", "y": "\\u0000"})]) == []
    with psycopg.connect(postgres) as connection:
        assert connection.execute("SELECT key, id, extra FROM out").fetchall() == [
            ("a\ufffdb", "a\ufffdb", {"x": "\ufffd", "y": "\\u0000"})
        ]


async def test_s6_column_names_over_63_bytes_reach_postgres(rig, postgres):
    data = {"é" * 40: 1, "x" * 70 + "a": 2, "x" * 70 + "b": 3}
    for offset in range(2):
        sink = rig({"type": "sql", "url": postgres}, shapes={"fridge": dict.fromkeys(data, "int")})
        sending = asyncio.create_task(sink.send([reading(1, **data)], offset=offset))
        await eventually(lambda: sending.done() or sink.task.problem)  # noqa: B023
        assert (sink.task.problem or await sending) == []
    with psycopg.connect(postgres) as connection:
        rows = connection.execute(f'SELECT "{"é" * 40}", * FROM out').fetchall()
    assert [(row[0], *row[4:]) for row in rows] == [(1, 1, 2, 3)] * 2


@pytest.mark.parametrize("qos", [1, 2])
async def test_s25_the_brokers_receive_maximum_is_kept(rig, mosquitto, qos):
    mosquitto.restart("max_inflight_messages 10")
    sink = rig({"type": "mqtt", "url": mosquitto.url, "topic": "out", "qos": qos})
    await sink.send([reading(0)])
    paho, in_flight = sink.sink._client._client, []
    publish = paho.publish

    def watched(*arguments):
        sent = publish(*arguments)
        in_flight.append(paho._inflight_messages)
        return sent

    paho.publish = watched
    sending = asyncio.create_task(sink.send([reading(n) for n in range(300)], offset=1))
    await eventually(lambda: sending.done() or max(in_flight, default=0) > 10)
    assert (max(in_flight), len(in_flight)) == (10, 300)
    assert await sending == []


async def test_a_broker_that_offers_less_is_obeyed_or_named(rig, mosquitto):
    mosquitto.restart("max_qos 1", "retain_available false")
    sink = {"type": "mqtt", "url": mosquitto.url, "topic": "out"}
    assert await rig(sink | {"qos": 2}).send([reading(1)]) == []
    retaining = rig(sink | {"retain": True})
    sending = asyncio.create_task(retaining.send([reading(1)]))
    assert "remove the sink's `retain`" in await eventually(lambda: retaining.task.problem)
    sending.cancel()


async def test_s7_copies_go_once_and_a_bad_copy_holds_nobody_up(rig, mail):
    mail.unknown = {"gone@example.org"}
    url = mail.url("to=ana@example.org,bo@example.org&cc=gone@example.org&bcc=cy@example.org")
    sink = rig({"type": "notify", "from": "alerts", "url": url})
    sending = asyncio.create_task(sink.send([alert()]))
    await eventually(lambda: sending.done() or sink.task.problem)
    assert [len(mail.subjects(f"{name}@example.org")) for name in ("ana", "bo", "cy")] == [1, 1, 1]
    assert (sink.task.problem or await sending) == []


async def test_s7_mail_that_reaches_nobody_waits_and_says_why(rig, mail):
    mail.unknown = {"gone@example.org"}
    sink = rig({"type": "notify", "from": "alerts", "url": mail.url("to=gone@example.org")})
    sending = asyncio.create_task(sink.send([alert()]))
    assert "550 no such user" in await eventually(lambda: sink.task.problem)
    mail.unknown = set()
    assert (await sending, len(mail.subjects("gone@example.org"))) == ([], 1)


async def test_s7_a_bad_channel_or_a_second_service_holds_nobody_up(rig, receiver):
    away = Receiver()
    away.close()
    receiver.answer = lambda request: 404 if request.json["channel"] == "gone" else 200
    url = f"json://{away.address}, mmost://{receiver.address}/token?channels=gone,ops"
    sink = rig({"type": "notify", "from": "alerts", "url": url})
    sending = asyncio.create_task(sink.send([alert()]))
    await eventually(lambda: sending.done() or sink.task.problem)
    assert (sink.task.problem or await sending) == []
    assert [json.loads(r.body)["channel"] for r in receiver.accepted()] == ["ops"]
