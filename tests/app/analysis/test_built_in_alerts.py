"""What the engine cannot judge shows in `eval`, `test` and `backtest`."""

import pytest

T0 = 1_767_225_600
CONFIG = """
    sources:
      gw: {type: mqtt, url: "mqtt://127.0.0.1:1", topics: ["#"]}
    lookups:
      limits: {file: limits.csv, key: id, fields: {max: float, site: str}}
    feeds:
      fridge:
        from: gw
        match: "shops/{shop}/{id}"
        key: id
        time: ts
        fields: {id: str, shop: int, temp: float}
        enrich: {limit: {lookup: limits, by: id}}
        set: {over: temp - limit.max}
    rules:
      warm: {from: fridge, %s}
"""


@pytest.fixture
def project(write, monkeypatch):
    monkeypatch.setenv("HEADWATER_CONFIG", "headwater.yaml")

    def project(rule="when: temp > limit.max", **devices):
        write("limits.csv", "id,max,site\na,8,north\n")
        write("headwater.yaml", CONFIG % rule)
        minutes = range(T0, T0 + 900, 60)
        write("in.jsonl", [{"id": k, "ts": t} | d for k, d in devices.items() for t in minutes])

    return project


def told(result):
    return [(o["rule"], o["key"], o["time"][11:16]) for o in result.objects if o["type"] == "alert"]


@pytest.mark.parametrize(
    "rule",
    [
        "when: temp > limit.max",
        "when: over > 0",
        "where: temp > limit.max, changed: temp",
        "by: limit.site, when: temp > 8",
        "window: {last: 1}, compute: {t: max(temp)}, when: t > limit.max",
        "pattern: [{step: hot, when: over > 0}], within: 1m",
    ],
)
def test_s4_eval_says_that_a_lookup_lacks_some_keys(project, headwater, rule):
    project(rule, a={"temp": 4}, b={"temp": 25}, c={"temp": 25})
    result = headwater("eval fridge=in.jsonl")
    assert told(result) == [("rule_blind", "warm", "00:10")]
    assert "the lookup limits lacks (2 keys, such as b, c)" in result.stdout


def test_a_mixed_feed_raises_nothing_in_whatever_order_its_devices_come(project, headwater):
    project(door={}, a={"temp": 4})
    assert told(headwater("eval fridge=in.jsonl")) == []


def test_s4_eval_says_that_no_key_has_the_field(project, headwater):
    project(a={"temperature": 4})
    [alert] = headwater("eval fridge=in.jsonl").objects
    assert "`temp > limit.max` stays None, for every key" in alert["message"]


def test_a_backtest_shows_that_an_edit_makes_a_rule_blind(project, write, headwater):
    project("when: temp > 30", b={"temp": 25})
    write("new.yaml", "rules: {warm: {from: fridge, when: temp > limit.max}}")
    [diff] = headwater("backtest new.yaml fridge=in.jsonl --html report.html").objects
    assert (diff["change"], diff["alert"]["rule"]) == ("gained", "rule_blind")


def test_a_test_compares_built_in_alerts_only_if_it_names_them(project, write, headwater):
    project()
    given = "input: [{feed: fridge, every: 5m, times: 3, data: {id: b, temp: 9}}]"
    write(
        "headwater.test.yaml",
        f"""
        tests:
          - {{name: unnamed, {given}, alerts: []}}
          - {{name: expected, {given}, alerts: [{{rule: rule_blind, key: warm, time: 10m}}]}}
          - {{name: forbidden, {given}, rules: [warm, rule_blind], alerts: []}}
        """,
    )
    result = headwater("test --json")
    assert [each["passed"] for each in result.objects] == [True, True, False]


def with_topic(write, headwater, given):
    expected = "readings: [{key: a, data: {shop: 7, over: 1}}]"
    write("headwater.test.yaml", f"tests: [{{name: t, input: [{{{given}}}], {expected}}}]")
    return headwater("test")


def test_s28_match_captures_from_the_topic_of_a_tests_data(project, write, headwater):
    project()
    given = "feed: fridge, topic: shops/7/a, data: {temp: 9}"
    assert with_topic(write, headwater, given).exit_code == 0


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ("topic: shop/7/a, data: {temp: 9}", "write it like shops/{shop}/{id}"),
        ("topic: shops/7/a, data: {id: b}", "'id' comes from the topic"),
    ],
)
def test_s28_a_topic_that_would_do_nothing_is_refused(project, write, headwater, given, complaint):
    project()
    result = with_topic(write, headwater, f"feed: fridge, {given}")
    assert (result.exit_code, complaint in result.stderr) == (2, True)
