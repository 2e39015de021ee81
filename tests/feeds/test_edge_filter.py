import subprocess
import sys

import pytest

from feeds.edge_filter import EdgeFilter
from tests.support.routing import T0, Routing, message

CONFIG = """
lookups:
  limits: {file: limits.csv, key: id, fields: {max: float}}
  unused: {file: unused.csv, key: id}
feeds:
  fridge:
    from: broker
    match: "fridge/{id}"
    fields: {temp: float}
    enrich:
      limit: {lookup: limits, by: id}
      other: {lookup: unused, by: id}
      jam: {latest: traffic, by: id}
      place: {http: "${SET_ONLY_ON_WORKERS}/{id}", fields: {town: str}}
    set: {over: temp - limit.max, slow: jam.congestionLevel > 50}
    edge_filter: over > 0
  traffic: {from: broker, format: trucking.traffic}
"""


@pytest.fixture
def routing():
    return Routing(CONFIG)


def wanted(routing, payload, topic="fridge/a", source="broker"):
    return EdgeFilter(routing.feeds, routing.references).wanted(
        source, [message(payload, source, topic=topic)]
    )[0]


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        ({"temp": 9}, True),
        ({"temp": 8}, False),
        ({}, False),
        ([{"temp": 1}, {"temp": 9}], True),
        ('{"temp": 1}\noops', True),
        ("oops", True),
        (f"{T0}|107|60", True),
    ],
)
def test_only_a_message_that_is_read_and_unwanted_stays_behind(routing, payload, expected):
    routing.set_lookup("limits", "id,max\na,8\n")
    assert wanted(routing, payload) is expected


def test_other_topics_and_sources_pass(routing):
    routing.set_lookup("limits", "id,max\na,8\n")
    assert wanted(routing, {"temp": 1}, topic="freezer/a")
    assert wanted(routing, {"temp": 1}, source="line")


def test_everything_passes_until_the_lookup_is_loaded_and_then_its_changes_count(routing):
    filter_ = EdgeFilter(routing.feeds, routing.references)
    assert (filter_.sources, filter_.lookups) == ({"broker"}, {"broker": {"limits"}})
    cool = message({"temp": 5}, "broker", topic="fridge/a")
    assert filter_.wanted("broker", [cool])[0]
    routing.set_lookup("limits", "id,max\na,8\n")
    assert not filter_.wanted("broker", [cool])[0]
    routing.set_lookup("limits", "id,max\na,4\n")
    assert filter_.wanted("broker", [cool])[0]


def test_it_loads_no_heavy_library():
    script = "import sys, feeds.edge_filter, clients.lookups; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"aiohttp", "fastavro", "numpy", "faust", "psycopg"} & set(loaded)
