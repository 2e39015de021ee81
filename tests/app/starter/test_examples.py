"""`init` on what each example's simulated devices send."""

from pathlib import Path

import pytest

from app.demo.simulate.catalog import EXAMPLES, load_scenario
from app.demo.simulate.script import Moment, Post, Publish, ScriptedFile, ScriptLine
from tests.app.starter.written import EPOCH, at, heard

SECONDS = 40


def sent(example):
    """Captures' lines by how they came, and files by name."""
    scenario, lines, files = load_scenario(example), {}, {}
    for second in range(SECONDS):
        for message in scenario.messages(Moment(EPOCH, second)):
            match message:
                case Publish():
                    lines.setdefault("mqtt", []).append(
                        heard(second + 1, message.topic, message.payload)
                    )
                case ScriptLine():
                    lines.setdefault("tcp", []).append(heard(second + 1, None, message.text))
                case Post():
                    headers = {f"http.header.{n.lower()}": v for n, v in message.headers.items()}
                    line = heard(
                        second + 1, message.path, message.body, peer="192.0.2.1", attributes=headers
                    )
                    lines.setdefault("http", []).append(line)
                case ScriptedFile():
                    files[Path(message.path).name] = message.content
    return lines | ({"file": files} if files else {})


# By example and transport: each feed's format, and the stamp or key that it is given.
EXPECTED = {
    "trucking": {"mqtt": ["trucking.truck", "trucking.traffic"], "tcp": ["json ts id"]},
    "cold-chain": {"tcp": ["json ts id"]},
    "lorawan": {"mqtt": ["chirpstack", "ttn"]},
    "sparkplug": {"mqtt": ["sparkplug"]},
    "beacons": {"mqtt": ["happy_bubbles", "{'happy_bubbles': {'status': True}}"]},
    "owntracks": {"mqtt": ["owntracks"], "http": ["owntracks"]},
    "gps": {"mqtt": ["omega2_gps device"]},
    "sms-tower": {"mqtt": ["sms device"]},
    "breakout-garden": {"tcp": ["breakout_garden"], "file": ["raw"]},
    "sense-hat": {"mqtt": ["sense_hat"]},
    "wso2": {"file": None},
    "scoring": {"tcp": ["json ts id"]},
    "system": {"tcp": ["json ts id"]},
}


def summary(feed):
    return " ".join(str(feed[name]) for name in ("format", "time", "key") if name in feed)


@pytest.mark.parametrize("example", EXAMPLES)
def test_simulated_devices_are_read_by_their_own_stamps(init, example):
    given, expected = sent(example), EXPECTED.get(example, {})
    assert given.keys() >= expected.keys()
    for how, messages in given.items():
        written = init(messages)
        if expected.get(how):
            assert list(map(summary, written.feeds.values())) == expected[how]
        if example == "wso2":  # Its stamp is a number of no fixed meaning.
            assert "No stamp was found" in written.doubts
        elif example == "system":  # Its meters break down on purpose.
            assert "watchdog reset" in written.doubts
        elif how != "file":
            assert all(at(-5) <= time <= at(SECONDS) for _, time in written.readings())


@pytest.mark.parametrize(
    ("page", "format_"),
    [("all_xml.zip", "noaa"), ("metars.cache.csv.gz", "metar"), ("advisories.xml", "rss")],
)
def test_saved_pages_of_the_weather_example(init, page, format_):
    written = init({page: load_scenario("weather").pages[f"/{page}"](Moment(EPOCH, 0), {})})
    assert written.feed["format"] == format_
    assert {time[:10] for _, time in written.readings()} == {at(0)[:10]}
