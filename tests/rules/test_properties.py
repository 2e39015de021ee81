import itertools
import json
from collections import Counter
from unittest import mock

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from models.outputs import Alert, Late, WindowRow, to_json
from models.problems import Reporter
from models.readings import Expect, Reading, Retire
from models.stored_packs import PACK
from models.times import parse_time
from rules.aggregates import tallies
from rules.engine import Engine
from rules.runners.base import Runner
from rules.state import NEVER
from tests.rules import brute_force
from tests.rules.harness import (
    Edge,
    Worker,
    compiled,
    evaluate,
    final_rows,
    ms,
    reading,
    regrouped,
    seconds,
)
from tests.support.packs import packed

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)

WINDOWS = {
    "tumbling": {"tumbling": 20_000},
    "hopping": {"hopping": 30_000, "every": 10_000},
    "uneven": {"hopping": 25_000, "every": 10_000},
    "many_panes": {"hopping": 40_000, "every": 1_000},
    "sliding": {"sliding": 20_000},
    "session": {"session": 10_000},
    "last": {"last": 3},
}


def window_rule(name, **more):
    window = {k: v if k == "last" else f"{v}ms" for k, v in WINDOWS[name].items()}
    return {"from": "fridge", "window": window, "compute": brute_force.COMPUTE, **more}


def covering_rule(name, **more):
    compute = brute_force.COMPUTE | brute_force.COVERAGE
    return window_rule(name, compute=compute, stale_after="12s", **more)


STEP = {"step": "hot", "when": "temp > 0"}
OTHERS = {
    "plain": {"when": "temp > 0"},
    "held": {"when": "temp > 0", "for": "15s", "clear": "temp < -5", "cooldown": "40s"},
    "stale": {"when": "temp > 0", "for": "15s", "stale_after": "4s", "cooldown": "20s"},
    "tracked": {"when": "open", "for": "5s", "track": brute_force.COMPUTE},
    "waiting": {"when": "temp > prev.temp", "wait": "12s", "where": "mode != 'c'"},
    "looking_back": {"when": "temp > 0", "where": "prev.n is None or n != prev.n"},
    "forgetful": {"changed": "mode", "forget_after": "30s"},
    "cooling": {"changed": "mode", "cooldown": "20s"},
    "two_feeds": {"from": ["fridge", "door"], "when": "door.open and fridge.temp > 0", "for": "9s"},
    "quiet": {"silent_for": "20s", "expect": "register", "message": "{key} at {temp}"},
    "quiet_via": {"silent_for": "20s", "via": "site", "cooldown": "30s"},
    "quiet_plain": {"silent_for": "20s"},
    "quiet_cooling": {"silent_for": "9s", "cooldown": "30s", "expect": "register"},
    "unbroken": {"pattern": [STEP | {"times": 3, "consecutive": True}], "within": "20s"},
    "odd_texts": {"when": "mode in ['r', 'r.data.get(\\'n\\')', 'fail', 'a'] and fridge.n > 0"},
    "by_envelope": {"when": "meta.peer is None and meta.edge == 'f'"},
    "streak": {"pattern": [STEP | {"times": 2}], "within": "20s"},
    "absence": {"pattern": [STEP, {"not": "temp < hot.temp"}], "within": "15s"},
    "rising": {"when": "temp > prev.temp", "message": "{prev.mode} to {mode}", "clear": "n == 0"},
    "quoting": {"window": {"tumbling": "20s"}, "when": "count > 1", "message": "last {mode}"},
    "steps": {"window": {"last": 2}, "compute": {"up": "sum(n - prev.n)"}, "when": "up > 0"},
    "recent": {"window": {"sliding": "9s"}, "when": "count > 2", "labels": {"mode": "mode"}},
    "unjudged": {"window": {"sliding": "9s"}},
    "escalated": {"from": "plain", "by": "'all'", "window": {"sliding": "1m"}, "when": "count > 3"},
    "rolled_up": {"from": "tumbling", "window": {"tumbling": "1m"}, "compute": {"n": "sum(temps)"}},
}
EVERY_KIND = json.dumps(
    {name: {"from": "fridge"} | rule for name, rule in OTHERS.items()}
    | {name: window_rule(name, when="mean > 0", **{"for": "10s"}) for name in WINDOWS}
    | {f"by_{name}": window_rule(name, by="site") for name in ("tumbling", "hopping", "session")}
    | {"covered": covering_rule("tumbling", forget_after="70s", when="seen < 0.5")}
    | {"by_covered": covering_rule("hopping", forget_after="70s", by="site")}
    | {"in_order": window_rule("hopping", wait="8s", when="mean > prev.mean")}
)

