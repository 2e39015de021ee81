import json
from html.parser import HTMLParser

import pytest

from app.analysis.backtest.pairing import STILL_OPEN, ReplayedIncident, pairs
from tests.history.depot import MARKUP, at, beat, headwater, reading

FILES_CONFIG = """
sources: {fridges: {type: tcp, listen: "127.0.0.1:1"}}
feeds: {fridge: {from: fridges, key: id, time: ts, fields: {id: str, temp: float}}}
rules:
  warm: {from: fridge, when: temp > 8}
  quiet: {from: fridge, silent_for: 1h}
"""


def changes(result):
    assert {each["type"] for each in result.objects} <= {"diff"}
    return [
        (d["change"], d["alert"]["rule"], d["alert"]["key"], d["alert"]["time"])
        for d in result.objects
    ]


def test_unchanged_rules_report_no_change(depot):
    result = depot.run("backtest", depot.config, "--check")
    raised = [alert for alert in depot.alerts if alert["state"] != "resolved"]
    assert result.out == ""
    assert f"No change: the same {len(raised)} alerts" in result.err


def test_rules_that_are_edited_to_no_effect_report_no_change(depot):
    """Unlike unchanged ones, they are run twice and compared."""
    copy = depot.edited(
        "copy.yaml",
        *(
            (f"{rule}: {{from: fridge,", f"{rule}: {{severity: info, from: fridge,")
            for rule in ("quiet", "dark", "tumbling")
        ),
        ("  too_warm:\n", "  too_warm:\n    forget_after: 9d\n"),
        ("by: limit.site, window", "by: str(limit.site), window"),
    )
    summaries = depot.run("backtest", copy, "--check", "--summary").objects
    changed = {s["rule"]: s for s in summaries if s["status"] == "changed"}
    assert changed.keys() == {
        "quiet",
        "dark",
        "tumbling",
        "rising",
        "too_warm",
        "site_alarm",
        "site_heat",
    }
    assert all(s["current"] == s["new"] > 0 for s in changed.values())
    assert changed["quiet"]["reworded"] == changed["quiet"]["new"]


def test_alerts_are_gained_lost_and_moved(depot):
    new = depot.edited(
        "new.yaml", ("temp > limit.max and sky.hot\n    for: 2m", "temp > 9\n    for: 30s")
    )
    result = depot.run("backtest", new, "--rule", "too_warm", "--check", status=1)
    assert changes(result) == [
        ("gained", "too_warm", "b", at(330)),
        ("moved", "too_warm", "a", at(630)),
        ("lost", "too_warm", MARKUP, at(1020)),
    ]
    gained, moved, lost = result.objects
    assert (gained["until"], moved["moved_ms"]) == (at(360), -90_000)
    assert moved["was"] == depot.alert("too_warm", "a")
    assert lost["alert"] == depot.alert("too_warm", MARKUP)
    assert "too_warm (changed): 2 current, 2 new, 1 gained, 1 lost, 1 moved" in result.err
    assert "noisiest keys: a (1), b (0 -> 1)" in result.err


def test_a_new_rule_may_have_a_key_of_its_own(depot):
    hot = {"from": "fridge", "by": "gateway", "window": {"tumbling": "10m"}}
    hot |= {"compute": {"top": "max(temp)"}, "when": "top > 10"}
    assert changes(depot.run("backtest", depot.edited("keyed.yaml", ajar=None, hot=hot))) == [
        ("lost", "ajar", "a", at(760)),
        ("gained", "hot", "g1", at(1200)),
    ]


def test_a_rule_may_newly_expect_keys(stored, tmp_path):
    config, _ = stored({"silent_for": "1m"}, [[reading(0, 1, "other"), beat(70, 70)]])
    (tmp_path / "new.yaml").write_text("rules: {r: {from: f, silent_for: 1m, expect: known}}")
    result = headwater(config, "backtest", tmp_path / "new.yaml")
    assert changes(result) == [("gained", "r", "ghost", at(60))]


