import pytest

from agents.sinks.escalation import Escalations
from agents.sinks.storm import Storm
from app.dashboard.views.handling import Muting, new_mute
from models.actions import Ack, Actions, Mute
from models.config.sinks import Digest
from tests.sinks.making import T0, Rig, alert

MINUTE = 60_000


class OnCall:
    """A notify sink's escalations, in minutes. They are stored and restored at every step."""

    def __init__(self, duty=range(10**6), **options):
        self.rig = Rig({"type": "notify", "from": "alerts", "url": "json://127.0.0.1"} | options)
        self.duty, self.actions, self.stored = duty, Actions(), {}
        self.takes = self.rig.intake.takes

    def _restored(self):
        def on_duty(time):
            return (time - T0) // MINUTE in self.duty

        book = Escalations(self.rig.plan.sink, on_duty, self.actions, self.takes)
        book.restore(self.stored)
        return book

    def _store(self, book):
        self.stored = {k: v for k, v in (self.stored | dict(book.changes())).items() if v}

    def hears(self, minute, state):
        book = self._restored()
        [event] = self.rig.events([alert(state)], offset=minute, written=T0 + minute * MINUTE)
        book.take(event, bool(self.rig.intake.wanted([event])))
        self._store(book)

    def sends(self, minute, caught_up=True):
        book, now = self._restored(), T0 + minute * MINUTE
        events = book.due(now, caught_up)
        for event in events:
            book.sent(event, now)
        self._store(book)
        return ["reminder" if event.reminder else event.output.state for event in events]

    def act(self, kind, until=None, **what):
        action = kind(by="me", why="", time=T0, until=until and T0 + until * MINUTE, **what)
        self.actions.apply(action.id, action)


def test_an_alert_is_sent_after_its_delay_and_repeated_until_it_resolves():
    sink = OnCall(after="15m", repeat="30m")
    sink.hears(0, "firing")
    assert [sink.sends(m) for m in (14, 15, 44, 45)] == [[], ["firing"], [], ["reminder"]]
    sink.hears(50, "resolved")
    assert [sink.sends(m) for m in (50, 500)] == [["resolved"], []]
    assert sink.stored == {}


def test_an_alert_that_resolves_within_its_delay_is_never_sent():
    sink = OnCall(after="15m")
    sink.hears(0, "firing")
    assert sink.sends(60, caught_up=False) == []
    sink.hears(5, "resolved")
    assert (sink.sends(60), sink.stored) == ([], {})


def test_with_no_delay_a_backlog_is_sent_whole_and_in_order():
    sink = OnCall(repeat="1m")
    sink.hears(0, "firing")
    sink.hears(1, "resolved")
    assert sink.sends(60, caught_up=False) == ["firing", "resolved"]
    assert sink.stored == {}


def test_an_acknowledgement_stops_the_repeats_but_not_the_resolution():
    sink = OnCall(repeat="1m")
    sink.hears(0, "firing")
    assert sink.sends(0) == ["firing"]
    sink.act(Ack, alert="a1")
    assert sink.sends(10) == []
    sink.hears(11, "resolved")
    assert sink.sends(11) == ["resolved"]


def test_an_alert_that_outlasts_its_mute_is_sent_then():
    sink = OnCall()
    sink.act(Mute, rule="warm", until=10)
    sink.hears(0, "firing")
    sink.hears(1, "matched")
    assert [sink.sends(m) for m in (1, 10, 11)] == [[], ["firing"], []]


def test_an_alert_that_ends_while_muted_is_never_sent():
    sink = OnCall()
    sink.act(Mute, key="a", until=10)
    sink.hears(0, "firing")
    assert sink.sends(0) == []
    sink.hears(5, "resolved")
    assert (sink.sends(20), sink.stored) == ([], {})


def test_outside_its_hours_only_a_firing_alert_waits():
    sink = OnCall(duty=range(100, 200), repeat="60m")
    sink.hears(0, "firing")
    sink.hears(1, "matched")
    assert [sink.sends(m) for m in (1, 100, 160, 220)] == [[], ["firing"], ["reminder"], []]


@pytest.mark.parametrize("options", [{"where": "state == 'firing'"}, {"resolved": False}])
def test_a_resolution_that_is_not_sent_still_ends_the_repeats(options):
    sink = OnCall(repeat="1m", **options)
    sink.hears(0, "firing")
    assert sink.sends(0) == ["firing"]
    sink.hears(1, "resolved")
    assert (sink.sends(10), sink.stored) == ([], {})


def test_an_alert_that_the_sink_no_longer_takes_stops_repeating():
    sink = OnCall(repeat="1m")
    sink.hears(0, "firing")
    sink.takes = lambda event: False
    assert (sink.sends(10), sink.stored) == ([], {})


def test_a_storm_is_gathered_until_a_lull_or_the_end_of_the_period():
    storm = Storm(Digest(over=2, every="60s"))
    assert [storm.allows_single(T0) for _ in range(3)] == [True, True, False]
    storm.gather("a", T0)
    storm.gather("a", T0 + 5_000)
    assert [storm.digest_is_due(T0 + ms) for ms in (5_999, 6_000)] == [False, True]
    storm.digested()
    storm.gather("b", T0 + 59_000)
    assert not storm.allows_single(T0 + 60_000)
    assert [storm.digest_is_due(T0 + ms) for ms in (59_999, 60_000)] == [False, True]
    storm.digested()
    assert storm.allows_single(T0 + 60_000)


@pytest.mark.parametrize(
    ("asked", "covered"),
    [
        ({"key": "S[1]?-*"}, ["S[1]?-a", "S[1]?-*"]),
        ({"key": "S[1]?-*", "exact": True}, ["S[1]?-*"]),
        ({"key": "*a", "rule": "warm"}, ["S[1]?-a", "S1x-a"]),
        ({"key": "*a", "rule": "cold"}, []),
    ],
)
def test_only_a_star_is_special_in_a_mutes_key(asked, covered):
    actions, mute = Actions(), new_mute(["warm", "cold"], Muting(by="me", **asked), T0)
    actions.apply(mute.id, mute)
    keys = ["S[1]?-a", "S[1]?-*", "S1x-a"]
    assert [key for key in keys if actions.mute("warm", key, T0)] == covered


def test_a_mute_from_before_wildcards_stays_exact():
    actions, stored = Actions(), Mute(by="me", why="", time=T0, key="a*")
    actions.apply(stored.id, stored)
    assert [bool(actions.mute("warm", key, T0)) for key in ("a*", "ab")] == [True, False]


@pytest.mark.parametrize("options", [{}, {"where": "state == 'firing'"}, {"after": "1m"}])
def test_s30_a_pagerduty_incident_is_closed_whatever_the_hour_or_the_mute(options):
    sink = OnCall(duty=range(5), url="pagerduty://routing@api", **options)
    sink.hears(0, "firing")
    assert sink.sends(1) == ["firing"]
    sink.act(Mute, rule="warm")
    sink.hears(10, "resolved")
    assert (sink.sends(10), sink.stored) == (["resolved"], {})
