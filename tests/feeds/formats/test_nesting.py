"""`records`, `zip`, positions and `reduce`."""

import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from feeds.formats import BadRow, Found, Undecodable
from models.faults import ConfigError
from tests.support.decoding import data, decode, decoder_for, envelope, outline, refusal
from tests.support.routing import T0, Routing, faults_of


def rows(sent, fields, **options):
    """Each reading's values. Every record must give the same when it is sent again alone."""
    decoder = decoder_for({"json": options}, fields=fields)
    payload = json.dumps(sent).encode()
    found = data(payload, {"json": options}, fields=fields)
    alone = [
        row.data
        for run in decoder.records(payload, envelope())
        for at in range(len(run.records))
        for row in decoder.decode(decoder.original(run, at), envelope())
    ]
    assert alone == found
    return [tuple(each.values()) for each in found]


T = {"t": "int"}
ID_T = {"id": "str", "t": "int"}
VALUE = {"value": "float"}


@pytest.mark.parametrize(
    ("records", "fields", "sent", "expected"),
    [
        ("{d}", T, {"a": [{"t": 1}, {"t": 2}], "b": {"t": 3}}, [("a", 1), ("a", 2), ("b", 3)]),
        ("{d}", ID_T, {"id": "gw", "unit": "C", "a": {"t": 1}}, [("a", "gw", 1)]),
        ("{d}", T, {"t": {"t": 1}, "d": {"t": 2, "d": "own"}}, [("t", 1), ("d", 2)]),
        ("{d}", T, {"a.b/c": {"t": 1}, "gone": None, "none": []}, [("a.b/c", 1)]),
        ("{d}", T, {}, []),
        ("probe-{n}", {"n": "int"} | T, {"Probe-1": {"t": 5}, "adc": {"t": 9}}, [(1, 5)]),
        (
            "{kind}_{n}",
            T,
            {"ds_1": {"t": 5}, "ds_2_b": {"t": 6}},
            [("ds", "1", 5), ("ds", "2_b", 6)],
        ),
        ("in (x{n})", T, {"in (x1)": {"t": 5}}, [("1", 5)]),
        (
            "sites.{site}.racks.slot{n}",
            ID_T,
            {
                "sites": {
                    "oslo": {"racks": [{"id": "r1", "slot1": {"t": 1}}, {"slot2": [{"t": 2}]}]}
                }
            },
            [("oslo", "1", "r1", 1), ("oslo", "2", None, 2)],
        ),
        (
            "units[*].log",
            ID_T,
            {"id": "gw", "units": [{"id": "a", "log": [{"t": 1}]}, {}, {"log": [{"t": 2}]}]},
            [("a", 1), ("gw", 2)],
        ),
        ("units[1].log", T, {"units": [{"log": [{"t": 1}]}, {"log": [{"t": 2}]}]}, [(2,)]),
        ("log", T, {"t": 0, "log": [[{"t": 1}], {"t": None}, [[{}]]]}, [(1,), (None,), (0,)]),
        ("data.rows", ID_T, {"data": {"id": "in", "rows": [{"t": 1}]}}, [("in", 1)]),
        ("data.rows", ID_T, {"id": "out", "data": {"id": "in", "rows": [{"t": 1}]}}, [("out", 1)]),
        (
            "a.b.{d}",
            {"x": {"type": "int", "from": "a.x"}, "y": {"type": "int", "from": "a.b.y"}},
            {"a": {"x": 1, "b": {"y": 2, "k": {}}}},
            [("k", 1, 2)],
        ),
        (
            "{d}",
            T | {"fw": {"type": "int", "from": "info.fw"}},
            {"info": {"fw": 3}, "a": {"t": 1}},
            [("a", 1, 3)],
        ),
        ("temps.{p}", VALUE, {"temps": {"a": 4, "b": None}}, [("a", 4.0), ("b", None)]),
        ("{p}", VALUE | T, {"t": 7, "a": 4, "b": [6]}, [("a", 4.0, 7), ("b", 6.0, 7)]),
        ("{p}", VALUE | T, {"t": 7, "a": 4, "b": 5}, [("a", 4.0, 7), ("b", 5.0, 7)]),
        ("{p}", VALUE, {"unit": "C", "a": {"value": 4}}, [("a", 4.0)]),
        ("{p}", VALUE, {"a": 4, "b": {"error": 1}}, [("a", 4.0), ("b", None)]),
        ("temp_{n}", VALUE, {"temp_1": 4, "rssi": -70}, [("1", 4.0)]),
        (
            "points",
            {"t": {"type": "int", "from": "[0]"}, "v": {"type": "float", "from": "[1]"}},
            {"points": [[1, 4.5], [2, 5]]},
            [(1, 4.5), (2, 5.0)],
        ),
        (
            "{d}",
            {"v": {"type": "int", "from": "[1]"}},
            {"a": [1, 4], "b": [[2, 5]]},
            [("a", 4), ("b", 5)],
        ),
        (
            "{d}",
            {"index": "int", "list_index": "int"},
            {"a": [{}, {}], "b": [{}, {"index": 9}]},
            [("a", 0, 0), ("a", 1, 1), ("b", 2, 0), ("b", 9, 1)],
        ),
    ],
)
def test_records(records, fields, sent, expected):
    assert rows(sent, fields, records=records) == expected


