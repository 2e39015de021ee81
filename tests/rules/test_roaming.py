"""Devices that change edges, and edges and sources that go away."""

import pytest

from models.readings import Beat
from tests.rules.harness import Edge, Live, Worker, alerts, final_rows, lates, ms

QUIET = "quiet: {from: fridge, silent_for: 30s}"
DEADLINES = [
    QUIET,
    "gate: {from: fridge, silent_for: 30s, via: gateway}",
    "warm: {from: fridge, when: temp > 8, for: 30s}",
    "minute: {from: fridge, window: {tumbling: 30s}}",
    "stuck: {from: fridge, within: 30s, pattern: [{step: up, when: temp > 8}, {not: temp < 8}]}",
]


def with_a_former_edges_backlog(rules, old_data, new_data, last=299, sent=12):
    """The van moves at 100 s. Its old edge's uplink is cut from 10 s to 200 s."""
    old, new = Edge("old"), Edge("new")
    for second in range(100):
        old.send(second, gateway="g", **old_data)
    old.run_to(200)
    for second in range(100, last + 1):
        new.send(second, gateway="g", **new_data)
    new.run_to(300)
    early, late = (
        [item for item in new.items if (item.time <= ms(200)) is before] for before in (True, False)
    )
    return Worker(rules).take(old.items[:sent] + early + old.items[sent:] + late)


@pytest.mark.parametrize("rule", DEADLINES[:2])
def test_s11_a_former_edges_backlog_is_no_silence(rule):
    assert alerts(with_a_former_edges_backlog(rule, {}, {})) == []


def test_s11_a_former_edges_backlog_revives_no_dead_device():
    assert alerts(with_a_former_edges_backlog(QUIET, {}, {}, last=120)) == [("a", "firing", 150)]


def test_s11_a_former_edges_backlog_ends_no_present_incident():
    outputs = with_a_former_edges_backlog("r: {from: fridge, when: n > 8}", {"n": 1}, {"n": 9})
    assert alerts(outputs) == [("a", "firing", 100)]


@pytest.mark.parametrize("rule", ["changed: n", "when: abs(n - prev.n) > 5"])
def test_s11_a_former_edges_backlog_is_no_change_back(rule):
    outputs = with_a_former_edges_backlog(f"r: {{from: fridge, {rule}}}", {"n": 1}, {"n": 9})
    assert [time for _, state, time in alerts(outputs) if state != "resolved"] == [100]


def test_s11_a_former_edges_heartbeats_pass_no_deadline_early():
    rule = "r: {from: fridge, when: n > 8, for: 101s}"
    assert alerts(with_a_former_edges_backlog(rule, {"n": 9}, {"n": 1}, sent=0)) == []


def test_a_former_edges_backlog_shows_a_missed_incident_in_its_own_time():
    rule = "r: {from: fridge, when: n > 8, for: 60s}"
    outputs = with_a_former_edges_backlog(rule, {"n": 9}, {"n": 1}, sent=0)
    assert alerts(outputs) == [("a", "firing", 60), ("a", "resolved", 201)]


@pytest.mark.parametrize("backlog", ["edge", "relay"])
@pytest.mark.parametrize(
    ("lasting", "states"),
    [("0s", ["firing", "resolved"]), ("30s", ["firing", "resolved"]), ("150s", [])],
)
def test_a_backlog_leaves_no_incident_open_against_a_newer_reading(backlog, lasting, states):
    """The door sends once more, to say that it is shut, and then has no more to say."""
    rule = f"r: {{from: fridge, when: n > 8, for: {lasting}}}"
    run = with_a_former_edges_backlog if backlog == "edge" else with_a_former_relays_backlog
    found = alerts(
        run(rule, {"n": 9}, {"n": 1}, last=100, **{"sent": 0} if backlog == "edge" else {})
    )
    assert [state for _, state, _ in found] == states
    assert all(time == 100 for _, state, time in found if state == "resolved")


def test_a_backlogs_incident_stays_open_if_no_newer_reading_could_be_judged():
    outputs = with_a_former_edges_backlog("r: {from: fridge, when: n > 8}", {"n": 9}, {}, 100, 0)
    assert alerts(outputs) == [("a", "firing", 100)]


def test_a_former_edges_backlog_still_fills_its_windows():
    outputs = with_a_former_edges_backlog("r: {from: fridge, window: {tumbling: 1m}}", {}, {})
    assert [row[-1]["count"] for row in final_rows(outputs).values()] == [60] * 4


def time_passes(start, end, sources=("fridges",)):
    """The workers' own Beats."""
    times = range(start, end + 1, 5)
    return [Beat("", ms(t), 5_000, dict.fromkeys(sources, 0), True) for t in times]


