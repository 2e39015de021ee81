"""Addresses, inhibition and rising severity in a notify sink's table, with no Kafka."""

from pathlib import Path

import pytest

from agents.sinks.addresses import AddressBook
from agents.sinks.check import check_sinks
from agents.sinks.escalation import Escalations
from agents.sinks.known_addresses import remember
from agents.sinks.known_causes import LONGEST_DELAY_MS, KnownCauses
from feeds.enrich.lookups import LookupPlan, LookupTable
from models.actions import Ack, Actions, NarrowMute
from models.config.document import Document
from models.config.loader import Role, load_document
from models.extensions import Extensions
from models.inhibition import Causes
from models.shares import applied
from models.times import DAY_MS
from tests.sinks.making import T0, Rig, alert, config_of

INHIBIT = {"while": ["power_lost", "edge_silent"], "hold": "warm", "same": "site"}
TO = {"lookup": "shops", "by": "labels.site", "column": "contact"}
RISE = {"severity": "critical", "rose_from": "warning"}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Desk:
    """A notify sink's table, in seconds. It is stored and restored at every step."""

    def __init__(self, inhibit=(), **options):
        sink = {"type": "notify", "from": "alerts", "url": "json://hq"} | options
        self.rig = Rig(sink, inhibit=list(inhibit))
        self.known = KnownCauses(Causes(self.rig.config.inhibit))
        self.actions, self.stored, self.rows, self.held = Actions(), {}, {}, []

    def restored(self):
        plan = self.rig.plan
        self.addresses = AddressBook(plan.sink, plan.address_keys())
        self.addresses.open(Path("addresses.json"))
        if self.rows:
            self.addresses.fill(LookupTable({k: {"contact": v} for k, v in self.rows.items()}))
            self.addresses.save()
        taken, more = self.rig.intake.takes, {"addresses": self.addresses, "known": self.known}
        book = Escalations(plan.sink, lambda _: True, self.actions, taken, **more)
        book.restore(self.stored)
        return book

    def hears(self, second, state="firing", site="S1", **fields):
        book, at = self.restored(), T0 + second * 1000
        fields = {"severity": "warning", "time": at, "labels": {"site": site}} | fields
        [event] = self.rig.events([alert(state, **fields)], offset=second, written=at)
        book.take(event, bool(self.rig.intake.wanted([event, book.as_told(event)])))
        applied(self.stored, book.changes())

    def cause(self, second, state="firing", site="S1", rule="power_lost"):
        cause = alert(state, id=f"{rule}-{site}", rule=rule, labels={"site": site})
        self.known.causes.take(cause, T0 + second * 1000)

    def sends(self, second, judged=True):
        book, now = self.restored(), T0 + second * 1000
        self.known.as_of, self.known.judged = now, now * judged
        self.held += [cause.rule for _, cause in book.inhibit(caught_up=True)]
        said = []
        while events := book.due(now, caught_up=True):
            event, it = events[0], events[0].output
            assert book.begin_attempt(event) and book.sent(event, now)
            url = self.addresses.url(event.to).get_secret_value().partition("//")[2]
            what = "reminder" if event.reminder else it.state
            said.append(f"{what} {it.severity}" + f" to {url}" * bool(self.rows))
        applied(self.stored, book.changes())
        return said

    def acts(self, kind, second=0, **what):
        action = kind(by="me", why="", time=T0 + second * 1000, **what)
        self.actions.apply(action.id, action)


def test_a_resolution_goes_to_all_who_were_told_and_a_reminder_to_todays_contact():
    desk = Desk(to=TO, repeat="60s")
    desk.rows = {"S1": "json://ann/secret"}
    desk.hears(0)
    assert desk.sends(0) == ["firing warning to ann/secret"]
    assert not any(b"secret" in piece for piece in desk.stored.values())
    desk.rows = {"S1": "json://bob"}
    assert desk.sends(60) == ["reminder warning to bob"]
    desk.rows = {"S1": "json://cat"}
    desk.hears(70, "resolved")
    assert sorted(desk.sends(70)) == ["resolved warning to ann/secret", "resolved warning to bob"]
    assert desk.stored == {}


