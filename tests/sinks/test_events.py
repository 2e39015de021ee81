"""Events that are held as blocks behave as a list of them does."""

from itertools import combinations
from operator import attrgetter

import pytest
from msgspec.structs import replace

from agents.sinks.events import Events
from models.readings import Beat
from tests.sinks.making import SHAPE, T0, Rig, reading


@pytest.fixture
def events(tmp_path):
    sink = {"type": "files", "format": "jsonl", "path": "out", "from": ["fridge", "door"]}
    made = Rig(sink, tmp_path, {"fridge": SHAPE, "door": SHAPE})
    first = [
        reading(0),
        Beat("edge", T0, 1, {}),
        reading(1, "b", feed="door"),
        replace(reading(-1), group="site"),
        reading(-2, feed="other"),
        reading(2),
    ]
    listed = list(made.events([reading(5), reading(6, "b", feed="door")], offset=2))
    second = made.events([reading(3, "b"), reading(4)], offset=1)
    return made.events(first) + second + Events.of(listed)


def test_an_index_counts_all_the_items_of_a_record(events):
    assert [it.position for it in events] == [
        (0, 0),
        (0, 2),
        (0, 5),
        (1, 0),
        (1, 1),
        (2, 0),
        (2, 1),
    ]
    assert [it.data["n"] for it in events.after((0, 3))] == [2, 3, 4, 5, 6]


def test_every_slice_has_the_ids_json_and_columns_of_its_events(events):
    every = list(events)
    for start, stop in combinations(range(len(every) + 1), 2):
        some, expected = events[start:][: stop - start], every[start:stop]
        assert (list(some), some[0], some[-1]) == (expected, expected[0], expected[-1])
        assert some.ids() == [it.id for it in expected]
        assert some.jsons() == [it.json() for it in expected]
        assert list(some.blocks().column(lambda block: block.field("n"))) == [*range(start, stop)]


def test_a_group_keeps_its_order_and_its_ids(events):
    groups = events[1:].grouped(attrgetter("keys"))
    assert {key: list(group) for key, group in groups.items()} == {
        key: [it for it in events[1:] if it.key == key] for key in "ab"
    }
    assert list(events.where(lambda block: [key == "b" for key in block.keys])) == list(groups["b"])
