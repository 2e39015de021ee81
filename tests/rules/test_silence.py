import pytest

from models.readings import Beat, Expect, Retire
from tests.rules.harness import Live, alerts, evaluate, lates, ms, reading

QUIET = "quiet: {from: fridge, silent_for: 60s}"
EXPECTING = "quiet: {from: fridge, silent_for: 60s, expect: register}"
VIA = "quiet: {from: fridge, silent_for: 60s, via: gateway}"
OFFICE = "quiet: {from: fridge, silent_for: 1h, during: office}"
HOUR = 3_600


def live_alerts(rules, arrivals, until):
    live = Live(rules, now=arrivals[0][0])
    for time, key, gateway in arrivals:
        live.send(time, key, gateway=gateway)
        live.restart()
    live.run_to(until)
    return live.outputs


def eval_alerts(rules, arrivals, until):
    return evaluate(rules, [reading(t, key, gateway=via) for t, key, via in arrivals], until)


@pytest.fixture(params=[live_alerts, eval_alerts])
def run(request):
    """Gives the alerts in order of time, which must be the same live and in `eval`."""

    def run(rules, *devices, until):
        arrivals = sorted((t, key, gateway) for key, gateway, times in devices for t in times)
        outputs = request.param(rules, arrivals, until)
        return sorted(alerts(outputs), key=lambda alert: (alert[2], alert[0]))

    return run


def test_it_fires_since_the_last_reading_and_resolves_at_the_next():
    rule = "quiet: {from: fridge, silent_for: 60s, labels: {site: site}}"
    fired, resolved = evaluate(rule, [reading(5, site="north"), reading(200)])
    assert (fired.since, fired.time, resolved.time) == (ms(5), ms(65), ms(200))
    assert (fired.id, fired.labels) == (resolved.id, {"site": "north"})
    assert (fired.message, resolved.message) == ("a has been silent for 1m", "a is reporting")


def test_a_reading_exactly_at_the_deadline_is_in_time(run):
    assert run(QUIET, ("a", None, [0, 60, 120.001]), until=150) == [
        ("a", "firing", 120),
        ("a", "resolved", 120.001),
    ]


def test_until_is_inclusive():
    assert evaluate(QUIET, [reading(0)], until=59.999) == []
    assert alerts(evaluate(QUIET, [reading(0), reading(60, "b")])) == [("a", "firing", 60)]


def test_cooldown_delays_the_next_silence(run):
    rule = "quiet: {from: fridge, silent_for: 60s, cooldown: 300s}"
    assert run(rule, ("a", None, [0, 100, 200]), until=999) == [
        ("a", "firing", 60),
        ("a", "resolved", 100),
        ("a", "firing", 360),
    ]


def test_gaps_between_a_backlogs_stamps_are_no_silence():
    live = Live(QUIET, now=1_000)
    for stamp in (0, 300, 600):
        live.send(stamp, at=1_000)
    assert live.outputs == []


def test_a_late_reading_is_still_a_sign_of_life():
    live = Live(QUIET)
    for now in range(0, 200, 40):
        live.send(-now, at=now)
    assert (alerts(live.outputs), len(lates(live.outputs))) == ([], 4)


def test_a_backlog_resolves_a_silence_no_sooner_than_it_fired():
    live = Live(QUIET)
    live.send(0)
    live.send(10, at=500)
    assert alerts(live.outputs) == [("a", "firing", 60), ("a", "resolved", 60)]


def test_expect_arms_keys_never_seen_from_when_it_learns_of_them():
    live = Live(EXPECTING, now=-100)
    live.take([Expect("register", ms(0), ["a", "b", "c"]), Expect("other", ms(0), ["z"])])
    live.send(30, "a")
    assert live.run_to(60) == []
    live.take([Expect("register", ms(60), ["a", "b", "c"])])
    assert alerts(live.run_to(70)) == [("b", "firing", 60), ("c", "firing", 60)]
    assert live.outputs[0].message == "b is expected, and has never reported"
    assert alerts(live.send(80, "b")) == [("b", "resolved", 80)]
    [dropped] = live.take([Expect("register", ms(85), [])])
    assert (dropped.key, dropped.state, dropped.reason) == ("c", "resolved", "no longer expected")


def test_expect_counts_time_once_however_many_edges_listen_and_only_for_its_sources():
    live = Live(EXPECTING)
    live.take([Expect("register", ms(0), ["a"])])

    def beats(source, start, end):
        times = range(start + 5, end + 1, 5)
        return [Beat(edge, ms(t), 5_000, {source: 5_000}) for t in times for edge in "efg"]

    assert live.take(beats("trucks", 0, 100) + beats("fridges", 100, 150)) == []
    assert alerts(live.take(beats("fridges", 150, 165))) == [("a", "firing", 60)]


def test_expect_in_eval():
    items = [Expect("register", ms(0), ["a", "b", "c"]), reading(10, "a"), reading(70, "b")]
    assert sorted(alerts(evaluate(EXPECTING, items, until=69))) == [
        ("b", "firing", 60),
        ("b", "resolved", 70),
        ("c", "firing", 60),
    ]


def test_a_retired_key_stays_retired_while_listed_until_it_reports():
    live = Live(EXPECTING)
    live.take([Expect("register", ms(0), ["a"]), Retire("a", ms(0))])
    live.restart()
    live.take([Expect("register", ms(1), ["a"])])
    assert live.run_to(200) == []
    live.send(200)
    assert alerts(live.run_to(300)) == [("a", "firing", 260)]


