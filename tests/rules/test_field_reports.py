"""Faults that users of other products have met, as far as the engine alone decides them."""

import json
import math

import pytest

from models.outputs import to_json
from models.readings import Expect, Retire
from tests.rules.harness import Edge, Live, Worker, alerts, evaluate, lates, ms, reading, rows

MINUTE = "minute: {from: fridge, window: {tumbling: 60s}}"
QUIET = "quiet: {from: fridge, silent_for: 60s}"
FLEET = [f"d{number}" for number in range(100)]


@pytest.mark.parametrize("broken", [(None, None), (math.nan, math.inf)])
def test_f2_a_value_that_is_not_finite_is_left_out_of_a_mean(broken):
    rule = "m: {from: fridge, window: {tumbling: 60s}, compute: {avg: mean(temp), top: max(temp)}}"
    [row] = evaluate(rule, [reading(t, temp=temp) for t, temp in enumerate([20, *broken, 22])])
    assert json.loads(to_json(row))["values"] == {"avg": 21, "top": 22}


def test_f2_a_value_that_was_not_finite_neither_raises_nor_clears():
    readings = [reading(t, temp=temp) for t, temp in enumerate([None, 9, None, 9])]
    assert alerts(evaluate("w: {from: fridge, when: temp > 8}", readings)) == [("a", "firing", 1)]


def test_f5_a_stamp_from_the_future_moves_no_clock():
    live = Live(MINUTE)
    live.send(0, "A", stamp=86_400)
    for time in (1, 2):
        live.send(time, "A")
        live.send(time, "B")
    live.run_to(75)
    assert [(row.key, row.values["count"]) for row in live.outputs] == [("A", 3), ("B", 2)]


def test_f6_a_future_dated_fix_does_not_stick_as_the_latest():
    live = Live("latest: {from: fridge, window: {tumbling: 60s}, compute: {n: last(n)}}")
    live.send(0, "A", stamp=10 * 365 * 86_400, n=1)
    live.send(0, "B", stamp=-1_024 * 7 * 86_400, n=3)
    live.send(5, "A", n=2)
    assert {row.key: row.values["n"] for row in live.run_to(75)} == {"A": 2, "B": 3}


def test_f7_an_uploaded_alarm_starts_and_ends_on_device_time():
    live = Live("warm: {from: fridge, when: temp > 8}", now=3_600)
    [fired] = live.send(60, at=3_600, temp=9)
    [resolved] = live.send(180, at=3_600, temp=4)
    assert (fired.time, resolved.since, resolved.time) == (ms(60), ms(60), ms(180))
    assert (fired.id, fired.delay_ms) == (resolved.id, 3_540_000)


def test_f8_the_last_window_closes_once_and_a_replay_agrees():
    edge = Edge()
    edge.send(5)
    edge.run_to(600)
    worker = Worker(MINUTE)
    for item in edge.items:
        worker.take([item])
    assert rows(worker.outputs) == [(0, 60, {"count": 1})]
    assert worker.outputs == Worker(MINUTE).take(edge.items) == evaluate(MINUTE, [reading(5)])


def test_f9_a_window_older_than_another_keys_closed_one_is_emitted():
    live = Live(MINUTE)
    live.send(70, "A")
    assert len(live.run_to(140)) == 1
    live.send(10, "B", at=140)
    assert rows(live.run_to(210)) == [(0, 60, {"count": 1})]
    assert lates(live.outputs) == []


def test_f10_a_restored_window_is_closed_and_later_removed():
    live = Live("minute: {from: fridge, window: {tumbling: 60s}, forget_after: 10m}")
    live.send(5)
    live.run_to(30)
    live.restart()
    assert rows(live.run_to(90)) == [(0, 60, {"count": 1})]
    live.restart()
    assert (live.run_to(620), live.key_pieces()) == ([], [])


@pytest.mark.parametrize("edit", ["", "message: 'now {temp}'"])
def test_f11_a_restart_or_an_edit_neither_pages_again_nor_loses_the_recovery(edit):
    live = Live("warm: {from: fridge, when: temp > 8, for: 60s}")
    live.send(0, temp=9)
    live.send(60, temp=9)
    live.run_to(70)
    live.restart(f"warm: {{from: fridge, when: temp > 8, for: 60s, {edit}}}")
    live.send(130, temp=9)
    live.send(140, temp=4)
    assert alerts(live.outputs) == [("a", "firing", 60), ("a", "resolved", 140)]
    assert live.outputs[0].id == live.outputs[1].id


@pytest.mark.parametrize("registered", [["C"], ["A", "B", "C"]])
def test_f12_silence_remembers_devices_and_forgets_retired_ones(registered):
    live = Live("quiet: {from: fridge, silent_for: 60s, expect: register}")
    live.take([Expect("register", ms(0), registered)])
    live.send(0, "A")
    live.send(0, "B")
    live.take([Retire("B", ms(1))])
    live.run_to(30)
    live.restart()
    live.take([Expect("register", ms(30), registered)])
    assert sorted(alerts(live.run_to(600))) == [("A", "firing", 60), ("C", "firing", 60)]


def test_f13_a_stopped_worker_or_a_cut_uplink_reports_only_the_device_that_died():
    live = Live(QUIET)
    for time in range(0, 400, 10):
        for key in FLEET[time > 100 :]:
            live.edge.send(time, key)
        if time == 50:
            live.run_to(50)
    live.restart()
    assert alerts(live.run_to(400)) == [("d0", "firing", 160)]


def test_f13_a_stopped_edge_raises_no_device_alert():
    live = Live(QUIET)
    for time in (0, 10, 320, 330):
        live.run_to(time, listening=time != 320)
        for key in FLEET:
            live.send(time, key)
    assert live.outputs == []


def test_f14_a_value_near_the_threshold_does_not_flap():
    readings = [reading(t, temp=temp) for t, temp in enumerate([8.1, 7.9, 8.2, 7.8, 6.9])]
    outputs = evaluate("warm: {from: fridge, when: temp > 8, clear: temp < 7}", readings)
    assert alerts(outputs) == [("a", "firing", 0), ("a", "resolved", 4)]
