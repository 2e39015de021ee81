"""`unusual` as a kind of rule, through the engine."""

import random

import pytest

from models.faults import ConfigError
from models.outputs import Alert
from models.readings import Retire
from tests.rules.harness import Worker, alerts, compiled, evaluate, lates, ms, reading
from tests.rules.unusual.series import DAY, HOUR, changed, sampled, wave

ODD = "odd: {from: fridge, unusual: temp}"
SPIKE = 3.5 * DAY
CALM = SPIKE + 6 * HOUR  # Two hours after it has left the mean of four.


def odd(settings):
    return ODD.replace("}", f", {settings}}}")


def spiky(*spikes, days=4.5, key="a", by=25, **data):
    series = sampled(wave, days, 900)
    return [reading(t, key, temp=v + by * (t in spikes), **data) for t, v in series]


def test_an_episode_is_one_incident_with_its_values_and_words():
    readings = spiky(SPIKE)
    fired, resolved = evaluate(ODD, readings)
    assert alerts([fired, resolved]) == [("a", "firing", SPIKE), ("a", "resolved", CALM)]
    assert (fired.id, fired.since) == (resolved.id, ms(SPIKE))
    value, expected, low, high = fired.values.values()
    assert list(fired.values) == list(resolved.values) == ["value", "expected", "low", "high"]
    assert (
        low
        < expected
        < high
        < value
        == next(r for r in readings if r.time == ms(SPIKE)).data["temp"]
    )
    assert (
        fired.message == f"a: temp spiked to {value:.3g}, where {low:.3g} to {high:.3g} is normal"
    )
    assert resolved.message == "a: temp is back to normal"


def test_wording_reads_the_band_the_words_and_the_reading():
    rule = odd('message: "{site} {value:.0f} {high < temp}: {odd}", labels: {site: site}')
    fired, resolved = evaluate(rule, spiky(SPIKE, site="x"))
    assert fired.message.startswith("x 50 True: spiked to")
    assert (fired.labels, resolved.message[-24:]) == ({"site": "x"}, "False: is back to normal")


def test_severity_rises_within_an_incident():
    rule = odd("severity: {warning: true, critical: value > 60}")
    readings = spiky(SPIKE, SPIKE + 900)
    next(r for r in readings if r.time == ms(SPIKE + 900)).data["temp"] = 70.0
    told = [(a.state, a.severity, a.values["value"] == 70) for a in evaluate(rule, readings)]
    assert told == [
        ("firing", "warning", False),
        ("firing", "critical", True),
        ("resolved", "critical", False),
    ]


def test_a_cooldown_delays_an_episode_that_outlasts_it_and_drops_one_that_does_not():
    readings = spiky(SPIKE, 4 * DAY, days=7)
    for each in (each for each in readings if each.time >= ms(5.25 * DAY)):
        each.data["temp"] += 40
    fired = [a for a in evaluate(odd("cooldown: 2d"), readings) if a.state == "firing"]
    assert [(a.since, a.time) for a in fired] == [
        (ms(SPIKE), ms(SPIKE)),
        (ms(5.25 * DAY), ms(5.5 * DAY)),
    ]


def test_what_where_or_the_hours_hide_is_not_judged():
    assert evaluate(odd("where: temp < 40"), spiky(SPIKE)) == []
    assert evaluate(odd("except: office"), spiky(SPIKE)) == []
    outputs = evaluate(odd("during: office"), spiky(5.25 * DAY, 5.5 * DAY, days=5.6))
    assert alerts(outputs) == [("a", "firing", 5.5 * DAY)]


def test_by_learns_one_baseline_for_the_group():
    assert alerts(evaluate(odd("by: site"), spiky(SPIKE, site="x")))[0] == ("x", "firing", SPIKE)


def test_wait_puts_readings_in_order_and_without_it_they_are_late():
    readings = spiky(SPIKE)
    at = next(n for n, each in enumerate(readings) if each.time == ms(SPIKE))
    readings[at : at + 2] = readings[at + 1], readings[at]
    assert evaluate(odd("wait: 20m"), readings) == evaluate(ODD, spiky(SPIKE))
    outputs = evaluate(ODD, readings)
    assert (alerts(outputs), lates(outputs)) == ([], [("a", SPIKE, 900_000)])


def test_a_counter_is_judged_by_its_steps():
    readings, total = spiky(SPIKE), 0
    for each in readings:
        total = each.data["n"] = total + round(each.data["temp"] * 10)
    rule = 'odd: {from: fridge, unusual: n - prev.n, message: "{n - prev.n == value}"}'
    fired, _ = evaluate(rule, readings)
    assert (fired.time, fired.message) == (ms(SPIKE), "True")


def test_it_judges_the_rows_of_a_window_and_feeds_other_rules():
    rules = """
        hourly: {from: fridge, window: {tumbling: 1h}, compute: {top: max(temp)}}
        odd: {from: hourly, unusual: top}
        far: {from: odd, when: values.value > values.high}
    """
    fired = [o for o in evaluate(rules, spiky(SPIKE)) if type(o) is Alert and o.state == "firing"]
    assert [(a.rule, a.time) for a in fired] == [(r, ms(SPIKE + HOUR)) for r in ("odd", "far")]


