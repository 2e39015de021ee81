"""`hold`, and repeats of a key's previous reading."""

import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from feeds.delivery.letters import ONLY_FEED
from feeds.memory.key_memory import KeyMemory
from feeds.memory.unique import Seen
from feeds.messages import MessageBuffer
from models.faults import ConfigError
from models.readings import Beat
from tests.support.routing import T0, Outcome, Routing, faults_of, message

PUMP = "from: broker, key: id, time: ts, fields: {id: str, a: int, b: int}"
MERGED = """
    feeds:
      one: {from: broker, match: "{id}/a", key: id, time: ts, fields: {ts: time, a: int, c: int}}
      two: {from: broker, match: "{id}/b", key: id, time: ts, fields: {b: int}}
      f: {from: [one, two], hold: true, stale_after: 1m}
"""


def pump(more="hold: true", rules="{}"):
    return Routing(f"{{feeds: {{f: {{{PUMP}, {more}}}}}, rules: {rules}}}")


def sent(at, stamp=None, topic="t", source="broker", meta=None, **fields):
    """Times are in seconds."""
    body = {"id": "p", "ts": T0 + (at if stamp is None else stamp) * 1000} | fields
    return message(body, source, topic=topic, received=T0 + at * 1000, **meta or {})


def beat(at, listened):
    return Beat("depot", T0 + at * 1000, 10_000, {"broker": listened * 1000})


def route(routing, *items):
    inbox = MessageBuffer()
    for item in items:
        inbox.add_notice(item) if isinstance(item, Beat) else inbox.add([item])
    parts = list(routing.router.route(inbox.take(), routing.seen))
    return Outcome(parts)


def values(routing, *items, names="a"):
    found = [each.data for each in route(routing, *items).readings if each.feed == "f"]
    return [tuple(map(data.get, names)) if names[1:] else data[names] for data in found]


def restart(routing, table, into=None):
    """Commits to the table, and restores from it: into the same config, or an edited one."""
    for name, piece in routing.seen.keys.changes():
        table.pop(name, None) if piece is None else table.update({name: piece})
    into = into or routing
    into.seen = Seen(keys=KeyMemory(into.feeds.key_memories))
    into.seen.keys.restore(table)
    return into


def test_an_absent_field_takes_its_keys_last_value():
    items = sent(0, b=7), sent(1, a=1), sent(2, id="q"), sent(3, b=8)
    assert values(pump(), *items, names="ab") == [(None, 7), (1, 7), (None, None), (1, 8)]
    assert values(pump("hold: [b]"), *items, names="ab")[3] == (None, 8)
    assert all(each.data.keys() == {"id", "a", "b"} for each in route(pump(), *items).readings)


@pytest.mark.parametrize("unknown", [None, "", "ERR", -127])
def test_a_null_or_invalid_value_is_not_replaced_and_ends_the_one_before(unknown):
    routing = Routing("""
        feeds: {f: {from: broker, hold: true, fields: {a: {type: int, missing: [-127]}}}}
    """)
    readings = route(routing, sent(0, a=1), sent(1, a=unknown), sent(2)).readings
    assert [each.data["a"] for each in readings] == [1, None, None]
    assert [each.flags for each in readings] == [(), ("invalid:a",) * (unknown == "ERR"), ()]


def test_paths_lists_and_defaults():
    routing = Routing("""
        feeds:
          f:
            from: broker
            key: id
            hold: true
            fields:
              id: str
              a: {type: int, from: s.a, default: 0}
              b: {type: int, from: "v[*]", reduce: max}
    """)
    items = sent(0), sent(1, s={"a": 1}, v=[2]), sent(2, s={}), sent(3, s=None, v=[])
    assert values(routing, *items, names="ab") == [(0, None), (1, 2), (1, 2), (0, None)]


def test_a_blank_cell_is_absent():
    routing = Routing(
        "feeds: {f: {from: inbox, format: csv, hold: true, fields: {a: int, b: int}}}"
    )
    assert [
        tuple(each.values()) for each in routing.send("a,b\n1,2\n,3\nNAN,\n,4", source="inbox").data
    ] == [(1, 2), (1, 3), (None, 3), (None, 4)]