def test_the_stored_state_and_the_url_do_not_give_an_address_away():
    desk = Desk(to=TO)
    desk.rows = {"S1": "json://ann/secret"}
    desk.hears(0)
    desk.sends(0)
    assert Path("addresses.json").stat().st_mode & 0o077 == 0

    Path("addresses.json").unlink()  # As for a reader of Kafka, or a worker on a new disk.
    desk.rows = {"S1": "json://bob"}
    desk.hears(70, "resolved")
    assert desk.sends(70) == ["resolved warning to bob"]


def test_a_former_address_is_forgotten_in_the_end_and_a_bad_file_stops_nothing(tmp_path, caplog):
    file = tmp_path / "known.json"
    file.write_text("{")
    assert remember(file, ["a", "b"], 1) == ["a", "b"]
    assert sorted(remember(file, ["b"], 500 * DAY_MS)) == ["a", "b"]
    assert remember(file, ["b"], 600 * DAY_MS) == remember(file, None, 900 * DAY_MS) == ["b"]
    assert remember(file / "below", ["c"], 1) == ["c"] and "cannot write" in caplog.text


@pytest.mark.parametrize("site", ["blank", "odd", "unlisted", None, "json://device"])
def test_the_url_gets_an_alert_that_has_no_address(site):
    desk = Desk(to=TO)
    desk.rows = {"S1": "json://ann", "blank": " ", "odd": "ann at the shop"}
    desk.hears(0, site=site)
    assert desk.sends(0) == ["firing warning to hq"]


def test_what_waited_for_a_wrong_address_goes_to_the_corrected_one():
    desk = Desk(to=TO)
    desk.rows = {"S1": "json://typo"}
    desk.hears(0)
    desk.hears(5, "resolved")
    desk.rows = {"S1": "json://ann"}
    assert desk.sends(9) == ["firing warning to ann", "resolved warning to ann"]


def test_a_resolution_follows_its_firing_after_to_is_removed_but_not_under_another_url():
    desk = Desk(to=TO)
    desk.rows = {"S1": "json://ann"}
    desk.hears(0)
    desk.sends(0)
    for url, address in (("json://hq", "json://ann"), ("json://new", "json://new")):
        edited = Desk(url=url)
        edited.stored = dict(desk.stored)
        edited.hears(5, "resolved")
        [event] = edited.restored().due(T0 + 5000, caught_up=True)
        assert edited.addresses.url(event.to).get_secret_value() == address


@pytest.mark.parametrize("url", ["json://new", "pagerduty://office@key"])
@pytest.mark.parametrize("contact", ["json://ann", "pagerduty://shop@key"])
@pytest.mark.parametrize("is_reminded", [False, True])
def test_a_row_hears_one_resolution_after_the_url_is_changed(url, contact, is_reminded):
    desk, edited = Desk(to=TO, repeat="60s"), Desk(to=TO, repeat="60s", url=url)
    desk.rows = edited.rows = {"S1": contact}
    desk.hears(0)
    desk.sends(0)
    edited.stored, to = desk.stored, contact.partition("//")[2]
    if is_reminded:
        assert edited.sends(60) == [f"reminder warning to {to}"]
    edited.hears(70, "resolved")
    assert edited.sends(70) == [f"resolved warning to {to}"]
    assert edited.stored == {}


@pytest.mark.parametrize(
    ("to", "problem"),
    [
        ({"lookup": "shop"}, "did you mean 'shops'"),
        ({"by": ["key", "rule"]}, "one expression for each"),
        ({"by": "lables.site"}, "labels"),
        ({"column": "site"}, "the lookup's key"),
        ({"column": "limit"}, "is not text"),
        ({"lookup": "zones"}, "on the map"),
    ],
)
def test_check_refuses_addresses_that_could_not_work(to, problem):
    shops = {"file": "s.csv", "key": "site", "fields": {"limit": "float"}}
    sink = {"type": "notify", "from": "alerts", "url": "json://hq", "to": TO | to}
    config = config_of(sink, lookups={"shops": shops, "zones": {"geojson": "z.json"}})
    [fault] = check_sinks(config, {}, Extensions())
    assert problem in str(fault)