def test_a_change_of_feeds_is_tried_from_the_raw_messages_and_says_so(depot):
    new = depot.edited("feeds.yaml", ("    enrich:\n", "    where: id != 'a'\n    enrich:\n"))
    result = depot.run("backtest", new, "--rule", "too_warm")
    assert "changes feeds.fridge, which stored readings cannot reflect" in result.err
    assert changes(result) == [("lost", "too_warm", "a", at(720))]


def test_the_report_stands_alone_and_keeps_a_device_s_text_as_text(depot, tmp_path):
    new = depot.edited("report.yaml", ("for: 2m", "for: 1m"))
    depot.run("backtest", new, "--html", tmp_path / "report.html")
    tags, texts = [], []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

        def handle_data(self, text):
            texts.append(text)

    Page().feed((tmp_path / "report.html").read_text())
    assert not {"img", "script", "link"} & {tag for tag, _ in tags}
    assert not any({"src", "href"} & attributes.keys() for _, attributes in tags)
    assert {MARKUP, "- for: 2m", "+ for: 1m", "1m earlier: a is at 10.5 C"} <= set(texts)
    assert any(a["class"] == "moved" and a["height"] == "1" for tag, a in tags if tag == "rect")


@pytest.fixture
def files(tmp_path):
    (tmp_path / "current.yaml").write_text(FILES_CONFIG)
    (tmp_path / "new.yaml").write_text("rules:\n  warm: {from: fridge, when: temp > 9}\n")
    readings = [{"id": "a", "temp": t, "ts": at(n)} for n, t in enumerate([9, 4, 9, 10, 4])]
    (tmp_path / "a.json").write_text("\n".join(map(json.dumps, readings)))
    return tmp_path


def test_files_need_no_server_and_the_new_config_may_hold_rules_alone(files):
    arguments = files / "current.yaml", "backtest", files / "new.yaml"
    expected = [("lost", "warm", "a", at(0)), ("moved", "warm", "a", at(3))]
    assert changes(headwater(*arguments, f"fridge={files}/a.json")) == expected
    piped = headwater(
        *arguments, "fridge=-", "--until", at(4000), input=(files / "a.json").read_text()
    )
    assert changes(piped) == [*expected, ("lost", "quiet", "a", at(3604))]


def test_unstamped_readings_get_the_same_time_under_both_configs(files):
    (files / "a.json").write_text('{"id": "a", "temp": 20}')
    result = headwater(
        files / "current.yaml", "backtest", files / "new.yaml", f"fridge={files}/a.json"
    )
    assert "No change: the same 1 alert " in result.err


def test_a_fault_in_the_new_config_is_named_with_its_line(files):
    (files / "new.yaml").write_text("rules:\n  warm: {from: fridge, when: tmep > 9}\n")
    result = headwater(files / "current.yaml", "backtest", files / "new.yaml", status=2)
    assert "new.yaml:2: rules.warm.when" in result.err


@pytest.mark.parametrize(
    ("current", "new", "expected"),
    [
        ([(0, 1, 5)], [(0, 1, 5)], ["same"]),
        ([(0, 1, 5)], [(0, 1, STILL_OPEN)], ["moved"]),
        ([(0, 1, 5)], [(5, 6, 9)], ["lost", "gained"]),
        ([(0, 1, 9)], [(0, 1, 3), (5, 6, 9)], ["moved", "gained"]),
        ([(0, 0, 0)], [(0, 0, 0), (0, 0, 0)], ["same", "gained"]),
        ([(0, 4, 4), (1, 4, 4)], [(1, 4, 4)], ["same", "lost"]),
    ],
)
def test_equal_incidents_pair_off_before_those_that_overlap(current, new, expected):
    incidents = sorted(
        ReplayedIncident("r", "k", *times, side, "", 0)
        for side, runs in enumerate((current, new))
        for times in runs
    )
    assert [pair.change for pair in pairs(incidents)] == expected
