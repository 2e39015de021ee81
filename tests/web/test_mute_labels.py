"""A mute by a label that no alert can have is refused."""

import ast
from pathlib import Path

import pytest
from click.testing import CliRunner

from app.cli.alerts import command
from app.dashboard.api.alert_routes import mute, preview_mute
from app.dashboard.store.errors import BadRequest
from app.dashboard.views.fleet import Fleet
from app.dashboard.views.handling import Muting
from app.project import load_project
from clients.actions import read_actions
from models.config.loader import Role
from models.outputs import to_json
from models.problems import BUILT_IN_LABELS
from models.status import ROUTE_STATUS, STATUS_PREFIX, EdgeStatus
from models.times import now_ms
from tests.sinks.making import alert
from tests.support.topics import create_topic, produce

SITE = {
    "edge": {"tags": {"region": "north"}},
    "sources": {"fridges": {"type": "kafka", "topic": "in"}},
    "feeds": {
        "fridge": {"from": "fridges", "format": "json", "key": "id", "fields": {"id": "str"}}
    },
    "rules": {
        "warm": {"from": "fridge", "when": "id == 'a'", "labels": {"site": "id"}},
        "quiet": {"from": "fridge", "silent_for": "5m"},
    },
}


@pytest.fixture
def config(write_config, kafka, name):
    for topic in ("alerts", "open-alerts"):
        create_topic(kafka, f"{name}.{topic}")
    return write_config(SITE)


def test_the_command_takes_the_labels_that_alerts_can_have_and_no_other(config, kafka, name):
    def refusal(label, *more):
        arguments = ["mute", "--label", f"{label}=x", "--by", "ana", "-c", str(config), *more]
        error = CliRunner().invoke(command, arguments).exception
        assert error is None or isinstance(error, BadRequest), error
        return str(error or "")

    assert [refusal(label) for label in ("site", "region")] == ["", ""]
    assert refusal("stie").endswith("so that would mute nothing; did you mean 'site'?")
    assert "no alert of 'quiet' has a label 'site'" in refusal("site", "--rule", "quiet")

    edge = ROUTE_STATUS.encode(EdgeStatus("far", now_ms(), tags={"country": "NO"}))
    create_topic(kafka, f"{name}.route-state")
    produce(kafka, f"{name}.route-state", [(STATUS_PREFIX + b"edge/far", edge)])
    before_an_edit = alert(time=now_ms(), labels={"aisle": "4"})
    produce(kafka, f"{name}.open-alerts", [(before_an_edit.id, to_json(before_an_edit))])
    assert [refusal("country"), refusal("aisle", "--rule", "warm")] == ["", ""]


async def test_the_api_and_its_preview_refuse_alike(config):
    fleet = Fleet(load_project(config, Role.OFFLINE))
    try:
        for route in (mute, preview_mute):
            with pytest.raises(BadRequest, match="did you mean 'region'"):
                await route(fleet, Muting(by="ana", labels={"regoin": "north"}), now_ms())
        for labels in ({"site": "healthy"}, {"edge": "healthy"}):
            await mute(fleet, Muting(by="ana", labels=labels, start="1h"), now_ms())
    finally:
        await fleet.close()
    assert len(list(await read_actions(fleet.config))) == 2


def test_every_label_that_a_problem_is_given_can_be_muted():
    root, given = Path(__file__).parents[2], set()
    packages = ("agents", "app", "clients", "edge", "feeds", "models", "rules")
    for text in (it.read_text() for name in packages for it in (root / name).rglob("*.py")):
        for node in ast.walk(ast.parse(text)) if "Problem(" in text else ():
            if isinstance(node, ast.keyword) and node.arg == "labels":
                parts = list(ast.walk(node.value))
                given |= {k.value for it in parts if isinstance(it, ast.Dict) for k in it.keys}
                given |= {it.arg for it in parts if isinstance(it, ast.keyword)}
    assert given == set(BUILT_IN_LABELS)