TV = {"t": "int", "v": "float"}


@pytest.mark.parametrize(
    ("options", "fields", "sent", "expected"),
    [
        (
            {},
            TV | {"id": "str"},
            {"id": "a", "T": 0, "t": [1, 2], "v": [4, None]},
            [(1, 4.0, "a"), (2, None, "a")],
        ),
        ({}, TV, {"t": [1, 2]}, [(1, None), (2, None)]),
        ({}, TV, {"t": [], "v": []}, []),
        ({}, TV, {"t": 1, "v": 4}, [(1, 4.0)]),
        ({}, {"x": {"type": "int", "from": "v.x"}}, {"v": [{"x": 1}, {"x": 2}]}, [(1,), (2,)]),
        ({"zip": "temp"}, {"temp": "int", "index": "int"}, {"Temp": [7, 8]}, [(7, 0), (8, 1)]),
        (
            {"zip": ["h.t", "s[0].v"]},
            {
                n: {"type": "int", "from": p}
                for n, p in [("t", "h.t"), ("v", "s[0].v"), ("u", "h.u")]
            },
            {"h": {"t": [1, 2], "u": 9}, "s": [{"v": [4, 5]}]},
            [(1, 4, 9), (2, 5, 9)],
        ),
        (
            {"records": "{d}"},
            TV,
            {"t": [1, 2], "a": {"v": [4, 5]}, "b": [{"t": [3], "v": [6]}]},
            [("a", 1, 4.0), ("a", 2, 5.0), ("b", 3, 6.0)],
        ),
        ({}, {"index": "int"}, [{"t": [1, 2]}, {"t": [3]}], [(0,), (1,), (0,)]),
    ],
)
def test_zip(options, fields, sent, expected):
    assert rows(sent, fields, **{"zip": ["t", "v"]} | options) == expected


@pytest.mark.parametrize(
    ("options", "sent", "cause"),
    [
        ({"records": "rows"}, {"t": 1}, "has no list at 'rows'"),
        ({"records": "a.rows"}, {"a": 5}, "has no list at 'a.rows'"),
        ({"records": "probe-{n}"}, {"t": 1}, "has nothing at 'probe-{n}'"),
        ({"records": "{d}"}, {"a": 1}, "has nothing at '{d}'"),
        ({"records": "p{n}"}, {"p1": 4}, "a field `value` would take a bare one"),
        ({"records": "a"}, {"a": json.loads("[" * 40 + "]" * 40)}, "lists over 16 deep"),
        ({"zip": ["t", "v"]}, {"t": [1, 2], "v": [1]}, "differ in length (t: 2, v: 1)"),
        ({"zip": ["t", "v"]}, {"t": [1, 2], "v": 1}, "(t: 2, v: no list)"),
        ({"zip": ["t", "v"]}, {"id": 1}, "has no list at 't'"),
    ],
)
def test_a_message_of_another_shape_is_refused_with_the_cause(options, sent, cause):
    assert cause in refusal(json.dumps(sent), {"json": options}, fields=T)


