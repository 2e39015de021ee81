import asyncio

import pytest
from msgspec.structs import replace
from ruamel.yaml import YAML

from app.analysis.explain import serving
from app.analysis.explain.tracer import RuleTracer
from app.project import load_project
from models.config.loader import Role
from models.history import DEPLOYMENT, Deployment
from models.outputs import public, to_json
from models.readings import Expect
from models.stored_packs import PACK
from models.times import format_time, now_ms
from tests.history.depot import MARKUP, T0, at, beat, headwater, reading
from tests.support.topics import create_topic, produce, read_topic

# An alert of each kind of rule, what its summary must say, and an edit that breaks the rule.
ALERTS = [
    ("too_warm", "a", "had held for 2m", ("for: 2m", "for: 90s")),
    ("too_warm", MARKUP, "temp was 8.5, limit.max was 8.0", ("limit.max - 1", "limit.max - 5")),
    ("jump", "b", "prev.temp was 4.0", ("prev.temp > 3", "prev.temp > -1")),
    ("ordered", "b", "temp was 9.5", ("temp > 9,", "temp > 10,")),
    ("switched", "b", "from 'cool' to 'defrost'", ("changed: mode", "changed: gateway")),
    ("quiet", "c", "edge depot listened for 3m", ("3m, expect", "4m, expect")),
    ("dark", "g2", "its 2 devices", ("via: gateway", "via: id")),
    ("dark", "b", f"after {at(1320)}", ("3m, via", "2m, via")),
    ("tumbling", "a", "avg was 10.5", ("avg > 8", "avg > 11")),
    ("hopping", "a", "top was 10.5", ("every: 2m", "every: 1m")),
    ("sliding", "a", "low was 10.5", ("sliding: 2m", "sliding: 1m")),
    ("lately", "a", "avg was 10.5", ("last: 4", "last: 5")),
    ("visits", "a", "n was 2", ("session: 1m", "session: 10s")),
    ("thaw", "a", "cold, then warm x2", ("times: 2", "times: 1")),
    ("ajar", "a", "no reading with `not open`", ("within: 1m", "within: 2m")),
    ("warm_and_open", "a", "door.open was true", (" and door.open", "")),
    ("site_heat", "north", "n was 10", ("by: limit.site, window", "by: gateway, window")),
    ("rising", "a", "prev.avg was 4.0", ("prev.avg > 2", "prev.avg > 7")),
    ("site_alarm", "north", "state was 'firing'", ("by: labels.site", "by: key")),
]


def explain(depot, *arguments):
    [explanation] = depot.run("explain", *arguments).objects
    return explanation


def values(check):
    return {part["text"]: part["value"] for part in check["parts"]}


def test_an_alert_is_traced_to_its_conditions_readings_edge_and_weather(depot):
    alert = depot.alert("too_warm", "a")
    told = explain(depot, alert["id"][:8].upper())

    assert (told["type"], told["alert"], told["reproduced"]) == ("explanation", alert, True)
    assert told["resolved"]["time"] == at(1080)
    assert YAML(typ="safe").load(told["rule"]["definition"])["for"] == "2m"
    began, _, cleared = told["conditions"]
    assert (began["setting"], began["time"], began["value"]) == ("when", at(600), True)
    assert values(began) == {
        "temp > limit.max": True,
        "temp": 10.5,
        "limit.max": 8,
        "sky.hot": True,
    }
    assert (cleared["setting"], values(cleared)["limit.max - 1"]) == ("clear", 7)
    roles = [(each["role"], each["time"]) for each in told["readings"] if each["role"]]
    assert roles == [
        ("before", at(570)),
        ("began", at(600)),
        ("fired", at(720)),
        ("resolved", at(1080)),
    ]
    assert told["edges"] == ["depot"]
    assert [(e["name"], e["kind"], e["source"], e["value"]) for e in told["enrichment"]] == [
        ("limit", "lookup", "limits", {"max": 8, "site": "north"}),
        ("sky", "latest", "weather", {"site": "north", "hot": True}),
    ]
    stored = {
        (r.partition(), r.offset()): r.value()
        for r in read_topic(depot.kafka, f"{depot.name}.readings")
    }
    for each in told["readings"]:
        items = list(PACK.decode(stored[each["partition"], each["offset"]]))
        assert ("a", each["time"]) in {(getattr(i, "key", ""), format_time(i.time)) for i in items}


