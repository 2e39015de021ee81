"""One file for workers, relays and devices."""

import subprocess
import sys

import pytest

from app.analysis.checking import faults_in
from app.edge.assembly import load_edge_config
from edge.sources.relay_users import may_speak_for
from feeds.feedset import FeedSet
from models.config import Config
from models.config.document import Document
from models.config.loader import Role, load_document
from models.extensions import Extensions
from models.faults import ConfigError

FLEET = """
kafka: {servers: "${BROKERS}", tls: {ca: missing.pem}, partitions: "${PARTITIONS}"}
edge: {id: "${EDGE:-none}", uplink: {url: "${UPLINK:-}", token: "${TOKEN}"}}
sources:
  regions: {type: relay, listen: "${LISTEN}", edges: [hq], auth: {token: "${REGIONS}"}}
  fridges: {type: mqtt, url: "mqtt://broker.invalid", topics: "#", edges: [shop, van]}
feeds:
  fridge: {from: fridges, key: id, fields: {id: str}}
"""
KAFKA = {"BROKERS": "127.0.0.1:1", "PARTITIONS": "2"}
SHOP = {"EDGE": "shop", "UPLINK": "https://127.0.0.1:1", "TOKEN": "t"}


def load(text, role, tmp_path, **environ):
    return load_document(Document.parse(text, tmp_path / "h.yaml"), role, environ).config


def test_each_process_needs_only_its_own_variables(tmp_path):
    assert load(FLEET, Role.EDGE, tmp_path, **SHOP).edge.uplink.token.get_secret_value() == "t"
    assert load(FLEET, Role.EDGE, tmp_path, EDGE="hq", **KAFKA).edge.uplink is None
    for text in (FLEET, FLEET.replace("${UPLINK:-}", "http://${HOST}")):
        assert FeedSet(load(text, Role.WORKER, tmp_path, **KAFKA), Extensions()).warnings == []
    with pytest.raises(ConfigError, match="TOKEN is not set"):
        load(FLEET, Role.EDGE, tmp_path, UPLINK="https://relay.example")


def test_an_edge_with_an_uplink_loads_no_kafka_client(tmp_path, monkeypatch):
    (file := tmp_path / "h.yaml").write_text(FLEET)
    for name, value in SHOP.items():
        monkeypatch.setenv(name, value)
    assert load_edge_config(Document.read(file)).config.kafka.tls is None
    program = (
        "import sys, pathlib, app.cli.edge as command, app.edge.assembly as it;"
        "it.assemble(it.load_edge_config(it.Document.read(pathlib.Path(sys.argv[1]))))();"
        "print('aiokafka' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, file], text=True) == "False\n"


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("edge: {uplink: {url: 'http://relay.example'}}", "plain http is only for"),
        ("edge: {uplink: {url: 'https://a', token: t, password: p}}", "only one login"),
        ("edge: {uplink: {url: 'https://a', username: u}}", "needs a `password`"),
        ("edge: {uplink: {url: 'http://localhost', tls: true}}", "would do nothing"),
        ("sources: {r: {type: relay, listen: '0.0.0.0:1', auth: {token: t}}}", "add `tls`"),
        ("sources: {r: {type: relay, listen: '0.0.0.0:1', tls: {cert: c}}}", "add `auth`"),
        ("sources: {r: {type: relay, listen: 1, speaks_for: {a: b}}}", "add that to `auth.users`"),
        (
            "{sources: {r: {type: relay, listen: 1}}, feeds: {f: {from: r}}}",
            "no messages of its own",
        ),
    ],
)
def test_what_is_unsafe_or_useless_is_refused(tmp_path, text, why):
    with pytest.raises(ConfigError, match=why):
        FeedSet(load(text, Role.ALL, tmp_path), Extensions())


def test_a_user_speaks_for_those_that_its_own_relay_admits():
    def relay(edge, **auth):
        return {"type": "relay", "listen": 1, "edges": [edge], "auth": auth}

    sources = {
        "a": relay("hq", users=dict.fromkeys(["north", "south", "van"], "p")),
        "b": relay("north", users=dict.fromkeys(["shop", "mall"], "p")),
        "c": relay("mall", users={"kiosk": "p"}),
        "d": relay("south", token="t"),
    }
    relays = list(Config.model_validate({"sources": sources}).sources.values())
    edges = ["north", "south", "van", "shop", "mall", "kiosk", "other"]

    def spoken_for(user):
        return [edge for edge in edges if may_speak_for(user, edge, relays[0], relays)]

    assert spoken_for("van") == ["van"]
    assert spoken_for("north") == ["north", "shop", "mall", "kiosk"]
    assert spoken_for("south") == ["south", "shop", "mall", "kiosk", "other"]


def test_check_refuses_an_edge_that_would_relay_to_itself(tmp_path):
    (file := tmp_path / "h.yaml").write_text(
        "edge: {uplink: {url: 'http://localhost:7'}}\nsources: {r: {type: relay, listen: 7}}"
    )
    (fault,) = faults_in(file, Role.ALL)
    assert (fault.line, "would relay to itself" in fault.problem) == (1, True)
