"""A clean record takes a way of its own, which must end where the general one does."""

import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feeds.avro import feed_schema, record_writer
from feeds.delivery import Delivery
from models.readings import PACK
from tests.support.routing import T0, Routing

FIELDS = {"id": "str", "at": "int", "temp": "float", "class": "int"}
FEEDS = {
    "plain": {},
    "stamp that is no field": {"fields": {"id": "str", "temp": "float"}},
    "no stamp": {"time": None},
    "renamed": {"fields": FIELDS | {"temp": {"type": "float", "from": "class"}, "class": "int"}},
    "captured": {"match": ["{site}/{n}", "{site}"], "fields": FIELDS | {"n": "int"}},
    "captured alone": {"match": ["{site}/{place}", "{site}"]},
    "captured stamp": {"match": ["{site}/{at}", "{site}"]},
    "enriched": {"enrich": {"d": {"lookup": "sites", "by": "id"}}, "set": {"a b": "d.limit"}},
    "overwritten": {"set": {"temp": "temp * 2", "at": "0", "data": "\"d['temp']\" + id"}},
    "selected": {"set": {"hot": "temp > 0"}, "select": ["hot", "id"], "where": "temp != 1"},
    "unique": {"unique": ["temp"]},
    "quoted": {"set": {'say "x"': "temp"}},
}
RECORDS = st.fixed_dictionaries(
    {
        "id": st.sampled_from(["a", "b", "", None]),
        "at": st.sampled_from([T0, T0 // 1000, T0 + 10**9, None]),
        "temp": st.sampled_from([1, -2.5, None]),
        "class": st.sampled_from([3, None]),
        "n": st.just(7),
    }
)


def outcome(text, records, topic, **options):
    routing = Routing(text, **options)
    if "sites" in routing.feeds.lookups_used:
        routing.set_lookup("sites", "id,limit\na,8\n")
    sent = routing.send(*records, source="broker", topic=topic)
    shapes = {name: routing.feeds.shapes[name] for name in routing.config.feeds}
    writers = {
        n: record_writer(feed_schema(routing.config, n, s), s, b"") for n, s in shapes.items()
    }
    avro = [writers[each.feed](each.data) for each in sent.readings * 2]
    return PACK.encode(sent.readings), avro, sent.dead, sent.counts("f")


@pytest.mark.parametrize("derived", [{}, {"g": {"from": "f", "set": {"one": "1"}}}])
@pytest.mark.parametrize("name", FEEDS)
@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(RECORDS, min_size=4, max_size=8), st.sampled_from(["x/1", "x/y", "x"]))
def test_it_stores_the_same_bytes_compact_or_not(name, derived, records, topic):
    feed = {"from": "broker", "format": "json", "key": "id", "time": "at", "fields": FIELDS}
    feed = {key: value for key, value in (feed | FEEDS[name]).items() if value}
    lookups = {"sites": {"file": "s.csv", "key": "id", "fields": {"id": "str", "limit": "int"}}}
    text = json.dumps({"lookups": lookups, "feeds": {"f": feed, **derived}})
    with mock.patch.object(Delivery, "take_clean", lambda self, _, rest: next(rest, None)):
        general = outcome(text, records, topic)
    assert outcome(text, records, topic) == general
    assert outcome(text, records, topic, compact={"f", "g"}) == general


def test_only_a_feed_that_was_asked_to_be_compact_is():
    text = json.dumps({"feeds": {"f": {"from": "line", "format": "json", "fields": {"n": "int"}}}})
    assert Routing(text).one({"n": 1}).data == {"n": 1}
    assert Routing(text, compact={"f"}).one({"n": 1}).data.field_0 == 1