@pytest.mark.parametrize("nothing", [None, "text", [1], float("nan")])
def test_what_is_no_number_is_passed_over_and_makes_the_rule_blind(nothing):
    readings = spiky(SPIKE)
    for number, each in enumerate(readings):
        each.data["loose"] = nothing if number % 7 == 3 else each.data["temp"]
    worker = Worker("odd: {from: fridge, unusual: loose}")
    assert alerts(worker.take(readings))[0] == ("a", "firing", SPIKE)
    assert worker.engine.blind("odd", "a") == []
    worker.take([reading(4.5 * DAY + n * 900, loose=nothing) for n in range(3)])
    assert worker.engine.blind("odd", "a") == [("loose", ms(4.5 * DAY))]


@pytest.mark.parametrize("huge", [10**400, 1.7e308, -1.7e308])
def test_the_largest_numbers_are_one_incident(huge):
    readings = spiky(days=6)
    for each in readings:
        each.data["loose"] = huge if 0 <= each.time - ms(SPIKE) <= 900_000 else each.data["temp"]
    outputs = evaluate("odd: {from: fridge, unusual: loose}", readings)
    assert [each.state for each in outputs] == ["firing", "resolved"]


@pytest.mark.parametrize("settings", ["sensitivity: high", "cooldown: 3d", "wait: 10m"])
def test_batches_saves_and_restores_change_nothing(settings):
    chance, readings = random.Random(settings), []
    for key in "ab":
        series = changed(sampled(wave, 33, 700, seed=key), 20, 33, lambda value, _: value + 9)
        for t, value in series:
            if not 11 < t / DAY < 11.4:
                temp = None if chance.random() < 0.02 else value + 20 * (chance.random() < 0.002)
                readings.append(reading(t, key, temp=temp))
    readings.sort(key=lambda each: each.time)
    whole, cut, at = Worker(odd(settings)), Worker(odd(settings)), 0
    whole.take(readings)
    while at < len(readings):
        cut.take(readings[at : (at := at + chance.choice([1, 2, 5, 40]))])
        if chance.random() < 0.3:
            cut.restart()
    assert len(alerts(whole.outputs)) > 10
    assert cut.outputs == whole.outputs
    pages = [{n: p for n, p in each.pieces.items() if b"/baseline/" in n} for each in (cut, whole)]
    assert pages[0] == pages[1]


def test_state_stays_under_8_kb_and_a_commit_writes_little_of_it():
    worker = Worker(ODD)
    worker.take(spiky(39 * DAY + 23 * HOUR, days=40))
    assert worker.outputs[-1].state == "firing"
    assert sum(len(name + piece) for name, piece in worker.pieces.items()) < 8_000
    worker.take([reading(40 * DAY, temp=15.0)])
    for after, most in ((60, 700), (900, 1_600)):
        worker.take([reading(40 * DAY + after, temp=15.0)])
        assert sum(len(piece) for _, piece in worker.written) < most


def test_an_edit_of_sensitivity_applies_at_once_to_what_was_learned():
    readings = spiky(SPIKE, by=4)
    before = [each for each in readings if each.time < ms(SPIKE)]
    for first, then, fires in (("low", "high", True), ("high", "low", False)):
        worker = Worker(odd(f"sensitivity: {first}"))
        worker.take(before)
        worker.restart(odd(f"sensitivity: {then}"))
        assert bool(worker.take(readings[len(before) :])) is fires


def test_retiring_ends_the_incident_and_removes_all_that_was_learned():
    worker = Worker(ODD)
    worker.take(spiky(SPIKE, days=3.55))
    [resolved] = worker.take([Retire(key="a", feed=None, time=ms(3.6 * DAY))])
    assert (resolved.reason, worker.key_pieces()) == ("retired", [])


def test_an_idle_key_is_forgotten_and_learns_afresh():
    readings = [*spiky(days=3), reading(4.5 * DAY, temp=90.0)]
    assert alerts(evaluate(ODD, readings)) == [("a", "firing", 4.5 * DAY)]
    assert evaluate(odd("forget_after: 1d"), readings) == []


@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        (odd("for: 5m"), "`for` does not go with `unusual`"),
        (odd("clear: temp < 5"), "`clear` does not go with `unusual`"),
        (odd("when: temp > 5"), "cannot have both `unusual` and `when`"),
        (odd("window: {tumbling: 1h}"), "cannot have both `window` and `unusual`"),
        ("odd: {from: fridge, unusual: mode}", "`mode` is not a number"),
        ("odd: {from: fridge, unusual: '5'}", "`5` is not a number that differs"),
        ("odd: {from: fridge, when: open, sensitivity: normal}", "`sensitivity` needs `unusual`"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(rule, fault):
    with pytest.raises(ConfigError) as refusal:
        compiled(rule)
    [only] = refusal.value.faults
    assert fault in only.problem
