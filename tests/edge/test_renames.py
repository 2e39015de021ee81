"""Which of the sources that an edge has run each of today's is, and what a renamed one keeps."""

import pytest
from msgspec import msgpack

from edge.renames import UnclearRename, identify, known_sources, other_names
from models.config import Config
from tests.edge.test_mqtt import mqtt, numbers
from tests.support import wait_for

BROKER = mqtt("mqtt://localhost")
WIDER = BROKER | {"topics": ["t/#", "u/#"]}
FOLDER = {"type": "file", "path": "inbox"}
TABLE = {"type": "sql", "url": "sqlite:///a.db", "table": "t", "cursor": "id"}
LISTENER = {"type": "tcp", "listen": 5005}


@pytest.fixture
def ids(tmp_path):
    """Starts an edge with each of these `sources` in turn, and gives the last one's ids."""

    def run(*edits, version_1=None):
        cursors = dict(version_1 or {})
        known = known_sources({n: it for n, it in cursors.items() if it}, cursors)
        for sources in edits:
            config = Config.model_validate({"sources": sources}, context={"folder": tmp_path})
            own = {name: it for name, it in config.sources.items() if it.runs_on("e")}
            held = {name: it for name, it in cursors.items() if it}
            known = identify(own, config.sources, known, held)
            assert identify(own, config.sources, known, held) == known, "a restart changes nothing"
            assert len({it.id for it in known}) == len(known)
            for it in known:
                if it.name in own and own[it.name].type != "tcp":
                    cursors.setdefault(it.id, {"some": b""})
        run.other_names = other_names(known)
        return {it.name: it.id for it in known if it.is_running}

    return run


@pytest.mark.parametrize("source", [BROKER, FOLDER, TABLE, LISTENER])
def test_a_source_keeps_its_id_through_renames(ids, source):
    assert ids({"a": source}, {"b": source}) == {"b": "a"}
    assert ids({"a": source}, {"b": source}, {"a": source}) == {"a": "a"}
    assert ids({"a": source}, {}, {"b": source}) == {"b": "a"}
    said = {"b": source | {"was": "a"}}, {"b": source}, {"c": source | {"was": "b"}}, {"c": source}
    assert ids({"a": source}, *said) == {"c": "a"}
    assert ids.other_names == {"c": ["b", "a"], "b": ["c", "a"], "a": ["c", "b"]}


def test_an_edge_that_missed_a_rename_or_lost_its_spool_finds_its_session(ids):
    assert ids({"a": BROKER}, {"c": BROKER | {"was": "b"}}) == {"c": "a"}
    assert ids({"b": BROKER | {"was": "a"}}) == {"b": "a"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (BROKER, WIDER),
        (BROKER, BROKER | {"url": "mqtt://alias.example"}),
        (FOLDER, FOLDER | {"path": "inbox/*.csv"}),
        (TABLE, TABLE | {"url": "sqlite:///moved.db"}),
    ],
)
def test_a_rename_with_an_edit_must_be_said(ids, old, new):
    with pytest.raises(UnclearRename, match=r"`was: a`.*`was: false`"):
        ids({"a": old}, {"b": new})
    assert ids({"a": old}, {"b": new | {"was": "a"}}) == {"b": "a"}
    assert ids({"a": old}, {"b": new | {"was": False}}) == {"b": "b"}
    assert ids({"a": old}, {}, {"b": new}) == {"b": "b"}


def test_twins_must_say_which_is_which(ids):
    with pytest.raises(UnclearRename, match="`was: a` or `was: b`"):
        ids({"a": BROKER, "b": BROKER}, {"c": BROKER, "d": BROKER})
    twins = {"c": BROKER, "d": BROKER | {"was": "a"}}
    assert ids({"a": BROKER, "b": BROKER}, twins) == {"c": "b", "d": "a"}


def test_what_is_no_rename(ids):
    assert ids({"a": BROKER}, {"a": BROKER, "b": BROKER}) == {"a": "a", "b": "b"}
    assert ids({"a": BROKER}, {"a": BROKER | {"edges": ["x"]}, "b": BROKER}) == {"b": "b"}
    assert ids({"a": BROKER}, {"b": mqtt("mqtt://elsewhere", "other/#")}) == {"b": "b"}
    assert ids({"a": FOLDER}, {"b": FOLDER | {"path": "inbox2"}}) == {"b": "b"}
    assert ids({"a": FOLDER}, {}, {"a": FOLDER | {"was": False}}) == {"a": "a.2"}
    assert ids({"a": BROKER}, {"b": BROKER}, {"b": BROKER, "a": FOLDER}) == {"b": "a", "a": "a.2"}
    assert ids.other_names == {}


def test_a_listener_has_nothing_to_lose_so_it_is_never_refused(ids):
    assert ids({"a": LISTENER}, {"b": LISTENER | {"max_size": "1kB"}}) == {"b": "a"}


def test_a_spool_of_format_version_1_is_matched_by_its_cursors(ids):
    stored = {
        "a": {"subscribed": msgpack.encode(["t/#"])},
        "b": {"file/'x.csv'": b""},
        "c": {"sql/t/id/floor": b""},
        "d": {},
    }
    renamed = {"z": LISTENER, "y": TABLE, "x": FOLDER, "w": BROKER}
    assert ids(renamed, version_1=stored) == {"w": "a", "x": "b", "y": "c", "z": "d"}
    with pytest.raises(UnclearRename, match="`was: a`"):
        ids(renamed | {"w": mqtt("mqtt://localhost", "u/#")}, version_1=stored)


def test_a_renamed_source_keeps_its_session_files_and_ledger(edge, mosquitto, tmp_path):
    broker = mqtt(mosquitto.url)
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox/one").write_text("one")
    it = edge({"a": broker, "f": FOLDER | {"settle": 0}}).start()
    mosquitto.publish("t/a", *numbers(0, 5))
    it.wait_for_messages(6)
    it.process.stop()
    mosquitto.publish("t/a", *numbers(5, 10))
    (tmp_path / "inbox/two").write_text("two")

    refused = edge({"b": broker | {"in_flight": 5}, "g": FOLDER}).start(ready=False).process
    assert refused.wait() == 2
    assert "give it `was: a`" in refused.output()

    it = edge({"b": broker | {"in_flight": 5, "was": "a"}, "g": FOLDER | {"settle": 0}}).start()
    it.wait_for_payload(b"two")
    assert sorted(it.wait_for_payload(b"9")) == [*numbers(0, 10), b"one", b"two"]
    assert not any(beat.problems for beat in it.wait_for_beats())

    def delivered():
        return {name: each["delivered"] for name, each in it.status()["sources"].items()}

    wait_for(lambda: delivered() == {"b": 10, "g": 2}, "the ledger under today's names")