def test_it_comes_before_set_and_where_and_remembers_what_where_drops():
    routing = pump("hold: true, set: {c: a + b}, where: b > 0")
    assert values(routing, sent(0, a=1, b=0), sent(1, b=2), names="c") == [3]


def test_the_stamp_and_the_key_are_never_held():
    routing = Routing("""
        feeds:
          f: {from: broker, key: id, time: ts, hold: true, fields: {id: str, ts: int, a: int}}
    """)
    bare = [message(body, "broker", topic="t", received=T0 + 9) for body in ({"id": "p"}, {"a": 5})]
    outcome = route(routing, sent(0, a=1), *bare)
    assert outcome.data[1] == {"id": "p", "ts": None, "a": 1}
    assert (outcome.readings[1].time, outcome.readings[1].flags) == (T0 + 9, ("unstamped",))
    assert [letter.reason[:22] for letter in outcome.dead] == ["the reading has no key"]


def test_the_memory_is_an_edges():
    elsewhere = sent(1)
    elsewhere[1].edge = "other"
    assert values(pump(), sent(0, a=1), elsewhere, sent(2)) == [1, None, 1]


def test_an_older_reading_changes_nothing_that_is_held():
    items = sent(0, a=1), sent(60), sent(61, 30, a=9, b=5), sent(62), sent(63, 62, a=2), sent(64)
    assert values(pump(), *items, names="ab")[2:] == [(9, 5), (1, 5), (2, 5), (2, 5)]


def test_a_backlog_holds_within_itself_and_never_takes_over():
    backlog = [sent(1001, 100, a=9), *(sent(1001 + n, 100 + 60 * n) for n in (1, 2, 3, 4))]
    assert values(pump(), sent(1000, a=1), *backlog, sent(1010)) == [1, 9, 9, 9, 9, 9, 1]


def test_it_follows_a_clock_that_steps_back_and_forward_again():
    stepped = [sent(n, n - 21_600, **({"a": 2} if n == 10 else {})) for n in (10, 20, 30, 40)]
    routing = pump("hold: true, stale_after: 1m")
    assert values(routing, sent(0, a=1), *stepped, sent(50)) == [1, 2, 2, 2, 2, 2]


def test_merged_feeds_join_their_topics():
    items = [
        *(sent(0, topic="p/a", a=1, c=5), sent(2, topic="p/b", b=2), sent(3, topic="q/b", b=3)),
        sent(4, 1, topic="p/a", a=4),  # It was overtaken by the other topic.
        *(sent(5, 0, topic="p/b", b=9), sent(6, topic="p/a", a=None), sent(7, topic="p/b", b=6)),
    ]
    routing = Routing(MERGED)
    outcome = route(routing, *items)
    merged = [each.data for each in outcome.readings if each.feed == "f"]
    assert [(it["a"], it["b"], it["c"]) for it in merged] == [
        (1, None, 5), (1, 2, 5), (None, 3, None), (4, 2, 5), (4, 9, 5), (None, 2, 5), (None, 6, 5)
    ]  # fmt: skip
    assert merged[1]["ts"] is None
    assert [it.data["c"] for it in outcome.readings if it.feed == "one"] == [5, None, None]


def test_a_field_computed_from_an_absent_one_is_absent_to_the_next_feed():
    routing = Routing(f"""
        feeds:
          raw: {{{PUMP}, set: {{c: a * 2}}, select: [c]}}
          between: {{from: raw}}
          f: {{from: between, hold: true}}
    """)
    assert values(routing, sent(0, a=1), sent(1), sent(2, a=None), names="c") == [2, 2, None]


def test_a_field_that_only_some_topics_have_is_held():
    routing = Routing("""
        feeds:
          f: {from: broker, match: ["{id}/{a}", "{id}"], key: id, hold: true, fields: {a: int}}
    """)
    assert values(routing, sent(0, topic="p/4"), sent(1, topic="p")) == [4, 4]


def test_it_ends_strictly_after_the_shortest_plain_silent_for():
    rules = """{
        slow: {from: f, silent_for: 1h}, usual: {from: f, silent_for: 1m},
        some: {from: f, silent_for: 1s, where: a > 5}, sites: {from: f, silent_for: 1s, by: b}
    }"""
    items = sent(0, a=1), sent(60), sent(120), sent(181), sent(182)
    assert values(pump(rules=rules), *items) == [1, 1, 1, None, None]
    assert values(pump("hold: true, stale_after: 59s", rules), *items)[1] is None
    assert values(pump("hold: true, stale_after: false", rules), *items) == [1] * 5
    assert values(pump(), *items) == [1] * 5


