"""The status light is never green while something is wrong."""

import pytest
from msgspec.structs import replace

from app.dashboard.overview.status import StatusInputs, status_of
from app.dashboard.overview.workers import Workers
from models.config import Config
from models.history import Part, Parts
from models.identities import Identities
from models.outputs import Alert
from models.raw import EdgeCounts
from models.status import (
    WORKER_STATUS,
    EdgeStatus,
    EpochLedger,
    Owing,
    SourceStatus,
    TaskStatus,
    WorkerStatus,
)
from tests.support import wait_for
from tests.web.rig import get, new_rig, van

NOW = 1_800_000_000_000
CONFIG = Config.model_validate({"kafka": {"partitions": 2}})
CORE = [TaskStatus(s, p, True, 0) for s in ("route", "rules", "health") for p in (0, 1)]
WORKER = WorkerStatus("w1", NOW, NOW - 10**6, "1", "c", None, 1, CORE, {})
EDGE = EdgeStatus("depot", NOW, heartbeat_interval=5_000, sources={"vans": SourceStatus(rate=5)})


def status(workers=(WORKER,), routes=(EDGE,), alerts=(), **sources):
    types = sources or {"vans": "tcp", "bus": "kafka"}
    identities = Identities(Parts(source={n: Part(id=n, type=t) for n, t in types.items()}))
    reports = Workers(2, [[WORKER_STATUS.encode(worker)] for worker in workers], NOW)
    return status_of(CONFIG, identities, StatusInputs(reports, routes, {}, alerts), NOW)


def alert(rule, key, severity="critical"):
    same = {"time": NOW, "since": NOW, "values": {}, "labels": {}, "delay_ms": 0}
    return Alert(id=key, rule=rule, key=key, state="firing", severity=severity, message=key, **same)


def warned(found):
    assert (found.light == "ok") == (not found.warnings and not found.problems)
    return [(warning.kind, warning.name) for warning in found.warnings]


def test_a_healthy_fleet_is_green():
    found = status(routes=[replace(EDGE, last_seen=NOW - 11_000)])
    assert (found.light, found.sources["vans"].rate, found.sources["bus"].state) == ("ok", 5, "ok")


def test_an_edge_is_overdue_after_three_of_its_own_heartbeats_and_has_no_rate():
    killed = replace(EDGE, last_seen=NOW - 18_000)
    found = status(routes=[killed])
    assert warned(found) == [("edge_overdue", "depot")] and found.ok
    assert (found.edges[0].state, found.edges[0].sources["vans"].rate) == ("overdue", 0)
    assert (found.sources["vans"].state, found.sources["vans"].rate) == ("overdue", 0)
    assert warned(status(routes=[replace(killed, heartbeat_interval=30_000)])) == []

    told = status(routes=[killed], alerts=[alert("edge_silent", "depot")])
    assert (warned(told), told.light) == ([], "critical")


def test_sources_that_are_not_run_removed_or_down_show_as_such():
    found = status(vans="tcp", new="mqtt")
    assert (warned(found), found.sources["new"].state) == ([("source_not_run", "new")], "not_run")

    found = status(bus="kafka")
    assert warned(found) == [("source_removed", "vans")] and found.edges[0].sources["vans"].removed

    ledger = EpochLedger("depot", 1, reported={"old": EdgeCounts(3, 0, 0, 3)}, dead={"old": 3})
    found = status(routes=[EDGE, ledger])
    assert (warned(found), found.sources["old"].state) == ([], "removed")
    assert found.sources["old"].dead == 3

    found = status(routes=[replace(EDGE, sources={"vans": SourceStatus("refused", NOW)})])
    assert (warned(found), found.sources["vans"].state) == ([("source_down", "depot/vans")], "down")


def test_a_lost_worker_is_told_of_until_another_starts():
    lost = replace(WORKER, worker="w2", time=NOW - 60_000)
    assert warned(status([WORKER, lost])) == [("worker_lost", "w2")]
    assert warned(status([WORKER, lost, replace(WORKER, worker="w3", started=NOW - 9)])) == []
    assert status([lost]).light == "critical"


@pytest.mark.parametrize(("ago", "expected"), [(5_000, [("dead_letters", "vans")]), (90_000, [])])
def test_dead_letters_show_for_a_while(ago, expected):
    assert warned(status([replace(WORKER, last_dead={"vans": NOW - ago})])) == expected


def test_every_built_in_alert_is_listed_and_the_worst_sets_the_light():
    alerts = [alert("rule_blind", f"r{n}", "warning") for n in range(40)]
    assert (len(status(alerts=alerts).problems), status(alerts=alerts).light) == (40, "warning")
    assert status(alerts=[*alerts, alert("data_lost", "x")]).light == "critical"


def test_a_sinks_partitions_add_up_beside_its_dead_letters():
    owing = [Owing(200, NOW - 90_000), Owing(23, NOW - 5)]
    tasks = [TaskStatus("sink-erp", n, True, 495, owing=its) for n, its in enumerate(owing)]
    found = status([replace(WORKER, tasks=CORE + tasks, counts={"dead/sink:erp": 1})])
    sink = found.sinks["erp"]
    assert (sink.owed, sink.exact, sink.oldest_ms, sink.dead) == (223, True, 90_000, 1)
    assert warned(found) == [("sink_behind", "erp")]
    assert not status([replace(WORKER, tasks=CORE + tasks[:1])]).sinks["erp"].exact


def test_a_real_fleet_turns_amber_for_a_keyless_reading_and_a_killed_edge(kafka, tmp_path):
    def kinds():
        return [it["kind"] for it in get(rig.web, "/api/status?edges=false")["warnings"]]

    with new_rig(kafka, tmp_path) as rig:
        rig.start().send(van("v2", 7.5))
        wait_for(lambda: get(rig.web, "/api/status")["light"] == "ok")
        wait_for(lambda: "temp was 7.5" in get(rig.web, "/api/rules/too_warm/v2")["summary"])
        assert all(rule["running"] for rule in get(rig.web, "/api/rules")["items"])

        rig.send(van(None, 4))
        wait_for(lambda: kinds() == ["dead_letters"])
        rig.edge.kill()
        wait_for(lambda: "edge_overdue" in kinds())
        found = get(rig.web, "/api/status")
        assert (found["light"], found["ok"], found["edges"][0]["silent"]) == (
            "warning",
            True,
            False,
        )
        assert found["sources"] == {
            "vans": {"state": "overdue", "edges": ["depot"], "rate": 0, "dead": 1}
        }
