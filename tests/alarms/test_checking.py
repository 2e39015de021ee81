"""What `check` refuses of a sink on an edge, and whose variables each process needs."""

import pytest

from app.analysis.checking import faults_in
from app.edge.alarms.setup import local_alarms
from app.project import load_worker_project
from models.config.loader import Role, load_config
from models.config.local import local_config, sinks_on
from models.faults import ConfigError
from tests.alarms.rig import DOORS, merged
from tests.support.processes import write_yaml

NOTIFY = {"type": "notify", "url": "json://127.0.0.1:1"}
SILENCE = {"when": None, "for": None, "silent_for": "1m"}
ALL = {"all": {"url": "http://127.0.0.1:1/all.csv", "key": "id"}}
ELSEWHERE = {
    "sources": {"s": {"edges": "shop"}, "t": {"type": "tcp", "listen": 2, "edges": "roof"}},
    "feeds": {"air": {"from": "t", "key": "id", "fields": {"id": "str"}}},
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("URL", "http://127.0.0.1:1")
    return lambda edits: write_yaml(tmp_path / "headwater.yaml", merged(DOORS, edits))


def enriched(**step):
    return {"feeds": {"door": {"enrich": {"more": step}}}}


def sink(**settings):
    return {"sinks": {"buzzer": settings}}


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        (sink(type="sql", url="sqlite:///x.db"), "only mqtt, http and notify"),
        (sink(**{"from": "alerts"}, where="rule == 'edge_silent'"), "the workers raise"),
        (sink(**{"from": "alerts"}, where="rule == 'ajr'"), "no rule is named"),
        (sink(start="earliest"), "keeps no history"),
        (sink(run_on=None, expire_after="1m"), "however late"),
        (sink(**NOTIFY, after="1m"), "acknowledgement"),
        (sink(**NOTIFY, repeat="1m"), "acknowledgement"),
        (sink(**{"from": ["ajar", "system"]}), "the workers make the feed 'system'"),
        ({"sources": {"s": {"type": "kafka", "topic": "t", "listen": None}}}, "a Kafka topic"),
        (
            {"sources": {"s": {"type": "mqtt", "url": "mqtt://b", "topics": "$share/g/t",
                               "listen": None}}},
            "edges divide",
        ),
        ({"lookups": ALL, "rules": {"ajar": SILENCE | {"expect": "all"}}}, "all the keys of 'all'"),
        (
            enriched(http="http://w/{id}", fields={"x": "int"}),
            "waits for a web service",
        ),
        (merged(ELSEWHERE, {"rules": {"ajar": {"from": ["door", "air"]}}}), "no one edge has all"),
        (
            merged(ELSEWHERE, enriched(latest="air", by="id")),
            "of other edges",
        ),
    ],
)  # fmt: skip
def test_what_cannot_run_on_an_edge_is_refused_with_its_cause(write, edits, words):
    [fault] = (each for each in faults_in(write(edits), Role.ALL) if not each.warning)
    assert words in fault.problem and fault.remedy and fault.line
    with pytest.raises(ConfigError, match=words):
        load_worker_project(write(edits))


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        (sink(**{"from": "alerts"}), "no built-in ones"),
        ({"rules": {"ajar": {"by": "n"}}}, "by its own devices alone"),
        (sink(**NOTIFY) | {"inhibit": [{"while": "edge_silent", "hold": "ajar"}]}, "`inhibit`"),
    ],
)
def test_what_means_less_on_an_edge_is_warned_of(write, edits, words):
    [fault] = faults_in(write(edits), Role.ALL)
    assert fault.warning and words in fault.problem


def test_each_process_needs_only_the_secrets_of_its_own_sinks(write, monkeypatch):
    file = write({"sinks": {"hook": {"type": "http", "from": "alerts", "url": "${HOOK}"}}})
    assert faults_in(file, Role.EDGE) == []
    monkeypatch.setenv("HOOK", "http://127.0.0.1:1")
    with_secret = load_worker_project(file)
    monkeypatch.delenv("URL")
    project = load_worker_project(file)
    assert ([*project.config.sinks], [*project.config.worker_sinks]) == (
        ["buzzer", "hook"],
        ["hook"],
    )
    assert project.loaded.fingerprint == with_secret.loaded.fingerprint
    [fault] = faults_in(file, Role.EDGE)
    assert fault.problem == "the environment variable URL is not set"
    local_alarms(load_config(write({"sources": {"s": {"edges": "another"}}}), Role.EDGE))


def test_an_edge_runs_only_the_parts_that_its_own_sinks_need(write):
    more = {"lookups": ALL, "rules": {"other": {"from": "door", "when": "n > 1"}}}
    config = load_config(write(merged(ELSEWHERE, more)), Role.EDGE).config
    assert (sinks_on(config, "shop"), sinks_on(config, "roof")) == (["buzzer"], [])
    local = local_config(config, ["buzzer"])
    assert [*local.sources, *local.lookups, *local.feeds, *local.rules] == ["s", "door", "ajar"]


@pytest.mark.parametrize(
    ("where", "rules"),
    [
        ("rule == 'ajar' and severity == 'critical'", ["ajar"]),
        ("rule in ['other'] or rule == 'ajar'", ["ajar", "other"]),
        ("rule == 'ajar' or key == 'a'", ["ajar", "other", "third"]),
        ("rule != 'ajar'", ["ajar", "other", "third"]),
    ],
)
def test_a_sink_of_all_alerts_needs_only_the_rules_that_its_where_names(write, where, rules):
    more = {"rules": {name: {"from": "door", "when": "n > 1"} for name in ("other", "third")}}
    config = load_config(write(more | sink(**{"from": "alerts"}, where=where)), Role.EDGE).config
    assert [*local_config(config, ["buzzer"]).rules] == rules


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        (sink(**{"from": "ajr"}), "did you mean 'ajar'"),
        ({"rules": {"ajar": {"from": "dor"}}}, "did you mean 'door'"),
        ({"feeds": {"door": {"from": "z"}}}, "neither a source nor a feed"),
        ({"rules": {"ajar": {"for": "${AFTER}"}}}, "AFTER is not set"),
    ],
)
def test_an_edge_refuses_a_slip_that_would_silence_its_sink(write, edits, words):
    with pytest.raises(ConfigError, match=words):
        local_alarms(load_config(write(edits), Role.EDGE))
