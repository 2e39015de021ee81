"""What was stored under a source's, feed's or rule's former name, with no server."""

import pytest
from msgspec.structs import replace

from app.project import load_project
from app.worker.faust_app import HeadwaterApp
from feeds.clocks.steps import ClockSteps
from feeds.engine import RouteEngine
from feeds.intake.parts import PartialMessages
from feeds.intake.route_status import RouteStatus
from feeds.intake.shipments import Run
from feeds.intake.source_names import SourceNames
from feeds.memory.key_memory import KeyMemory
from feeds.memory.unique import Seen
from feeds.messages import Messages
from feeds.problems import FeedProblems
from models.actions import Actions, Mute, mute_id
from models.config.loader import Role
from models.history import Part
from models.history import Parts as Deployed
from models.identities import Identities
from models.outputs import from_json, to_json
from models.problems import SINK_FAILING, SOURCE_DOWN, STAGE_STUCK, Held, Problem, Reporter
from models.raw import EdgeCounts, EdgeHealth, Heartbeat, Message, Shipment, SourceBeat
from models.readings import Beat
from rules.health import Health
from tests.sinks.making import alert, reading
from tests.support.packs import packed
from tests.support.routing import T0, Routing, message

RENAMED = Identities(
    Deployed(
        source={"new": Part(id="old", former={"old": 0})},
        sink={"pager": Part(id="page", former={"page": 0})},
    )
)


def carry(share, pieces):
    """Commit its changes to the pieces."""
    pieces.update(share.changes())
    for key in [key for key, value in pieces.items() if value is None]:
        del pieces[key]


class Task:
    """A route task that is opened anew for each message, under whatever names."""

    def __init__(self, options):
        self.options, self.pieces, self.health = options, [{}, {}, {}, {}], {}
        self.out, self.alerts = [], []

    def send(self, at, row, renamed=False):
        source, feed = ("wire", "cooler") if renamed else ("line", "fridge")
        was_source, was_feed = ("was: line,", "was: fridge,") if renamed else ("", "")
        routing = Routing(f"""
            sources: {{{source}: {{{was_source} type: tcp, listen: 5005}}}}
            feeds: {{{feed}: {{{was_feed} from: {source}, fields: {{n: int}}, {self.options}}}}}
        """)
        now, reporter, feeds = T0 + at * 1000, Reporter(), routing.feeds
        health = Health(60_000, identities=feeds.identities)
        seen = Seen(keys=KeyMemory(feeds.key_memories))
        shares = [
            seen,
            ClockSteps(feeds),
            FeedProblems(feeds, reporter, "feeds/0"),
            seen.keys,
            health,
        ]
        stored = list(zip(shares, [*self.pieces, self.health], strict=True))
        for share, pieces in stored:
            share.restore(pieces)
        sent = Messages.of([message(row, source, received=now, ingested=now)])
        for routed in RouteEngine(routing.router, *shares[:3]).take(sent, now):
            self.out += routed.pack.readings()
        shares[2].report(now + 1000)
        for report in reporter.take():
            health.take(report, now)
        health.tick(now, 1000)
        self.alerts += health.alerts
        for share, pieces in stored:
            carry(share, pieces)


def test_a_feed_keeps_what_it_holds():
    task = Task("hold: true, stale_after: 1h")
    task.send(0, {"n": 1})
    task.send(1, {"other": 2}, renamed=True)
    assert [it.data["n"] for it in task.out] == [1, 1]


@pytest.mark.parametrize("unique", ["n", "{fields: n, consecutive: true}"])
def test_a_feed_keeps_what_unique_has_seen_and_its_one_device(unique):
    task = Task(f"unique: {unique}")
    task.send(0, {"n": 1})
    task.send(1, {"n": 1}, renamed=True)
    task.send(2, {"n": 2}, renamed=True)
    assert [(it.feed, it.key, it.data["n"]) for it in task.out] == [
        ("fridge", "fridge", 1),
        ("cooler", "fridge", 2),
    ]


def test_a_clock_step_is_found_across_a_rename():
    task = Task("time: ts")
    for n in range(4):
        task.send(60 * n, {"n": n, "ts": T0 + 60_000 * n - 3_600_000 * (n > 0)}, renamed=n == 3)
    assert [(it.feed, it.meta.source, it.time - T0) for it in task.out[1:]] == [
        ("cooler", "wire", 60_000 * n) for n in (1, 2, 3)
    ]


