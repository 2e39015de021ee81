import pytest

from models.system_feed import SYSTEM_SHAPE
from tests.support.routing import Routing, faults_of

BASE = """
lookups:
  limits: {file: limits.csv, key: id, fields: {max: float}}
  zones: {geojson: zones.json}
feeds:
  base: {from: line, key: id, fields: {id: str, n: int, lat: float, lon: float}}
  plain: {from: line, fields: {n: str}}
"""


@pytest.mark.parametrize(
    ("feed", "expected"),
    [
        ("{from: bass}", "from: 'bass' is neither a source nor a feed; did you mean 'base'?"),
        ("{from: system}", "only rules and sinks"),
        ("{from: f}", "depends on itself: f needs f"),
        ("{from: base, enrich: {x: {latest: f, by: id}}}", "depends on itself"),
        ("{from: base, format: csv}", "`format` is for a feed that reads a source"),
        ("{from: [base, plain]}", "give 'n' different types"),
        ("{from: base, match: 'a/#/b'}", "must come last"),
        ("{from: base, key: idd}", "did you mean 'id'?"),
        ("{from: line, fields: {n: int}, set: {k: key}}", "f.set.k"),
        ("{from: base, set: {a: b, b: 1}}", "f.set.a"),
        ("{from: base, select: [nn]}", "no field 'nn'"),
        ("{from: base, unique: [nn]}", "f.unique"),
        ("{from: base, unique: true}", "name the fields"),
        ("{from: base, framing: {protocol: 2}}", "type: hortonworks"),
        ("{from: base, enrich: {x: {lookup: limit, by: id}}}", "did you mean 'limits'?"),
        ("{from: base, enrich: {x: {lookup: limits}}}", "'by' is missing"),
        ("{from: base, enrich: {x: {lookup: limits, by: [id, n]}}}", "keyed by id"),
        ("{from: base, enrich: {n: {lookup: limits, by: id}}}", "'n' is a field already"),
        ("{from: base, enrich: {x: {lookup: limits, by: id, max_age: 1h}}}", "not for `lookup`"),
        ("{from: base, enrich: {x: {by: id}}}", "exactly one of"),
        ("{from: base, enrich: {x: {geofence: limits, at: [lat, lon]}}}", "has no zones"),
        ("{from: base, enrich: {x: {geofence: zones, at: [lon, lat]}}}", "longitude comes first"),
        ("{from: base, enrich: {x: {geofence: zones, at: [id, lon]}}}", "not a number"),
        ("{from: base, enrich: {x: {nearest: plain, at: [lat, lon]}}}", "no numeric latitude"),
        ("{from: base, enrich: {x: {latest: plain, by: id, select: m}}}", "no field 'm'"),
        ("{from: base, enrich: {x: {http: 'http://{id}/a', fields: {a: int}}}}", "fixed host"),
        ("{from: base, enrich: {x: {http: 'http://h{id}', fields: {a: int}}}}", "fixed host"),
        ("{from: base, enrich: {x: {http: 'http://h/{di}', fields: {a: int}}}}", "'di'"),
        (
            "{from: line, fields: {id: str}, enrich: {x: {latest: base, by: id}}, "
            "set: {y: x.n}, edge_filter: y > 1}",
            "an edge has no `latest`",
        ),
    ],
)
def test_a_fault_names_its_place_and_the_way_out(feed, expected):
    (fault,) = faults_of(f"{BASE}  f: {feed}")
    assert "feeds.f" in fault
    assert expected in fault


def test_all_faults_are_found_in_one_run_and_none_follows_from_another():
    faults = faults_of("""
        lookups: {l: {file: l.csv, key: id, fields: {max: float}, default: {max: high}}}
        feeds:
          a: {from: b}
          b: {from: a}
          after_the_cycle: {from: a}
          system: {from: line, fields: {n: int}}
          c: {from: line, fields: {n: int}, enrich: {x: {lookup: l, by: n}}, set: {y: x.max + m}}
          d: {from: c, where: y > 1 and z}
    """)
    places = sorted(fault.partition(":")[0] for fault in faults)
    assert places == [
        "feeds.a",
        "feeds.c.set.y",
        "feeds.d.where",
        "feeds.system",
        "lookups.l.default.max",
    ]


def test_what_others_need_to_know():
    feeds = Routing(f"""{BASE}
  f:
    from: base
    enrich:
      limit: {{lookup: limits, by: id}}
      sky: {{nearest: base, at: [lat, lon], select: n}}
    set: {{over: n > limit.max}}
    select: [sky, over]
""").feeds
    sky = {"n": "int", "station": "str", "distance_km": "float", "age_s": "float"}
    assert feeds.shapes["f"] == {"sky": sky, "over": "bool"}
    assert feeds.shapes["system"] == SYSTEM_SHAPE
    assert (feeds.reference_feeds, feeds.lookups_used) == ({"base"}, {"limits"})
    assert feeds.by_source["line"] == ["base", "plain"]


def test_warnings():
    feeds = Routing(BASE + "  f: {from: base, enrich: {x: {latest: base, by: n}}}").feeds
    warned = {warning.path for warning in feeds.warnings}
    assert ("feeds", "f", "enrich", "x", "by") in warned
    assert ("sources", "inbox") in warned and ("sources", "line") not in warned
