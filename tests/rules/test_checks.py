import pytest
from pydantic import ValidationError

from models.faults import ConfigError
from tests.rules.harness import compiled

MINUTE = "window: {tumbling: 1m}"


def faults(rules):
    with pytest.raises(ConfigError) as raised:
        compiled(rules)
    return [str(fault) for fault in raised.value.faults]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("", "rules.r: this rule does nothing; give it one of"),
        ("when: tmp > 8", "rules.r.when: unknown name 'tmp'; did you mean 'temp'?"),
        ("when: mode", "rules.r.when: `mode` is text, where true or false is needed"),
        ("when: open, message: '{tmp}'", "rules.r.message: unknown name 'tmp'"),
        ("when: open, labels: {team: ops}", "rules.r.labels.team: unknown name 'ops'; put text in"),
        ("when: open, by: prev.site", "rules.r.by: unknown name 'prev'"),
        ("changed: mode, for: 1m", "rules.r.for: `for` needs `when`"),
        ("when: open, expect: register", "rules.r.expect: `expect` needs `silent_for`"),
        ("when: open, silent_for: 1m", "cannot have both `silent_for` and `when`; use `where`"),
        ("silent_for: 1m, during: ofice", "unknown schedule 'ofice'; did you mean 'office'?"),
        ("silent_for: 1m, expect: fleet", "rules.r.expect: unknown lookup 'fleet'"),
        ("pattern: [{step: a, when: open}]", "rules.r.pattern: `pattern` needs `within`"),
        ("pattern: [{step: a, when: opn}], within: 1m", "rules.r.pattern.0.when: unknown name"),
        (MINUTE + ", compute: {x: temp}", "put it in an aggregate, such as last(temp)"),
        (MINUTE + ", compute: {x: mean(mode)}", "rules.r.compute.x: mean cannot work on `mode`"),
        (MINUTE + ", compute: {x: distinct(zone)}", "name one of its fields"),
        (MINUTE + ", compute: {x: percentile(temp)}", "write it like percentile(temp, 95)"),
        (MINUTE + ", compute: {x: 'percentile(temp, 101)'}", "give a number from 0 to 100"),
        (MINUTE + ", compute: {x: max(mean(temp))}", "one aggregate is inside another"),
        (MINUTE + ", compute: {x: avg(temp)}", "mean"),
        (MINUTE + ", compute: {x: stdev(temp)}", "did you mean 'stddev'?"),
        (MINUTE + ", compute: {end: count()}", "every row has a field 'end'"),
        (MINUTE + ", when: mean(temp) > 8", "go in a rule's `compute` or `track`"),
        ("when: mean(temp) > 8", "go in a rule's `compute` or `track`"),
    ],
)
def test_a_fault_names_its_place_and_the_way_out(settings, said):
    [fault] = faults(f"r: {{from: fridge, {settings}}}")
    assert said in fault


def test_every_fault_is_found_in_one_run_and_none_twice():
    found = faults(
        """
        a: {from: frige, when: temp > 8}
        b: {from: a, when: state == 'firing'}
        c: {from: fridge, when: tmp > 8, clear: tmp < 7}
        data_lost: {from: fridge, when: open}
        """
    )
    assert sorted(fault.partition(":")[0] for fault in found) == [
        "rules.a.from",
        "rules.c.clear",
        "rules.c.when",
        "rules.data_lost",
    ]


@pytest.mark.parametrize(
    "rules",
    ["a: {from: a, changed: key}", "{a: {from: b, changed: key}, b: {from: a, changed: key}}"],
)
def test_a_cycle_is_refused(rules):
    [fault] = faults(rules)
    assert "rules feed each other in a circle: a -> " in fault


def test_a_rule_may_have_its_feeds_name():
    assert compiled("door: {from: door, when: door.open}").feeds_used == {"door"}


@pytest.mark.parametrize(
    ("window", "said"),
    [
        ("{}", "give exactly one of"),
        ("{tumbling: 1m, sliding: 1m}", "give exactly one of"),
        ("{hopping: 5m}", "hopping and every go together"),
        ("{hopping: 1m, every: 5m}", "fall between the windows"),
        ("{hopping: 30d, every: 1s}", "over 10,000 windows would overlap"),
        ("{tumbling: 0s}", "cannot be zero"),
    ],
)
def test_a_bad_window_is_refused(window, said):
    with pytest.raises(ValidationError, match=said):
        compiled(f"r: {{from: fridge, window: {window}}}")


def test_warnings():
    ruleset = compiled(
        """
        a: {from: fridge, silent_for: 1m, forget_after: 1d}
        b: {from: fridge, within: 1m, pattern: [{step: s, when: open, times: [2, 5]}]}
        """
    )
    assert [fault.path[1] for fault in ruleset.warnings if fault.warning] == ["a", "b"]
