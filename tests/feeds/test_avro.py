import io
import json
from datetime import UTC, datetime

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feeds.avro import check_schemas, feed_schema, record_header, record_writer
from feeds.avro.types import avro_names
from models.config.feeds import Framing
from models.faults import ConfigError
from models.times import to_datetime
from tests.support.routing import T0, parse_config

DERIVED = parse_config("feeds: {my-feed: {from: line}}")
VALUES = {
    "int": st.integers(-(2**63), 2**63 - 1) | st.integers(-(2**16), 2**16),
    "float": st.floats(allow_nan=False),
    "str": st.text() | st.just("long" * 9000),
    "bool": st.booleans(),
    "time": st.integers(-(10**12), 10**13).map(to_datetime),
    "bytes": st.binary(),
    "any": st.booleans() | st.integers(-9, 9) | st.floats(allow_nan=False) | st.text(),
}
NAMES = st.text(max_size=3) | st.sampled_from(["a b", "a_b", "a.b", "int", "{0}", "'", "d"])
SHAPES = st.recursive(
    st.dictionaries(NAMES, st.sampled_from(list(VALUES)), max_size=5),
    lambda inner: st.dictionaries(NAMES, inner | st.sampled_from(list(VALUES)), max_size=3),
    max_leaves=4,
)
# Our type, an Avro type, and the values that fit both.
PAIRS = [
    *((ours, theirs, VALUES[ours]) for ours, theirs in [("int", "long"), ("float", "double")]),
    ("int", "int", st.integers(-(2**31), 2**31 - 1)),
    ("int", "double", st.integers(-(2**53), 2**53)),
    ("int", {"type": "long", "logicalType": "timestamp-millis"}, VALUES["int"]),
    ("float", "float", st.floats(-1e38, 1e38)),
    ("str", {"type": "string", "avro.java.string": "String"}, VALUES["str"]),
    ("str", {"type": "enum", "name": "Kind", "symbols": ["A", "B"]}, st.sampled_from("AB")),
    ("bool", "boolean", VALUES["bool"]),
    ("bytes", "bytes", VALUES["bytes"]),
    ("bytes", {"type": "fixed", "name": "Two", "size": 2}, st.binary(min_size=2, max_size=2)),
    ("time", {"type": "long", "logicalType": "timestamp-micros"}, VALUES["time"]),
    ({"a": "int"}, {"type": "map", "values": "long"}, st.fixed_dictionaries({"a": VALUES["int"]})),
]


def record(*fields):
    return {"type": "record", "name": "R", "namespace": "x", "fields": list(fields)}


def by_fastavro(schema, data):
    encoded = io.BytesIO()
    fastavro.schemaless_writer(encoded, schema, data)
    return encoded.getvalue()


def one_by_one(schema, shape, header):
    write = record_writer(schema, shape, header)
    return lambda data: write({name: [value] for name, value in data.items()}, 1)[0]


def read_back(schema, shape, data):
    return fastavro.schemaless_reader(io.BytesIO(one_by_one(schema, shape, b"")(data)), schema)


def data_of(shape):
    values = {n: data_of(t) if isinstance(t, dict) else VALUES[t] for n, t in shape.items()}
    return st.fixed_dictionaries({name: st.none() | value for name, value in values.items()})


def renamed(data, shape):
    if data is None or not isinstance(shape, dict):
        return data
    return {valid: renamed(data[name], shape[name]) for name, valid in avro_names(shape).items()}


@given(SHAPES, st.data())
@settings(max_examples=100, deadline=None, derandomize=True)
def test_a_derived_schema_is_valid_and_written_as_fastavro_does(shape, draw):
    schema = feed_schema(DERIVED, "my-feed", shape)
    data = draw.draw(data_of(shape))
    write = one_by_one(schema, shape, b"{head}")
    assert write(data) == write(data) == b"{head}" + by_fastavro(schema, renamed(data, shape))


@given(st.lists(st.sampled_from(PAIRS), unique_by=id, max_size=5), st.data())
@settings(max_examples=200, deadline=None, derandomize=True)
def test_a_users_schema_is_written_as_fastavro_does(pairs, draw):
    fields, shape, data = [], {}, {}
    for number, (ours, theirs, values) in enumerate(pairs):
        name = f"f{number}"
        type_ = draw.draw(st.sampled_from([theirs, [theirs], ["null", theirs], [theirs, "null"]]))
        nullable = isinstance(type_, list) and "null" in type_
        fields.append({"name": name, "type": type_})
        shape[name], data[name] = ours, draw.draw(st.none() | values if nullable else values)
    schema = record(*fields)
    write = one_by_one(schema, shape, b"")
    assert write(data) == write(data) == by_fastavro(schema, data)


