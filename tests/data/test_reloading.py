"""From an export's bytes to readings, with no server."""

import gzip
import io
import json

import pytest
from msgspec.structs import replace

from clients.exports import open_export
from feeds.edge_filter import EdgeFilter
from feeds.formats import flowfile
from feeds.messages import Messages
from feeds.router import ONLY_FEED
from models.exports import ORIGIN_ATTRIBUTE, DamagedExport
from models.outputs import public
from tests.data.making import FORMATS, export, loaded, records_in
from tests.support.processes import json_lines
from tests.support.routing import T0, Outcome, Routing, message

FEEDS = """
    feeds:
      probe:
        from: FROM_BROKER
        match: "probes/{site}/#"
        fields: {temp: float, seen: time, photo: bytes, note: str}
        set: {at: meta.received, depot: meta.tags.depot, who: "meta.attributes['who']",
              edge: meta.edge, source: meta.source}
      door: {from: FROM_POSTS, match: /doors, key: id, time: ts, fields: {id: str, temp: int}}
      warm: {from: probe, where: temp > 8}
"""
ENVELOPE = {"attributes": {"who": "Zoë", "empty": ""}, "tags": {"depot": "north"}, "peer": "p:1"}
PROBE = {"temp": 9.5, "seen": "1969-07-20T20:17:40.123Z", "photo": "null", "note": " null "}
MESSAGES = [
    message(PROBE, "broker", topic="probes/york/1", received=T0 + 1, **ENVELOPE),
    message({"temp": "?"}, "broker", topic="probes/hull/2", received=T0 - 2, receipt_known=False),
    message({"id": "d", "ts": T0 - 5, "temp": 3}, "posts", topic="/doors", received=T0 + 3),
    message({"id": "d", "ts": 1}, "posts", topic="/doors", received=T0 + 4),
]


def installation(broker="broker", posts="posts", **options):
    return Routing(FEEDS.replace("FROM_BROKER", broker).replace("FROM_POSTS", posts), **options)


def routed(routing, messages):
    parts = (routing.router.route(Messages.of([m]), routing.seen) for m in messages)
    return Outcome(part for each in parts for part in each)


def shown(outcome):
    assert not outcome.dead
    return [
        (r.feed, r.key, r.time, r.data, r.flags, r.stamp, r.meta.received, r.meta.topic)
        for r in outcome.readings
    ]


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize(
    "sources", [("inbox", "inbox"), ("[broker, inbox]", "[posts, inbox]"), ("broker", "posts")]
)
def test_messages_give_the_readings_that_they_gave_at_first(format_, sources):
    first = installation()
    expected = shown(routed(first, MESSAGES))
    assert [(feed, key) for feed, key, *_ in expected][:2] == [
        ("probe", "probes/york/1"),
        ("warm", "probes/york/1"),
    ]
    assert expected[-1][4:6] == (("clock",), 1000)
    messages = loaded(export(first, format_, MESSAGES))
    again = routed(installation(*sources), messages)
    assert shown(again) == expected
    assert {(r.meta.edge, r.meta.source) for r in again.readings} == {("hq", "inbox")}


@pytest.mark.parametrize("format_", FORMATS)
def test_every_byte_and_attribute_survives_two_trips(format_):
    routing, package = installation(), flowfile.pack({"a": "1"}, b"x")
    awkward = [
        *MESSAGES,
        message(bytes(range(256)), "line", attributes={"headwater.topic": "mine", "\n": "\0"}),
        message(b"", "line", topic=""),
        message(package * 2, "posts", attributes={"http.user": "ann"}),
        message(package + b"\n", "posts"),
        message(package[:-1], "posts"),
        message(flowfile.pack({"headwater.export": "1"}, b"y"), "posts"),
    ]
    once = export(routing, format_, awkward)
    for record, (payload, meta) in zip(records_in(once), awkward, strict=True):
        del record.attributes[ORIGIN_ATTRIBUTE]
        assert record[:4] == (payload, meta.topic, meta.peer, meta.attributes or {})
    assert records_in(export(routing, format_, loaded(once))) == records_in(once)


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize("feeds", [("probe", "door", "warm"), ("probe",), ("door",)])
def test_readings_come_back_as_they_were_and_once_each(format_, feeds):
    first = installation()
    original = routed(first, MESSAGES)
    content = export(first, format_, [r for r in original.readings if r.feed in feeds], feeds)
    again = routed(installation("inbox", "inbox"), loaded(content))
    # A lone feed's derived feeds are made anew.
    wanted = {*feeds, *(["warm"] if "probe" in feeds else [])}
    assert shown(again) == [each for each in shown(original) if each[0] in wanted]
    assert again.counts(feeds[0]) == (2, 0, 0)