def test_a_bad_part_costs_no_other_and_keeps_its_position():
    sent = '{"a": [{"t": 1}, 5, {"t": 2}], "b": {"t": 3}}'
    found = decode(sent, {"json": {"records": "{d}"}}, fields={"index": "int"})
    assert outline(found, "index") == [0, "bad", 2, 3]
    sent = '{"a": {"t": [1], "v": []}, "b": {"t": [2], "v": [3]}}'
    found = decode(sent, {"json": {"records": "{d}", "zip": ["t", "v"]}}, fields=T)
    assert outline(found, "t") == ["bad", 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"records": "{a"}, "must hold a new field's name"),
        ({"records": "{a b}"}, "must hold a new field's name"),
        ({"records": "{a}.{a}"}, "same name"),
        ({"records": "{a}{b}"}, "nothing in `records` separates"),
        ({"zip": "{a}.t"}, "plain paths"),
    ],
)
def test_a_bad_path_is_refused_at_load(options, cause):
    with pytest.raises(ConfigError, match=cause):
        decoder_for({"json": options}, fields=T)


def test_an_outer_field_that_the_feed_reads_is_shared_however_many_come_before_it():
    sent = {f"f{n}": n for n in range(500)} | {"id": "a", "log": [{"t": 1}]}
    assert rows(sent, ID_T, records="log") == [("a", 1)]


def test_the_letter_of_one_record_of_a_large_message_is_small_and_can_be_redriven():
    feed = "feeds: {f: {from: line, format: {json: {zip: v}}, time: {expr: t0 + index}, %s}}"
    sent = {"t0": T0, "info": {"id": "a"}, "image": "x" * 100_000, "v": [4, 5]}
    dead = Routing(feed % "key: id, fields: {id: str, t0: int, v: int}").send(sent).dead
    assert [len(letter.payload) < 200 for letter in dead] == [True, True]
    mended = Routing(feed % "key: id, fields: {id: {type: str, from: info.id}, t0: int, v: int}")
    reading = mended.one(dead[1].payload)
    assert (reading.key, reading.time, reading.data["v"]) == ("a", T0 + 1, 5)


def test_positions_need_no_declaring_in_any_format_and_are_then_no_fields():
    routing = Routing("""
        feeds:
          rows: {from: line, format: csv, fields: {v: int}, set: {n: index}}
          items: {from: posts, fields: {v: int}, where: index > 0}
          own: {from: inbox, fields: {index: int}}
    """)
    assert routing.send("v\n7\n1,2\n8").data == [{"v": 7, "n": 0}, {"v": 8, "n": 2}]
    assert routing.send([{"v": 7, "index": 5}, {"v": 8}], source="posts").data == [{"v": 8}]
    assert routing.send({"index": 5}, {}, source="inbox").data == [{"index": 5}, {"index": None}]


