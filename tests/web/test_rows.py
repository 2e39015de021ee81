"""The window rows that a worker shows, from the records that the rules write."""

import json
from itertools import count
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition
from hypothesis import given, settings
from hypothesis import strategies as st

from app.dashboard.store.rows import RECENT_RECORDS, Rows
from models.config import Config
from models.outputs import WindowRow, to_json
from tests.rules.harness import Live, compiled

CONFIG = Config.model_validate({"name": "t", "kafka": {"partitions": 1}})
WINDOWS = [
    {"tumbling": "1m"},
    {"hopping": "2m", "every": "1m"},
    {"session": "30s"},
    {"sliding": "1m"},
]


class Followed:
    def __init__(self, window, **more):
        compute = {"n": "count()", "top": "max(temp)"}
        rule = {"from": "fridge", "window": window, "compute": compute, **more}
        self.live, self.written = Live(json.dumps({"r": rule})), []
        self.copy, self.offsets = Rows(CONFIG, compiled(self.live.rules)), count()
        self.rows = self.copy.of_rule["r"]

    def write(self, topic, key, value):
        tp, offset = TopicPartition(f"t.{topic}", 0), next(self.offsets)
        record = SimpleNamespace(key=key, value=value, offset=offset)
        self.written += [record] if topic == "windows" else []
        self.copy.take(tp, [record])

    def send(self, time, key="a", **data):
        for output in self.live.send(time, key, **data):
            if isinstance(output, WindowRow) and compiled(self.live.rules).publishes_rows("r"):
                self.write("windows", key.encode(), to_json(output))
        for piece in self.live.written:
            self.write("rule-state", b"rules/" + piece[0], piece[1])


@pytest.mark.parametrize("window", WINDOWS)
@settings(max_examples=30, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 70), st.integers(0, 90)), min_size=1, max_size=8))
def test_keys_are_sorted_by_the_value_that_their_newest_row_shows(window, steps):
    followed, now = Followed(window), 100
    for wait, late in steps:
        now += wait
        followed.send(now - late, at=now, temp=float(late))
        held = followed.rows.lately_held("a")
        for state in (None, "open", "closed"):
            row = next(iter(followed.rows.rows(held, state)), None)
            assert followed.rows.newest(state, "top")(held) == (row and row["values"]["top"])
            assert followed.rows.newest(state, None)(held) == (row and row["end"])


def test_a_key_is_listed_until_both_its_state_and_its_recent_rows_are_gone():
    followed = Followed(WINDOWS[0])
    for time, key in ((5, "a/b"), (6, "c"), (70, "a/b")):
        followed.send(time, key)
    followed.write("windows", b"x", b"{")
    assert sorted(followed.rows.keys.ids()) == ["a/b", "c"]
    followed.write("rule-state", followed.rows.prefix + b"a/b", None)
    assert sorted(followed.rows.keys.ids()) == ["a/b", "c"]
    followed.copy.first_wanted(TopicPartition("t.windows", 0), 10**9)
    assert (followed.rows.keys.ids(), followed.rows.sent) == (["c"], {})


def test_revisions_of_older_windows_do_not_hide_the_newest_row():
    followed = Followed(WINDOWS[0], by="'a'")
    for time in (5, 65, 125, 185):
        followed.send(time, temp=float(time))
    followed.send(6, at=190, temp=1.0)
    followed.send(66, at=191, temp=1.0)
    followed.send(210, temp=1.0)
    rows = followed.rows
    closed = rows.rows(rows.held("a"), "closed")
    assert [(row["values"]["top"], row["revision"]) for row in closed] == [
        (125, 0),
        (65, 1),
        (5, 1),
    ]
    assert rows.rows(rows.lately_held("a"), "closed")[0] == closed[0]
    assert rows.newest("closed", "top")(rows.lately_held("a")) == 125

    revisions = [record.offset for record in followed.written if b'"revision":1' in record.value]
    followed.copy.first_wanted(TopicPartition("t.windows", 0), revisions[0] + RECENT_RECORDS)
    assert rows.rows(rows.held("a"), "closed") == closed[1:]


def test_a_record_nested_too_deeply_to_read_is_passed_over():
    followed = Followed(WINDOWS[0])
    followed.write("windows", b"x", b'{"values":' + b"[" * 100_000)
    assert followed.rows.sent == {}
