"""`explain` and `replay` for a learned baseline."""

import pytest

from models.outputs import public
from tests.history.depot import at, headwater, reading, without_delay
from tests.rules.unusual.series import DAY, sampled, wave

START, SPIKE = -10 * DAY, -DAY // 2


@pytest.fixture
def history(stored):
    series = [(START + t, round(value * 10)) for t, value in sampled(wave, 10, 900)]
    readings = [reading(t, n + 300 * (t == SPIKE)) for t, n in series]
    packs = [readings[start : start + 50] for start in range(0, len(readings), 50)]
    return stored({"unusual": "n", "message": "look at {key}"}, packs)


def test_an_alert_is_explained_in_words_with_its_band(history):
    config, (fired, resolved) = history
    [told] = headwater(config, "explain", fired.id).objects
    assert told["reproduced"] and told["resolved"]["time"] == public(resolved)["time"]
    assert f"`n` spiked to {fired.values['value']:g}, where " in told["summary"]
    assert [each["role"] for each in told["readings"]] == ["before", "fired", "resolved"]
    points = told["band"]["points"]
    outside = [each for each in points if not each["low"] <= each["value"] <= each["high"]]
    assert len(points) > 96 and outside == [{"time": at(SPIKE)} | fired.values]
    replayed = headwater(config, "replay", "--from", "start").objects
    assert without_delay(replayed) == without_delay(map(public, (fired, resolved)))


def test_an_alert_becomes_a_test_and_an_edit_can_be_tried_on_it(history, tmp_path):
    config, (fired, _) = history
    (tmp_path / "one.test.yaml").write_text(headwater(config, "explain", fired.id, "--as-test").out)
    assert "1 passed, 0 failed" in headwater(config, "test").err
    new = tmp_path / "new.yaml"
    new.write_text("rules: {r: {from: f, unusual: n, where: n < 300}}")
    changes = headwater(config, "backtest", new, "--from", "start").objects
    assert fired.id in str([each for each in changes if "lost" in each.values()])


def test_quiet_is_explained_too(history):
    def why_not(day):
        asked = "--rule", "r", "--key", "a", "--at", at(START + day * DAY)
        return headwater(history[0], "explain", *asked).objects[0]["summary"]

    assert "still learning what is normal for `n`, for another 1d" in why_not(1)
    assert "inside the expected band" in why_not(3)
    assert "could not judge its daily rhythm or drift or its weekly rhythm" in why_not(3)
    assert "its hourly mean was" in why_not(9.2)