@pytest.mark.parametrize("type_", ["int", "long", ["null", "long"]])
def test_fields_are_written_alike_at_every_length(type_):
    schema = record({"name": "n", "type": type_}, {"name": "s", "type": "string"})
    write = one_by_one(schema, {"n": "int", "s": "str"}, b"")
    edges = [sign * 2**bit + step for bit in range(31) for sign in (1, -1) for step in (-1, 0, 1)]
    for number in [*edges, *edges, *range(10_000), *edges]:
        data = {"n": number, "s": f"é{number}"}
        assert write(data) == by_fastavro(schema, data)
    for number in (2**63, -(2**63) - 1, *((2**31, -(2**31) - 1) if type_ == "int" else ())):
        with pytest.raises(ValueError, match=r"field 'n'.* does not fit"):
            write({"n": number, "s": ""})


def test_any_name_becomes_a_valid_and_distinct_one():
    names = avro_names(["a-b", "a_b", "a b", "2m", "température", "温度", ""])
    assert list(names.values()) == ["a_b_", "a_b", "a_b__", "_2m", "temperature", "__", "_"]


def test_defaults_aliases_named_types_and_times_as_text():
    kind = {"type": "enum", "name": "Kind", "symbols": ["A", "B"]}
    schema = record(
        {"name": "first", "type": kind, "default": "B"},
        {"name": "second", "type": ["null", "Kind"], "aliases": ["kind"]},
        {"name": "at", "type": "string"},
        {"name": "day", "type": {"type": "int", "logicalType": "date"}},
    )
    at = to_datetime(T0)
    shape = {"kind": "str", "at": "time", "day": "time", "unused": "int"}
    assert read_back(schema, shape, {"kind": "A", "at": at, "day": at, "unused": 1}) == {
        "first": "B",
        "second": "A",
        "at": "2026-01-01T00:00:00.000Z",
        "day": at.date(),
    }


def test_an_untyped_value_that_is_no_scalar_is_written_as_text():
    shape = {"tags": "any", "at": "any"}
    data = {"tags": {"site": "n"}, "at": datetime(2026, 1, 1, tzinfo=UTC)}
    written = read_back(feed_schema(DERIVED, "my-feed", shape), shape, data)
    assert written == {"tags": '{"site":"n"}', "at": "2026-01-01T00:00:00.000Z"}


@pytest.mark.parametrize(
    ("ours", "theirs", "value", "why"),
    [
        ("int", "int", None, "no value"),
        ("bool", "boolean", None, "no value"),
        ("int", "int", 2**31, "32 bits"),
        ("int", ["null", "long"], 2**63, "64 bits"),
        ("float", "float", 1e300, "too large"),
        ("str", {"type": "enum", "name": "K", "symbols": ["A"]}, "Z", "'Z'"),
        ("any", "boolean", "yes", "not boolean"),
    ],
)
def test_a_refusal_names_the_field(ours, theirs, value, why):
    inner = record({"name": "v", "type": theirs}) | {"name": "Inner"}
    schema = record({"name": "n", "type": "int"}, {"name": "sky", "type": inner})
    write = one_by_one(schema, {"n": "int", "sky": {"v": ours}}, b"")
    with pytest.raises(ValueError, match=f"'sky.v'.*{why}"):
        write({"n": 1, "sky": {"v": value}})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "cannot be read"),
        ("{oops", "is not JSON"),
        ('"string"', "not the schema of a record"),
        (record({"name": "a", "type": "lng"}), "not a valid Avro schema"),
        (record({"type": "long"}), "not a valid Avro schema"),
        (record({"name": "sped", "type": "double"}), "did you mean 'speed'?"),
        (
            record({"name": "speed", "type": ["null", "int"]}),
            "is float in the feed, but null or int",
        ),
        (
            record({"name": "sky", "type": record({"name": "fog", "type": "int"}) | {"name": "S"}}),
            "'sky.fog' is bool",
        ),
    ],
)
def test_a_schema_that_the_feed_cannot_fill_is_a_fault(tmp_path, content, expected):
    if content:
        (tmp_path / "s.avsc").write_text(
            content if isinstance(content, str) else json.dumps(content)
        )
    config = parse_config("feeds: {f: {from: line, schema: s.avsc}}", tmp_path)
    with pytest.raises(ConfigError, match=r"feeds\.f\.schema") as raised:
        check_schemas(config, {"f": {"speed": "float", "sky": {"fog": "bool"}}})
    assert expected in str(raised.value)


@pytest.mark.parametrize(
    ("framing", "expected"),
    [
        ({}, "00 00000007"),
        ({"type": "hortonworks"}, "01 0000000000000007 00000001"),
        ({"type": "hortonworks", "id": 3, "version": 2}, "01 0000000000000003 00000002"),
        ({"type": "hortonworks", "protocol": 2}, "02 0000000000000007"),
        ({"type": "hortonworks", "protocol": 3}, "03 00000007"),
    ],
)
def test_headers(framing, expected):
    assert record_header(Framing(**framing), 7) == bytes.fromhex(expected)