NAMES = st.sampled_from(["a", "b", "t", "v", "p1", "value", "0", "index", ""])
TREES = st.recursive(
    st.none() | st.integers(0, 3) | st.just("x"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=15,
)
PATHS = st.lists(
    st.sampled_from(["a", "b", "0", "{x}", "p{y}"]), min_size=1, max_size=3, unique=True
)


@seed(16)
@settings(max_examples=300, deadline=None, database=None)
@given(
    st.dictionaries(NAMES, TREES, max_size=4),
    PATHS,
    st.sampled_from([None, ["t"], ["t", "a.v"]]),
    st.sampled_from(["t", "value", "[0]", "a.v", "index"]),
)
def test_any_tree_gives_records_or_reasons_and_each_record_can_be_sent_alone(
    sent, steps, zipped, source
):
    options = {"records": ".".join(steps), "zip": zipped}
    decoder = decoder_for({"json": options}, fields={"f": {"type": "int", "from": source}})
    payload = json.dumps(sent).encode()
    try:
        found = list(decoder.records(payload, envelope()))
    except Undecodable:
        return
    whole = [row for row in decoder.decode(payload, envelope()) if not isinstance(row, BadRow)]
    runs = (run for run in found if isinstance(run, Found))
    letters = [decoder.original(run, at) for run in runs for at in range(len(run.records))]
    assert [list(decoder.decode(letter, envelope())) for letter in letters] == [[r] for r in whole]


RX = [{"rssi": -90}, {"snr": 1}, {"rssi": "-70"}, {"rssi": None}, {"rssi": -80}]


def reduced(sent, source, reduce, type_="int", **options):
    field = {"type": type_, "from": source, "reduce": reduce, **options}
    (row,) = decode(json.dumps(sent), fields={"x": field})
    return "invalid" if row.flags else row.data["x"]


def test_reduce():
    ways = {"min": -90, "max": -70, "sum": -240, "count": 3, "first": -90, "last": -80}
    assert {way: reduced({"rx": RX}, "rx[*].rssi", way) for way in ways} == ways
    assert reduced({"rx": RX}, "rx[*].rssi", "mean", "float", scale=0.1) == -8.0
    assert reduced({"rx": RX}, "rx[*]", "count") == 5
    assert reduced({"v": [1, -127, "NA", 3]}, "v[*]", "min", missing=[-127, "NA"]) == 1
    assert reduced({"v": [1, -127, "NA", 3]}, "v[*]", "count", missing=[-127, "NA"]) == 2
    assert reduced({"v": ["9", "10"]}, "v[*]", "max") == 10
    assert reduced({"v": [False, "on"]}, "v[*]", "max", "bool") is True
    assert reduced({"a": [{"b": [1, 2]}, {}, {"b": [4]}]}, "a[*].b[*]", "sum") == 7
    assert reduced({"cells": {"c1": {"v": 3}, "c2": {"v": 2}}}, "cells[*].v", "min") == 2
    assert reduced({"rx": {"rssi": -70}}, "rx[*].rssi", "max") == -70


def test_reduce_makes_nothing_up():
    assert [reduced({"v": []}, "v[*]", way) for way in ("max", "sum", "count")] == [None, None, 0]
    assert [reduced({}, "v[*]", way) for way in ("max", "count")] == [None, None]
    assert reduced({"v": []}, "v[*]", "sum", default=0) == 0
    assert reduced({"v": [1, "x"]}, "v[*]", "max", default=0) == "invalid"
    assert reduced({"v": [1, "x"]}, "v[*]", "first") == 1
    assert reduced({"v": [2**62, 2**62]}, "v[*]", "sum") == "invalid"
    assert reduced({"v": [1e308, 1e308]}, "v[*]", "sum", "float") == "invalid"


def test_reduce_takes_one_xml_element_as_it_does_several():
    fields = {"id": "str", "best": {"type": "int", "from": "rx[*].rssi", "reduce": "max"}}
    sent = '<a><up id="1"><rx rssi="-9"/></up><up id="2"><rx rssi="-8"/><rx rssi="-7"/></up></a>'
    assert [row["best"] for row in data(sent, "xml", fields=fields)] == [-9, -7]


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ({"from": "v[*]"}, "add `reduce`"),
        ({"reduce": "max"}, "needs a list"),
        ({"from": "[*].v", "reduce": "max"}, "needs a list"),
        ({"from": "v[*]", "reduce": "mean"}, "needs `type: float`"),
    ],
)
def test_a_reduction_that_cannot_work_is_refused(field, cause):
    with pytest.raises(ValidationError, match=cause):
        decoder_for(fields={"x": {"type": "int", **field}})


def test_a_misspelt_position_is_an_unknown_name():
    (fault,) = faults_of("feeds: {f: {from: line, fields: {v: int}, set: {n: indx}}}")
    assert "indx" in fault


@pytest.mark.parametrize(
    ("path", "expected"),
    [("air.PM2.5", 3), ("air['PM2.5']", 3), ("air.PM1", 1), ("log[-1].n", 8), ("log[-3].n", None)],
)
def test_a_path_may_end_in_a_dotted_name_or_count_from_a_lists_end(path, expected):
    routing = Routing(
        f"""feeds: {{f: {{from: line, fields: {{n: {{type: int, from: "{path}"}}}}}}}}"""
    )
    sent = {"air": {"PM1": 1, "PM2.5": 3}, "log": [{"n": 7}, {"n": 8}]}
    assert routing.one(sent).data == {"n": expected}


def test_jsonpaths_filters_and_stars_are_refused_with_what_to_write():
    fields = "fields: {n: {type: int, from: '%s'}}"
    feed = "feeds: {f: {from: line, format: {json: {records: %s}}, " + fields + "}}"
    assert "as in {device}" in faults_of(feed % ("d.*", "n"))[0]
    assert "use `where`" in faults_of(feed % ("d", "log[?(@.n==1)].n"))[0]
