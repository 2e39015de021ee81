import base64

import pytest

from app.history.dead.letters import Letter
from app.history.dead.printing import print_letter
from app.history.dead.reasons import pattern_of
from models.extensions import Extensions
from models.notices import decode_notice
from models.outputs import Dead
from tests.data.making import Installation
from tests.edge.harness import send
from tests.support import free_port, wait_for
from tests.support.processes import json_lines
from tests.support.routing import Routing
from tests.support.topics import read_json, read_topic

LETTERS = [
    Dead(id="a1", source="line", edge="e", reason="line 3: bad at byte 17", payload=b"\xff\x1b[2J"),
    Dead(id="a2", source="line", edge="e", reason="bad at byte 1,024 (and 2 more)", payload=b"hi"),
    Dead(id="b1", source="line", edge="e", reason="too long", payload=b"x", partial=True),
    Dead(id="c1", source="sink:db", reason="refused", payload=b"{}"),
]


@pytest.fixture
def stored(write_config):
    it = Installation(write_config('sources: {line: {type: tcp, listen: "127.0.0.1:1"}}'))
    it.write(it.topics.dead, *LETTERS, b"somebody else's record")
    return it


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("malformed (byte 3)", "malformed (byte 1200)", True),
        ("KABC.xml: line 2: 'x1' is no number", "KXYZ.xml: 'it\\'s' is no number", True),
        ("no feed's `match` fits 'a/1'", "no feed's `match` fits 'b/2'", True),
        ("byte 0xff, -3.5 or 12ms", "byte 0x80, 7 or 9ms", True),
        ("no key: `tags['a']` has no value", "no key: `tags['b']` has no value", False),
        ("temp1 is wrong", "temp2 is wrong", False),
    ],
)
def test_reasons_are_grouped_by_their_kind(one, other, same):
    assert (pattern_of(one) == pattern_of(other)) == same


def test_letters_are_listed_grouped_and_shown(stored, run):
    def dead(*arguments, status=1):
        return run("dead", *arguments, "-c", stored.file, status=status)

    def ids(*arguments, status=1):
        return [it["id"] for it in json_lines(dead(*arguments, status=status).stdout)]

    listed = json_lines(dead().stdout)
    assert [base64.b64decode(it["payload"]) for it in listed] == [it.payload for it in LETTERS]
    assert [it["redrivable"] for it in listed] == [True, True, False, False]
    assert ids("list", "--reason", "at byte N") == ids("a") == ["a1", "a2"]
    assert ids("--source", "sink:db") == ids("-n", "1") == ["c1"]
    assert ids("--source", "line") == ["a1", "a2", "b1"]
    assert ids("--reason", "nothing like it", status=0) == []
    groups = json_lines(dead("group").stdout)
    assert [(it["reason"], it["count"]) for it in groups] == [
        ("bad at byte N", 2),
        ("too long", 1),
        ("refused", 1),
    ]
    assert dead("show", "a1", "--raw", status=0).stdout_bytes == b"\xff\x1b[2J"
    assert json_lines(dead("show", "a2", status=0).stdout)[0]["text"] == "hi"
    assert "no dead letter" in dead("show", "zz", status=2).stderr
    assert "did you mean" in dead("--source", "lin", status=2).stderr
    assert "no feed" in dead("--feed", "line", status=2).stderr


def test_a_devices_bytes_never_reach_the_terminal(capsys):
    print_letter(Letter(LETTERS[0], 0, None))
    printed = capsys.readouterr().out
    assert "ff 1b 5b 32 4a" in printed
    assert "\x1b" not in printed


def test_only_what_can_be_routed_again_is_sent(stored, run, kafka):
    run("dead", "redrive", "a1", "zz", "-c", stored.file, status=2)
    run("dead", "redrive", "--dry-run", "-c", stored.file, status=1)
    result = run("dead", "redrive", "--wait", "0", "-c", stored.file, status=1)
    (said,) = json_lines(result.stdout)
    assert (said["redriven"], said["cannot_redrive"], said["queued"]) == (2, 2, 2)
    assert "1 of sink:db: a sink refused it" in result.stderr
    assert "1 of line: it is partial" in result.stderr
    sent = read_topic(kafka, stored.topics.raw.name)
    assert [(it.key(), decode_notice(it.value()).letter) for it in sent] == [
        (b"e", letter) for letter in LETTERS[:2]
    ]


def test_a_whole_message_that_has_given_readings_is_not_to_be_redriven():
    def rows(payload):
        for word in payload.decode().split():
            yield {"id": None if word == "-" else int(word)}

    extensions = Extensions(formats={"words": rows})
    config = "feeds: {f: {from: line, format: words, key: id, fields: {id: int}}}"
    routing = Routing(config, extensions=extensions)
    outcome = routing.send("1 oops", "- 2", "3 -", "- -", "oops 4")
    assert [(it.payload, it.partial) for it in outcome.dead] == [
        (b"1 oops", True),
        (b"- 2", True),
        (b"3 -", True),
        (b"- -", False),
        (b"oops 4", False),
    ]


def test_redriving_twice_counts_nothing_twice(write_config, processes, run, kafka, name, web):
    port = free_port()

    def configure(key):
        feed = {"from": "line", "key": key, "fields": {"id": "str", "serial": "str"}}
        line = {"type": "tcp", "listen": f"127.0.0.1:{port}"}
        return write_config({"sources": {"line": line}, "feeds": {"fridge": feed}})

    def dead(*arguments, status):
        return json_lines(run("dead", *arguments, "-c", config, status=status).stdout)

    config = configure("id")
    worker = processes.worker(config)
    processes.edge(config).wait_for_output("is ready")
    send(port, b'[{"id": "a"}, {"serial": "b"}]\n{"serial": "c"}\n')
    received = {it["received"] for it in read_json(kafka, f"{name}.dead", at_least=2)}

    # Before the fix, each dies again, as a new letter.
    (said,) = dead("redrive", "--wait", "2m", status=1)
    assert (said["redriven"], said["dead_again"]) == (2, 2)
    assert [bool(it["redriven"]) for it in dead(status=1)] == [True, True, False, False]

    worker.stop()
    configure("coalesce(id, serial)")
    for _ in range(2):
        (said,) = dead("redrive", "--wait", "0", status=0)
        assert (said["already_redriven"], said["queued"]) == (2, 2)
    send(port, b'{"id": "last"}\n')
    wait_for(lambda: any(b"last" in it.value() for it in read_topic(kafka, f"{name}.raw")))
    worker.start()
    keys = [it.key() for it in read_topic(kafka, f"{name}.feed.fridge", at_least=4)]
    assert sorted(keys) == [b"a", b"b", b"c", b"last"]
    readings = json_lines(run("export", "-c", config).stdout)
    assert {it["time"] for it in readings if it["key"] != "last"} == received
    assert dead("--pending", status=0) == []
    (said,) = dead("redrive", status=0)
    assert (said["redriven"], said["already_redriven"]) == (0, 4)
