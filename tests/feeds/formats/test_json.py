import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from feeds.formats import BadRow, build_decoder
from models.config.formats import Decoding
from models.extensions import Extensions
from models.faults import ConfigError
from tests.support.decoding import (
    assert_read_at_once_as_alone,
    data,
    decode,
    decoder_for,
    envelope,
    outline,
    refusal,
    times,
)

FIELDS = {"id": "str", "temp": "float"}
CLEAN = [{"id": "Zo\u00eb", "temp": 21.5}, {"id": "b", "temp": -3.0}]
A, B = '{"id":"Zo\u00eb","temp":21.5}', '{"id":"b","temp":-3}'


@pytest.mark.parametrize(
    "payload",
    [
        f"[{A},{B}]",
        f"[\n  {A},\n  {B},\n]\n",
        f"{A}\r\n\r\n{B}\r\n",
        f"{A}\r{B}\r",
        f"{A}{B}",
        f"{A},\n{B},\n",
        f"[{A}]\n[{B}]",
        f"{A}\0{B}\0\0\0",
        f"\x1e{A}\n\x1e{B}\n",
        f"// from the depot\n{A} /* and */ {B}",
        "\n".join(json.dumps(each, indent=2) for each in CLEAN),
        f"[{A},{B}]".encode("utf-8-sig"),
        f"{A}\r\n{B}\r\n".encode("utf-16"),
        f"{A}\n{B}".encode("cp1252"),
        "{'id': 'Zo\u00eb', 'temp': 21.50,} {id: \"b\", temp: -03., ok: True, x: None}",
        '{"id":"Zo\u00eb","temp":+2.15E1,"x":} {"id":"b","temp":"-3","note":"a\tb"}',
    ],
)
def test_as_firmware_and_editors_write_it(payload):
    assert data(payload, fields=FIELDS) == CLEAN


@pytest.mark.parametrize(
    "word", ["nan", "NaN", "-nan", "NAN", "inf", "-Infinity", "ovf", "1e999", "-1.#IND", "nan(ind)"]
)
def test_one_failed_probe_does_not_cost_the_others(word):
    fields = FIELDS | {"hum": "int", "note": "str"}
    (row,) = decode(f'{{"id":"a","temp":{word},"hum":41,"note":"nan"}}', fields=fields)
    assert row.data == {"id": "a", "temp": None, "hum": 41, "note": "nan"}
    assert row.flags == ("invalid:temp",)


def test_repairs_leave_text_and_keys_alone():
    sent = """{"id":"it's: 007, nan,} // x", inf: 1, 'temp': nan}"""
    (row,) = decode(sent, fields=FIELDS | {"inf": "int"})
    assert row.data == {"id": "it's: 007, nan,} // x", "temp": None, "inf": 1}


def test_a_backslash_that_escapes_nothing_is_kept():
    assert data(r'{"id":"C:\data\\x\u00e9"}', fields={"id": "str"}) == [{"id": "C:\\data\\x\u00e9"}]


@pytest.mark.parametrize(
    "bad",
    [b"oops", b'{"id":"x","temp":2', b'{"id":"x', b"[INFO] boot", b"/* x", b"\xff\xfe\x01", b"42"],
)
def test_one_bad_line_does_not_cost_the_good_ones(bad):
    rows = decode(b"\n".join([A.encode(), bad, B.encode()]), fields=FIELDS)
    assert outline(rows, "id") == ["Zo\u00eb", "bad", "b"]
    assert rows[1].payload == bad
    assert rows[1].reason.startswith("line 2: ")


