import json
import random

import cbor2
import pytest

from feeds.formats import BadRow
from tests.support.decoding import data, decode, decoder_for, envelope, has, outline, refusal, times

DEVICE = "urn:dev:ow:10e2073a0108006:"
# RFC 8428, section 5.1.2, which section 6 gives again in CBOR.
CURRENTS = [
    {
        "bn": DEVICE,
        "bt": 1.276020076001e09,
        "bu": "A",
        "bver": 5,
        "n": "voltage",
        "u": "V",
        "v": 120.1,
    },
    *({"n": "current", "t": t, "v": round(1.7 + t / 10, 1)} for t in range(-5, 0)),
    {"n": "current", "v": 1.7},
]
LABELS = {"bver": -1, "bn": -2, "bt": -3, "bu": -4, "bv": -5, "bs": -6}
LABELS |= {"n": 0, "u": 1, "v": 2, "vs": 3, "vb": 4, "s": 5, "t": 6, "ut": 7, "vd": 8}


def as_cbor(pack):
    return cbor2.dumps([{LABELS[label]: value for label, value in each.items()} for each in pack])


@pytest.mark.parametrize("write", [json.dumps, as_cbor])
def test_the_rfc_s_pack_is_resolved_in_order_of_time(write):
    found = data(write(CURRENTS), "senml")
    assert [(each["name"], each["value"], each["unit"]) for each in found] == [
        *(("current", value, "A") for value in (1.2, 1.3, 1.4, 1.5, 1.6)),
        ("voltage", 120.1, "V"),
        ("current", 1.7, "A"),
    ]
    assert {each["base_name"] for each in found} == {DEVICE}
    seconds = 11, 12, 13, 14, 15, 16, 16
    assert times(write(CURRENTS), "senml") == [f"2010-06-08T18:01:{s}.001Z" for s in seconds]


def test_each_kind_of_value_has_its_field_or_is_the_value_that_a_feed_declares():
    pack = [{"bn": "d:", "n": "temp", "v": 23.1}, {"n": "label", "vs": "Machine Room"}]
    pack += [{"n": "open", "vb": False}, {"n": "nfc-reader", "vd": "aGkgCg"}]
    temp, label, door, nfc = data(json.dumps(pack), "senml", fields={"open": "bool"})
    has(temp, value=23.1, string_value=None, open=None)
    has(label, value=None, string_value="Machine Room")
    has(door, value=None, bool_value=False, open=False)
    has(nfc, data_value=b"hi \n")
    as_text = decode(json.dumps(pack[:3]), "senml", fields={"value": "str"})
    assert outline(as_text, "value") == ["23.1", "Machine Room", "false"]


def test_base_values_and_sums_are_added_and_a_record_of_bases_is_no_reading():
    pack = [{"bn": "m", "bv": 20.1, "bs": 1000}, {"v": "0.2", "s": 5}, {"bv": 0, "v": 3, "t": 1}]
    first, second = data(json.dumps(pack), "senml")
    has(first, name="m", value=20.3, sum=1005.0)
    has(second, value=3.0, sum=1000.0)


def test_a_small_time_is_relative_to_the_receipt():
    meta = envelope()
    meta.received = 1_772_445_600_000
    rows = decoder_for("senml").decode(b'[{"n":"a","v":1},{"n":"a","v":2,"t":-60}]', meta)
    assert [row.stamp for row in rows] == [1_772_445_540, 1_772_445_600]


def test_bases_end_with_their_pack_and_a_damaged_pack_costs_no_other():
    lines = '[{"bn":"a:","n":"t","v":1}]\n[{"bn":"b:","n":"t","v":\n[{"n":"t","v":3},]\n'
    assert outline(decode(lines, "senml"), "base_name") == ["a:", "bad", None]


def test_a_bad_record_is_one_letter_that_can_be_sent_again_and_nan_only_flags():
    rows = decode('[{"bn":"a:","n":"t","v":nan},{"n":"u"},{"n":"w","v":3}]', "senml")
    assert outline(rows, "name") == ["t", "w", "bad"]
    assert rows[0].flags == ("invalid:value",)
    assert "record 2 of the SenML pack has no value" in rows[2].reason
    assert json.loads(rows[2].payload) == [{"bn": "a:", "n": "u"}]


@pytest.mark.parametrize(
    ("pack", "cause"),
    [
        ('[{"n":"a","v":1},{"n":"a","v":1,"scale_":2}]', "must be understood"),
        ('[{"bver":11,"n":"a","v":1}]', "version 11"),
        ('[{"n":"a","v":1},{"bt":"noon"},{"n":"a","v":1}]', "bt that is not a number"),
        ('{"bn":"a","e":[{"n":"t","v":1}]}', "records: e"),
        ('[{"v":1}]', "no name"),
        ('[{"n":"a","v":1}, 5]', "not an object"),
        ('[{"n":"a","v":1},{"n":"b","v":2', "not valid JSON"),
        (as_cbor(CURRENTS)[:-3], "cut short"),
    ],
)
def test_what_puts_a_pack_in_doubt_refuses_all_of_it(pack, cause):
    assert cause in refusal(pack, "senml")


def test_any_pack_gives_what_its_records_give_when_each_has_its_own_bases():
    rng, decoder = random.Random(1), decoder_for("senml")
    choices = {
        "bn": ["a:", "b:"],
        "bt": [1.7e9, -5],
        "bu": ["V", "A"],
        "bv": [0, 10],
        "t": [1, 9.5],
    }
    for _ in range(300):
        pack, base, expected = [], {}, []
        for value in range(rng.randint(1, 6)):
            record = {k: rng.choice(some) for k, some in choices.items() if rng.random() < 0.3}
            base |= {label: it for label, it in record.items() if label != "t"}
            pack.append(record | {"n": "x", "v": value})
            time = base.get("bt", 0) + record.get("t", 0)
            expected.append((time, base.get("bn"), base.get("bu"), base.get("bv", 0) + value))
        expected.sort(key=lambda each: each[0])
        sent = rng.choice([as_cbor(pack), json.dumps(pack).encode()])
        (found,) = decoder.records(sent, envelope())
        for message in (sent, b"\n".join(decoder.original(found, n) for n in range(len(pack)))):
            rows = list(decoder.decode(message, envelope()))
            assert not any(isinstance(row, BadRow) for row in rows)
            fields = "base_name", "unit", "value"
            assert [(row.stamp, *map(row.data.get, fields)) for row in rows] == expected
