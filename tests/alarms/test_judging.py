"""What an edge's own rules find, and when, through restarts, full spools and wrong clocks."""

import asyncio
import builtins
import json
import threading

import pytest
from click.testing import CliRunner

from app.cli import main
from app.edge.alarms import rule_loop
from app.edge.alarms.judge import Judge
from edge.inbox import INBOX
from edge.room import FillLimit
from models.times import DAY_MS, HOUR_MS, parse_time
from tests.support import eventually

OPEN, SHUT = {"id": "a", "open": True}, {"id": "a", "open": False}
FIRING, RESOLVED = ("a", "firing"), ("a", "resolved")
AT_ONCE = {"ajar": {"for": None}}


@pytest.mark.parametrize("rule", [{}, {"when": None, "for": None, "silent_for": "1m"}])
async def test_it_fires_within_a_second_of_listening_time_across_a_crash(shop, rule):
    await shop.start(rules={"ajar": rule}, edge={"heartbeat": "1h"})
    await shop.send(OPEN)
    await shop.listen(40)
    await shop.crash()
    shop.clock.time += HOUR_MS
    await shop.start()
    await shop.listen(19)
    assert await shop.is_quiet() == []
    await shop.listen(2)
    await shop.hears(FIRING)
    await shop.delivered()
    await shop.start()
    await shop.send(SHUT)
    await shop.hears(FIRING, RESOLVED)
    assert len({each["id"] for each in shop.heard()}) == 1


async def test_time_in_which_the_source_is_down_does_not_count(shop):
    await shop.start()
    await shop.send(OPEN)
    shop.lines["s"].down("no broker")
    await shop.listen(120)
    assert await shop.is_quiet() == []
    shop.lines["s"].up()
    await shop.listen(61)
    await shop.hears(FIRING)


async def test_a_message_that_was_shipped_before_it_was_judged_is_judged_after_a_crash(
    shop, monkeypatch
):
    go_on, take = threading.Event(), Judge.take
    monkeypatch.setattr(rule_loop, "_STUCK_S", 0.05)
    await shop.start(rules=AT_ONCE)
    monkeypatch.setattr(Judge, "take", lambda *_: go_on.wait())
    assert (await shop.problem("stage_stuck")).key == "shop/alarms"
    await shop.send(OPEN)
    shop.store.delivered(await shop.store.next_offer(2**20))
    await shop.store.flush()
    assert shop.store.count("delivered") == 1
    await shop.crash()
    go_on.set()
    monkeypatch.setattr(Judge, "take", take)
    await shop.start()
    await shop.hears(FIRING)
    await shop.delivered()
    await shop.stop()
    await shop.start(sinks=None)
    assert INBOX not in shop.store.spool.cursors


async def test_a_full_spool_and_a_filter_keep_nothing_from_the_rules(shop):
    await shop.start(edge={"spool": {"max_size": "1MB"}})
    shop.store.not_delivered()
    while not shop.store.count("evicted"):
        assert shop.lines["s"].fits(2**16)
        await shop.send(*[{"id": "b", "open": False, "pad": "x" * 2000}] * 20)
    await shop.send(OPEN | {"pad": "x" * 100_000})
    assert shop.lines["s"].is_held_back  # So the workers take nobody for silent.
    await shop.listen(61)
    await shop.hears(FIRING)
    shop.lines["s"].wanted = lambda messages: []
    await shop.send(SHUT)
    await shop.hears(FIRING, RESOLVED)


async def test_rules_that_hang_hold_up_no_source_and_what_passes_them_is_counted(shop, monkeypatch):
    go_on = threading.Event()
    await shop.start(edge={"spool": {"max_size": "1MB"}})
    monkeypatch.setattr(Judge, "take", lambda *_: go_on.wait())
    for _ in range(4):
        await shop.send(OPEN | {"pad": "x" * 100_000})
    lost = await shop.problem("data_lost")
    assert (lost.cause, lost.count, shop.store.count("spooled")) == ("unjudged", 1, 4)
    await eventually(lambda: shop.store.keeps_up)
    await shop.stop()
    go_on.set()


async def test_a_fault_in_judging_costs_only_its_own_messages(shop, monkeypatch):
    take = Judge.take

    def fragile(judge, arrivals):
        judged = take(judge, arrivals)
        assert not any(b"bad" in it.payload for each in arrivals for it in each.messages)
        return judged

    monkeypatch.setattr(Judge, "take", fragile)
    await shop.start(rules=AT_ONCE)
    line = shop.lines["s"]
    for payload in (b'{"id": "a", "open": true}', b'{"id": "bad", "open": true}'):
        line.put([line.message(payload)])
    assert (await shop.problem("rule_failed")).count == 1
    await shop.send(SHUT)
    await shop.hears(FIRING, RESOLVED)


