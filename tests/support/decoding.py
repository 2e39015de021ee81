"""Runs one message through a decoder."""

import pytest

from feeds.fields.cells import ABSENT
from feeds.fields.stamps import stamp_reader
from feeds.formats import BadRow, Row, Undecodable, build_decoder
from models.config.formats import Decoding
from models.readings import Meta
from models.times import format_time


def decoder_for(format="json", **feed):
    return build_decoder(Decoding.model_validate({"format": format, **feed}))


def envelope(topic=None, attributes=None):
    return Meta("edge", "source", 0, 0, topic=topic, attributes=attributes)


def decode(payload, format="json", *, topic=None, attributes=None, **feed):
    """Every Row and BadRow."""
    payload = payload.encode() if isinstance(payload, str) else payload
    return list(decoder_for(format, **feed).decode(payload, envelope(topic, attributes)))


def data(payload, format="json", **feed):
    """The data of a message that must have no bad row and no flag."""
    rows = decode(payload, format, **feed)
    assert [row for row in rows if isinstance(row, BadRow) or row.flags] == []
    return [row.data for row in rows]


def outline(rows, field):
    """One field of each row, with the word "bad" for a bad one."""
    return [row.data[field] if isinstance(row, Row) else "bad" for row in rows]


def refusal(payload, format="json", **feed):
    with pytest.raises(Undecodable) as caught:
        decode(payload, format, **feed)
    return caught.value.reason


def times(payload, format="json", **feed):
    read = stamp_reader(decoder_for(format, **feed).time)
    stamps = [read(row.stamp) for row in decode(payload, format, **feed)]
    return [None if stamp is None else format_time(stamp) for stamp in stamps]


def has(found, **expected):
    """Compares types too, so that True is not 1."""
    picked = {name: (found[name], type(found[name])) for name in expected}
    assert picked == {name: (value, type(value)) for name, value in expected.items()}


def assert_read_at_once_as_alone(decoder, payloads):
    """Gives how many of them were read at once."""
    rows, cells = decoder.read_each(payloads)
    data, flags, stamps = decoder.type_cells(cells) if rows else ({}, (), ())
    for at, row in enumerate(rows):
        (alone,) = decoder.decode(payloads[row], envelope())
        found = {name: column[at] for name, column in data.items()}, flags[at]
        assert repr(found) == repr((alone.data, alone.flags)), payloads[row]
        assert repr(None if stamps[at] is ABSENT else stamps[at]) == repr(alone.stamp)
    return len(rows)
