"""The dashboard's charts and explanations, held to what a real worker decided."""

import msgspec
import pytest

from app.analysis.explain import inquiry
from app.dashboard.api import rule_routes
from app.dashboard.charts.view import ChartQuery
from app.dashboard.store.errors import BadRequest, NotFound
from app.dashboard.views.fleet import Fleet
from app.project import load_project
from models.config.loader import Role
from models.times import now_ms, parse_time
from tests.history.depot import at
from tests.history.test_explain import ALERTS, explain, values

OF_OTHER_KEYS = ("dark", "site_alarm")


@pytest.fixture
async def fleet_of():
    made = []

    def make(config):
        made.append(Fleet(load_project(config, Role.WORKER)))
        return made[-1]

    yield make
    for fleet in made:
        await fleet.close()


@pytest.fixture
def scans(monkeypatch):
    """The rules for which an explanation has scanned Kafka."""
    scanned, gather = [], inquiry.gather

    def noting(tracer, *arguments):
        scanned.append(tracer.plan.name)
        return gather(tracer, *arguments)

    monkeypatch.setattr(inquiry, "gather", noting)
    return scanned


@pytest.fixture(scope="module")
def told(depot):
    """What the command tells of an alert of each kind of rule."""
    return {(rule, key): explain(depot, depot.alert(rule, key)["id"]) for rule, key, *_ in ALERTS}


async def chart(fleet, rule, key, **query):
    found = await rule_routes.chart(fleet, rule, key, ChartQuery(**query), now_ms())
    shown = msgspec.to_builtins(found)
    return shown | {"at": {item["time"]: item["values"] for item in shown["items"]}}


def limits(found):
    return {panel["value"]: panel["limits"] for panel in found["panels"]}


async def test_a_chart_has_the_very_values_that_decided(depot, told, fleet_of):
    fleet, compared = fleet_of(depot.config), set()
    for (rule, key), explanation in told.items():
        found = await chart(fleet, rule, key, alert=explanation["alert"]["id"])
        for check in explanation["conditions"]:
            for text, value in values(check).items():
                if text in (sample := found["at"].get(check["time"], {})):
                    assert sample[text] == value, (rule, text)
                    compared.add((rule, text))
    assert compared >= {
        *(("too_warm", text) for text in ("temp", "limit.max", "limit.max - 1")),
        *(("jump", "temp - prev.temp"), ("tumbling", "avg"), ("hopping", "top")),
        *(("sliding", "low"), ("lately", "avg"), ("visits", "n"), ("site_heat", "n")),
        *(("thaw", "cold.temp + 4"), ("rising", "avg - prev.avg")),
        *(("warm_and_open", "fridge.temp"), ("warm_and_open", "door.open")),
    }


async def test_a_steps_limit_is_drawn_only_while_its_match_ran(depot, fleet_of):
    fleet = fleet_of(depot.config)
    alert = depot.alert("thaw", "a")
    found = await chart(fleet, "thaw", "a", alert=alert["id"])
    assert limits(found) == {"temp": ["5", "cold.temp + 4"]}
    drawn = {time: it["cold.temp + 4"] for time, it in found["at"].items() if it["cold.temp + 4"]}
    assert set(drawn.values()) == {8} and alert["since"] < min(drawn) < max(drawn) == alert["time"]
    assert limits(await chart(fleet, "thaw", "a")) == {"temp": ["5"]}


async def test_a_period_begins_with_what_the_rule_remembered(depot, fleet_of):
    fleet = fleet_of(depot.config)
    for rule in ("jump", "sliding", "lately", "rising", "warm_and_open"):
        whole, part = await chart(fleet, rule, "a"), await chart(fleet, rule, "a", from_=at(600))
        assert part["items"] == [it for it in whole["items"] if it["time"] >= at(600)] != []


async def test_a_resolved_silence_is_a_gap(depot, fleet_of):
    found = await chart(fleet_of(depot.config), "quiet", "c", alert=depot.alert("quiet", "c")["id"])
    assert found["gaps"] == [{"from": at(600), "to": at(1200)}]


async def test_an_old_alert_is_drawn_by_its_rule_of_then(depot, fleet_of):
    fleet = fleet_of(depot.edited("edited.yaml", ("temp > 9,", "temp > 10,"), lately=None))
    found = await chart(fleet, "ordered", "b", alert=depot.alert("ordered", "b")["id"])
    assert (limits(found), found["rule"]["edited_since"]) == ({"temp": ["9"]}, True)
    found = await chart(fleet, "lately", "a", alert=depot.alert("lately", "a")["id"])
    assert limits(found) == {"avg": ["9"]} and found["items"]

    listed = {it.name: it for it in (await rule_routes.rules(fleet, now_ms())).items}
    assert (listed["ordered"].running, listed["thaw"].running) == (False, True)
    with pytest.raises(NotFound, match="thaw"):
        await chart(fleet, "thow", "a")
    with pytest.raises(BadRequest):
        await chart(fleet, "thaw", "b", alert=depot.alert("thaw", "a")["id"])


async def test_rules_are_listed_with_how_often_they_fire(depot, fleet_of):
    found = await rule_routes.one_rule(fleet_of(depot.config), "too_warm", now_ms())
    fired = [it for it in depot.alerts if (it["rule"], it["state"]) == ("too_warm", "firing")]
    assert found.fired == {"hour": 0, "day": len(fired), "week": len(fired)}
    assert (found.open, found.last_fired) == (0, max(it["time"] for it in fired))
    assert found.deployed and "for: 2m" in found.definition


async def test_explanations_come_from_the_index(depot, told, fleet_of, scans):
    fleet = fleet_of(depot.config)
    for explanation in told.values():
        history = (await fleet.alerts.one(explanation["alert"]["id"], now_ms()))["history"]
        found = msgspec.json.decode(msgspec.json.encode(await fleet.explainer.explain(history)))
        assert found == explanation
    assert set(scans) == set(OF_OTHER_KEYS)
    assert told["sliding", "a"]["fields"] == ["temp"]
    assert told["too_warm", "a"]["fields"] == ["temp", "limit.max", "limit.site", "sky.hot"]


QUESTIONS = [
    *(("too_warm", "a", second) for second in (300, 650, 800, 1700)),
    *(("quiet", "c", second) for second in (700, 900)),
    *(("tumbling", "a", 700), ("sliding", "b", 1700), ("ordered", "b", 310), ("thaw", "a", 605)),
    *(("ajar", "a", 110), ("switched", "a", 500), ("too_warm", "nobody", 500)),
]


@pytest.fixture(scope="module")
def answers(depot):
    return [explain(depot, "--rule", r, "--key", k, "--at", at(s)) for r, k, s in QUESTIONS]


async def test_why_not_comes_from_the_index(depot, answers, fleet_of, scans):
    fleet = fleet_of(depot.config)
    for (rule, key, second), answer in zip(QUESTIONS, answers, strict=True):
        found = await fleet.explainer.why_not(rule, key, parse_time(at(second)))
        assert (found.summary, found.fired) == (answer["summary"], answer["fired"])
    assert scans == []
