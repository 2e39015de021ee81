"""`latest` that names a window rule, in the commands that need no worker."""

import json
from random import Random

import pytest

from app.project import load_project
from models.config.loader import Role
from models.faults import ConfigError
from models.times import format_time, parse_time

T0 = 1_767_225_600
STEP = {"latest": "site_mean", "by": "site"}
FRIDGE = {
    "from": "net",
    "format": "csv",
    "key": "id",
    "time": "ts",
    "fields": {"id": "str", "site": "str", "temp": "float"},
}
MEAN = {
    "from": "fridge",
    "by": "site",
    "window": {"tumbling": "5m"},
    "compute": {"temp": "mean(temp)", "n": "count()", "last": "last(id)"},
}
ITSELF = {"fridge": FRIDGE | {"enrich": {"peers": STEP}}}
DERIVED = {"fridge": FRIDGE, "compared": {"from": "fridge", "enrich": {"peers": STEP}}}
UNLIKE = {"from": "fridge", "when": "temp > peers.temp + 3"}


@pytest.fixture
def config(write, tmp_path):
    def config(feeds, file="site.yaml", **rules):
        sources = {"net": {"type": "tcp", "listen": "127.0.0.1:1"}}
        rules = {"site_mean": MEAN} | rules
        write(file, json.dumps({"sources": sources, "feeds": feeds, "rules": rules}))
        return tmp_path / file

    return config


def csv(rows):
    return "ts,id,site,temp\n" + "".join(f"{T0 + s},{id},{id[0]},{temp}\n" for s, id, temp in rows)


def of_type(result, kind, **wanted):
    return [it for it in result.objects if it["type"] == kind and wanted.items() <= it.items()]


@pytest.mark.parametrize(("feeds", "feed"), [(ITSELF, "fridge"), (DERIVED, "compared")])
@pytest.mark.parametrize(
    "window",
    [
        {"tumbling": "1m"},
        {"hopping": "2m", "every": "30s"},
        {"sliding": "1m"},
        {"last": 3},
        {"session": "8s"},
    ],
    ids=lambda window: next(iter(window)),
)
def test_a_reading_finds_the_newest_row_in_its_last_revision_however_the_file_is_cut(
    config, write, headwater, monkeypatch, feeds, feed, window
):
    feeds = feeds | {feed: feeds[feed] | {"enrich": {"peers": STEP | {"max_age": "40s"}}}}
    config(feeds, site_mean=MEAN | {"window": window, "topic": "rows"})
    random, ids = Random(1), ["a1", "a2", "a3", "b1", "b2"]
    lag = {"a3": 200, "b2": 7}
    picked = ((s, random.choice(ids)) for s in range(0, 6000, 4) if not 900 < s < 1300)
    write("f.csv", csv((s - lag.get(id, 0), id, random.randrange(9)) for s, id in picked))
    result = headwater("eval -c site.yaml --readings fridge=f.csv")

    rows = {it["id"]: it for it in sorted(of_type(result, "window"), key=lambda it: it["revision"])}
    in_order = sorted(rows.values(), key=lambda it: it["start"])
    by_end = {(it["key"], parse_time(it["end"])): it for it in in_order}
    readings, found = of_type(result, "reading", feed=feed), 0
    for reading in readings:
        site, time = reading["data"]["site"], parse_time(reading["time"])
        row = next(filter(None, (by_end.get((site, time - s * 1000)) for s in range(41))), None)
        expected = row and {"start": row["start"], "end": row["end"]} | row["values"]
        assert reading["data"]["peers"] == expected
        assert ("missing:peers" in reading["flags"]) == (row is None)
        found += row is not None
    assert len(readings) > found > len(readings) / 3
    assert "sliding" in window or "last" in window or any(it["revision"] for it in rows.values())

    monkeypatch.setattr("feeds.delivery.batch.MAX_ROUTED", 100)
    assert headwater("eval -c site.yaml --readings fridge=f.csv").objects == result.objects


def test_the_step_has_the_rows_types_through_two_rounds(config):
    spread = MEAN | {"compute": {"most": "max(above)", "since": "min(peers.start)"}}
    steps = {"peers": STEP, "wide": {"latest": "spread", "by": "site", "select": ["most", "since"]}}
    feeds = {"fridge": FRIDGE | {"enrich": steps, "set": {"above": "temp - peers.temp"}}}
    project = load_project(config(feeds, spread=spread), Role.OFFLINE)
    shape = project.feeds.shapes["fridge"]
    row = {"start": "time", "end": "time", "temp": "float", "n": "int", "last": "str"}
    assert (shape["peers"], shape["above"]) == (row, "float")
    assert shape["wide"] == {"most": "float", "since": "time"}
    assert project.rounds == [{"site_mean"}, {"spread"}]


def test_a_rule_that_rests_on_one_step_gives_its_rows_to_another(config, write, headwater):
    spread = MEAN | {"compute": {"most": "max(temp - peers.temp)"}}
    steps = {"peers": STEP, "wide": {"latest": "spread", "by": "site"}}
    config({"fridge": FRIDGE | {"enrich": steps}}, spread=spread)
    write("f.csv", csv([(0, "a1", 2), (300, "a1", 9), (600, "a1", 1)]))
    last = headwater("decode -c site.yaml fridge f.csv").objects[-1]["data"]
    assert (last["peers"]["temp"], last["wide"]["most"]) == (9, 7)