temps = st.sampled_from([0.1, 0.2, 0.3, -7.5, 1e16, -1e16, 3.0]) | st.floats(-50, 50, width=32)
fields = st.fixed_dictionaries(
    {
        "temp": st.none() | temps | temps,
        "n": st.none() | st.integers(-3, 3) | st.just(2**40),
        "open": st.none() | st.booleans(),
        "mode": st.sampled_from([None, "a", "b", "c"]),
        "site": st.sampled_from(["north", "north", "south", None]),
    }
)
gaps = st.sampled_from([0, 0.001, 1, 1, 3, 5, 5, 10, 20, 45])
keys = st.sampled_from("aab")


@st.composite
def series(draw):
    """(time, key, fields), in order."""
    steps, now = draw(st.lists(st.tuples(gaps, keys, fields), min_size=4, max_size=30)), 0
    return [(now := round(now + gap, 3), key, data) for gap, key, data in steps]


@st.composite
def troubled_items(draw, roaming=0):
    """Two edges, with outages, readings out of order, wrong stamps and retirements."""
    edges, items = [Edge("e"), Edge("f")], [Expect("register", ms(0), ["a", "z"])]
    mishaps = [None] * 8 + ["older", "older", "clock", "edge", "down", "retire", "door", "hours"]
    mishaps += ["edge"] * roaming
    skipped = 0
    for time, key, data in draw(series()):
        mishap = draw(st.sampled_from(mishaps))
        skipped += 4_000 * (mishap == "hours" and not skipped)
        time += skipped
        for edge in edges:
            edge.run_to(time, listening=mishap not in ("down", "hours"))
        if mishap == "retire":
            items.append(Retire(key, ms(time)))
        edges[mishap == "edge"].send(
            time - draw(gaps) * (mishap == "older"),
            key,
            at=time,
            stamp=-1e9 if mishap == "clock" else None,
            feed="door" if mishap == "door" else "fridge",
            **data,
        )
        for edge in edges:
            items += [
                item for item in edge.items if any(getattr(item, "listened", {0: 1}).values())
            ]
            edge.items = []
    edges[0].run_to(time + 90)
    return items + edges[0].items


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """So that short series reach the code for long tallies."""
    monkeypatch.setattr(tallies, "CHUNK_ENTRIES", 2)
    compiled.cache_clear()
    yield
    compiled.cache_clear()


def batched(items, cuts):
    bounds = sorted({0, len(items), *(cut % len(items) for cut in cuts)})
    return [items[start:end] for start, end in itertools.pairwise(bounds)]


def without_retirements(items):
    """A retired key starts afresh, so its ids and revisions may come again."""
    return [item for item in items if not isinstance(item, Retire)]


def assert_brute_force(window, outputs, readings, **limits):
    for key in {each.key for each in readings}:
        expected = brute_force.windows(window, [r for r in readings if r.key == key], **limits)
        made = [row[2:] for row in final_rows(outputs).values() if row[1] == key]
        for (*span, values), (*wanted_span, wanted) in zip(made, expected, strict=True):
            assert span == wanted_span
            spread = wanted["spread"] and pytest.approx(wanted["spread"], rel=1e-14)
            assert values == wanted | {"spread": spread}
            assert {n: type(it) for n, it in values.items()} == {
                n: type(it) for n, it in wanted.items()
            }


@pytest.mark.parametrize("name", WINDOWS)
@seeded
@given(series())
def test_windows_equal_a_brute_force_calculation(name, steps):
    readings = [reading(time, key, **data) for time, key, data in steps]
    assert_brute_force(
        WINDOWS[name], evaluate(json.dumps({name: window_rule(name)}), readings), readings
    )


@pytest.mark.parametrize("name", WINDOWS)
@settings(seeded, max_examples=15)
@given(series(), st.randoms(use_true_random=True))
def test_wait_puts_shuffled_readings_in_order(name, steps, chance):
    readings = [reading(time, key, **data) for time, key, data in steps]
    shuffled = sorted(readings, key=lambda each: each.time + chance.randrange(30_000))
    outputs = evaluate(json.dumps({name: window_rule(name, wait="30s")}), shuffled)
    assert_brute_force(WINDOWS[name], outputs, sorted(shuffled, key=lambda each: each.time))


@pytest.mark.parametrize("name", WINDOWS)
@settings(seeded, max_examples=12)
@given(series(), st.lists(st.sampled_from([0, 0, 0, 7, 30, 90]), min_size=30, max_size=30))
def test_stale_values_and_empty_rows_equal_it_through_delays_and_restarts(name, steps, delays):
    is_fixed = bool(WINDOWS[name].keys() & {"tumbling", "hopping"})
    rule = covering_rule(name, forget_after="70s" if is_fixed else "1d")
    worker, edge = Worker(json.dumps({name: rule})), Edge()
    for (time, key, data), delay in zip(steps, delays, strict=False):
        edge.send(time, key, at=time + delay, **data)
    edge.run_to(steps[-1][0] + 240)
    for batch in batched(edge.items, range(0, len(edge.items), 7)):
        worker.take(batch)
        worker.restart()
    readings = [reading(time, key, **data) for time, key, data in steps]
    assert_brute_force(
        WINDOWS[name], worker.outputs, readings, stale_after=12_000, empty_for=70_000
    )


