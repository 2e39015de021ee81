from datetime import UTC, datetime

import pytest

from feeds.fields.converters import converter
from models.faults import ConfigError
from tests.support.decoding import data, decode, decoder_for, times

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("type_", "sent", "expected"),
    [
        ("float", 60, 60.0),
        ("float", "61", 61.0),
        ("float", " 006.87 ", 6.87),
        ("float", "21,5", 21.5),
        ("float", "0,125", 0.125),
        ("float", "1,234.5", 1234.5),
        ("float", "1.234,5", 1234.5),
        ("float", "1 234,5", 1234.5),
        ("float", "\u22123.5", -3.5),
        ("float", "", None),
        ("int", 60.0, 60),
        ("int", "60.0", 60),
        ("int", "1e3", 1000),
        ("int", "1,234,567", 1234567),
        ("int", "9223372036854775807", 2**63 - 1),
        ("str", 17, "17"),
        ("str", True, "true"),
        ("str", "", ""),
        ("bool", "TRUE", True),
        ("bool", "off", False),
        ("bool", 1, True),
        ("bytes", "aGk=", b"hi"),
        ("time", 1767225600, NEW_YEAR),
        ("time", "2026-01-01T00:00:00.0009Z", NEW_YEAR),
    ],
)
def test_the_declared_type_decides(type_, sent, expected):
    value = converter(type_)(sent)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("type_", "sent"),
    [
        *[("float", v) for v in (True, "n/a", "nan", "1e999", 10**400, "1_0", "1,234", [1], "-")],
        *[("float", v) for v in (float("inf"), float("nan"), "1,2,3", "\u0663", "e5", "1 2")],
        *[("int", v) for v in (60.5, "60.5", True, 2**63, "1e9999", float("inf"), "9" * 5000)],
        *[("str", v) for v in ({"a": 1}, "\ud800", float("nan"), b"\xff")],
        *[("bool", v) for v in (2, "open", 0.5)],
        *[("bytes", v) for v in ("not base64!", 5, "\u00e9")],
        *[("time", v) for v in ("soon", True)],
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_what_does_not_fit_is_refused(type_, sent):
    with pytest.raises(ValueError):
        converter(type_)(sent)


def test_a_field_that_changes_type_is_reported_by_name():
    sent = '{"speed":60}{"speed":60.5}{"speed":"61"}{"speed":"n/a"}{"speed":true}'
    rows = decode(sent, fields={"speed": "float"})
    assert [row.data["speed"] for row in rows] == [60.0, 60.5, 61.0, None, None]
    assert [row.flags for row in rows] == [(), (), (), ("invalid:speed",), ("invalid:speed",)]


def test_a_default_is_for_absence_and_never_hides_a_bad_value():
    rows = decode('{}{"n":null}{"n":0}{"n":"x"}', fields={"n": {"type": "int", "default": 7}})
    assert [row.data["n"] for row in rows] == [7, 7, 0, None]


def test_a_default_of_the_wrong_type_is_a_fault():
    with pytest.raises(ConfigError, match=r"fields\.n\.default: 'x' is not of type int"):
        decoder_for(fields={"n": {"type": "int", "default": "x"}})


def test_from_takes_a_name_or_a_path():
    paths = {"door": "state.door", "probe": "probes[1].on", "dotted": "a.b", "lost": "state.door.x"}
    fields = {name: {"type": "bool", "from": path} for name, path in paths.items()}
    sent = '{"state":{"door":true},"probes":[{},{"on":false}],"a.b":true,"other":1}'
    assert data(sent, fields=fields) == [
        {"door": True, "probe": False, "dotted": True, "lost": None}
    ]


def test_a_word_for_missing_need_not_fit_the_pattern():
    humidity = {"type": "float", "pattern": r"(\S+) %", "missing": ["n/a", -1]}
    rows = decode('{"c":"61 %"}{"c":"N/A"}{"c":"-1"}', fields={"c": humidity})
    assert [(row.data["c"], row.flags) for row in rows] == [(61.0, ()), (None, ()), (None, ())]


def test_missing_pattern_and_scale():
    temp = {"type": "float", "pattern": r"t=(\S+)", "missing": [-1270, "ERR"], "scale": 0.1}
    rows = decode('{"c":"t=231"}{"c":"t=-1270.0"}{"c":"t=err"}{"c":"?"}', fields={"c": temp})
    assert [row.data["c"] for row in rows] == [23.1, None, None, None]
    assert [bool(row.flags) for row in rows] == [False, False, False, True]


def test_letter_case_is_forgiven_unless_it_tells_fields_apart():
    assert data('{"ID":"a","Temp":1}', fields={"id": "str", "temp": "int"}) == [
        {"id": "a", "temp": 1}
    ]
    assert data('{"Rx":1}', fields={"Rx": "int", "rx": "int"}) == [{"Rx": 1, "rx": None}]
    assert data('{"T":21}', fields={"t": "int"}) == [{"t": None}]


@pytest.mark.parametrize("on_field", [True, False])
def test_a_stamp_and_its_field_are_one_instant(on_field):
    zone = {"zone": "Europe/Berlin"}
    feed = {
        "fields": {"at": {"type": "time", "from": "when", **(zone if on_field else {})}},
        "time": {"field": "at", **({} if on_field else zone)},
    }
    assert data('{"when":"2026-01-01 01:00"}', **feed) == [{"at": NEW_YEAR}]
    assert times('{"when":"2026-01-01 01:00"}', **feed) == ["2026-01-01T00:00:00.000Z"]
