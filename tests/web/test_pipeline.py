from pathlib import Path

import msgspec
import pytest

from app.dashboard.views.fleet import Fleet
from app.project import load_project
from models.config.loader import Role
from tests.support.processes import write_yaml

# Loading a plugin would make a Faust app in this process.
EXAMPLES = [
    file
    for file in (Path(__file__).parents[2] / "config").glob("*.yaml")
    if ".test" not in file.name and "plugins:" not in file.read_text()
]
CONFIG = {
    "sources": {"in": {"type": "mqtt", "url": "mqtt://u:hunter2@127.0.0.1", "topics": "#"}},
    "feeds": {
        "probe": {"from": "in", "key": "id", "fields": {"id": "str", "temp": "float"}},
        "door": {"from": "in", "key": "id", "fields": {"id": "str", "open": "bool"}},
    },
}


def described(tmp_path, rule):
    file = write_yaml(tmp_path / "c.yaml", CONFIG | {"rules": {"r": {"from": "probe"} | rule}})
    return Fleet(load_project(file, Role.WORKER)).pipeline


@pytest.mark.parametrize(
    ("rule", "panels"),
    [
        ({"when": "not 2 < temp < 8"}, {"temp": ["2", "8"]}),
        ({"when": "8 < temp and id == 'a'"}, {"temp": ["8"]}),
        ({"when": "temp > prev.temp + 2"}, {"temp": ["prev.temp + 2"]}),
        ({"when": "id == 'a'"}, {"when": []}),
        (
            {"when": "temp > 8", "severity": {"warning": True, "critical": "temp > 12"}},
            {"temp": ["8", "12"]},
        ),
        ({"silent_for": "1m"}, {"temp": []}),
        (
            {"from": ["probe", "door"], "when": "probe.temp > 8 and not door.open"},
            {"probe.temp": ["8"], "door.open": []},
        ),
        (
            {"window": {"tumbling": "1m"}, "compute": {"m": "sum(temp)"}, "when": "m > 8"},
            {"m": ["8"]},
        ),
        ({"window": {"last": 3}, "compute": {"m": "mean(temp)"}, "when": "m > 8"}, {"m": ["8"]}),
        ({"window": {"last": 3}, "compute": {"m": "sum(temp)"}, "when": "m > 8"}, {"m": ["8"]}),
    ],
)
def test_a_rule_is_charted_by_what_it_compares(tmp_path, rule, panels):
    (found,) = described(tmp_path, rule).rules
    assert {panel.value: panel.limits for panel in found.charts} == panels


def test_a_derived_feed_names_the_time_field_of_its_parent(tmp_path):
    feeds = {"truck": {"from": "in", "format": "trucking.truck"}, "copy": {"from": "truck"}}
    file = write_yaml(tmp_path / "c.yaml", CONFIG | {"feeds": feeds})
    times = {feed.name: feed.time for feed in Fleet(load_project(file, Role.WORKER)).pipeline.feeds}
    assert times["copy"] == times["truck"] == "eventTime"


def test_no_secret_is_described(tmp_path, monkeypatch):
    monkeypatch.setenv("CODE", "hunter2")
    shown = msgspec.json.encode(described(tmp_path, {"when": "id == '${CODE}'"}))
    assert b"${CODE}" in shown
    assert b"hunter2" not in shown


@pytest.mark.parametrize("example", sorted(EXAMPLES), ids=lambda file: file.stem)
def test_an_example_can_be_described(example):
    project = load_project(example, Role.OFFLINE)
    shown = msgspec.json.decode(msgspec.json.encode(Fleet(project).pipeline))
    assert [rule["name"] for rule in shown["rules"]] == list(project.config.rules)


def test_the_demos_reckless_is_charted_by_the_limit_that_its_match_sets():
    [example] = (file for file in EXAMPLES if file.stem == "trucking")
    rules = {rule.name: rule for rule in Fleet(load_project(example, Role.OFFLINE)).pipeline.rules}
    speed = rules["reckless"].charts[0]
    assert (speed.value, speed.limits, speed.clear_limits) == (
        "speed",
        ["drift.speed + 10", "40"],
        ["40"],
    )


def test_a_limit_that_only_chooses_a_severity_is_charted_as_that(tmp_path):
    severity = {"warning": "temp > 8", "critical": "temp > 12"}
    [rule] = described(tmp_path, {"when": "temp > 8", "severity": severity}).rules
    assert (rule.charts[0].limits, rule.charts[0].severities) == (["8", "12"], {"12": "critical"})