def test_a_match_shows_each_step_against_the_steps_before_it(depot):
    told = explain(depot, depot.alert("thaw", "a")["id"])
    assert [check["setting"] for check in told["conditions"]] == [
        "step cold",
        "not",
        "step warm",
        "step warm",
    ]
    assert values(told["conditions"][-1]) == {"temp": 10.5, "cold.temp + 4": 8, "cold.temp": 4}
    steps = [each["time"] for each in told["readings"] if (each["role"] or "").startswith("step")]
    assert steps == [told["alert"]["since"], at(600), at(630)]


def test_the_rule_is_shown_as_it_then_was(depot):
    edited = depot.edited("later.yaml", ("for: 2m", "for: 20m"), site_alarm=None, switched=None)
    [told] = headwater(edited, "explain", depot.alert("too_warm", "a")["id"]).objects
    assert "for: 2m" in told["rule"]["definition"]
    assert told["rule"]["edited_since"] and told["reproduced"]
    [removed] = headwater(edited, "explain", depot.alert("switched", "b")["id"]).objects
    assert removed["reproduced"]
    as_test = headwater(edited, "explain", told["alert"]["id"], "--as-test")
    assert "fails with this config's" in as_test.err


@pytest.mark.parametrize(("rule", "key", "cause", "fault"), ALERTS, ids=[a[0] for a in ALERTS])
def test_a_written_test_passes_and_fails_once_the_rule_is_broken(
    depot, tmp_path, rule, key, cause, fault
):
    alert, case = depot.alert(rule, key), tmp_path / "incident.test.yaml"
    assert cause in explain(depot, alert["id"])["summary"]

    depot.run("explain", alert["id"], "--as-test", "-o", case)

    [written] = YAML(typ="safe").load(case)["tests"]
    assert (rule, key, alert["message"]) in {
        (a["rule"], a["key"], a["message"]) for a in written["alerts"]
    }
    depot.run("test", case)
    headwater(depot.edited("broken.yaml", fault), "test", case, status=1)


@pytest.mark.parametrize(
    ("rule", "key", "second", "reason"),
    [
        ("too_warm", "b", 330, f"must hold for 2m, so it was not due until {at(420)}"),
        ("too_warm", "b", 420, "failing at `temp > limit.max` (temp was 4.0, limit.max was 8.0"),
        ("too_warm", "b", 420, f"last true at {at(330)}, but did not hold for 2m"),
        ("too_warm", "c", 1286, "came after a newer one, and so was late"),
        ("too_warm", "nobody", 420, "no reading with that key had come from fridge."),
        ("jump", "b", 910, f"`where` hid its reading of {at(900)}"),
        ("switched", "a", 600, "`mode` was still 'cool'"),
        ("quiet", "c", 720, f"3m of silence was not due until {at(780)}"),
        ("dark", "c", 900, "the alert is the gateway's"),
        ("tumbling", "a", 780, f"(avg was 4.0); the window to {at(900)} was still open"),
        ("lately", "a", 40, "a row needs 4 readings, and it had 2"),
        ("thaw", "a", 610, "had taken cold x1, warm x1, and was waiting for step warm"),
        ("thaw", "c", 300, "was false (temp was 4.0, cold.temp was 4.0)"),
        ("ajar", "a", 180, f"`not open` was true at {at(120)}"),
        ("warm_and_open", "a", 660, "failing at `door.open`"),
        ("site_heat", "south", 960, "n was 0"),
        ("site_alarm", "south", 960, "no reading with that key had come from too_warm."),
    ],
)
def test_it_says_why_a_rule_did_not_fire(depot, rule, key, second, reason):
    told = explain(depot, "--rule", rule, "--key", key, "--at", at(second))
    assert not told["fired"]
    assert reason in told["summary"]


def test_asked_why_not_of_an_open_alert_it_explains_that(depot):
    told = explain(depot, "--rule", "too_warm", "--key", "a", "--at", at(800))
    assert (told["fired"], told["alert"]) == (True, depot.alert("too_warm", "a"))