async def test_held_values_lookups_derived_feeds_and_rules_over_rules_survive_a_restart(shop):
    (limits := shop.folder / "limits.csv").write_text("id,most\na,5\n")
    await shop.start(
        lookups={"limits": {"file": "limits.csv", "key": "id", "fields": {"most": "int"}}},
        feeds={
            "door": {"hold": True},
            "rich": {"from": "door", "enrich": {"limit": {"lookup": "limits", "by": "id"}}},
        },
        rules={
            "ajar": {"from": "rich", "when": "open and n > limit.most", "for": None},
            "still": {"from": "ajar", "when": "state == 'firing'", "for": "10s"},
        },
        sinks={"buzzer": {"from": "still"}},
    )
    await shop.send(OPEN | {"n": 1})
    await shop.judged()
    limits.unlink()
    await shop.start()
    await shop.send({"id": "a", "n": 6})
    await shop.listen(11)
    await shop.hears(FIRING)
    assert (await shop.problem("lookup_failing")).key == "limits"


async def test_latest_knows_a_feed_and_a_window_rule_after_a_restart(shop):
    steps = {"door": {"latest": "door", "by": "id"}, "total": {"latest": "total", "by": "id"}}
    await shop.start(
        sources={"t": {"type": "tcp", "listen": 2}},
        feeds={"probe": {"from": "t", "key": "id", "fields": {"id": "str"}, "enrich": steps}},
        rules={
            "total": {"from": "door", "window": {"tumbling": "10s"}, "compute": {"n": "sum(n)"}},
            "ajar": {"from": "probe", "when": "door.open and total.n == 7", "for": None},
        },
    )
    await shop.send(OPEN | {"n": 3}, OPEN | {"n": 4})
    await shop.listen(11)
    await shop.start()
    await shop.send({"id": "a"}, source="t")
    await shop.hears(FIRING)


async def test_a_sink_takes_readings_and_rows_each_once_with_its_own_id(shop):
    rules = {"ajar": None, "total": {"from": "door", "window": {"tumbling": "10s"}}}
    sink = {"from": ["door", "total"], "where": "key == 'a'"}
    await shop.start(rules=rules, sinks={"buzzer": sink})
    await shop.send(OPEN, OPEN | {"id": "b"})
    await shop.is_quiet()
    await shop.start()
    await shop.send(SHUT)
    await shop.listen(11)
    await shop.is_quiet()
    heard = shop.heard()
    assert [each["type"] for each in heard] == ["reading", "reading", "window"]
    assert (len({each["id"] for each in heard}), heard[2]["values"]) == (3, {"count": 2})


async def test_a_silence_rule_that_does_not_run_here_still_makes_readings_stale(shop):
    await shop.start(rules={"quiet": {"from": "door", "silent_for": "30s"}})
    await shop.send(OPEN)
    await shop.listen(90)
    assert await shop.is_quiet() == []
    await shop.send(OPEN)
    await shop.hears(FIRING)


async def test_expected_keys_that_never_report_sound_on_their_one_edge(shop):
    (shop.folder / "all.csv").write_text("id\na\n")
    await shop.start(
        sources={"s": {"edges": "shop"}},
        lookups={"all": {"file": "all.csv", "key": "id"}},
        rules={"ajar": {"when": None, "for": None, "silent_for": "1m", "expect": "all"}},
    )
    await shop.judged()
    await shop.listen(61)
    await shop.hears(FIRING)


async def test_plugins_run_only_if_needed_and_their_failures_are_reported(shop):
    source = "import builtins\nfrom app.plugin import function\nbuiltins.plugin_ran = True\n"
    (shop.folder / "p.py").write_text(f"{source}@function\ndef inverse(n): return 1 / n\n")
    await shop.start(plugins=["p.py"])
    assert not hasattr(builtins, "plugin_ran")
    await shop.start(rules={"ajar": {"when": "inverse(n) > 0", "for": None}})
    del builtins.plugin_ran
    await shop.send(*[{"id": "b", "n": 0}] * 30, {"id": "a", "n": 1})
    await shop.hears(FIRING)
    assert (await shop.problem("rule_failed")).key == "shop/inverse()"


