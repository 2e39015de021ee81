"""A clock that steps back, with no server. Times are in seconds from T0."""

import random

import pytest

from feeds.clocks import held
from feeds.clocks.steps import ClockSteps
from feeds.engine import RouteEngine
from feeds.messages import Messages
from models.packs import Pack
from models.readings import Beat
from tests.support.routing import T0, Routing, message

STEP = 6 * 3600
FRIDGE = "fridge: {from: line, key: id, time: ts, fields: {id: str, temp: float}}"


class Site:
    """Every message is followed by a commit and a restart."""

    def __init__(self, more="", feeds=FRIDGE):
        self.routing = Routing(f"feeds: {{{feeds}}}\n{more}")
        self.steps, self.pieces, self.out = ClockSteps(self.routing.feeds), {}, []

    def send(self, at, *stamps, id="a", temp=4):
        rows = [{"id": id, "ts": T0 + round(stamp * 1000), "temp": temp} for stamp in stamps]
        received = T0 + round(at * 1000)
        routed = self.routing.send(rows, received=received, ingested=received)
        return self._restart(self.steps.take(Pack.of(routed.readings)).readings())

    def beat(self, at, listened):
        beat = Beat("depot", T0 + at * 1000, 5000, {"line": listened * 1000})
        return self._restart(self.steps.take(Pack.of([beat])).readings())

    def times(self, feed="fridge"):
        return [(each.time - T0) / 1000 for each in self.out if each.feed == feed]

    def _restart(self, readings):
        self.out += readings
        self.pieces = {k: v for k, v in (self.pieces | dict(self.steps.changes())).items() if v}
        self.steps = ClockSteps(self.routing.feeds)
        self.steps.restore(self.pieces)
        return readings


@pytest.mark.parametrize(
    ("period", "step"), [(0.5, STEP), (1, 20), (60, STEP), (1200, 3600), (3600, 10 * 86_400)]
)
def test_the_third_message_decides_and_the_first_two_are_shifted_too(period, step):
    site = Site()
    site.send(0, 0)
    sent = [len(site.send(n * period, n * period - step)) for n in range(1, 6)]
    site.send(6 * period, 6 * period)
    assert sent == [0, 0, 3, 1, 1]
    assert site.times() == [n * period for n in range(7)]
    assert [each.flags for each in site.out] == [(), *[("clock",)] * 5, ()]
    assert {each.time - each.stamp for each in site.out[1:6]} == {step * 1000}
    assert all(each.has_true_time for each in site.out)


def test_it_lasts_after_the_stamps_have_passed_the_old_ones():
    site = Site()
    for at in range(0, 600, 10):
        site.send(at, at - 60 * (at > 0))
    assert site.times() == list(range(0, 600, 10))


