import pytest

from models.config import Config
from models.outputs import Alert, to_json
from models.readings import NO_META, Reading
from models.stored_packs import PACK
from rules.engine import Engine
from rules.ruleset import RuleSet
from tests.rules.harness import Live, alerts, evaluate, lates, ms, reading, seconds
from tests.support.packs import packed

WARM = "warm: {from: fridge, when: temp > 8, for: 60s}"


def temps(*pairs):
    return [reading(time, temp=temp) for time, temp in pairs]


def test_a_door_that_reports_open_once_fires_at_since_plus_for():
    rule = "ajar: {from: door, when: open, for: 5m}"
    assert evaluate(rule, [reading(10, feed="door", open=True)], until=309) == []
    [alert] = evaluate(rule, [reading(10, feed="door", open=True)], until=310)
    assert (alert.state, alert.since, alert.time) == ("firing", ms(10), ms(310))


def test_false_cancels_a_pending_for_and_none_changes_nothing():
    assert evaluate(WARM, temps((0, 9), (30, 4), (50, 9), (100, 4))) == []
    outputs = evaluate(WARM, temps((0, 9), (30, None), (70, None), (80, None), (90, 4)))
    assert alerts(outputs) == [("a", "firing", 60), ("a", "resolved", 90)]
    assert outputs[0].values == {"temp": 9}
    assert outputs[0].id == outputs[1].id


def test_every_reading_at_the_deadline_is_seen_first():
    assert evaluate(WARM, temps((0, 9), (60, 4))) == []
    assert evaluate(WARM, temps((0, 9), (60, 9), (60, 4))) == []
    [alert] = evaluate(WARM, temps((0, 9), (60, 11)))
    assert (alert.time, alert.values) == (ms(60), {"temp": 11})


def test_clear_alone_resolves_but_does_not_keep_a_for_pending():
    rule = "warm: {from: fridge, when: temp > 8, for: 10s, clear: temp < 7}"
    outputs = evaluate(rule, temps((0, 9), (5, 7.5), (20, 9), (40, 7.5), (50, None), (60, 6)))
    assert alerts(outputs) == [("a", "firing", 30), ("a", "resolved", 60)]


def test_incidents_with_one_stamp_have_different_ids():
    outputs = evaluate("warm: {from: fridge, when: temp > 8}", temps((0, 9), (0, 4), (0, 9)))
    assert [alert.state for alert in outputs] == ["firing", "resolved", "firing"]
    assert outputs[0].id == outputs[1].id != outputs[2].id


def test_an_id_does_not_depend_on_where_a_replay_starts():
    readings = temps((0, 9), (70, 4), (100, 9), (170, 4))
    assert evaluate(WARM, readings)[2:] == evaluate(WARM, readings[2:])


def test_an_alert_carries_its_message_labels_and_the_values_that_were_judged():
    rule = """
    warm: {from: fridge, when: temp > limit.max, severity: critical,
           message: "{key} is at {temp} C",
           labels: {site: limit.site, hot: temp > 10}, track: {peak: max(temp), n: count()}}
    """
    limit = {"max": 8.0, "site": "north"}
    readings = [reading(t, temp=temp, limit=limit) for t, temp in ((0, 11.0), (9, 14.5), (20, 4.0))]
    fired, resolved = evaluate(rule, readings)
    assert to_json(fired).decode() == (
        f'{{"type":"alert","id":"{fired.id}","rule":"warm","key":"a","state":"firing",'
        '"time":"2026-01-01T00:00:00.000Z","since":"2026-01-01T00:00:00.000Z",'
        '"severity":"critical","message":"a is at 11.0 C",'
        '"values":{"temp":11.0,"limit":{"max":8.0},"peak":11.0,"n":1},'
        '"labels":{"site":"north","hot":true},"delay_ms":0}'
    )
    assert resolved.message == "a is at 4.0 C"
    assert resolved.values == {"temp": 4.0, "limit": {"max": 8.0}, "peak": 14.5, "n": 2}
    assert (resolved.labels, resolved.since) == (fired.labels, fired.since)


def test_defaults():
    fired, resolved = evaluate(WARM, temps((0, 9.5), (70, 4.0)))
    assert (fired.severity, fired.message) == ("warning", "a: temp > 8 for 1m (temp 9.5)")
    assert resolved.message == "a: warm has cleared (temp 4.0)"