def test_a_column_of_addresses_is_no_field_of_its_lookup():
    shops = {"file": "s.csv", "key": "site", "fields": {"limit": "float", "contact": "str"}}
    sink = {"type": "notify", "url": "json://hq", "to": TO}
    lookup = config_of(sink, lookups={"shops": shops}).lookups["shops"]
    content = b"site,limit,contact\nS1,8,json://ann"
    assert LookupPlan.of("shops", lookup).parse(content).rows == {"S1": {"limit": 8}}
    addresses = LookupPlan.of("shops", lookup.of_addresses("contact")).parse(content)
    assert addresses.rows == {"S1": {"contact": "json://ann"}}


@pytest.mark.parametrize("rule", ["power_lost", "edge_silent"])
def test_an_alert_is_paged_if_it_outlasts_its_cause_and_the_grace(rule):
    desk = Desk([INHIBIT])
    desk.hears(0)
    assert desk.sends(29) == []
    desk.cause(29, rule=rule)
    assert desk.sends(30) == []
    desk.cause(100, "resolved", rule=rule)
    assert [desk.sends(second) for second in (699, 700)] == [[], ["firing warning"]]
    assert desk.held == [rule]


def test_only_a_cause_with_the_same_labels_holds_and_an_alert_without_them_does_not_wait():
    desk = Desk([INHIBIT])
    desk.cause(0, site="S2")
    desk.cause(0, site=None)
    desk.hears(0)
    desk.hears(1, id="a2", site=None, severity="info")
    assert [desk.sends(second) for second in (1, 30)] == [["firing info"], ["firing warning"]]


@pytest.mark.parametrize(
    ("cause", "resolved", "paged"),
    [
        ((), 29, False),
        ((), 30, True),
        ((20, 50), 640, False),
        ((20, 50), 660, True),
        ((-900, -500), 90, False),
        ((40, 50), 90, True),
    ],
)
def test_a_backlog_is_paged_as_it_would_have_been_at_the_time(cause, resolved, paged):
    live, late = Desk([INHIBIT]), Desk([INHIBIT])
    changes, said = dict(zip(cause, ("firing", "resolved"), strict=False)), []
    for second in sorted({0, 30, 650, resolved, *cause}):
        if second in changes:
            live.cause(second, changes[second])
        if second in (0, resolved):
            for desk in (live, late):
                desk.hears(second, "resolved" if second else "firing")
        said += live.sends(second)
    for second, state in reversed(changes.items()):
        late.cause(second, state)
    assert (
        said + live.sends(5000)
        == late.sends(5000)
        == ["firing warning", "resolved warning"] * paged
    )
    assert live.stored == late.stored == {}


def test_a_long_incident_that_the_rules_caught_up_with_is_paged():
    desk = Desk([INHIBIT])
    desk.hears(0, time=T0 - 3_600_000)
    desk.hears(1, "resolved")
    assert desk.sends(30) == ["firing warning", "resolved warning"]


def test_it_waits_for_a_partition_that_is_not_being_judged_but_not_for_ever():
    desk, limit = Desk([INHIBIT]), 30 + LONGEST_DELAY_MS // 1000
    desk.hears(0)
    assert [desk.sends(at, judged=False) for at in (limit - 1, limit)] == [[], ["firing warning"]]


def test_a_cause_stops_the_reminders_and_rises_of_a_paged_alert_but_not_its_resolution():
    desk = Desk([INHIBIT], repeat="60s")
    desk.hears(0)
    assert desk.sends(30) == ["firing warning"]
    desk.cause(40)
    desk.hears(41, **RISE)
    assert desk.sends(100) == []
    desk.hears(200, "resolved", severity="critical")
    assert (desk.sends(200), desk.stored) == (["resolved critical"], {})


def test_what_was_held_is_paged_when_the_section_is_removed():
    desk = Desk([INHIBIT])
    desk.cause(0)
    desk.hears(0)
    assert desk.sends(40) == []
    desk.known = KnownCauses(Causes([]))
    assert desk.sends(41) == ["firing warning"]


def test_a_match_is_dropped_if_it_is_held():
    desk = Desk([INHIBIT])
    desk.hears(0, "matched")
    desk.hears(1, "matched", id="a2", site="S2", severity="info")
    desk.cause(10)
    assert (desk.sends(29), desk.sends(31), desk.stored) == ([], ["matched info"], {})


