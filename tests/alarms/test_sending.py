"""What a sink on an edge sends, through outages of its receiver and edits of the config."""

import pytest

from app.edge.alarms import plugin_calls, queued_sink, rule_loop
from edge.inbox import ALARM_STATE
from models.expressions.plugins import Calls
from models.times import HOUR_MS, now_ms
from tests.support import eventually

OPEN, SHUT = {"id": "a", "open": True, "n": 5}, {"id": "a", "open": False, "n": 5}
FIRING, RESOLVED = ("a", "firing"), ("a", "resolved")
AT_ONCE = {"ajar": {"when": "open and n > 0", "for": None}}


@pytest.fixture
async def sounding(shop):
    await shop.start(rules=AT_ONCE)
    await shop.send(OPEN)
    await shop.hears(FIRING)
    await shop.delivered()
    return shop


async def test_what_is_owed_outlasts_a_crash_and_the_outage_is_the_edges_problem(shop, receiver):
    receiver.answer = lambda _: 503
    await shop.start(rules=AT_ONCE)
    await shop.send(OPEN, SHUT)
    problem = await shop.problem("sink_failing")
    assert (problem.key, problem.labels) == ("shop/buzzer", {"sink": "buzzer"})
    assert "on edge shop" in problem.message and "Kafka" not in problem.message
    await shop.crash()
    receiver.answer = lambda _: 200
    await shop.start()
    await shop.hears(FIRING, RESOLVED)


async def test_after_a_long_outage_only_what_is_still_open_sounds(shop, receiver, monkeypatch):
    receiver.answer = lambda _: 503
    await shop.start(rules=AT_ONCE, sinks={"buzzer": {"expire_after": "10m"}})
    await shop.send(OPEN, SHUT, OPEN | {"id": "b"})
    await shop.problem("sink_failing")
    monkeypatch.setattr(queued_sink, "now_ms", lambda: now_ms() + HOUR_MS)
    lost = await shop.problem("data_lost")
    receiver.answer = lambda _: 200
    await shop.hears(RESOLVED, ("b", "firing"))
    assert (lost.cause, lost.count, lost.examples) == ("expired", 1, ("a",))


async def test_a_full_outbox_keeps_the_open_incident(shop, receiver):
    receiver.answer = lambda _: 503
    sink = {"from": ["ajar", "door"], "batch": 1000}
    await shop.start(rules=AT_ONCE, sinks={"buzzer": sink}, edge={"spool": {"max_size": "1MB"}})
    await shop.send(OPEN)
    await shop.judged()
    await shop.send(*({"id": "b", "open": False, "n": n} for n in range(1000)))
    lost = await shop.problem("data_lost")
    receiver.answer = lambda _: 200
    await eventually(lambda: lost.count + sum(map(len, shop.heard())) == 1002)
    heard = [each for batch in shop.heard() for each in batch]
    assert (heard[0]["state"], heard[-1]["data"]["n"]) == ("firing", 999)


async def test_a_refused_record_holds_up_no_other_and_is_counted(shop, receiver):
    receiver.answer = lambda request: 400 if request.json["key"] == "bad" else 200
    await shop.start(rules=AT_ONCE)
    await shop.send(OPEN | {"id": "bad"}, OPEN)
    await shop.hears(FIRING)
    assert (await shop.problem("data_lost")).examples == ("bad",)


async def test_a_sink_for_warnings_hears_the_end_of_one_that_rose(shop):
    rule = AT_ONCE["ajar"] | {"severity": {"warning": True, "critical": "n > 9"}}
    await shop.start(rules={"ajar": rule}, sinks={"buzzer": {"where": "severity == 'warning'"}})
    await shop.send(OPEN, OPEN | {"n": 10}, SHUT)
    await shop.hears(FIRING, RESOLVED)


HANGING = """
import threading
from app.plugin import function

@function
def is_wanted(key: str) -> bool:
    return key != "b" or threading.Event().wait()
"""


@pytest.mark.parametrize(
    "sink",
    [
        {"type": "http", "url": "${URL}", "where": "is_wanted(key)"},
        {"type": "notify", "url": "json://${ADDRESS}", "title": "{is_wanted(key)}"},
    ],
)
async def test_a_function_that_hangs_in_one_sink_holds_up_nothing_else(shop, monkeypatch, sink):
    monkeypatch.setattr(plugin_calls, "_LIMIT_S", 0.2)
    monkeypatch.setattr(rule_loop, "calls", Calls())  # Without other tests' failures.
    monkeypatch.setenv("ADDRESS", shop.receiver.address)
    (shop.folder / "mine.py").write_text(HANGING)
    sinks = {"buzzer": {"url": "http://${ADDRESS}/buzzer"}}
    sinks["other"] = sink | {"from": "ajar", "run_on": "edge"}
    await shop.start(plugins=["mine.py"], rules=AT_ONCE, sinks=sinks)
    await shop.send(OPEN | {"id": "b"})
    problem = await shop.problem("rule_failed")
    assert (problem.key, problem.cause) == ("shop/is_wanted()", "hanging")
    await shop.send(OPEN)
    await shop.hears(("b", "firing"), FIRING, path="/buzzer")


