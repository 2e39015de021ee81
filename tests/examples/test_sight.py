"""A demo is over before a rule could be found blind, so a longer stretch is run offline."""

import asyncio
from pathlib import Path

import pytest
from paho.mqtt.client import topic_matches_sub

from app.analysis.run import flatten, judge
from app.demo.simulate.catalog import load_scenario
from app.demo.simulate.script import Moment, Post, Publish, ScriptLine
from app.project import load_project
from clients.lookups import load_lookup
from feeds.enrich.references import References
from feeds.memory.unique import Seen
from feeds.messages import Messages
from feeds.router import Router
from models.config.loader import Role
from models.outputs import Alert
from models.problems import BUILT_IN_RULES
from models.readings import Meta

START = 1_767_225_600
CONFIGS = Path(__file__).parents[2] / "config"


def received(source, message):
    """The payload and the topic, if this source would get the message."""
    match source.type, message:
        case "mqtt", Publish(topic, payload) if any(
            topic_matches_sub(each, topic) for each in source.topics
        ):
            return payload.encode() if isinstance(payload, str) else payload, topic
        case "tcp", ScriptLine(text):
            return text.encode(), None
        case "http", Post(path, body):
            return body.encode(), path


def readings(project, scenario):
    references, seen = References(project.feeds), Seen()
    for name in project.feeds.lookups_used:
        references.set_lookup(name, asyncio.run(load_lookup(name, project.config.lookups[name])))
    router = Router(project.feeds, references)
    for second in range(-scenario.backlog, 900):
        now = (START + second) * 1000
        for message in scenario.messages(Moment(START, second)):
            for name, source in project.config.sources.items():
                if got := received(source, message):
                    meta = Meta("demo", name, now, now, topic=got[1])
                    yield from flatten(router.route(Messages.of([(got[0], meta)]), seen))


@pytest.mark.parametrize(
    "example",
    [
        "trucking",
        "cold-chain",
        "beacons",
        "owntracks",
        "gps",
        "sense-hat",
        "scoring",
        "plugin",
        "lorawan",
        "sparkplug",
    ],
)
def test_an_example_raises_its_own_alerts_and_no_built_in_one(example):
    project = load_project(CONFIGS / f"{example}.yaml", Role.OFFLINE)
    outputs = judge(project, readings(project, load_scenario(example)), {})
    alerts = [output for output in outputs if isinstance(output, Alert)]
    assert alerts
    assert [alert.message for alert in alerts if alert.rule in BUILT_IN_RULES] == []
