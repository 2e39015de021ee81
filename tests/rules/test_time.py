import pytest

from models.outputs import Alert
from models.readings import UNSTAMPED, Beat, Meta
from tests.rules.harness import (
    Edge,
    Live,
    Worker,
    alerts,
    evaluate,
    final_rows,
    lates,
    ms,
    reading,
    rows,
)

WARM = "warm: {from: fridge, when: temp > 8, for: 60s}"
MINUTE = "minute: {from: fridge, window: {tumbling: 1m}}"
ABSENCE = (
    "stuck: {from: fridge, within: 60s, pattern: [{step: up, when: temp > 8}, {not: temp < 8}]}"
)
EVERY_KIND = f"""
{WARM}
{MINUTE}
hop: {{from: fridge, window: {{hopping: 2m, every: 1m}}}}
burst: {{from: fridge, window: {{session: 30s}}}}
slide: {{from: fridge, window: {{sliding: 1m}}, compute: {{n: count(), s: duration(temp > 0)}}}}
held: {{from: fridge, window: {{tumbling: 1m}}, wait: 10s}}
switched: {{from: fridge, changed: temp}}
quiet: {{from: fridge, silent_for: 10m}}
pair: {{from: fridge, within: 5s, pattern: [{{step: low, when: temp < 8, times: 2}}]}}
"""


def test_no_device_can_make_another_late():
    outputs = evaluate(
        WARM, [reading(5_000, "a"), reading(1, "b"), reading(1, "b"), reading(2, "a")]
    )
    assert lates(outputs) == [("a", 2, 4_998_000)]


def test_wait_puts_readings_in_order_and_equal_stamps_keep_theirs():
    rule = "switched: {from: fridge, changed: n, wait: 10s}"
    arrivals = [(0, 0), (8, 3), (5, 1), (5, 2), (30, 5), (9, 4), (7, 9)]
    outputs = evaluate(rule, [reading(time, n=n) for time, n in arrivals])
    assert [o.values["new"] for o in outputs if isinstance(o, Alert)] == [1, 2, 3, 4, 5]
    assert lates(outputs) == [("a", 7, 2_000)]


def test_idle_time_lets_go_of_what_wait_holds():
    live = Live("warm: {from: fridge, when: temp > 8, for: 20s, wait: 30s}")
    live.send(0, temp=9)
    assert live.run_to(50) == []
    assert alerts(live.run_to(65)) == [("a", "firing", 20)]


@pytest.mark.parametrize("rule", [WARM, MINUTE, ABSENCE, "q: {from: fridge, silent_for: 60s}"])
@pytest.mark.parametrize("phase", [0, 0.1, 2.5, 4.9])
def test_idle_time_passes_a_deadline_within_15_seconds_and_never_early(rule, phase):
    live = Live(rule, now=-phase)
    live.send(0, temp=9)
    assert live.run_to(60) == []
    [output] = live.run_to(75)
    assert getattr(output, "end", None) or output.time == ms(60)
    assert live.run_to(999) == []


def test_a_little_jitter_causes_no_revision_and_no_false_alert():
    live = Live(f"{WARM}\n{MINUTE}")
    live.send(0, temp=9)
    live.send(59, at=63, temp=4)
    assert [(row.revision, row.values) for row in live.run_to(200)] == [(0, {"count": 2})]
    assert alerts(live.outputs) == []


def test_a_clock_stands_still_while_its_source_is_not_listening():
    live = Live(f"{WARM}\n{MINUTE}")
    live.send(0, temp=9)
    live.run_to(30)
    assert live.run_to(3_000, listening=False) == []
    assert live.take([Beat("other", ms(3_000), 5_000, {"fridges": 900_000})]) == []
    assert live.take([Beat("e", ms(3_000), 5_000, {"doors": 900_000})]) == []
    assert live.run_to(3_025) == []
    assert len(live.run_to(3_045)) == 2


def test_a_device_whose_clock_is_stuck_reaches_its_deadlines_in_listening_time():
    live = Live(WARM)
    for now in range(0, 576, 2):
        outputs = live.send(0, at=now, temp=9 if now >= 500 else 4)
        assert not outputs or now > 560
    assert alerts(live.outputs) == [("a", "firing", 60)]


def test_an_older_reading_of_a_merged_key_is_given_its_whole_for():
    live = Live("ajar: {from: [fridge, door], when: door.open, for: 60s}")
    live.send(0)
    live.send(-300, at=200, feed="door", open=True)
    assert live.run_to(260) == []
    assert len(live.run_to(275)) == 1


def test_a_backlog_is_judged_and_an_alert_that_delay_added_is_not_withdrawn():
    live = Live(WARM)
    live.send(0, temp=9)
    for stamp, temp in ((30, 4), (100, 9), (200, 4)):
        live.send(stamp, at=3_600, temp=temp)
    assert [(a.state, a.time, a.delay_ms) for a in live.outputs] == [
        ("firing", ms(60), 10_000),
        ("resolved", ms(60), 3_540_000),
        ("firing", ms(160), 3_440_000),
        ("resolved", ms(200), 3_400_000),
    ]


def test_a_backlog_completes_a_pattern_that_began_before_the_outage():
    steps = "[{step: up, when: temp > 8}, {step: down, when: temp < 0}]"
    live = Live(f"swing: {{from: fridge, within: 60s, pattern: {steps}}}")
    live.send(0, temp=9)
    assert alerts(live.send(30, at=3_600, temp=-1)) == [("a", "matched", 30)]