@pytest.mark.parametrize("severity", ["warning", None])
def test_a_rise_is_paged_until_it_is_acknowledged_itself(severity):
    desk = Desk(repeat="60s")
    desk.hears(0)
    assert desk.sends(0) == ["firing warning"]
    desk.acts(Ack, 1, alert="a1", severity=severity)
    desk.hears(10, **RISE)
    assert [desk.sends(s) for s in (10, 60, 70)] == [["firing critical"], [], ["reminder critical"]]
    desk.acts(Ack, 80, alert="a1", severity=severity and "critical")
    assert desk.sends(500) == []


def test_a_rise_neither_restarts_nor_doubles_an_escalation():
    desk = Desk(after="60s")
    desk.hears(0)
    desk.hears(30, **RISE)
    assert [desk.sends(second) for second in (59, 60, 90)] == [[], ["firing critical"], []]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, ["firing warning", "firing critical", "resolved critical"]),
        ({"url": "pagerduty://r@a"}, ["firing warning", "firing critical", "resolved critical"]),
        ({"where": "severity == 'critical'"}, ["firing critical", "resolved critical"]),
        ({"where": "severity == 'warning'"}, ["firing warning", "resolved critical"]),
    ],
)
@pytest.mark.parametrize("in_backlog", [False, True])
def test_whoever_is_told_of_either_severity_hears_the_end(options, said, in_backlog):
    desk, sent = Desk(**options), []
    for second, fields in enumerate([{}, RISE, {"state": "resolved", "severity": "critical"}]):
        desk.hears(second, **fields)
        sent += [] if in_backlog else desk.sends(second)
    assert (sent + desk.sends(9), desk.stored) == (said, {})


def test_a_scheduled_mute_covers_its_hours_even_in_a_backlog():
    desk = Desk()
    desk.acts(NarrowMute, labels={"site": "S1"}, start=T0 + 10_000, until=T0 + 20_000)
    desk.hears(0, id="before", severity="a")
    assert desk.sends(0) == ["firing a"]
    desk.hears(11, id="within")
    desk.hears(12, id="elsewhere", site="S2", severity="b")
    desk.hears(13, id="outlasting", severity="c")
    desk.hears(14, "resolved", id="within")
    assert desk.sends(30) == ["firing b", "firing c"]


@pytest.mark.parametrize(
    ("inhibit", "problem"),
    [
        ([{"while": "edge_silent", "hold": "warm", "same": "site"}], None),
        ([{"while": "mains", "hold": "wram"}], "did you mean 'warm'"),
        ([{"while": "power", "hold": "warm"}], "it is now 'mains'"),
        ([{"while": "mains", "hold": "warm", "same": "site"}], "'mains' have no label 'site'"),
        ([{"while": "hourly", "hold": "warm"}], "raises no alerts"),
        ([{"while": "warm", "hold": "warm"}], "warm holds warm"),
        ([{"while": "mains", "hold": "warm"}, {"while": "warm", "hold": "mains"}], "ever page"),
    ],
)
def test_check_refuses_what_could_not_work(inhibit, problem):
    rules = {
        "warm": {"from": "fridge", "when": "temp > 8", "labels": {"site": "id"}},
        "mains": {"from": "fridge", "when": "temp < 0", "was": "power"},
        "hourly": {"from": "fridge", "window": {"tumbling": "1h"}, "compute": {"n": "count()"}},
    }
    sink = {"type": "notify", "from": "alerts", "url": "json://hq"}
    faults = check_sinks(config_of(sink, rules=rules, inhibit=inhibit), {}, Extensions())
    assert [problem in str(fault) for fault in faults] == [True] * bool(problem)


def test_the_section_counts_in_the_fingerprint_only_when_it_is_there(tmp_path):
    texts = ("name: a", "inhibit: []", "inhibit: [{while: a, hold: b}]")
    documents = (Document.parse(text, tmp_path / "a.yaml") for text in texts)
    none, empty, some = (load_document(it, Role.WORKER).fingerprint for it in documents)
    assert none == empty != some