def test_an_array_that_is_cut_short_keeps_its_whole_items_and_says_so():
    assert outline(decode(f"[{A},{B}", fields=FIELDS), "id") == ["Zo\u00eb", "b", "bad"]


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ("", "empty"),
        ("oops", "not valid JSON: 'oops'"),
        ('{"id":"a","temp":2', "cut short"),
        ('{"id":"a","temp":21,5}', "not valid JSON"),
        ('{"id":kitchen}', "kitchen"),
        ("21.5", "not a JSON object"),
        ("id,temp\n" + "a,1\n" * 5000, "line 1: not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_not_json_is_refused_once_with_its_cause(payload, cause):
    assert cause in refusal(payload, fields=FIELDS)


def test_half_a_character_and_a_huge_number_are_flagged():
    (row,) = decode('{"id":"\\ud83d","n":18446744073709551616}', fields={"id": "str", "n": "int"})
    assert row.flags == ("invalid:id", "invalid:n")


def test_the_time_field_need_not_be_declared():
    sent = '{"ts":1767225600}{"ts":1767225600000}{"ts":"2026-01-01T01:00:00+01:00"}'
    assert times(sent, fields=FIELDS, time="ts") == ["2026-01-01T00:00:00.000Z"] * 3


def test_records_within_a_wrapper_share_its_fields_and_can_be_cut_out():
    decoder = decoder_for({"json": {"records": "data.rows"}}, fields=FIELDS)
    sent = b'{"id":"a","data":{"rows":[{"temp":1},{"temp":2,"id":"b"}]}}'
    rows = list(decoder.decode(sent, envelope()))
    assert [row.data for row in rows] == [{"id": "a", "temp": 1.0}, {"id": "b", "temp": 2.0}]
    (first,) = decoder.records(sent, envelope())
    assert [row.data for row in decoder.decode(decoder.original(first, 0), envelope())] == [
        rows[0].data
    ]


def test_a_feed_needs_fields_and_a_known_format():
    with pytest.raises(ConfigError, match="decode --infer"):
        decoder_for("json")
    with pytest.raises(ConfigError, match="did you mean 'owntracks'"):
        decoder_for("own_tracks")


def test_a_plugin_is_typed_by_the_feed_and_its_error_is_the_reason():
    def pairs(payload):
        for line in payload.decode().split():
            name, value = line.split("=")
            yield {"id": name, "temp": value}

    feed = Decoding.model_validate({"format": "pairs", "fields": FIELDS})
    decoder = build_decoder(feed, (), Extensions(formats={"pairs": pairs}))
    good, bad = decoder.decode(b"a=1.5 b", envelope())
    assert good.data == {"id": "a", "temp": 1.5}
    assert isinstance(bad, BadRow)
    assert bad.reason.startswith("pairs: ValueError: not enough values")


_ODD = st.sampled_from(
    ["null", "true", "1e999", "1.7e308", "-0", "-0.0", "1.0", "1E2", '"1"', '""', "[]", '"\\ud800"']
)
_INTS = st.integers(-(2**65), 2**65).map(str)
_FLOATS = st.floats(allow_nan=False, allow_infinity=False).map(repr)
_FITTING = {
    "i": _INTS,
    "f": _FLOATS | _INTS,
    "s": st.text(max_size=5).map(json.dumps),
    "b": st.sampled_from(["true", "false"]),
    "sent": _INTS,
}


@st.composite
def _objects(draw):
    pairs = [(name, draw(values)) for name, values in _FITTING.items()]
    pairs += draw(st.lists(st.tuples(st.sampled_from([*_FITTING, "Sent", "x"]), _ODD), max_size=2))
    return ("{" + ",".join(f'"{k}":{v}' for k, v in draw(st.permutations(pairs))) + "}").encode()


@pytest.mark.parametrize("time", ["i", "sent"])
def test_objects_that_are_read_at_once_give_what_each_gives_alone(time):
    fields = {"i": "int", "f": "float", "s": "str", "b": "bool"}
    fields["d"] = {"type": "float", "from": "sent", "default": 5}
    decoder, answers = decoder_for(fields=fields, time=time), []

    @seed(1)
    @settings(max_examples=150, deadline=None, database=None)
    @given(st.lists(_objects(), min_size=1, max_size=4))
    def agree(payloads):
        answers.append(assert_read_at_once_as_alone(decoder, payloads))

    agree()
    assert sum(answers) > 100
