import random

import pytest

from tests.support.decoding import (
    assert_read_at_once_as_alone,
    data,
    decode,
    decoder_for,
    outline,
    refusal,
)


@pytest.mark.parametrize("sent", ["21.5", " 21.5\r\n", '"21.5"', "21,5", "21.5\0", "\ufeff21.5"])
def test_a_number_is_a_float_however_it_is_padded(sent):
    assert data(sent, "value") == [{"value": 21.5}]


def test_the_feed_may_give_it_another_type_or_name():
    assert data("ON", "value", fields={"value": "bool"}) == [{"value": True}]
    state = {"state": {"type": "str", "from": "value"}}
    assert data("not home", "value", fields=state) == [{"state": "not home"}]


def test_a_word_in_place_of_a_number_is_flagged_and_an_empty_message_is_no_reading():
    (row,) = decode("unavailable", "value")
    assert (row.data, row.flags) == ({"value": None}, ("invalid:value",))
    assert decode("", "value") == []


def test_each_line_is_a_reading_and_a_long_one_costs_no_other():
    assert outline(decode(f"1\n{'9' * 2000}\n3\n", "value"), "value") == [1.0, "bad", 3.0]


def test_json_and_binary_are_refused_unless_a_pattern_looks_within():
    assert "format: json" in refusal('{"state": "online"}', "value")
    assert "binary" in refusal(b"\x08\x96\x01", "value")
    fields = {"value": {"type": "str", "pattern": "o(?:n|ff)line"}}
    assert data('{"state": "online"}', "value", fields=fields) == [{"value": "online"}]


def test_many_messages_give_what_each_gives_alone():
    rng = random.Random(1)
    sent = ["".join(rng.choices('0123456789.-e,"on {\né', k=rng.randint(0, 4))) for _ in range(500)]
    for type_ in ("float", "str"):
        decoder = decoder_for("value", fields={"value": type_})
        assert assert_read_at_once_as_alone(decoder, [each.encode() for each in sent]) > 100