@pytest.mark.parametrize("step", [-HOUR_MS, -20_000 * DAY_MS])
@pytest.mark.parametrize("is_stamped", [False, True])
async def test_a_clock_that_steps_back_makes_no_reading_late(shop, step, is_stamped):
    await shop.start(feeds={"door": {"time": "ts"} if is_stamped else {}})
    await shop.send(SHUT | {"ts": shop.clock.time})
    await shop.judged()
    shop.clock.step = step
    await shop.start()
    await shop.listen(1)
    await shop.send(OPEN | {"ts": (since := shop.clock.time)})
    await shop.listen(59)
    assert await shop.is_quiet() == []
    await shop.listen(2)
    await shop.hears(FIRING)
    assert abs(parse_time(shop.heard()[0]["since"]) - since) <= (0 if is_stamped else 100)


async def test_a_clock_that_was_far_ahead_is_left_in_the_end(shop, monkeypatch):
    monkeypatch.setattr(rule_loop, "_LEAD_PATIENCE_S", 0)
    shop.clock.step = 400 * DAY_MS
    await shop.start(rules=AT_ONCE)
    await shop.send(OPEN)
    await shop.hears(FIRING)
    shop.clock.step = 0
    await shop.hears(FIRING, RESOLVED)
    await shop.send(OPEN)
    await shop.hears(FIRING, RESOLVED, FIRING)
    assert parse_time(shop.heard()[2]["since"]) == shop.clock.time


async def test_a_device_that_is_retired_here_stops_its_buzzer(shop):
    await shop.start(rules=AT_ONCE)
    await shop.send(OPEN)
    await shop.hears(FIRING)
    await shop.delivered()
    await shop.stop()
    done = CliRunner().invoke(main, ["retire", "a", "--local", "-c", str(shop.file)])
    assert done.exit_code == 0, done.output
    await shop.start()
    await shop.hears(FIRING, RESOLVED)
    await eventually(lambda: not [*shop.folder.glob("*retire*")])


async def test_a_file_waits_out_a_brief_outage_before_it_is_read_with_no_room(shop):
    await shop.start(edge={"spool": {"max_size": "1MB"}}, problems={"after": "10s"})
    line = shop.lines["s"]
    for _ in range(15):
        await shop.send(*[{"id": "b", "open": False, "pad": "x" * 2000}] * 20)
        await shop.judged()
    assert not shop.store.fits(0, FillLimit.BULK)
    line.share = FillLimit.BULK
    shop.store.not_delivered()
    reading = asyncio.create_task(line.store([line.message(b'{"id": "a", "open": true}')]))
    await eventually(lambda: line.is_held_back)
    for seconds in (9, 1):
        assert not line.fits(0)
        await shop.listen(seconds)
        line.tick()
    await reading
    await shop.listen(61)
    await shop.hears(FIRING)
    assert shop.store.count("evicted") == 1


async def test_a_window_rules_alerts_reach_a_sink_that_names_it(shop):
    rule = {
        "window": {"tumbling": "10s"},
        "compute": {"c": "count()"},
        "when": "c > 1",
        "for": None,
    }
    sink = {"from": "alerts", "where": "rule == 'ajar'"}
    await shop.start(rules={"ajar": rule}, sinks={"buzzer": sink})
    await shop.send(OPEN, OPEN)
    await shop.listen(11)
    await shop.hears(FIRING)


async def test_avro_of_a_schema_that_only_the_workers_could_find_is_reported(shop):
    fields = [{"name": "id", "type": "string"}, {"name": "open", "type": "boolean"}]
    (shop.folder / "d.avsc").write_text(
        json.dumps({"type": "record", "name": "d", "fields": fields})
    )
    feed = {"format": {"avro": {"schemas": {"7": "d.avsc"}}}, "fields": {"n": None}}
    await shop.start(feeds={"door": feed}, rules=AT_ONCE)
    line = shop.lines["s"]
    line.put([line.message(b"\0%b\2a\1" % id_.to_bytes(4)) for id_ in (8, 7)])
    await shop.hears(FIRING)
    assert (await shop.problem("data_lost")).key == "shop/door"


async def test_a_rule_that_can_judge_nothing_is_reported_under_the_workers_key(shop):
    await shop.start()
    for _ in range(4):
        await shop.send({"id": "a"})
        await shop.listen(300)
    blind = await shop.problem("rule_blind")
    assert (blind.key, blind.count, "on edge shop" in blind.what) == ("ajar", 0, True)