def test_silence_counts_only_while_the_edge_listens():
    routing = pump("hold: true, stale_after: 1m")
    outage = beat(0, 10), sent(1, a=1, meta={"listened": 1000}), beat(10, 10), beat(4000, 20)
    assert values(routing, *outage, sent(4005, meta={"listened": 5000})) == [1, 1]
    assert values(routing, beat(4066, 66), sent(4066)) == [None]


def test_in_a_file_the_stamps_show_the_silence():
    routing = Routing("""
        feeds: {f: {from: inbox, time: ts, hold: true, stale_after: 1m, fields: {a: int}}}
    """)
    rows = [{"ts": T0 - 200_000, "a": 1}, {"ts": T0 - 140_000}, {"ts": T0}]
    assert [each["a"] for each in routing.send(rows, source="inbox").data] == [1, 1, None]


def test_a_redriven_message_is_filled_and_changes_nothing():
    routing = Routing(f"feeds: {{f: {{{PUMP}, hold: true}}, g: {{from: f}}}}")
    again = sent(5, b=2, meta={"attributes": {ONLY_FEED: "g"}})
    outcome = route(routing, sent(0, a=1, b=1), again, sent(6))
    assert [tuple(it.data.values())[1:] for it in outcome.readings if it.feed == "g"] == [
        (1, 1), (1, 2), (1, 1)
    ]  # fmt: skip


def test_a_web_service_is_asked_about_held_values():
    routing = pump('hold: true, enrich: {x: {http: "http://127.0.0.1/{a}/{b}", fields: {n: int}}}')
    route(routing, sent(0, a=1))
    asked = routing.missing_answers(sent(1, b=2))
    assert [each.url for each in asked] == ["http://127.0.0.1/1/2"]
    assert values(routing, sent(2), names="ab") == [(1, None)]


def test_a_long_text_is_not_held_and_a_flag_says_so():
    routing = Routing("feeds: {f: {from: broker, hold: true, fields: {a: str}}}")
    texts = "x" * 4096, "y" * 4097
    found = values(routing, *(it for text in texts for it in (sent(0, a=text), sent(0))))
    assert found == [texts[0], texts[0], texts[1], None]
    readings = route(routing, sent(1), sent(2, a="z"), sent(3)).readings
    assert [(it.data["a"], it.flags) for it in readings] == [
        (None, ("unheld:a",)),
        *[("z", ())] * 2,
    ]


def test_an_edit_forgets_only_what_it_makes_wrong():
    table, routing = {}, pump()
    route(routing, sent(0, a=1, b=2))
    edited = Routing(f"feeds: {{f: {{{PUMP.replace('b: int', 'b: str, c: int')}, hold: true}}}}")
    assert values(restart(routing, table, edited), sent(1), names="ab") == [(1, None)]
    plain = restart(edited, table, pump("hold: false"))
    assert values(restart(plain, table, pump()), sent(2)) == [None]
    assert not table


ITEMS = st.lists(
    st.tuples(
        st.sampled_from([0, 1, 20, 45]),
        st.sampled_from([0, 0, 0, 30, 5000]),
        st.sampled_from(["p/a", "p/b", "q/a", "beat", "deaf"]),
        st.dictionaries(st.sampled_from("abc"), st.sampled_from([1, 2, None, "x"])),
        st.booleans(),
    ),
    min_size=5,
    max_size=25,
)


@seed(16)
@settings(max_examples=40, deadline=None, database=None)
@given(ITEMS)
def test_batches_and_restarts_make_no_difference(steps):
    text = MERGED + "      g: {from: f, hold: true, unique: {consecutive: true}}"
    items, now = [], 0
    for gap, behind, what, fields, _ in steps:
        now += gap
        listened = {"beat": gap, "deaf": 0}.get(what)
        items.append(
            sent(now, now - behind, what, **fields) if listened is None else beat(now, listened)
        )
    singly, table, found = Routing(text), {}, []
    for item, (*_, is_killed) in zip(items, steps, strict=True):
        found += route(singly, item).readings
        if is_killed:
            restart(singly, table)
    assert route(Routing(text), *items).readings == found