def test_during_counts_only_the_schedules_hours():
    for run in (live_alerts, eval_alerts):
        outputs = run(OFFICE, [(16.5 * HOUR, "a", None), (20 * HOUR, "b", None)], 35 * HOUR)
        assert alerts(outputs) == [("a", "firing", 33.5 * HOUR), ("b", "firing", 34 * HOUR)]


def test_during_follows_the_real_hour_after_an_outage():
    live = Live(OFFICE, now=9 * HOUR)
    live.send(9 * HOUR)
    live.run_to(16.75 * HOUR, listening=False)
    assert live.run_to(19 * HOUR) == []
    live.run_to(33 * HOUR, listening=False)
    assert live.run_to(33.7 * HOUR) == []
    assert len(live.run_to(33.8 * HOUR)) == 1


def test_adding_during_keeps_the_silence_so_far():
    live = Live("quiet: {from: fridge, silent_for: 1h}", now=9 * HOUR)
    live.send(9 * HOUR)
    live.run_to(9.5 * HOUR)
    live.restart(OFFICE)
    assert live.run_to(10 * HOUR) == []
    assert alerts(live.run_to(10 * HOUR + 10)) == [("a", "firing", 10 * HOUR)]


def every(period, start, end):
    return range(start, end, period)


def test_via_gives_one_alert_for_a_gateway_whose_devices_all_went_quiet(run):
    dead = [(key, "g", every(30, start, 100)) for key, start in (("a", 0), ("b", 7), ("c", 25))]
    assert run(VIA, *dead, ("d", "h", every(30, 0, 500)), until=500) == [("g", "firing", 157)]


def test_via_still_tells_of_one_quiet_device(run):
    devices = ("a", "g", [0]), ("b", "g", every(25, 0, 300)), ("c", None, [5])
    assert run(VIA, *devices, until=300) == [("a", "firing", 60), ("c", "firing", 65)]


def test_a_device_that_its_gateway_has_clearly_outlived_is_told_of_on_time():
    live = Live("quiet: {from: fridge, silent_for: 15m, via: gateway}")
    for time, key in ((0, "a"), (200, "b"), (300, "a"), (500, "b"), (800, "b"), (1_100, "b")):
        live.send(time, key, gateway="g")
    assert alerts(live.run_to(1_215)) == [("a", "firing", 1_200)]


def test_devices_that_report_rarely_still_go_down_with_their_gateway(run):
    rare, often = ("a", "g", [0, 55, 55.1, 110]), ("b", "g", every(5, 0, 161))
    assert run(VIA, rare, often, until=500) == [("g", "firing", 220)]


def test_a_gateways_cooldown_does_not_turn_its_outage_into_device_alerts(run):
    rule = "quiet: {from: fridge, silent_for: 60s, via: gateway, cooldown: 1h}"
    devices = ("a", "g", [0, 100, 300]), ("b", "g", [1, 101, 301])
    assert run(rule, *devices, until=500) == [("g", "firing", 61), ("g", "resolved", 100)]


def test_after_a_gateway_returns_only_the_devices_that_do_not_are_reported(run):
    back = ("a", "g", [0, *every(20, 500, 700)]), ("b", "g", [5, *every(20, 540, 700)])
    assert run(VIA, *back, ("c", "g", [9]), until=700) == [
        ("g", "firing", 69),
        ("g", "resolved", 500),
        ("c", "firing", 560),
    ]


def test_a_device_that_died_before_its_gateway_has_its_own_alert(run):
    assert run(VIA, ("a", "g", [0]), ("b", "g", [*every(20, 0, 101), 300]), until=320) == [
        ("a", "firing", 60),
        ("g", "firing", 160),
        ("g", "resolved", 300),
    ]


def test_a_gateway_that_its_devices_have_left_is_forgotten(run):
    moved = ("a", "g", [0]), ("a", "h", every(20, 20, 300))
    assert run(VIA, *moved, until=300) == []
    rescued = ("a", "g", [0]), ("a", "h", every(20, 200, 300))
    assert run(VIA, *rescued, until=300) == [("g", "firing", 60), ("g", "resolved", 200)]


def test_a_gateway_may_be_one_of_its_own_devices():
    outputs = eval_alerts(VIA, [(0, "g", "g"), (1, "a", "g")], 100)
    assert [(o.message, o.values) for o in outputs] == [
        ("gateway g has been silent for 1m, with all its 2 devices", {"devices": 2})
    ]


def test_retiring_a_gateway_leaves_its_devices_to_answer_for_themselves():
    live = Live(VIA)
    live.send(0, "a", gateway="g")
    live.run_to(100)
    assert [alert.reason for alert in live.take([Retire("g", ms(100))])] == ["retired"]
    assert alerts(live.run_to(105)) == [("a", "firing", 60)]


def test_removing_via_or_expect_leaves_nothing_open():
    live = Live("quiet: {from: fridge, silent_for: 60s, expect: register, via: gateway}")
    live.take([Expect("register", ms(0), ["z"])])
    live.send(0, "a", gateway="g")
    assert alerts(live.run_to(100)) == [("z", "firing", 60), ("g", "firing", 60)]
    assert [(a.key, a.reason) for a in live.restart(VIA)] == [("z", "no longer expected")]
    assert [(a.key, a.reason) for a in live.restart(QUIET)] == [("g", "rule edited")]
    assert live.key_pieces() == []