async def test_a_notify_sink_pages_once_across_a_restart(shop, receiver):
    sink = {"type": "notify", "url": f"json://{receiver.address}/page"}
    await shop.start(rules=AT_ONCE, sinks={"buzzer": sink})
    await shop.send(OPEN)
    await eventually(shop.heard)
    await shop.delivered()
    await shop.start(rules={"ajar": None, "other": {"from": "door", "when": "n > 9"}},
                     sinks={"buzzer": {"from": "other"}})  # fmt: skip
    await eventually(lambda: len(shop.heard()) > 1)
    assert [each["type"] for each in shop.heard()] == ["warning", "success"]


@pytest.mark.parametrize(
    "edit",
    [
        {"rules": {"ajar": {"when": "open and n > 1"}}},
        {"rules": {"ajar": {"for": "1h", "message": "shut it"}}},
        {"rules": {"ajar": None, "x": AT_ONCE["ajar"] | {"from": "door", "was": "ajar"}},
         "sinks": {"buzzer": {"from": "x"}}},
        {"sinks": {"buzzer": None, "horn": {"type": "http", "from": "ajar", "run_on": "edge",
                                            "url": "${URL}"}}},
        {"sources": {"s": None, "t": {"type": "tcp", "listen": 1}},
         "feeds": {"door": {"from": "t"}}},
        {"feeds": {"door": {"set": {"twice": "n * 2"}}}},
        {"edge": {"id": "renamed"}},
    ],
)  # fmt: skip
async def test_an_incident_that_still_holds_goes_through_an_edit_in_silence(sounding, edit):
    edit = {**edit, "rules": {n: it and {k: v for k, v in it.items() if v}
                              for n, it in edit.get("rules", {}).items()}}  # fmt: skip
    await sounding.start(**edit)
    assert await sounding.is_quiet() == [FIRING]
    await sounding.send(SHUT, source=next(iter(sounding.lines)))
    await sounding.hears(FIRING, RESOLVED)
    assert len({each["id"] for each in sounding.heard()}) == 1


@pytest.mark.parametrize(
    "edit",
    [
        {"rules": {"ajar": {"when": "n > 9"}}},
        {"rules": {"ajar": {"where": "id != 'a'"}}},
        {"rules": {"ajar": {"when": None, "silent_for": "1h"}}},
        {"rules": {"ajar": None, "x": {"from": "door", "changed": "n"}},
         "sinks": {"buzzer": {"from": "x"}}},
        {"sinks": {"buzzer": {"where": "key != 'a'"}}},
        {"sinks": {"buzzer": {"from": "door"}}},
        {"sinks": None, "rules": None},
        {"sources": {"s": {"edges": "another"}}},
        {"sources": {"s": {"edges": "another"}, "t": {"type": "tcp", "listen": 2}},
         "feeds": {"door": {"from": ["s", "t"]}}},
    ],
)  # fmt: skip
async def test_no_edit_leaves_the_buzzer_on(sounding, edit):
    await sounding.start(**edit)
    await sounding.hears(FIRING, RESOLVED)
    assert len({each["id"] for each in sounding.heard()}) == 1


async def test_a_sink_that_hears_no_ends_is_sent_none_at_an_edit(shop):
    await shop.start(rules=AT_ONCE, sinks={"buzzer": {"where": "state == 'firing'"}})
    await shop.send(OPEN)
    await shop.hears(FIRING)
    await shop.delivered()
    await shop.start(sinks={"buzzer": {"where": "key == 'b'"}})
    assert await shop.is_quiet() == [FIRING]


async def test_a_lower_threshold_judges_the_last_reading(shop):
    await shop.start(rules={"ajar": {"when": "n > 9", "for": None}})
    await shop.send(OPEN)
    await shop.judged()
    await shop.start(rules={"ajar": {"when": "n > 4"}})
    await shop.hears(FIRING)


async def test_an_edited_silence_rule_still_knows_its_devices(shop):
    await shop.start(rules={"ajar": {"when": None, "for": None, "silent_for": "1h"}})
    await shop.send(OPEN)
    await shop.judged()
    await shop.start(rules={"ajar": {"silent_for": "10s"}})
    await shop.listen(11)
    await shop.hears(FIRING)


async def test_a_new_address_is_told_what_is_open_and_the_old_one_that_it_is_over(sounding):
    await sounding.start(sinks={"buzzer": {"url": f"http://{sounding.receiver.address}/new"}})
    await sounding.hears(FIRING, path="/new")
    await sounding.hears(FIRING, RESOLVED, path="/in")


async def test_a_corrected_address_gets_what_the_wrong_one_never_took(shop, receiver):
    receiver.answer = lambda request: 200 if request.path == "/new" else 503
    await shop.start(rules=AT_ONCE)
    await shop.send(OPEN, SHUT, OPEN | {"id": "b"})
    await shop.problem("sink_failing")
    await shop.start(sinks={"buzzer": {"url": f"http://{receiver.address}/new"}})
    assert await shop.is_quiet() == [FIRING, RESOLVED, ("b", "firing")]
    assert shop.store.reporter.held() == []


async def test_a_sink_that_moves_to_the_workers_leaves_them_its_incidents(sounding):
    await sounding.start(sinks={"buzzer": {"run_on": None}})

    await sounding.start()
    assert (sounding.states(), ALARM_STATE in sounding.store.spool.cursors) == ([FIRING], False)
    assert sounding.store.inbox is None