@pytest.mark.parametrize("name", ["tumbling", "uneven"])
@settings(seeded, max_examples=25)
@given(series(), st.randoms(use_true_random=True))
def test_a_merged_key_ends_with_the_same_rows_in_any_order(name, steps, chance):
    readings = [reading(time, "a", **data) for time, _, data in steps]
    shuffled = chance.sample(readings, len(readings))
    rules = json.dumps({name: covering_rule(name, by="'a'", forget_after="10m")})
    outputs = evaluate(rules, shuffled, steps[-1][0] + 700)
    in_order = sorted(shuffled, key=lambda each: each.time)
    outputs.sort(key=lambda row: row.end)
    assert_brute_force(WINDOWS[name], outputs, in_order, stale_after=12_000, empty_for=600_000)


@pytest.mark.parametrize(
    ("window", "first", "scale"),
    [
        ({"calendar": "hour", "zone": "Europe/London"}, "2026-10-24T22:00Z", 120),
        ({"calendar": "hour", "zone": "Australia/Lord_Howe"}, "2026-10-03T13:00Z", 120),
        ({"calendar": "day", "zone": "America/Santiago"}, "2026-09-04T12:00Z", 3_000),
        ({"calendar": "day", "zone": "Asia/Kolkata", "starts": "06:00"}, "2026-01-01", 3_000),
        ({"calendar": "week", "zone": "America/New_York"}, "2026-02-27", 12_000),
        ({"calendar": "month", "zone": "Europe/Berlin"}, "2026-02-27", 40_000),
    ],
)
@settings(seeded, max_examples=6)
@given(series())
def test_calendar_windows_equal_it_through_restarts(window, first, scale, steps):
    begins = seconds(parse_time(first))
    readings = [reading(begins + time * scale, key, **data) for time, key, data in steps]
    limits = {"stale_after": 12_000 * scale, "empty_for": 90_000 * scale}
    rule = covering_rule("tumbling") | {"window": window, "stale_after": f"{12 * scale}s"}
    rule["forget_after"] = f"{90 * scale}s"
    worker = Worker(json.dumps({"r": rule}), listening="stamps")
    for batch in batched(readings, range(0, len(readings), 3)):
        worker.take(batch)
        worker.restart()
    outputs = worker.outputs + worker.engine.finish(readings[-1].time + limits["empty_for"])
    assert_brute_force(window, outputs, readings, **limits)


@seeded
@given(troubled_items(), st.lists(st.integers(0, 999), min_size=3, max_size=12))
def test_saving_and_restoring_at_any_point_changes_nothing(items, cuts):
    worker, steady = Worker(EVERY_KIND), Worker(EVERY_KIND)
    for batch in batched(items, cuts):
        worker.take(batch)
        assert worker.restart() == []
    assert worker.outputs == steady.take(items)


@seeded
@given(troubled_items(), st.lists(st.integers(0, 999), max_size=40))
def test_other_batches_change_nothing(items, cuts):
    worker, at_once = Worker(EVERY_KIND), Worker(EVERY_KIND)
    for batch in batched(items, cuts):
        worker.take(batch)
    assert worker.outputs == at_once.take(items)
    worker.restart()
    assert worker.engine.finish(0) == at_once.engine.finish(0)


@seeded
@given(troubled_items(), st.lists(st.integers(0, 999), max_size=6))
def test_stored_columns_give_the_outputs_and_state_that_whole_readings_do(items, cuts):
    of_columns, whole = (Worker(EVERY_KIND, owns=lambda key: True) for _ in range(2))
    for batch in batched(items, cuts):
        readings = [item for item in batch if isinstance(item, Reading)]
        batch = [*batch, *(copy for _, copy in regrouped(EVERY_KIND, readings))]
        assert of_columns.take(PACK.decode(packed(batch))) == whole.take(batch)
        assert of_columns.pieces == whole.pieces


