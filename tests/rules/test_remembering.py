"""What a rule keeps of a key: for how long, and how much."""

import json

import pytest

from tests.rules.harness import Worker, alerts, compiled, evaluate, reading

MONTH = 31 * 86_400
BIG = "x" * 100_000
HOURLY = "window: {tumbling: 1h}, compute"


@pytest.mark.parametrize(
    "rule",
    [
        "changed: n",
        "when: n > prev.n",
        "where: 'prev.n is None or n > prev.n', when: prev.n == 0",
        "pattern: [{step: up, when: n > prev.n}], within: 1m",
        "window: {last: 2}, when: count == 2",
        f"{HOURLY}: {{top: max(n)}}, when: top > prev.top",
        f"{HOURLY}: {{s: duration(open)}}, when: s > 0 and n == 1",
    ],
)
def test_s13_a_quiet_month_swallows_no_alert(rule):
    readings = [reading(0, n=0, open=True), reading(MONTH + 60, n=1, open=False)]
    assert len(alerts(evaluate(f"r: {{from: fridge, {rule}}}", readings))) == 1


def test_s13_a_quiet_month_forgets_no_other_feeds_value():
    readings = [reading(0, feed="door", open=True), reading(MONTH, temp=9)]
    rule = "r: {from: [fridge, door], when: door.open and fridge.temp > 8}"
    assert alerts(evaluate(rule, readings)) == [("a", "firing", MONTH)]


def test_s10_a_long_value_that_nothing_reads_is_not_stored():
    rules = {
        "pending": {"when": "temp > 8", "for": "1h"},
        "before": {"when": "temp > prev.temp", "wait": "1s"},
        "quoting": {"silent_for": "1h", "message": "{key} was at {temp}"},
        "joined": {"from": ["fridge", "door"], "when": "door.open"},
        "limited": {"window": {"tumbling": "1h"}, "when": "count > n"},
    }
    worker = Worker(json.dumps({name: {"from": "fridge"} | rule for name, rule in rules.items()}))
    worker.take([reading(t, temp=9, mode=BIG, loose=[BIG], zone={"name": BIG}) for t in (0, 5)])
    assert sum(map(len, worker.pieces.values())) < 5_000


def test_a_pattern_that_waits_still_sees_the_bytes_that_it_reads():
    rule = "r: {from: fridge, wait: 1s, within: 1m, pattern: [{step: a, when: len(photo) > 1}]}"
    assert alerts(evaluate(rule, [reading(0, photo=b"abc")])) == [("a", "matched", 0)]


ROWS = """
rows: {from: fridge, window: {tumbling: 1m}, compute: {m: last(mode)}, when: m == 'x'}
"""


@pytest.mark.parametrize(
    "taker",
    [
        "when: m == 'state fair'",
        "when: meta.tags.state == 'TX'",
        "window: {tumbling: 1h}, compute: {state: last(m), on: state == 'on'}",
        "pattern: [{step: state, when: m == 'a'}, {step: b, when: m != state.m}], within: 1h",
    ],
)
def test_s22_the_word_state_alone_does_not_choose_the_alerts(taker):
    assert compiled(f"{ROWS}r: {{from: rows, {taker}}}").plans["r"].takes_rows


@pytest.mark.parametrize(
    "taker",
    [
        "changed: state",
        "when: \"field('state') == 'firing'\"",
        "when: rows.state.startswith('fir')",
        "when: \"prev['state'] == 'firing'\"",
        "window: {tumbling: 1h}, compute: {state: last(state), n: count(*)}",
    ],
)
def test_reading_state_chooses_the_alerts(taker):
    assert not compiled(f"{ROWS}r: {{from: rows, {taker}}}").plans["r"].takes_rows


def test_s22_count_star_in_quotes_is_text():
    rule = "r: {from: fridge, window: {last: 1}, compute: {n: \"count(mode == 'count(*)')\"}}"
    assert evaluate(rule, [reading(0, mode="count(*)")])[0].values == {"n": 1}