def with_step(**more):
    return {"fridge": ITSELF["fridge"] | more}


ABOVE = {"above": "temp - peers.temp"}
FEEDBACK = {
    "compute": (ITSELF, {"compute": {"temp": "mean(temp - peers.temp)"}}),
    "the feed's name": (ITSELF, {"compute": {"temp": "mean(fridge.peers.temp)"}}),
    "prev": (ITSELF, {"compute": {"temp": "mean(prev.peers.temp)"}}),
    "set": (with_step(set=ABOVE), {"compute": {"temp": "mean(above)"}}),
    "the rule's where": (ITSELF, {"where": "temp < peers.temp + 5"}),
    "by": (ITSELF, {"by": "peers.last"}),
    "the feed's where": (with_step(where="coalesce(peers.n, 0) < 9"), {}),
    "the feed's key": (with_step(key="coalesce(peers.last, id)"), {}),
    "a derived feed": (DERIVED, {"from": "compared", "where": "peers.n > 0"}),
    "another rule": (ITSELF, {"from": "unlike", "by": "key", "compute": {"temp": "count()"}}),
}


@pytest.mark.parametrize(("feeds", "edit"), FEEDBACK.values(), ids=FEEDBACK)
def test_rows_that_rest_on_their_own_step_are_refused(config, feeds, edit):
    others = {"unlike": UNLIKE} if edit.get("from") == "unlike" else {}
    with pytest.raises(ConfigError, match="rows of 'site_mean' rest on this step") as refused:
        load_project(config(feeds, site_mean=MEAN | edit, **others), Role.OFFLINE)
    [fault] = refused.value.faults
    assert fault.path[2:] == ("enrich", "peers", "latest") and "second rule" in fault.remedy


HARMLESS = {
    "when": (ITSELF, {"when": "temp > peers.temp + 1", "message": "from {peers.temp}"}),
    "a field that it does not read": (with_step(set=ABOVE), {}),
    "a derived feed's other fields": (DERIVED, {"from": "compared"}),
    "a field that is set again": (
        with_step(set=ABOVE) | {"more": {"from": "fridge", "set": {"above": "temp"}}},
        {"from": "more", "compute": {"temp": "mean(above)"}},
    ),
    "feeds that merge": (
        with_step(set={"x": "peers.temp"})
        | {"b": FRIDGE | {"set": {"x": "temp"}}, "both": {"from": ["fridge", "b"]}},
        {"from": "both"},
    ),
}


@pytest.mark.parametrize(("feeds", "edit"), HARMLESS.values(), ids=HARMLESS)
def test_a_circle_of_names_alone_is_no_feedback(config, feeds, edit):
    project = load_project(config(feeds, site_mean=MEAN | edit), Role.OFFLINE)
    assert (project.rounds, project.feeds.warnings) == ([{"site_mean"}], [])


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"enrich": {"peers": STEP | {"latest": "warm"}}}, "the rule 'warm' makes no rows"),
        ({"enrich": {"peers": STEP | {"latest": "site_men"}}}, "did you mean 'site_mean'?"),
        ({"enrich": {"peers": STEP | {"select": ["tmp"]}}}, "the rule 'site_mean' has no field"),
        ({"enrich": {"peers": {"nearest": "site_mean", "at": ["temp", "temp"]}}}, "is a rule"),
        ({"enrich": {"peers": STEP | {"by": "id"}}}, "write `by: site`"),
        ({"edge_filter": "temp > peers.temp"}, "an edge has no `latest`"),
        ({"set": {"x": "peers.last - 1"}}, "feeds.fridge.set.x"),
    ],
)
def test_check_says_what_is_wrong_with_a_step(config, headwater, edit, said):
    config(with_step(**edit), warm={"from": "fridge", "when": "temp > 8"})
    assert said in headwater("check -c site.yaml").stderr


@pytest.mark.parametrize(("feeds", "feed"), [(ITSELF, "fridge"), (DERIVED, "compared")])
def test_a_rule_test_finds_the_rows_of_its_own_input(config, write, headwater, feeds, feed):
    config(feeds, unlike=UNLIKE | {"from": feed})
    write(
        "site.test.yaml",
        f"""
        tests:
          - name: one of three
            rules: [unlike]
            input:
              - {{feed: {feed}, every: 1m, data: {{id: a, site: s}}, series: {{temp: 3x7 9x2}}}}
              - {{feed: fridge, every: 1m, times: 9, data: {{id: b, site: s, temp: 5}}}}
              - {{feed: fridge, every: 1m, times: 9, data: {{id: c, site: t, temp: 9}}}}
            alerts: [{{key: a, state: firing, time: 7m, values: {{peers: {{temp: 4}}}}}}]
        """,
    )
    result = headwater("test -c site.yaml --json")
    assert result.exit_code == 0, result.output


def test_a_backtest_sees_what_an_edit_of_the_rows_does_to_an_unchanged_rule(
    config, write, headwater
):
    config(ITSELF, unlike=UNLIKE)
    config(ITSELF, "new.yaml", unlike=UNLIKE, site_mean=MEAN | {"compute": {"temp": "min(temp)"}})
    write("f.csv", csv([(0, "a1", 1), (0, "a2", 7), (300, "a2", 7)]))
    result = headwater("backtest -c site.yaml new.yaml fridge=f.csv")
    assert "unlike (unchanged): 0 current, 1 new" in result.stderr
    assert format_time((T0 + 300) * 1000) in result.stdout
