"""Reports of problems in, one built-in alert for each cause out."""

import pytest
from msgspec.structs import replace

from agents.health.worker_problems import WorkerProblems
from agents.route.edge_problems import EdgeProblems
from models.config import Config
from models.outputs import Alert
from models.problems import REPORT, EdgeRetired, Noted, Problem, Reporter
from models.raw import Heartbeat, Shipment
from models.readings import Meta, Reading
from models.status import EdgeStatus, TaskStatus, WorkerStatus
from models.times import HOUR_MS
from models.versioned import Codec
from rules.health import Health
from rules.lateness import Lateness

START = 1_800_000_000_000
MINUTE = 60_000

FAILING = Problem(rule="sink_failing", key="erp", what="erp answers 400", remedy="check its key")
LOST = Problem(rule="data_lost", key="shop", what="shop lost some", remedy="mend it", count=1)
DEAD = Problem(rule="dead_letters", key="shop/tcp", what="unread", remedy="look", count=1)


class Rig:
    """A reporter and the health stage, which is restored from its table every second."""

    def __init__(self):
        self.now, self.reporter, self.health = START, Reporter(), Health(MINUTE)
        self.alerts, self.stored = [], {}

    def run(self, seconds=1):
        for report in self.reporter.take():
            self.health.take(REPORT.decode(REPORT.encode(report)), self.now)
        for _ in range(seconds):
            self.now += 1000
            self.health.tick(self.now, 1000)
            self.alerts += self.health.alerts
            self.stored |= dict(self.health.changes())
            self.health = Health(MINUTE)
            self.health.restore({key: value for key, value in self.stored.items() if value})
        return [alert.state for alert in self.alerts]

    def note(self, problem, **changes):
        self.reporter.note(replace(problem, since=self.now, **changes))


@pytest.fixture
def rig():
    return Rig()


def test_a_brief_outage_raises_nothing_however_often_it_comes(rig):
    for _ in range(5):
        rig.reporter.hold("a", [FAILING])
        rig.run(55)
        rig.reporter.hold("a", [])
        assert rig.run() == []
    assert not any(rig.stored.values())


def test_a_condition_fires_after_a_minute_and_resolves_under_the_same_id(rig):
    rig.reporter.hold("a", [FAILING])
    assert rig.run(59) == []
    assert rig.run(1) == ["firing"]
    rig.reporter.hold("a", [])
    assert rig.run(600) == ["firing", "resolved"]
    firing, resolved = rig.alerts
    assert (firing.id, firing.since, firing.severity) == (resolved.id, START, "critical")
    assert firing.message == "erp answers 400; check its key"


def test_many_scopes_with_one_cause_are_one_alert_that_counts_them_all(rig):
    blind = replace(FAILING, rule="rule_blind", at_once=True, count=40, unit="key")
    for n in range(8):
        labels = {"rule": "warm", "site": f"s{n}"}
        rig.reporter.hold(f"rules/{n}", [replace(blind, examples=(f"k{n}",), labels=labels)])
    assert rig.run() == ["firing"]
    [alert] = rig.health.open_alerts()
    assert alert.values == {"count": 320, "examples": ["k0", "k1", "k2", "k3", "k4"]}
    assert "(320 keys, such as k0, k1, k2, k3, k4)" in alert.message
    assert rig.alerts == [alert]
    assert alert.labels == {"rule": "warm"}

    for n in range(7):
        rig.reporter.hold(f"rules/{n}", [])
    assert rig.run() == ["firing"]
    assert rig.health.open_alerts()[0].values["count"] == 40


def test_a_loss_pages_once_and_its_count_stays_current(rig):
    rig.note(LOST, values={"evicted": 1})
    assert rig.run() == ["firing"]
    rig.note(LOST, count=72, values={"evicted": 72})
    assert rig.run(3000) == ["firing"]
    assert rig.health.open_alerts()[0].values == {"count": 73, "evicted": 73}
    assert rig.run(601) == ["firing", "resolved"]
    assert rig.alerts[1].message == "shop has lost no more (73 messages in all)"


