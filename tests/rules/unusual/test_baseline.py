"""What a baseline finds in made-up series, and what it lets pass."""

import random

import pytest

from rules.unusual.findings import in_words
from rules.unusual.signals import Signal
from tests.rules.unusual.series import (
    DAY,
    HOUR,
    changed,
    episodes,
    fridge,
    office,
    sampled,
    steady,
    wave,
)


def spiked(series, *days, by=25):
    """The first reading from each of those times."""
    times = {next(t for t, _ in series if t >= day * DAY) for day in days}
    return [(t, value + by * (t in times)) for t, value in series]


def starts(found):
    return [round(each.day, 1) for each in found]


@pytest.mark.parametrize("every", [1, 30, 300, 1_700, HOUR])
def test_a_spike_is_found_at_once_whatever_the_sampling(every):
    series = spiked(sampled(wave, 4.6, every), 3.5)
    [found] = episodes(series)
    assert 0 <= found.day * DAY - 3.5 * DAY < every
    assert (found.finding.signal, found.ending) == (Signal.VALUE, "calm")
    assert found.finding.value == dict(series)[round(found.day * DAY)]
    assert found.finding.low < 15 < 25 < found.finding.high < 35
    assert found.finding.expected == pytest.approx(25, abs=1)


def test_it_is_quiet_while_it_learns_and_a_glitch_then_does_not_blind_it():
    series = spiked(spiked(sampled(wave, 9), 0, 0.7, by=1e9), 7.5)
    assert starts(episodes(series)) == [7.5]


@pytest.mark.parametrize("shape", [wave, office])
def test_a_fault_does_not_hide_the_next(shape):
    assert starts(episodes(spiked(sampled(shape, 20), 14.5, 18.5))) == [14.5, 18.5]


@pytest.mark.parametrize("shape", [steady, wave, office])
@pytest.mark.parametrize("by", [8, -8])
def test_a_lasting_shift_is_one_episode_and_then_normal(shape, by):
    series = changed(sampled(shape, 40, seed=1), 20.3, 40, lambda value, _: value + by)
    shift, spike = episodes(spiked(series, 27.5))
    assert 20.3 <= shift.day < 20.5
    assert (shift.ending, round(spike.day, 1)) == ("accepted", 27.5)
    assert 21.3 <= shift.until < 24


def test_a_shift_of_some_hours_stays_open_until_it_is_over():
    [found] = episodes(changed(sampled(wave, 16), 14.2, 14.9, lambda value, _: value + 12))
    assert (round(found.day, 1), found.ending) == (14.2, "calm")
    assert 14.9 < found.until < 16


def test_a_drift_is_one_episode_for_as_long_as_it_goes_on():
    [found] = episodes(changed(sampled(wave, 40), 16, 40, lambda value, days: value + days * 0.3))
    assert (found.finding.signal, found.ending) == (Signal.LEVEL, None)
    assert found.day < 22
    assert in_words(found.finding).startswith("has drifted up")


def test_a_mild_episode_does_not_hide_a_great_spike():
    series = changed(sampled(wave, 28), 16, 28, lambda value, days: value + days * 0.3)
    drift, spike = episodes(spiked(series, 26.5, by=100))
    assert (drift.ending, drift.until, spike.day) == ("overtaken", 26.5, 26.5)


def test_a_missing_daily_rhythm_is_one_episode_though_every_value_is_in_range():
    series = changed(sampled(wave, 16), 12.25, 13.25, lambda v, d: v - wave((d + 0.25) * DAY) + 20)
    [found] = episodes(series)
    assert (found.finding.signal, found.finding.value) == (Signal.DAILY, pytest.approx(20, abs=0.5))
    assert found.finding.value < found.finding.low < found.finding.expected
    assert found.day < 12.5


@pytest.mark.parametrize(("day", "value"), [(19, 10), (23, 30)])
def test_a_tuesday_like_a_sunday_is_odd_and_so_is_a_saturday_like_a_monday(day, value):
    hours = day + 8 / 24, day + 18 / 24
    [found] = episodes(changed(sampled(office, 35), *hours, lambda v, _: v % 1 + value))
    assert hours[0] < found.day < hours[0] + 3 / 24
    assert "weekly rhythm" in in_words(found.finding)