def test_track_covers_the_pending_time_and_starts_afresh_for_each_incident():
    rule = """
    warm: {from: fridge, when: temp > 8, for: 10s, message: "peak {peak}",
           track: {peak: max(temp), open_s: duration(temp > 10)}}
    """
    outputs = evaluate(rule, temps((0, 20), (4, 9), (15, 12), (25, 4), (30, 9), (50, 4)))
    assert [(alert.message, alert.values["open_s"]) for alert in outputs] == [
        ("peak 20", 4),
        ("peak 20", 14),
        ("peak 9", 0),
        ("peak 9", 0),
    ]


def test_cooldown_delays_a_firing_and_never_swallows_one_that_still_holds():
    rule = "warm: {from: fridge, when: temp > 8, cooldown: 100s}"
    outputs = evaluate(rule, temps((0, 9), (10, 4), (20, 9), (30, 4), (40, 9)), until=500)
    assert alerts(outputs) == [("a", "firing", 0), ("a", "resolved", 10), ("a", "firing", 100)]
    assert outputs[2].since == ms(40)


def test_readings_that_fail_where_are_invisible():
    rule = "jump: {from: fridge, where: mode == 'run', when: temp - prev.temp > 5}"
    readings = [
        reading(0, mode="run", temp=1),
        reading(50, mode="defrost", temp=30),
        reading(60, mode=None, temp=30),
        reading(20, mode="run", temp=7),
    ]
    [alert] = evaluate(rule, readings)
    assert (alert.time, alert.values) == (ms(20), {"temp": 7, "prev": {"temp": 1}})


def test_where_may_look_at_prev():
    rule = "n: {from: fridge, where: prev.n is None or n > prev.n, window: {tumbling: 1m}}"
    [row] = evaluate(rule, [reading(t, n=n) for t, n in enumerate([1, 1, 3, 2, 3, 4])])
    assert row.values == {"count": 3}


def test_prev_skips_a_late_reading():
    rule = "jump: {from: fridge, when: temp - prev.temp > 5}"
    outputs = evaluate(rule, temps((10, 10), (5, 0), (20, 11)))
    assert (alerts(outputs), lates(outputs)) == ([], [("a", 5, 5000)])


def test_several_feeds_each_keep_their_last_value_and_none_is_late():
    rule = "both: {from: [fridge, door], when: door.open and fridge.temp > 8, for: 10s}"
    readings = [
        reading(5, temp=9),
        reading(3, feed="door", open=True),
        reading(4, "b", feed="door", open=True),
        reading(20, temp=10),
        reading(30, feed="door", open=False),
    ]
    fired, resolved = evaluate(rule, readings)
    assert (fired.since, fired.time, resolved.time) == (ms(5), ms(15), ms(30))
    assert fired.values == {"fridge": {"temp": 9}, "door": {"open": True}}


def test_by_gives_another_key_and_leaves_out_readings_with_none():
    compute = "compute: {n: distinct(device)}"
    rule = f"site: {{from: fridge, by: limit.site, window: {{tumbling: 1m}}, {compute}}}"
    readings = [reading(t, key, limit={"site": "north"}) for t, key in enumerate("abca")]
    [row] = evaluate(rule, [*readings, reading(9, "d")])
    assert (row.key, row.values) == ("north", {"n": 3})


def test_changed_gives_the_old_and_the_new_value():
    rule = "switched: {from: fridge, changed: mode, message: '{old} to {new}'}"
    modes = ["run", "run", None, "run", "off", "run"]
    outputs = evaluate(rule, [reading(t, mode=mode) for t, mode in enumerate(modes)])
    assert alerts(outputs) == [("a", "matched", 4), ("a", "matched", 5)]
    assert (outputs[0].values, outputs[0].message) == ({"old": "run", "new": "off"}, "run to off")


def test_entering_and_leaving_a_zone_are_changes():
    zones = [None, {"name": "depot"}, {"name": "depot"}, None]
    readings = [reading(t, zone=zone) for t, zone in enumerate(zones)]
    outputs = evaluate("moved: {from: fridge, changed: zone.name}", readings)
    assert [tuple(alert.values.values()) for alert in outputs] == [(None, "depot"), ("depot", None)]
    assert outputs[0].message == "a: zone.name changed from None to depot"


@pytest.mark.parametrize("value", ["fridge.mode", "zone.name", "mode"])
def test_a_value_that_is_merely_absent_is_no_change(value):
    readings = [
        reading(0, feed="door"),
        reading(1, mode="run", zone={"name": "depot"}),
        reading(2, feed="door"),
        reading(3, zone={"name": None}),
    ]
    assert evaluate(f"c: {{from: [fridge, door], changed: {value}}}", readings) == []


