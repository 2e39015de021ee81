import json
import random
import struct
from contextlib import suppress
from datetime import UTC, datetime

import cbor2
import msgspec
import pytest

from feeds.formats import BadRow, Undecodable
from tests.support.decoding import (
    assert_read_at_once_as_alone,
    data,
    decode,
    decoder_for,
    envelope,
    outline,
    refusal,
)

WRITERS = {"cbor": cbor2.dumps, "msgpack": msgspec.msgpack.encode}
both = pytest.mark.parametrize(("name", "write"), WRITERS.items())
MOMENT = datetime(2013, 3, 21, 20, 4, tzinfo=UTC)


@pytest.mark.parametrize(
    ("written", "type_", "value"),
    [
        ("1b000000e8d4a51000", "int", 1_000_000_000_000),
        ("3903e7", "int", -1000),
        ("c249010000000000000000", "str", "18446744073709551616"),
        ("c349010000000000000000", "str", "-18446744073709551617"),
        ("f93e00", "float", 1.5),
        ("f90001", "float", 5.960464477539063e-8),
        ("fa47c35000", "float", 100000.0),
        ("fbc010666666666666", "float", -4.1),
        ("c48221196ab3", "float", 273.15),
        ("c5822003", "float", 1.5),
        ("f5", "bool", True),
        ("f6", "float", None),
        ("f7", "float", None),
        ("c074323031332d30332d32315432303a30343a30305a", "time", MOMENT),
        ("c11a514b67b0", "time", MOMENT),
        ("c1fb41d452d9ec200000", "time", MOMENT.replace(microsecond=500_000)),
        ("d74401020304", "bytes", b"\1\2\3\4"),
        ("d82076687474703a2f2f7777772e6578616d706c652e636f6d", "str", "http://www.example.com"),
        ("64f0908591", "str", "\U00010151"),
        ("5f42010243030405ff", "bytes", b"\1\2\3\4\5"),
        ("7f657374726561646d696e67ff", "str", "streaming"),
    ],
)
def test_the_examples_of_rfc_8949(written, type_, value):
    assert data(bytes.fromhex("a16176" + written), "cbor", fields={"v": type_}) == [{"v": value}]


@pytest.mark.parametrize("written", ["f97c00", "f97e00", "f0", "c1f6", "c4821a7fffffff01", "80"])
def test_a_value_that_is_no_number_flags_only_its_field(written):
    sent = bytes.fromhex(f"a26176{written}617701")
    (row,) = decode(sent, "cbor", fields={"v": "float", "w": "int"})
    assert (row.data, row.flags) == ({"v": None, "w": 1}, ("invalid:v",))


@pytest.mark.parametrize(
    "written", ["bf61610161629f0203ffff", "d9d9f7a26161016162820203", "d903e8a26161016162820203"]
)
def test_maps_of_no_stated_length_and_tagged_ones(written):
    fields = {"a": "int", "b": {"type": "int", "from": "b[*]", "reduce": "sum"}}
    assert data(bytes.fromhex(written), "cbor", fields=fields) == [{"a": 1, "b": 5}]


@both
def test_keys_that_are_numbers_are_found_as_text(name, write):
    fields = {"t": {"type": "int", "from": "1"}, "u": {"type": "int", "from": "-2.3"}}
    assert data(write({1: 4, -2: {3: 5}}), name, fields=fields) == [{"t": 4, "u": 5}]
    assert "the same as text" in refusal(write({1: 4, "1": 5}), name, fields=fields)


@both
@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({}, [{"id": "a", "t": 1}, 7, {"ID": "b", "t": "x"}]),
        ({"records": "d.rows"}, {"id": "a", "d": {"rows": [{"t": 1}, 7, {"t": 2}]}}),
        ({"records": "vat-{id}", "zip": "t"}, {"vat-a": {"t": [1, 2]}, "vat-b": {"t": [3]}}),
    ],
)
def test_the_options_of_json_give_what_they_give_for_json(name, write, options, sent):
    fields = {"id": "str", "t": "int"}

    def rows(payload, format_):
        found = decode(payload, {format_: options}, fields=fields)
        return ["bad" if isinstance(row, BadRow) else (row.data, row.flags) for row in found]

    expected = rows(json.dumps(sent), "json")
    assert rows(write(sent), name) == expected and len(expected) == 3
    decoder = decoder_for({name: options}, fields=fields)
    first = next(iter(decoder.records(write(sent), envelope())))
    assert rows(decoder.original(first, 0), name) == expected[:1]


@both
def test_a_sequence_is_read_up_to_its_damage_and_padding_is_none(name, write):
    first, second = write({"t": 10}), write({"t": 0})
    assert data(first + second + b"\r\n", name, fields={"t": "int"}) == [{"t": 10}, {"t": 0}]
    rows = decode(first + second + first[:-1], name, fields={"t": "int"})
    assert outline(rows, "t") == [10, 0, "bad"]
    assert "from byte 8 on: it is cut short" in rows[2].reason and rows[2].payload == first[:-1]


@both
@pytest.mark.parametrize("padding", [2**19 - 11, 700_000])
def test_a_sequence_may_be_longer_than_one_item_may(name, write, padding):
    sent = b"".join(write({"t": number, "x": bytes(padding)}) for number in range(9))
    assert outline(decode(sent, name, fields={"t": "int"}), "t") == list(range(9))


@both
def test_what_is_not_of_the_format_is_one_letter_with_its_cause(name, write):
    fields = {"t": "int"}
    assert "use `format: json`" in refusal(b'{"t": 1}', name, fields=fields)
    assert "neither a map nor an array" in refusal(write(5), name, fields=fields)
    assert "empty" in refusal(b"", name, fields=fields)


@both
def test_damage_is_a_letter_and_many_messages_give_what_each_gives_alone(name, write):
    rng, sent = random.Random(1), []
    decoder = decoder_for(name, fields={"id": "str", "t": "float", "at": "time", "raw": "bytes"})
    for number in range(3000):
        message = bytearray(write({"id": "a", "t": number / 4, "at": MOMENT, "raw": b"x", 5: [{}]}))
        for _ in range(rng.randint(0, 2)):
            message[rng.randrange(len(message))] = rng.randrange(256)
        sent.append(bytes(message))
        with suppress(Undecodable):
            list(decoder.decode(sent[-1], envelope()))
    assert assert_read_at_once_as_alone(decoder, sent) > 1000


@pytest.mark.parametrize(
    ("format_", "head", "short", "long"),
    [
        ("cbor", b"\xa2\x61a%b\x61b\x81%b", b"\xfa", b"\xfb"),
        ("msgpack", b"\x82\xa1a%b\xa1b\x91%b", b"\xca", b"\xcb"),
    ],
)
def test_a_float_of_32_bits_is_the_decimal_that_its_sender_had(format_, head, short, long):
    sent = head % (long + struct.pack(">d", 123456792.0), short + struct.pack(">f", 8.1))
    fields = {"a": "float", "b": {"type": "float", "from": "b[0]"}}
    assert data(sent, format_, fields=fields) == [{"a": 123456792.0, "b": 8.1}]
    assert assert_read_at_once_as_alone(decoder_for(format_, fields=fields), [sent]) == 1