@seed(16)
@settings(max_examples=40, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("pq"),
            st.dictionaries(st.sampled_from("ab"), st.none() | st.integers(0, 3)),
        ),
        min_size=1,
    )
)
def test_readings_in_order_are_the_running_merge_of_their_keys_messages(steps):
    state, expected = {"p": {}, "q": {}}, []
    for key, fields in steps:
        state[key] |= fields
        expected.append((state[key].get("a"), state[key].get("b")))
    items = [sent(n, id=key, **fields) for n, (key, fields) in enumerate(steps)]
    assert values(pump(), *items, names="ab") == expected


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("hold: [aa]", "no field 'aa'"),
        ("hold: [id]", "part of the key"),
        ("hold: [c], set: {c: a}", "worked out afterwards"),
        ("hold: true, set: {id: id.lower()}", "make the key of decoded or matched fields"),
        ("hold: true, edge_filter: a > 1", "edge_filter"),
        ("edge_filter: a > 1}, g: {from: f, hold: true", "the feed g would go on holding"),
        ("select: [id]}, g: {from: f, key: id, hold: true", "no field but its key"),
    ],
)
def test_what_could_not_work_is_refused(more, cause):
    (fault,) = faults_of(f"feeds: {{f: {{{PUMP}, {more}}}}}")
    assert cause in fault


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("unique: {within: 1s}", "'fields' is missing"),
        ("unique: {consecutive: true, remember: 5000}", "remove `remember`"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(more, cause):
    with pytest.raises(ConfigError, match=cause):
        pump(more)


def test_merged_topics_with_no_key_are_warned_of():
    warnings = Routing(MERGED.replace("key: id, ", "")).feeds.warnings
    assert sum("nothing is joined" in str(each) for each in warnings) == 1


def test_consecutive_drops_only_a_repeat_of_the_keys_previous_reading():
    items = [
        sent(n, id=key, a=a, b=n)
        for n, (key, a) in enumerate(zip("ppqppp", (1, 1, 1, 0, 1, 1), strict=True))
    ]
    routing = pump("unique: {fields: a, consecutive: true}")
    assert values(routing, *items, names="b") == [0, 2, 3, 4]
    assert values(restart(routing, {}), sent(9, a=1)) == []
    assert values(
        pump("unique: {fields: a, consecutive: true, within: 1s}"),
        *(sent(n, a=1, b=n) for n in range(5)),
        names="b",
    ) == [0, 2, 4]


def test_with_no_fields_it_compares_all_but_the_stamp():
    routing = Routing(
        json.dumps(
            {
                "feeds": {
                    "f": {
                        "from": "broker",
                        "time": "ts",
                        "fields": {"ts": "time", "a": "int", "b": "int"},
                        "unique": {"consecutive": True},
                    }
                }
            }
        )
    )
    assert values(routing, sent(0, a=1), sent(1, a=1), sent(2, a=1, b=2), names="b") == [None, 2]


def test_what_a_format_says_of_one_message_is_not_held():
    routing = Routing("feeds: {f: {from: broker, format: ttn, hold: true, fields: {a: int}}}")
    uplinks = {"f_cnt": 55, "frm_payload": "AQI=", "decoded_payload": {"a": 1}}, {"f_port": 2}
    ids = {"end_device_ids": {"device_id": "p"}}
    rejoined = [sent(n, uplink_message=it, **ids) for n, it in enumerate(uplinks)]
    assert values(routing, *rejoined, names=["f_cnt", "data", "a"])[1] == (0, None, 1)

    routing = Routing("feeds: {f: {from: broker, format: senml, hold: true, fields: {a: int}}}")
    pack = message([{"bn": "p", "n": "a", "v": 1}, {"n": "door", "vb": True}], "broker")
    assert values(routing, pack, names=["value", "a"]) == [(1, 1), (None, 1)]
    (fault,) = faults_of("feeds: {f: {from: broker, format: ttn, hold: [f_cnt]}}")
    assert "never held, as it is what ttn says of just one reading" in fault