@pytest.mark.parametrize(("grain", "period"), [(1, 0.3), (1, 1.4), (60, 10), (60, 90)])
def test_coarse_stamps_and_a_jittery_network(grain, period):
    site, rng = Site(), random.Random(1)
    site.send(0, 0)
    for n in range(1, 30):
        site.send(n * period + rng.random() / 5, n * period // grain * grain - STEP)
    assert len(site.out) == 30
    assert site.times() == sorted(site.times())


@pytest.mark.parametrize("speed", [2, 10, 10_000])
@pytest.mark.parametrize("period", [1, 60])
def test_an_old_backlog_stays_late(speed, period):
    site = Site()
    site.send(0, 0)
    stamps = [n * period - STEP for n in range(40)]
    for n, stamp in enumerate(stamps):
        site.send(1 + n * period / speed, stamp)
    site.out += site.steps.finish()
    assert site.times() == [0, *stamps]
    assert not any(each.flags for each in site.out)


def test_a_backlog_between_live_readings_stays_late_at_any_pace():
    site = Site()
    for at in range(0, 100, 10):
        site.send(at, at)
        site.send(at + 1, at - STEP)
    assert not any(each.flags for each in site.out)
    assert site.times()[:4] == [0, -STEP, 10, 10 - STEP]


def test_messages_of_many_readings_go_by_their_newest():
    site = Site()
    site.send(0, 0, -20, -40)
    for at in (60, 120, 180):
        site.send(at, *(at - ago - STEP for ago in (40, 20, 0)))
    assert site.times() == [0, -20, -40, *range(20, 181, 20)]


def test_a_second_step_and_a_partial_correction():
    site = Site()
    for n, behind in enumerate([0] + [3600] * 4 + [7200] * 4 + [600] * 4 + [0]):
        site.send(n * 10, n * 10 - behind)
    assert site.times() == list(range(0, 140, 10))


def test_a_backlog_from_before_the_step_is_not_shifted():
    site = Site()
    for at in range(0, 40, 10):
        site.send(at, at - STEP * (at > 0))
    for n in range(5):
        site.send(31, -7200 + 60 * n)
    site.send(40, 40 - STEP)
    assert site.times() == [0, 10, 20, 30, *range(-7200, -6900, 60), 40]


def test_a_device_that_is_always_behind_keeps_its_own_timeline():
    site = Site()
    for n, behind in enumerate([120] * 3 + [STEP] * 3 + [120]):
        site.send(n * 60, n * 60 - behind)
    assert site.times() == list(range(-120, 300, 60))
    assert not site.out[-1].flags


def test_a_lone_suspect_goes_on_as_it_is_and_is_no_later_sign_of_life():
    site = Site()
    site.send(0, 0)
    site.send(1, -STEP)
    released = [site.beat(at, 5) for at in (5, 10, 15, 20)]
    assert list(map(len, released)) == [0, 0, 0, 1]
    assert (site.times(), site.out[1].flags, site.out[1].meta.listened) == ([0, -STEP], (), -15_000)
    assert not [name for name in site.pieces if b"held" in name]


def test_a_suspect_outlives_neither_its_edge_nor_its_feed():
    site = Site()
    site.send(0, 0)
    site.send(1, -STEP)
    assert [len(site.steps.overdue(now, 60_000)) for now in (0, 70_000, 80_000)] == [0, 0, 1]
    renamed = ClockSteps(Site(feeds=FRIDGE.replace("fridge", "cooler")).routing.feeds)
    renamed.restore(site.pieces)
    assert len(renamed.overdue(0, 60_000)) == 1
    assert dict(renamed.changes()) == dict.fromkeys(site.pieces)


def test_holding_never_makes_a_device_silent():
    site = Site("rules: {quiet: {from: fridge, silent_for: 150s}}")
    site.send(0, 0)
    site.send(60, 60 - STEP)
    site.send(120, 120 - STEP)
    assert not site.beat(145, 5)
    site.beat(150, 5)
    assert site.times() == [0, 60, 120]


def test_what_a_rule_waits_for_is_not_held():
    site = Site("rules: {moved: {from: fridge, changed: temp, wait: 5m}}")
    site.send(0, 0)
    assert site.send(1, -240)


def test_derived_feeds_share_the_decision_and_look_again_under_their_own_keys():
    site = Site(feeds=f"{FRIDGE}, warm: {{from: fridge, where: temp > 8}}")
    for at in range(4):
        site.send(at, at - STEP * (at > 0), temp=25 if at == 1 else 4)
    assert site.times("warm") == [1]

    site = Site(feeds=FRIDGE.replace("key: id, ", "") + ", each: {from: fridge, key: id}")
    for at in range(5):
        site.send(at, at, id="good")
        site.send(at + 0.5, at + 0.5 - STEP * (at > 0), id="bad")
    site.out += site.steps.finish()
    assert sorted(site.times("each")) == [n / 2 for n in range(10)]


def test_what_is_held_is_bounded_and_nothing_is_lost(monkeypatch):
    monkeypatch.setattr(held, "MAX_HELD_READINGS", 10)
    site = Site()
    site.send(0, 0)
    assert len(site.send(1, *range(-STEP, 50 - STEP))) == 50


@pytest.mark.parametrize("seed", range(60))
def test_a_feed_with_a_key_of_its_own_is_shifted_alike_in_any_batches(seed):
    feeds = f"feeds: {{{FRIDGE}, site: {{from: fridge, key: \"'all'\"}}}}"
    rng, messages = random.Random(seed), []
    for at in (1, 2, 3, 4, 15, 16, 17):
        stamps = {id_: at - rng.choice([0, 60, 60, 60, 3600]) for id_ in rng.sample("ab", 2)}
        rows = [{"id": id_, "ts": T0 + stamp * 1000} for id_, stamp in stamps.items()]
        messages.append(message(rows, offset=at, received=T0 + at * 1000, ingested=T0 + at * 1000))

    def settled(batches):
        routing = Routing(feeds)
        engine = RouteEngine(routing.router, routing.seen, ClockSteps(routing.feeds))
        parts = [part for each in batches for part in engine.take(Messages.of(each))]
        return [it for part in parts for it in part.readings] + engine.clocks.finish().readings()

    assert settled([messages]) == settled([[each] for each in messages])