def test_delay_counts_the_time_spent_in_a_spool():
    meta = Meta("e", "fridges", received=ms(1), ingested=ms(600))
    [alert] = Worker("w: {from: fridge, when: temp > 8}").take([reading(0, meta=meta, temp=9)])
    assert alert.delay_ms == 600_000


def test_eval_reports_delay_only_when_it_was_told_the_time():
    for known, delay in ((False, 0), (True, 600_000)):
        meta = Meta("", "", ms(600), ms(600), receipt_known=known)
        [alert] = evaluate("w: {from: fridge, when: temp > 8}", [reading(0, meta=meta, temp=9)])
        assert alert.delay_ms == delay


def test_at_the_end_windows_and_patterns_close_and_for_runs_only_to_until():
    rules = f"{WARM}\n{MINUTE}\n{ABSENCE}"
    assert [o.rule for o in evaluate(rules, [reading(0, temp=9)])] == ["minute", "stuck"]
    assert len(evaluate(rules, [reading(0, temp=9), reading(60, "b")])) == 4


def test_a_key_heard_through_two_edges_takes_readings_as_they_come():
    worker = Worker(f"warm: {{from: fridge, when: temp > 8}}\n{MINUTE}")
    arrivals = [(10, "e", 4), (20, "f", 4), (70, "e", 4), (30, "f", 9), (130, "e", 4)]
    outputs = worker.take([reading(time, edge=edge, temp=temp) for time, edge, temp in arrivals])
    assert lates(outputs) == []
    assert alerts(outputs) == [("a", "firing", 70), ("a", "resolved", 130)]
    assert [row[-1]["count"] for row in final_rows(outputs).values()] == [3, 1]


@pytest.mark.parametrize("window", ["{tumbling: 1m}", "{session: 30s}"])
def test_a_second_edges_first_reading_may_revise_the_last_two_final_windows(window):
    worker = Worker(f"w: {{from: fridge, window: {window}}}")
    worker.take([reading(time) for time in (10, 70, 130, 190)])
    worker.restart()
    worker.take([reading(75, edge="f"), reading(15, edge="f"), reading(250)])
    assert [row[-1]["count"] for row in final_rows(worker.outputs).values()] == [1, 2, 1, 1]
    assert lates(worker.outputs) == [("a", 15, 175_000)]


def test_a_key_that_moves_to_another_edge_follows_that_ones_listening():
    worker, old, new = Worker(WARM), Edge("old"), Edge("new")
    old.send(0, temp=9)
    new.send(10, temp=9)
    worker.take(old.items + new.items)
    old.items, new.items = [], []
    for edge, expected in ((old, []), (new, [("a", "firing", 60)])):
        edge.run_to(500)
        assert alerts(worker.take(edge.items)) == expected


@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_replaced_stamp_in_a_backlog_makes_no_good_reading_late(position):
    good = [(10, 9.0), (20, 4.0), (21, 4.0), (100, 4.0)]
    edge = Edge(now=7_200)
    for number, (stamp, temp) in enumerate(good):
        if number == position:
            edge.send(7_200, stamp=9e8, temp=9.0)
        edge.send(stamp, at=7_200, temp=temp)
    worker = Worker(EVERY_KIND)
    outputs = worker.take(edge.items) + worker.engine.finish(ms(7_200))
    assert lates(outputs) == []
    fired = {output.rule for output in outputs if isinstance(output, Alert)}
    assert fired == {"switched", "pair"}
    for rule in ("minute", "held"):
        minutes = [
            (start, values) for start, _, values in rows(o for o in outputs if o.rule == rule)
        ]
        assert minutes == [(0, {"count": 3}), (60, {"count": 1}), (7_200, {"count": 1})]


def test_a_replaced_stamp_that_starts_a_pattern_does_not_shut_out_the_backlog():
    steps = "[{step: hot, when: temp > 8, times: 2}]"
    live = Live(f"pair: {{from: fridge, within: 5s, pattern: {steps}}}", now=7_200)
    live.send(7_200, stamp=0, temp=9)
    live.send(10, at=7_200, temp=9)
    assert alerts(live.send(11, at=7_200, temp=9)) == [("a", "matched", 11)]


def test_a_minute_of_replaced_stamps_leaves_an_old_window_open_to_its_backlog():
    live = Live(MINUTE)
    live.send(10)
    for now in (7_200, 7_260):
        live.send(now, stamp=0)
    live.send(20, at=7_270)
    assert rows(live.send(7_280))[0] == (0, 60, {"count": 2})


def test_a_device_whose_every_stamp_is_replaced_runs_on_the_time_of_receipt():
    live = Live(f"{WARM}\n{MINUTE}")
    live.send(-500, at=0, temp=4)
    for now in range(0, 9_000, 20):
        live.send(now, stamp=0, temp=9)
    assert alerts(live.outputs) == [("a", "firing", 60)]
    assert [values["count"] for *_, values in rows(live.outputs)] == [1] + [3] * 149
    assert sum(map(len, live.pieces.values())) < 3_000


def test_an_unreadable_stamp_in_a_backlog_makes_none_of_the_rest_late():
    live = Live("warm: {from: fridge, when: temp > 8, for: 60s}", now=3_600)
    for stamp, temp in ((0, 4), (3_600, 4), (60, 9), (180, 4)):
        live.edge.send(stamp, at=3_600, temp=temp)
    live.edge.items[1].flags = (UNSTAMPED,)
    outputs = live.run_to(3_600)
    assert (alerts(outputs), lates(outputs)) == ([("a", "firing", 120), ("a", "resolved", 180)], [])