@pytest.mark.parametrize("roaming", [0, 10])
@settings(seeded, max_examples=80)
@given(st.data(), st.sampled_from([None, ["last"], []]))
def test_inline_lines_give_what_the_careful_way_does(roaming, data, rows_of):
    items = data.draw(troubled_items(roaming))

    def run():
        worker = Worker(EVERY_KIND, rows_of=rows_of)
        outputs = worker.take(items) + worker.restart()
        described = [worker.engine.describe(r, k) for r in json.loads(EVERY_KIND) for k in "ab"]
        return outputs, described, worker.engine.finish(0)

    hurried = run()
    with mock.patch.object(Runner, "_no_care_until", return_value=NEVER):
        assert run() == hurried


@seeded
@given(troubled_items(), st.lists(st.integers(0, 999), min_size=3, max_size=12))
def test_changing_zones_give_the_same_rows_through_restarts_and_with_care(items, cuts):
    window = {"calendar": "hour", "starts": "00:01", "zone": "{'Asia/Kolkata' if open else 'UTC'}"}
    rule = covering_rule("tumbling") | {"window": window}
    rules = json.dumps({"own": rule, "merged": rule | {"by": "site"}})
    worker, steady = Worker(rules), Worker(rules)
    for batch in batched(items, cuts):
        worker.take(batch)
        worker.restart()
    with mock.patch.object(Runner, "_no_care_until", return_value=NEVER):
        assert worker.outputs == steady.take(items)
    assert worker.engine.finish(0) == steady.engine.finish(0)


@seeded
@given(troubled_items())
def test_every_incident_fires_once_and_resolves_at_most_once_and_no_sooner(items):
    reporter = Reporter()
    outputs = Engine(compiled(EVERY_KIND), reporter=reporter).take(without_retirements(items))
    assert [each.what for each in reporter.take_noted() if each.rule == "rule_failed"] == []
    fired = {}
    for alert in (output for output in outputs if isinstance(output, Alert)):
        assert alert.since <= alert.time
        assert alert.delay_ms >= 0
        if alert.state == "resolved":
            assert fired[alert.id].state == "firing"
            assert fired[alert.id].time <= alert.time
        else:
            assert alert.id not in fired
        fired[alert.id] = alert


@settings(seeded, max_examples=20)
@given(troubled_items())
def test_revisions_count_up_from_zero(items):
    items = without_retirements(items)
    seen = Counter()
    for row in Engine(compiled(EVERY_KIND)).take(items):
        if isinstance(row, WindowRow):
            assert row.revision == seen[row.id]
            seen[row.id] += 1


@seeded
@given(troubled_items())
def test_a_reading_is_in_a_window_or_reported_late(items):
    items = without_retirements(items)
    rules = {name: window_rule(name) for name in ("tumbling", "session")}
    engine = Engine(compiled(json.dumps(rules | {"by": window_rule("tumbling", by="1")})))
    outputs = engine.take(items) + engine.finish(0)
    counted = Counter(output.rule for output in outputs if isinstance(output, Late))
    for rule, *_, values in final_rows(outputs).values():
        counted[rule] += values["readings"]
    taken = sum(getattr(item, "feed", None) == "fridge" for item in items)
    assert [counted[rule] for rule in (*rules, "by")] == [taken] * 3


@seeded
@given(series(), st.lists(st.sampled_from([0, 0, 0, 7, 30, 200]), min_size=30, max_size=30))
def test_delaying_a_device_in_order_changes_no_final_window_and_loses_no_match(steps, delays):
    kept = {name: {"from": "fridge"} | OTHERS[name] for name in ("rolled_up", "streak", "plain")}
    rules = json.dumps({name: window_rule(name) for name in WINDOWS} | kept)

    def run(delays):
        edge = Edge()
        for (time, key, data), delay in zip(steps, delays, strict=False):
            edge.send(time, key, at=time + delay, **data)
        edge.run_to(steps[-1][0] + 400)
        outputs = Engine(compiled(rules)).take(edge.items)
        assert all(isinstance(output, WindowRow | Alert) for output in outputs)
        alerts = {(o.id, o.state, o.time) for o in outputs if isinstance(o, Alert)}
        return final_rows(outputs), alerts

    assert run(delays) == run([0] * 30)


@seeded
@given(series())
def test_a_punctual_fleet_gives_what_eval_gives(steps):
    """Deadlines of other keys interleave otherwise, so rules that merge them are left out."""
    rules = json.loads(EVERY_KIND)
    rules = json.dumps({name: rule for name, rule in rules.items() if name != "escalated"})
    edge, end = Edge(), steps[-1][0] + 400
    for time, key, data in steps:
        edge.send(time, key, **data)
    edge.run_to(end)
    live = Engine(compiled(rules)).take(edge.items)
    offline = evaluate(rules, [reading(time, key, **data) for time, key, data in steps], end)

    def told(outputs):
        alerts = (replace(output, delay_ms=0) for output in outputs if isinstance(output, Alert))
        return final_rows(outputs), sorted(map(to_json, alerts))

    assert told(live) == told(offline)