def test_stray_events_raise_nothing(rig):
    for _ in range(4):
        rig.note(DEAD)
        assert rig.run(HOUR_MS // 1000 + 5) == []
    assert not any(rig.stored.values())


@pytest.mark.parametrize("every_s", [1, 45, 900])
def test_events_that_go_on_are_one_alert_at_any_pace(rig, every_s):
    for _ in range(25):
        rig.note(DEAD)
        rig.run(every_s)
    assert rig.run(0) == ["firing"]
    assert rig.alerts[0].severity == "warning"
    assert rig.run(max(60, 3 * every_s)) == ["firing", "resolved"]


def test_retiring_an_edge_resolves_only_its_own(rig):
    for edge in ("north", "south"):
        rig.note(LOST, key=edge, labels={"edge": edge})
    rig.run()
    rig.reporter.send(EdgeRetired("north"))
    rig.run()
    assert [(a.key, a.reason) for a in rig.alerts[2:]] == [("north", "retired")]


def test_devices_text_is_cut_to_what_a_pager_takes(rig):
    rig.note(LOST, what="x" * 10**6, examples=tuple(f"{n}{'y' * 10**5}" for n in range(99)))
    rig.run()
    assert len(rig.alerts[0].message) < 4000


def test_an_alert_that_version_1_left_open_keeps_its_id_and_pages_nobody_again(rig):
    silent = Alert(
        id="old", rule="edge_silent", key="shop", state="firing", time=START, since=START - MINUTE,
        severity="critical", message="silent", values={"edge": "shop"}, labels={}, delay_ms=0,
    )  # fmt: skip
    lost = replace(silent, id="older", rule="data_lost")
    encode = Codec("built-in alert", tuple[Alert, int]).encode
    pieces = {f"{a.rule}/shop".encode(): encode((a, START)) for a in (silent, lost)}
    edges = EdgeProblems(Config(), rig.reporter)
    edges.restore(pieces)
    assert edges.changes() == [(key, None) for key in pieces]
    edges.check_silence({"shop": EdgeStatus("shop", START - HOUR_MS)}, START, HOUR_MS)
    assert rig.run(120) == []
    edges.heard_from("shop")
    rig.run(3600)
    assert [(a.id, a.state) for a in rig.alerts] == [("old", "resolved"), ("older", "resolved")]


def worker(started, *problems, stages=("route", "rules")):
    tasks = [TaskStatus(stage, 0, True, 0) for stage in stages]
    return WorkerStatus("w", 0, started, "", "", None, 0, tasks, {}, list(problems))


def judge(health, workers, status, start, seconds):
    for now in range(start, start + seconds * 1000, 1000):
        workers.take("w", status, now)
        health.hold("workers", workers.problems(now), now, complete=workers.are_settled(now))
        health.tick(now, 1000)
    return [(alert.rule, alert.state) for alert in health.alerts]


def test_a_restarted_worker_neither_resolves_nor_repeats_its_problem():
    health, workers = Health(MINUTE), WorkerProblems(1, MINUTE, 0)
    firing = [("sink_failing", "firing")]
    assert judge(health, workers, worker(1, FAILING), 0, 70) == firing
    assert judge(health, workers, worker(2), 70_000, 10) == firing
    assert judge(health, workers, worker(2, FAILING), 80_000, 100) == firing
    assert judge(health, workers, worker(2), 180_000, 1) == [*firing, ("sink_failing", "resolved")]


def test_partitions_that_no_worker_has_are_stuck():
    health, workers = Health(MINUTE), WorkerProblems(1, MINUTE, 0)
    assert judge(health, workers, worker(1, stages=["route"]), 0, 61) == [("stage_stuck", "firing")]
    assert health.alerts[0].key == "rules"


def test_a_worker_that_never_settles_keeps_no_mended_problem_open():
    health, workers = Health(MINUTE), WorkerProblems(1, MINUTE, 0)
    assert judge(health, workers, worker(0, FAILING), 0, 70) == [("sink_failing", "firing")]
    for start in range(70_000, 200_000, 10_000):
        states = judge(health, workers, worker(start), start, 10)
    assert states == [("sink_failing", "firing"), ("sink_failing", "resolved")]


def test_a_retired_edge_that_returns_with_its_problem_raises_it_again(rig):
    problem = replace(FAILING, labels={"edge": "shop"}, at_once=True)
    rig.reporter.hold("edge/shop", [problem])
    rig.run()
    rig.reporter.retire_edge("shop")
    assert rig.run() == ["firing", "resolved"]
    rig.reporter.hold("edge/shop", [problem])
    assert rig.run() == ["firing", "resolved", "firing"]


def test_an_alert_about_what_an_edit_removed_does_not_claim_that_it_works():
    health = Health(MINUTE, {"sink": ["pager"]})
    for sink in ("erp", "pager"):
        health.hold(sink, [replace(FAILING, key=sink, labels={"sink": sink}, at_once=True)], 0)
        health.hold(sink, [], 0)
    assert [(alert.reason, alert.message) for alert in health.alerts[1::2]] == [
        ("removed", "the config no longer has the sink erp"),
        (None, "sink pager delivers again"),
    ]


def test_the_time_for_which_no_worker_ran_is_not_quiet_time():
    health = Health(MINUTE)
    health.take(Noted(replace(DEAD, count=20)), START)
    health.tick(START, 1000)
    health.tick(START + HOUR_MS, 1000, settled=False)
    assert health.open_alerts()
    health.tick(START + HOUR_MS + 20_000, 1000)
    assert not health.open_alerts()


def test_a_late_device_is_not_called_mended_while_restarted_workers_find_it_again():
    health, lateness = Health(MINUTE), None
    restarts, mended = (0, 200, 250), 500
    for second in range(900):
        now = START + second * 1000
        if second in restarts:
            lateness = Lateness(lambda problem, time, to=health: to.take(Noted(problem), time))
        if second % 5 == 0 and second < mended:
            meta = Meta(edge="shop", source="tcp", received=now, ingested=now)
            lateness.take(Reading(feed="f", key="a", time=now - HOUR_MS, data={}, meta=meta), now)
        health.tick(now, 1000, settled=not any(0 <= second - each < 20 for each in restarts))
    assert [alert.state for alert in health.alerts] == ["firing", "resolved"]
    assert health.alerts[-1].time > START + mended * 1000


def test_two_edges_with_one_id_do_not_end_each_others_problems_again_and_again(rig):
    edges, lost = EdgeProblems(Config(), rig.reporter), replace(LOST, at_once=True)

    def beat(epoch, *problems):
        status = EdgeStatus("shop", rig.now)
        edges.take_heartbeat(status, status, Heartbeat(rig.now, 5000, {}, None, list(problems)))
        edges.take_shipment(Shipment("shop", epoch, 0, [], rig.now, True, {}, {}), status)
        rig.run(2)
        return [alert.state for alert in rig.alerts if alert.rule == "data_lost"]

    for _ in range(10):
        beat(1, lost)
        states = beat(2)
    assert states == ["firing", "resolved", "firing"]  # The first turn looks like a restart.
    for _ in range(15):
        states = beat(2)
    assert states == ["firing", "resolved"] * 2


def test_a_retired_edge_leaves_a_problem_that_it_shares_to_the_others(rig):
    shared = Problem(rule="config_refused", key="edges", what="no", remedy="mend it", count=1)
    for edge in ("north", "south"):
        rig.reporter.hold(edge, [replace(shared, labels={"edge": edge})])
    assert rig.run(61) == ["firing"]
    rig.reporter.retire_edge("north")
    assert rig.run() == ["firing"]
    rig.reporter.hold("south", [])
    assert rig.run() == ["firing", "resolved"]