def test_only_a_lone_feed_may_load_under_another_name():
    first = installation()
    readings = routed(first, MESSAGES).readings
    other = Routing("feeds: {old: {from: inbox, fields: {temp: float}}}")
    lone = routed(other, loaded(export(first, "jsonl", readings[:1], ["probe"])))
    assert shown(lone)[0][:4] == ("old", "probes/york/1", T0 + 1, {"temp": 9.5})
    mixed = routed(other, loaded(export(first, "jsonl", readings[:2], ["probe", "warm"])))
    assert not mixed.readings
    assert "exported reading of `warm`" in mixed.dead[1].reason


def test_parquet_keeps_a_reading_from_before_an_edit():
    routing = installation()
    old = replace(routed(routing, MESSAGES[2:3]).readings[0], data={"temp": 60.5, "gone": "x"})
    (record,) = records_in(export(routing, "parquet", [old], ["door"]))
    assert json.loads(record.payload) == public(old)


def test_a_dead_letter_of_an_export_is_redriven_as_by_its_first_source():
    keyless = Routing("feeds: {probe: {from: inbox, key: id, fields: {id: str}}}")
    ((payload, meta),) = loaded(export(keyless, "jsonl", MESSAGES[:1]))
    (letter,) = routed(keyless, [(payload, meta)]).dead
    again = replace(meta, attributes=letter.attributes | {ONLY_FEED: letter.feed})
    mended = Routing("feeds: {probe: {from: inbox, fields: {temp: float}}}")
    assert shown(routed(mended, [(letter.payload, again)]))[0][1:3] == ("probes/york/1", T0 + 1)


def test_only_a_file_source_believes_an_origin():
    routing = Routing("feeds: {probe: {from: line, fields: {temp: float}}}")
    messages = loaded(export(routing, "jsonl", MESSAGES[:1]), "line")
    assert routed(routing, messages).readings[0].time == messages[0][1].received


def test_an_edge_filter_does_not_judge_an_export():
    routing = Routing("feeds: {door: {from: inbox, fields: {temp: int}, edge_filter: temp > 1}}")
    reading = routing.one({"temp": 5}, source="inbox")
    ((payload, meta),) = loaded(export(routing, "jsonl", [reading], ["door"]))
    assert EdgeFilter(routing.feeds, routing.references).wanted("inbox", [(payload, meta)]) == [
        True
    ]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"),
        lambda text: "\n".join(json.dumps(it, sort_keys=True) for it in json_lines(text)).encode(),
        gzip.compress,
    ],
)
def test_json_lines_may_be_saved_again(resave):
    content = export(installation(), "jsonl", MESSAGES)
    assert records_in(resave(content)) == records_in(content)


@pytest.mark.parametrize("format_", ["jsonl", "flowfile"])
def test_an_export_that_was_cut_short_gives_what_it_has_and_says_so(format_):
    content = export(installation(), format_, MESSAGES)
    *good, damaged = records_in(content[:-10])
    assert good == records_in(content)[:-1]
    assert isinstance(damaged, DamagedExport)


def test_a_changed_byte_in_parquet_is_noticed():
    content = bytearray(export(installation(), "parquet", MESSAGES))
    content[35] ^= 1
    (damaged,) = records_in(content)
    assert "cannot be read" in damaged.reason


def test_a_newer_export_is_refused():
    content = export(installation(), "jsonl", MESSAGES).replace(b'export":1', b'export":2')
    (damaged,) = records_in(content)
    assert "upgrade Headwater" in damaged.reason


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"type":"message","source":"chat","edge":"e","received":"2026-01-01T00:00:00Z"}',
        b'{"note":"\\"headwater_export\\":1"}',
        b"PAR1 and no more",
        b"\x1f\x8b\x08 and no more",
        flowfile.pack({"abc": "headwater.export"}, b"x"),
    ],
)
def test_other_files_are_no_exports(content):
    assert open_export(io.BytesIO(content)) is None


@pytest.mark.parametrize("format_", FORMATS)
def test_decode_takes_its_own_feeds_part_of_an_export(format_, run, tmp_path):
    first = installation()
    sources = {"broker": {"type": "tcp", "listen": 1}, "posts": {"type": "tcp", "listen": 2}}
    text = FEEDS.replace("FROM_BROKER", "broker").replace("FROM_POSTS", "posts")
    (tmp_path / "h.yaml").write_text(f"{text}\n    sources: {json.dumps(sources)}")
    (tmp_path / "saved").write_bytes(export(first, format_, MESSAGES))
    expected = [public(r) for r in routed(first, MESSAGES).readings if r.feed == "probe"]
    assert json_lines(run("decode", "probe", "saved", "-c", "h.yaml").stdout) == expected