def test_a_missed_alert_becomes_a_test_of_what_happens_now(depot, tmp_path):
    case = tmp_path / "missed.test.yaml"
    arguments = "explain", "--rule", "too_warm", "--key", "b", "--at", at(420), "--as-test"
    case.write_text(depot.run(*arguments).out)
    depot.run("test", case)
    headwater(depot.edited("eager.yaml", ("for: 2m", "for: 30s")), "test", case, status=1)
    assert "exists already" in depot.run(*arguments, "-o", case, status=2).err


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["nothing"], "no alert whose id starts with 'nothing'"),
        ([], "give either an alert's id"),
        (["--rule", "too_warm"], "give either an alert's id"),
        (["--rule", "too_wram", "--key", "a"], "did you mean 'too_warm'"),
    ],
)
def test_a_wrong_question_is_refused(depot, arguments, problem):
    assert problem in depot.run("explain", *arguments, status=2).err


def test_an_ambiguous_id_is_refused(depot):
    firsts = [alert_id[0] for alert_id in {alert["id"] for alert in depot.alerts}]
    assert "several alerts" in depot.run("explain", max(firsts, key=firsts.count), status=2).err


def test_a_key_that_never_reported_is_explained_and_tested(stored, tmp_path):
    packs = [[Expect("known", T0, ["ghost", "other"]), beat(70, 70)]]
    config, alerts = stored({"silent_for": "1m", "expect": "known"}, packs)
    [told] = headwater(config, "explain", alerts[0].id).objects
    assert "known lists it, and it had not reported in 1m" in told["summary"]
    headwater(config, "explain", alerts[0].id, "--as-test", "-o", case := tmp_path / "t.yaml")
    headwater(config, "test", case)
    config.write_text(config.read_text().replace("1m", "2m"))
    headwater(config, "test", case, status=1)


def test_a_built_in_alert_is_explained_but_makes_no_test(stored, kafka, name):
    config, [alert] = stored({"when": "n > 0"}, [[reading(0, 1)]])
    produce(kafka, f"{name}.alerts", [to_json(replace(alert, id="edge1", rule="edge_silent"))])
    [told] = headwater(config, "explain", "edge1").objects
    assert "edge_silent is built in: Kafka had nothing from this edge" in told["summary"]
    assert "cannot raise" in headwater(config, "explain", "edge1", "--as-test", status=2).err


def test_silence_that_nobody_listened_to_is_told_apart(stored):
    packs = [[reading(0, 1), beat(20, 20), beat(600, 0), reading(601, 1)]]
    config, _ = stored({"silent_for": "1m"}, packs)
    [told] = headwater(config, "explain", "--rule", "r", "--key", "a", "--at", at(300)).objects
    assert "had listened for only 20s of the 1m" in told["summary"]


def test_a_backlog_is_judged_by_the_rule_that_ran_when_it_arrived(stored, kafka, name):
    config, _ = stored({"when": "n > 9"}, [[reading(0, 5)]])
    versions = [(T0 - 1000, "n > 1"), (now_ms() - 600_000, "n > 7")]
    create_topic(kafka, f"{name}.configs", 1)
    for since, when in versions:
        deployment = Deployment(since, when, {"r": {"from": "f", "when": when}}, {}, {})
        produce(kafka, f"{name}.configs", [(when, DEPLOYMENT.encode(deployment))])
    [told] = headwater(config, "explain", "--rule", "r", "--key", "a", "--at", at(1)).objects
    assert "`n > 7` was false" in told["summary"]


async def test_in_a_worker_it_gives_way_to_other_work_and_keeps_to_its_budget(stored, monkeypatch):
    packs = [[reading(second, 0, f"k{n}") for n in range(50)] for second in range(200)]
    config, [alert] = stored({"when": "n > 9"}, [*packs, [reading(200, 10)]])
    project = load_project(config, Role.CLIENT)
    history = [public(alert) | {"written": format_time(now_ms())}]
    order, read = [], RuleTracer.read

    def read_with_other_work_waiting(*arguments):
        order.append("pack")
        asyncio.get_running_loop().call_soon(order.append, "other work")
        read(*arguments)

    monkeypatch.setattr(RuleTracer, "read", read_with_other_work_waiting)
    assert (await serving.Explainer(project).explain(history)).reproduced
    assert order == ["pack", "other work"] * 201

    monkeypatch.setattr(serving, "READING_S", 0)
    cut_short = await serving.Explainer(project).explain(history)
    assert not cut_short.reproduced
    assert "`headwater explain` has no such limit" in cut_short.notes[0]