ENDINGS = {
    "its edge is retired": lambda: [Beat("e", ms(100), 5_000, {}, True)],
    "its edge drops the source": lambda: [Beat("e", ms(100), 5_000, {"doors": 5_000}, True)],
    "the config drops the source": lambda: time_passes(100, 100, ["doors"]),
}


@pytest.mark.parametrize("rule", DEADLINES)
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_deadline_passes_although_nobody_will_listen_again(rule, ending):
    live = Live(rule)
    live.send(0, temp=9, gateway="g")
    assert live.take(time_passes(5, 95)) == []
    assert live.take(ENDINGS[ending]()) == []
    live.restart()
    assert live.take(time_passes(105, 125)) == []
    [output] = live.take(time_passes(130, 145))
    assert getattr(output, "end", None) or output.time == ms(30)


def test_a_device_that_follows_its_edge_to_a_new_id_is_not_silent():
    live, renamed = Live(QUIET), Edge("renamed", now=100)
    live.send(0)
    for second in range(110, 300, 20):
        renamed.send(second)
    assert live.take(ENDINGS["its edge is retired"]() + renamed.items) == []


def test_a_retired_edge_that_returns_is_waited_for_again():
    live = Live(QUIET)
    live.send(0)
    live.take([Beat("e", ms(1), 5_000, {}, True)])
    live.run_to(10)
    assert live.take(time_passes(15, 200)) == []


def with_a_former_relays_backlog(rules, old_data, new_data, last=299):
    """The edge is moved at 100 s, and what it sent from 10 s on comes at 200 s, with no beats."""
    edge = Edge()
    for second in range(last + 1):
        edge.send(second, **(old_data if 20 <= second < 100 else new_data))
    edge.run_to(300)
    held = [it for it in edge.items if ms(10) < it.time < ms(100)]
    readings = [it for it in held if not isinstance(it, Beat)]
    for reading in readings:
        reading.meta.receipt_known, reading.meta.listened = False, 0
    others = [it for it in edge.items if not ms(10) < it.time < ms(100)]
    before, early = (sum(it.time <= ms(second) for it in others) for second in (10, 200))
    moved = Beat("e", ms(10), 5000, {}, merged_until=ms(3700))
    return Worker(rules).take(
        [*others[:before], moved, *others[before:early], *readings, *others[early:]]
    )


def test_a_former_relays_backlog_neither_starts_a_silence_nor_ends_one():
    outputs = with_a_former_relays_backlog(QUIET, {}, {}, last=120)
    assert (alerts(outputs), lates(outputs)) == ([("a", "firing", 150)], [])


def test_a_former_relays_backlog_shows_a_missed_incident_and_ends_no_present_one():
    rule = "r: {from: fridge, when: n > 8}"
    missed = with_a_former_relays_backlog(rule, {"n": 9}, {"n": 1})
    assert ([state for _, state, _ in alerts(missed)], lates(missed)) == (
        ["firing", "resolved"],
        [],
    )
    assert alerts(with_a_former_relays_backlog(rule, {"n": 1}, {"n": 9})) == [("a", "firing", 0)]


def test_a_former_relays_backlog_fills_its_windows():
    outputs = with_a_former_relays_backlog("r: {from: fridge, window: {tumbling: 1m}}", {}, {})
    assert [row[-1]["count"] for row in final_rows(outputs).values()] == [60] * 4


@pytest.mark.parametrize(("heard_again", "fired"), [(45, [75]), (None, [55])])
def test_a_silence_starts_afresh_where_a_relay_has_missed_messages_but_only_once(
    heard_again, fired
):
    edge = Edge()
    edge.send(1)
    for second in (25, 27) if heard_again else (25, 57, 80):
        edge.run_to(second)
        edge.items.append(Beat("e", ms(second), 5000, {}, merged_until=ms(3700)))
    if heard_again:
        edge.send(heard_again)
    edge.run_to(200)
    assert [time for _, _, time in alerts(Worker(QUIET).take(edge.items))] == fired


@pytest.mark.parametrize("others", [[], [15, 31]], ids=["alone", "with another device"])
def test_a_device_behind_a_gateway_is_given_that_doubt_too(others):
    edge = Edge()
    for second, key in sorted([(1, "a"), (25, ""), (33, "a"), *((it, "b") for it in others)]):
        edge.run_to(second)
        if key:
            edge.send(second, key, gateway="g")
        else:
            edge.items.append(Beat("e", ms(second), 5000, {}, merged_until=ms(3700)))
    edge.run_to(55)
    assert alerts(Worker(DEADLINES[1]).take(edge.items)) == []