def test_a_change_within_the_cooldown_is_told_at_its_end_unless_undone():
    rule = "switched: {from: fridge, changed: n, cooldown: 60s}"
    readings = [reading(t, n=n) for t, n in ((0, 1), (1, 2), (2, 3), (3, 4), (70, 5), (80, 4))]
    outputs = evaluate(rule, readings, until=999)
    assert [(seconds(a.time), *a.values.values()) for a in outputs] == [(1, 1, 2), (61, 2, 4)]


def test_a_match_is_one_alert_timed_at_its_completion():
    rule = """
    rising: {from: fridge, within: 1m, message: "{low.temp} to {temp} by {meta.edge}",
             cooldown: 30s,
             pattern: [{step: low, when: temp < 5, times: 2},
                       {step: high, when: temp > low.temp + 5}]}
    """
    [match] = evaluate(rule, temps((0, 1), (5, 2), (9, 6), (12, 8), (13, 1), (14, 1), (15, 9)))
    assert (match.state, match.since, match.time) == ("matched", ms(0), ms(12))
    assert {n: [d["temp"] for d in taken] for n, taken in match.steps.items()} == {
        "low": [1, 2],
        "high": [8],
    }
    assert match.message == "2 to 8 by e"


def test_matches_with_the_same_stamps_and_data_have_different_ids():
    steps = "[{step: hot, when: temp > prev.temp - 1, times: 2}]"
    rule = f"two: {{from: fridge, within: 1m, pattern: {steps}}}"
    assert len({alert.id for alert in evaluate(rule, temps(*[(0, 9)] * 7))}) == 3


def test_alerts_feed_another_rule():
    rules = """
    flapping: {from: warm, where: state == 'firing', window: {sliding: 1m},
               compute: {n: count(), peak: max(temp), low: min(values.temp)}, when: n >= 3}
    warm: {from: fridge, when: temp > 8}
    """
    outputs = evaluate(rules, temps((0, 9), (1, 4), (2, 12), (3, 4), (4, 10)))
    [alert] = [o for o in outputs if o.rule == "flapping" and isinstance(o, Alert)]
    assert (alert.time, alert.values) == (ms(4), {"n": 3, "peak": 12, "low": 9})


def test_a_window_rule_feeds_its_rows_or_to_a_rule_that_names_state_its_alerts():
    rules = """
    minute: {from: fridge, window: {tumbling: 1m}, compute: {avg: mean(temp)}, when: avg > 8}
    rows: {from: minute, window: {tumbling: 1h}, compute: {n: count(), top: max(avg)}}
    alerts_seen: {from: minute, where: state == 'firing', window: {tumbling: 1h}}
    """
    outputs = evaluate(rules, temps((0, 9), (60, 11), (120, 4)))
    assert {o.rule: o.values for o in outputs if o.rule != "minute"} == {
        "rows": {"n": 3, "top": 11},
        "alerts_seen": {"count": 1},
    }


def test_an_idle_key_is_forgotten_but_not_while_its_alert_is_open():
    rules = """
    switched: {from: fridge, changed: mode, forget_after: 60s}
    warm: {from: fridge, when: temp > 8, forget_after: 60s}
    """
    live = Live(rules)
    live.send(0, "a", mode="run", temp=9)
    live.send(0, "b", mode="run", temp=4)
    live.run_to(100)
    assert [key[-1:] for key in live.key_pieces()] == [b"a"]
    assert alerts(live.send(100, "a", mode="off", temp=4)) == [("a", "resolved", 100)]
    live.run_to(200)
    assert live.key_pieces() == []
    readings = [reading(0, mode="run"), reading(60, mode="off"), reading(121, mode="run")]
    assert alerts(evaluate(rules, readings)) == [("a", "matched", 60)]


@pytest.mark.parametrize("name", ["plain", "a b", "é", "it's", 'say "x"', "back\\slash", "r"])
def test_a_stored_field_of_any_name_reaches_its_rule(name):
    rule = {"from": "odd", "when": f"field({name!r}) > 8"}
    config = Config.model_validate({"rules": {"high": rule}})
    engine = Engine(RuleSet(config, {"odd": {name: "int"}}, {}))
    readings = [Reading("odd", "a", time, {name: time}, NO_META) for time in range(7, 11)]
    [alert] = engine.take(PACK.decode(packed(readings)))
    assert (alert.state, alert.time) == ("firing", 9)
