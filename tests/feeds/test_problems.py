"""Which messages raise `dead_letters` and `wrong_clock`. Times are in seconds from T0."""

import pytest

from feeds.clocks.steps import ClockSteps
from feeds.engine import RouteEngine
from feeds.messages import Messages
from feeds.problems import FeedProblems
from models.problems import Reporter
from rules.health import Health
from tests.support.routing import T0, Routing, message

HOUR, DAY = 3600, 86_400


class Site:
    """Every message is followed by a commit and a restart."""

    def __init__(self, options="time: ts"):
        self.routing = Routing(f"""
            feeds:
              fridge: {{from: broker, key: id, fields: {{id: str, temp: float}}, {options}}}
              copy: {{from: fridge}}
        """)
        self.clocks = ClockSteps(self.routing.feeds)
        self.health, self.pieces = Health(60_000), {}

    def send(self, at, payload, topic="fridges/a"):
        now = T0 + at * 1000
        sent = message(payload, "broker", received=now, ingested=now, topic=topic, tags={"s": "7"})
        self.wait(at, [sent])

    def reading(self, at, id="a", **fields):
        self.send(at, {"id": id, "ts": T0 + at * 1000, "temp": 4} | fields, f"fridges/{id}")

    def wait(self, at, messages=()):
        now, reporter = T0 + at * 1000, Reporter()
        problems = FeedProblems(self.routing.feeds, reporter, "feeds/0")
        problems.restore(self.pieces)
        engine = RouteEngine(self.routing.router, self.routing.seen, self.clocks, problems)
        list(engine.take(Messages.of(messages), now))
        problems.report(now + 1000)
        self.pieces = {k: v for k, v in (self.pieces | dict(problems.changes())).items() if v}
        for report in reporter.take():
            self.health.take(report, now)
        for _ in range(2):
            self.health.tick(now, 1000)

    @property
    def open(self):
        return [(alert.rule, alert.key) for alert in self.health.open_alerts()]


@pytest.mark.parametrize("period", [40, HOUR, HOUR + 5, DAY])
def test_a_device_that_goes_on_sending_garbage_among_good_ones(period):
    site = Site()
    for n in range(3):
        assert not site.open
        site.send(n * period, "<html>", "fridges/bad")
        site.reading(n * period + 1)
    (alert,) = site.health.open_alerts()
    assert (alert.rule, alert.key) == ("dead_letters", "depot/broker")
    assert alert.labels == {"s": "7", "edge": "depot", "source": "broker"}
    assert "fridges/bad" in alert.message and "JSON" in alert.message
    site.wait(3 * period)
    assert site.open
    site.wait(6 * period)
    assert not site.open


def test_a_slow_sender_that_is_mended_resolves_at_once():
    site = Site()
    for day in range(3):
        site.send(day * DAY, "<html>", f"day-{day}.json")
    assert site.open
    site.reading(3 * DAY)
    assert not site.open


def test_a_slow_sender_resolves_when_its_source_is_removed():
    site = Site()
    for day in range(3):
        site.send(day * DAY, "<html>")
    assert site.open
    site.routing = Routing("sources: {line: {type: tcp, listen: '127.0.0.1:5005'}}")
    site.wait(2 * DAY + 60)
    assert not site.open


def test_strays_raise_nothing():
    site = Site()
    site.send(0, "[" + ", ".join(["7"] * 50 + ['{"id": "a", "ts": 0}']) + "]")
    for day in range(1, 6):
        site.reading(day * DAY)
        site.send(day * DAY + 1, "<html>")
        site.reading(day * DAY + 2, ts=0, temp="ERR")
        site.reading(day * DAY + 3)
    assert not site.health.alerts


@pytest.mark.parametrize("stamp", [0, T0 * 2, None, "soon"])
@pytest.mark.parametrize("period", [40, DAY])
def test_stamps_that_go_on_being_unusable_are_one_alert_that_counts_devices(stamp, period):
    site = Site()
    for n in range(3):
        assert not site.open
        for id_ in "abc":
            site.reading(n * period, id_, **({} if id_ == "c" else {"ts": stamp}))
    (alert,) = site.health.open_alerts()
    assert (alert.rule, alert.key, alert.labels["s"]) == ("wrong_clock", "fridge", "7")
    assert alert.values == {"count": 2, "examples": ["a", "b"]}
    site.reading(3 * period, "a")
    assert site.open
    site.reading(3 * period, "b")
    assert not site.open


def test_a_misspelt_time_shows_although_no_device_reports_twice():
    site = Site("time: st")
    for n in range(3):
        site.reading(n * 40, f"device-{n}")
    assert site.open == [("wrong_clock", "fridge")]


def test_a_feed_with_no_time_has_no_wrong_clock():
    site = Site("")
    for n in range(5):
        site.reading(n * 40)
    assert not site.health.alerts


def test_a_step_fires_at_once_and_outlasts_an_old_backlog():
    site = Site()
    for n in range(4):
        assert not site.open
        site.reading(n, ts=T0 + (n - 6 * HOUR * (n > 0)) * 1000)
    assert site.open == [("wrong_clock", "fridge")]
    for n in range(5):
        site.reading(4, ts=T0 + (n * 60 - DAY) * 1000)
    site.reading(5, ts=T0 + (5 - 6 * HOUR) * 1000)
    site.reading(6)
    assert [alert.state for alert in site.health.alerts] == ["firing", "resolved"]


@pytest.mark.parametrize("options", ["", "where: temp > -60"])
def test_a_field_that_can_never_be_read(options):
    site = Site(options)
    for minute in range(20):
        site.reading(minute * 60, temp="4 C")
    assert site.open == [("dead_letters", "depot/broker")]
    assert "`temp`" in site.health.alerts[0].message
    site.reading(1200)
    assert not site.open