@pytest.mark.parametrize(
    ("change", "words"),
    [(lambda *_: 20.0, "has gone flat"), (lambda v, _: 20 + v / 1000, "has gone nearly flat")],
)
def test_a_flat_line_is_found_inside_the_band(change, words):
    [found] = episodes(changed(sampled(steady, 14, seed=1), 10, 11, change))
    assert found.day < 10.2 and 11 < found.until < 11.3
    assert in_words(found.finding).startswith(words)


@pytest.mark.parametrize("start", [0, 1, 3, 4, 5, 6])
def test_weekends_are_learned_without_an_alert(start):
    assert episodes(sampled(lambda t: office(t, start=start), 30, 600)) == []


@pytest.mark.parametrize(
    ("zone", "start"), [("Europe/London", 67), ("Europe/London", 277), ("America/New_York", 46)]
)
def test_a_change_of_the_clocks_is_no_departure(zone, start):
    series = sampled(lambda t: office(t, zone, start), 45, 600)
    assert len({t % DAY for t, value in series if value > 20}) == 11 * 6
    assert episodes(series) == []


def test_gaps_and_irregular_sampling_raise_nothing_and_hide_nothing():
    chance, series, t = random.Random(3), [], 0
    while t < 70 * DAY:
        series.append((t, wave(t) + chance.gauss(0, 0.3)))
        t += 1 + round(chance.expovariate(1 / 400))
    gaps = [(5.2, 5.3), (9.7, 10.2), (12, 15.4), (20.1, 20.15), (24.5, 31.1), (35, 55.6)]
    series = [(t, v) for t, v in series if not any(a <= t / DAY < b for a, b in gaps)]
    assert starts(episodes(spiked(series, 15.6, 66.5))) == [15.6, 66.5]


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (-1, 0), (1, 1e9)])
def test_the_unit_makes_no_difference(scale, offset):
    series = changed(spiked(sampled(wave, 16), 9.5), 12, 16, lambda value, _: value + 4)
    plain, scaled = episodes(series), episodes([(t, v * scale + offset) for t, v in series])
    assert len(plain) == 2
    assert [(e.day, e.until) for e in scaled] == [(e.day, e.until) for e in plain]


@pytest.mark.parametrize("value", [0.0, 0.1, -1e300])
def test_a_constant_is_normal_and_its_first_change_is_not(value):
    series = [(t, value) for t in range(0, 12 * DAY, 420)]
    assert starts(episodes(changed(series, 11, 12, lambda v, _: v / 2 + 5))) == [11]


@pytest.mark.parametrize("rate", [0.005, 0.05])
def test_counts_that_are_mostly_zero_are_quiet_until_a_burst(rate):
    chance = random.Random(0)
    series = [(t, float(chance.random() < rate)) for t in range(0, 30 * DAY, 300)]
    assert starts(episodes(spiked(series, 25.5, by=6))) == [25.5]


def test_sensitivity_says_how_small_a_departure_counts():
    peaks = {18.5 * DAY: 27.6, 21.5 * DAY: 28.5, 24.5 * DAY: 50}
    series = [(t, peaks.get(t, value)) for t, value in sampled(wave, 26)]
    found = {each: starts(episodes(series, each)) for each in ("low", "normal", "high")}
    assert found == {"low": [24.5], "normal": [21.5, 24.5], "high": [18.5, 21.5, 24.5]}


def test_healthy_fridges_raise_under_one_alert_each_in_their_first_month():
    assert sum(len(episodes(fridge(seed, 30))) for seed in range(40)) < 40


@pytest.mark.parametrize("degrees_a_day", [0.1, 0.5, 3])
def test_a_fridge_that_drifts_is_found_long_before_8_degrees(degrees_a_day):
    for seed in range(5):
        healthy = fridge(seed, 24)
        mean = sum(value for _, value in healthy) / len(healthy)
        series = changed(healthy, 14, 24, lambda value, days: value + days * degrees_a_day)
        # It must be an episode that lasts, and not a passing one that happens to come then.
        found = next(each for each in episodes(series) if each.until > max(each.day, 14) + 1)
        assert mean + (found.day - 14) * degrees_a_day < 7
