"""The built-in alerts of edges behind relays, from their route tasks to the health stage."""

import pytest

from agents.route.edge_problems import EdgeProblems
from app.dashboard.overview.conditions import of_edges
from models.config import Config
from models.losses import Loss
from models.problems import Problem, Reporter
from models.raw import EdgeHealth, Heartbeat, Hop, Shipment, SourceBeat
from models.status import EdgeStatus, SourceStatus
from rules.health import Health

NOW = 1_767_225_600_000
SHOPS = [f"shop-{number}" for number in range(3)]


class Fleet:
    """Shops behind `north`, which is behind `hq`, at the default times."""

    def __init__(self, shops=SHOPS):
        via = {"hq": [], "north": ["hq"]} | {it: ["north", "hq"] for it in shops}
        self.edges = {name: EdgeStatus(name, NOW, via=relays) for name, relays in via.items()}
        self.edges["north"].sources["in"] = SourceStatus(edges=len(shops), examples=(shops[0],))
        self.reporter, self.health, self.now = Reporter(), Health(60_000), NOW
        self.problems = EdgeProblems(Config(), self.reporter)

    def run(self, seconds, heard):
        """Gives the alerts that fired or resolved meanwhile."""
        for _ in range(seconds):
            self.now += 1000
            for number, name in enumerate(heard):
                if (self.now // 1000 + number) % 5 == 0:
                    self.edges[name].last_seen = self.now
                    self.problems.heard_from(name)
            self.problems.check_silence(self.edges, self.now, 10**9)
            for report in self.reporter.take():
                self.health.take(report, self.now)
            self.health.tick(self.now, 1000)
        self.alerts, self.health.alerts = self.health.alerts, []
        return [(alert.rule, alert.key, alert.state) for alert in self.alerts]

    def reads(self, edge, place):
        beat = Heartbeat(self.now, 5000, {"orders": SourceBeat(0, place=place)}, EdgeHealth())
        self.problems.take_heartbeat(self.edges[edge], self.edges[edge], beat)
        self.problems.take_shipment(Shipment(edge, 1, 0, [], 0, True, {}, {}), self.edges[edge])


@pytest.mark.parametrize(("down", "heard"), [("north", ["hq"]), ("hq", [])])
def test_a_relay_that_is_down_is_one_alert(down, heard):
    fleet = Fleet()
    assert fleet.run(13, list(fleet.edges)) == []
    assert fleet.run(600, heard) == [("edge_silent", down, "firing")]
    if down == "north":
        assert "that it relays for (3 edges, such as shop-0)" in fleet.alerts[0].message
    assert fleet.run(40, [*heard, down]) == [("edge_silent", down, "resolved")]
    assert fleet.run(600, list(fleet.edges)) == []


def test_an_edge_that_died_meanwhile_is_told_of_once_its_relay_is_back():
    fleet = Fleet()
    fleet.run(600, ["hq"])
    assert fleet.run(90, ["hq", "north", *SHOPS[1:]]) == [
        ("edge_silent", "north", "resolved"),
        ("edge_silent", "shop-0", "firing"),
    ]


def test_status_warns_of_an_overdue_relay_and_not_of_its_edges():
    edges = list(Fleet().edges.values())
    (warning,) = of_edges(edges, {"hq"}, {})
    assert (warning.name, "that it relays for (3)" in str(warning)) == ("north", True)
    assert [it.name for it in of_edges(edges, {"hq", "north"}, {})] == SHOPS


def test_an_edge_that_dies_alone_is_told_of():
    assert Fleet().run(140, ["hq", "north", *SHOPS[1:]]) == [("edge_silent", "shop-0", "firing")]


def test_relays_last_heard_through_each_other_do_not_excuse_each_other():
    fleet = Fleet()
    fleet.edges["hq"].via = ["north"]
    assert "hq" in {key for _, key, _ in fleet.run(600, [])}


def test_many_edges_that_cannot_reach_a_running_relay_are_one_alert():
    fleet = Fleet(shops := [f"shop-{number}" for number in range(30)])
    assert fleet.run(600, ["hq", "north"]) == [("edge_silent", "north", "firing")]
    assert fleet.alerts[0].values["count"] == 30
    assert fleet.run(600, ["hq", "north", *shops[1:]]) == [
        ("edge_silent", "north", "resolved"),
        ("edge_silent", "shop-0", "firing"),
    ]


def test_two_edges_behind_relays_that_read_one_source_are_in_conflict():
    fleet = Fleet()
    fleet.reads("shop-0", "here")
    fleet.reads("shop-1", "elsewhere")
    assert fleet.run(90, list(fleet.edges)) == []
    fleet.reads("shop-2", "here")
    assert fleet.run(90, list(fleet.edges)) == [("edge_conflict", "orders", "firing")]
    assert fleet.alerts[0].values["examples"] == ["shop-0", "shop-2"]
    fleet.reads("shop-2", None)
    assert fleet.run(2, list(fleet.edges)) == [("edge_conflict", "orders", "resolved")]


def test_a_relay_that_loses_its_spool_is_one_alert():
    fleet = Fleet()
    for shop in SHOPS:
        fleet.edges[shop].tags = {"site": shop}
        fleet.problems.lost(Loss(shop, 0, 5, 0, True, "north"), fleet.edges[shop], NOW)
        told = fleet.run(1, list(fleet.edges))
        assert told == [("data_lost", "north", "firing")] * (shop == SHOPS[0])
    (alert,) = fleet.health.open_alerts()
    assert alert.labels == {"edge": "north"}
    assert "(15 messages, such as shop-0, shop-1, shop-2)" in alert.message


def test_a_problem_that_only_a_later_release_knows_stops_no_other_alert():
    fleet, novel = Fleet(), Problem(rule="too_hot", key="shop-0", what="hot", remedy="cool it")
    beat = Heartbeat(NOW, 5000, {}, EdgeHealth(), [novel], [novel])
    fleet.problems.take_heartbeat(fleet.edges["shop-0"], fleet.edges["shop-0"], beat)
    assert fleet.run(90, list(fleet.edges)) == [("dead_letters", "shop-0", "firing")]
    assert "hot; cool it, and upgrade the workers" in fleet.alerts[0].message


def test_two_edges_with_one_id_are_each_placed():
    fleet, ways = Fleet(), [Hop("north", 0, peer="10.0.0.7"), Hop("south", 0, peer="10.9.0.2")]
    status = fleet.edges["shop-0"]
    for second in range(70):
        status.last_seen = NOW + second * 1000
        shipment = Shipment("shop-0", 1 + second % 2, 0, [], 0, True, {}, {})
        shipment.via = [ways[second % 2]]
        fleet.problems.take_shipment(shipment, status)
    assert fleet.run(1, list(fleet.edges)) == [("edge_conflict", "shop-0", "firing")]
    assert fleet.alerts[0].values["examples"] == [
        "one at 10.0.0.7 behind the relay north",
        "one at 10.9.0.2 behind the relay south",
    ]