@pytest.mark.parametrize(("bad", "rule"), [("<html>", "dead_letters"), ({"n": 1}, "wrong_clock")])
def test_a_built_in_alert_stays_one_incident(bad, rule):
    task = Task("time: ts")
    for n in range(8):
        task.send(7200 * n, bad, renamed=n > 4)
    assert [(it.rule, it.state) for it in task.alerts] == [(rule, "firing")]
    task.send(7200 * 8, {"n": 1, "ts": T0 + 7_200_000 * 8}, renamed=True)
    firing, resolved = task.alerts
    assert (resolved.id, resolved.key, resolved.reason) == (firing.id, firing.key, None)


@pytest.mark.parametrize(
    ("rule", "label", "keys", "names"),
    [
        (SINK_FAILING, "sink", ("page", "pager"), ("page", "pager")),
        (STAGE_STUCK, "stage", ("sink-page", "sink-pager"), ("sink-page", "sink-pager")),
        (SOURCE_DOWN, "source", ("old/old", "old/new"), ("old", "new")),
    ],
)
def test_what_is_held_under_the_new_name_is_the_same_problem(rule, label, keys, names):
    pieces, alerts = {}, []
    for key, name, identities in zip(keys, names, (None, RENAMED), strict=True):
        health = Health(0, identities=identities)
        health.restore(pieces)
        problem = Problem(rule=rule, key=key, what="", remedy="", labels={label: name})
        health.take(Held("scope", [problem]), T0)
        health.tick(T0, 1)
        carry(health, pieces)
        alerts += health.alerts
    assert [alert.state for alert in alerts] == ["firing"] and len(pieces) == 1


@pytest.mark.parametrize(
    ("sent_as", "other_names", "workers"),
    [
        ("old", {}, SourceNames(["new"], RENAMED)),
        ("newer", {"newer": ["old"]}, SourceNames(["new"], RENAMED)),
        ("newer", {"newer": ["unknown", "new"]}, SourceNames(["new"])),
        ("new", {"new": ["old"]}, SourceNames(["old", "new"])),
    ],
)
def test_a_shipment_is_taken_under_the_workers_name(sent_as, other_names, workers):
    beat = Heartbeat(T0, 5000, {sent_as: SourceBeat(5000)}, EdgeHealth())
    counts = {1: {sent_as: EdgeCounts(received=1, delivered=1)}}
    shipment = Shipment("e", 1, 0, [Message(sent_as, T0, 0, b""), beat], T0, True, {}, counts)
    status = RouteStatus(0, PartialMessages(), workers)
    entries = list(status.open(replace(shipment, other_names=other_names), 0, 0, T0))
    [run], [listening] = ([it for it in entries if isinstance(it, kind)] for kind in (Run, Beat))
    assert (run.source, run.messages[0][1].source) == ("new", "new")
    assert (listening.listened, list(status.edges["e"].sources)) == ({"new": 5000}, ["new"])
    status.intake.count_as_dead(shipment, "new")
    assert status.intake.settle(shipment) is None, "nothing counts as lost"


def test_a_mute_follows_its_rule_and_is_lifted_under_every_name():
    old = Mute(rule="warm", key="a", by="me", why="", time=T0)
    actions = Actions({"warm": "too_warm"})
    actions.apply(old.id, old)
    today = mute_id("too_warm", "a")
    assert actions.mute("too_warm", "a", T0) == actions.get(today) == replace(old, rule="too_warm")
    assert actions.stored_ids(today) == [today, old.id]
    actions.apply(old.id, None)
    assert list(actions.mutes(T0)) == []


def test_a_plugin_gets_what_was_stored_under_former_names(shop, write_config):
    tree = shop({}, "cooler", "too_warm")
    tree["feeds"]["cooler"]["was"], tree["rules"]["too_warm"]["was"] = "fridge", "warm"
    project = load_project(write_config(tree), Role.WORKER)
    app = HeadwaterApp(project.loaded, project.extensions)
    app.shared.identities = project.rules.identities
    readings = app.feed("cooler").items
    [(key, _, _, item)] = readings.unpack(packed([reading(1, feed="fridge")]))
    record = readings.record(item)
    assert (key, record.temp) == ("a", 4.5)
    alerts = app.alerts("too_warm").items
    [(_, _, _, item)] = alerts.unpack(to_json(alert(rule="warm")))
    assert alerts.record(item).rule == from_json(alerts.encode(item)).rule == "too_warm"
