import gzip
import json

import pytest

from feeds.formats import Row
from feeds.messages import Messages
from feeds.router import ONLY_FEED
from models.extensions import Extensions
from models.times import to_datetime
from tests.support.routing import T0, Outcome, Routing, message

FRIDGE = """
feeds:
  fridge: {from: line, key: id, time: ts, fields: {id: str, ts: time, temp: float}}
"""
TRUCK = f"{T0}|26|1|Driver One|107|Springfield|38.95|-92.21|65|Speeding"
TRAFFIC = f"{T0}|107|60"
TRUCKING = """
feeds:
  truck: {from: line, format: trucking.truck}
  traffic: {from: line, format: trucking.traffic}
"""
FAMILY = """
feeds:
  all: {from: line, key: id, fields: {id: str, site: str, n: int}, unique: n}
  by_site: {from: all, key: site}
  sites_again: {from: by_site, select: [site]}
  by_id: {from: all}
"""


def test_each_step_sees_the_ones_before_it():
    routing = Routing("""
        lookups: {limits: {file: x.csv, key: site, fields: {max: float}}}
        feeds:
          fridge:
            from: broker
            match: "fridges/{site}/#"
            fields: {n: int, temp: float}
            enrich: {limit: {lookup: limits, by: site}}
            set: {over: temp - limit.max, name: "site + '-' + str(n)", temp: round(temp)}
            key: name
            where: over > 0 and key != 'north-9'
            unique: [key, over]
            select: [over, temp]
    """)
    routing.set_lookup("limits", "site,max\nnorth,8\n")
    sent = [(1, 7.0), (1, 9.25), (1, 9.25), (9, 20.0), (2, None)]
    outcome = routing.send(
        *({"n": n, "temp": temp} for n, temp in sent), source="broker", topic="fridges/north/a"
    )
    assert [(r.key, r.data) for r in outcome.readings] == [("north-1", {"over": 1.25, "temp": 9})]
    assert outcome.counts("fridge") == (1, 4, 0)


def test_garbage_is_one_dead_letter_with_its_bytes_and_envelope():
    envelope = {"peer": "10.0.0.7:1", "tags": {"site": "n"}, "attributes": {"a": "b"}}
    outcome = Routing(FRIDGE).send({"id": "a"}, b"\xffoops", {"id": "b"}, **envelope)
    assert [reading.key for reading in outcome.readings] == ["a", "b"]
    (dead,) = outcome.dead
    assert (dead.source, dead.payload, dead.feed, dead.edge) == ("line", b"\xffoops", None, "depot")
    assert {name: getattr(dead, name) for name in envelope} == envelope
    assert (outcome.taken, outcome.dead_messages, outcome.counts("fridge")) == (2, 1, (2, 0, 0))


def test_dead_letters_have_ids_that_are_distinct_and_the_same_on_a_replay():
    payloads = ["oops", "oops", {"temp": 1}, [{"temp": 1}, {"temp": 1}]]
    first, again = ([d.id for d in Routing(FRIDGE).send(*payloads).dead] for _ in range(2))
    assert first == again
    assert len(set(first)) == 5


@pytest.mark.parametrize(
    ("key", "reason"), [(None, "no key"), ("", "no key"), ("x" * 2000, "long")]
)
def test_a_reading_without_a_usable_key_is_dead_but_its_message_is_taken(key, reason):
    outcome = Routing(FRIDGE).send({"id": key, "temp": 1})
    (dead,) = outcome.dead
    assert reason in dead.reason
    assert (dead.feed, outcome.taken, outcome.counts("fridge")) == ("fridge", 1, (0, 0, 1))


def test_a_keyless_row_of_a_file_is_redriven_without_its_neighbours():
    config = "feeds: {f: {from: inbox, format: csv, key: KEY, fields: {id: str, n: int}}}"
    outcome = Routing(config.replace("KEY", "id")).send("id,n\na,1\n,2\nc,3\n", source="inbox")
    assert outcome.counts("f") == (2, 0, 1)
    mended = Routing(config.replace("KEY", "n"))
    assert mended.one(outcome.dead[0].payload, source="inbox").data == {"id": None, "n": 2}


def test_every_feed_tries_each_message_and_readings_keep_their_order():
    outcome = Routing(TRUCKING).send(TRAFFIC, TRUCK, "1|2", TRAFFIC)
    assert [reading.feed for reading in outcome.readings] == ["traffic", "truck", "traffic"]
    (dead,) = outcome.dead
    assert "truck:" in dead.reason and "traffic:" in dead.reason


def test_feeds_of_one_format_each_get_the_message():
    routing = Routing(TRUCKING + "  again: {from: line, format: trucking.truck, match: a/+}")
    for topic, expected in [("a/1", ["truck", "again"]), ("b", ["truck"]), (None, ["truck"])]:
        assert [reading.feed for reading in routing.send(TRUCK, topic=topic).readings] == expected


def test_in_a_file_of_mixed_lines_only_one_that_no_feed_reads_is_dead():
    outcome = Routing(TRUCKING).send("\n".join([TRUCK, TRAFFIC, "oops", TRUCK]))
    assert sorted(reading.feed for reading in outcome.readings) == ["traffic", "truck", "truck"]
    assert [(dead.payload.strip(), dead.feed) for dead in outcome.dead] == [(b"oops", None)]


def test_a_message_that_no_feed_matches_or_reads_is_dead():
    routing = Routing("feeds: {f: {from: broker, match: a/+, fields: {n: int}}}")
    assert "'b/1'" in routing.send({"n": 1}, source="broker", topic="b/1").dead[0].reason
    assert routing.send({"n": 1}, source="line").dead[0].reason == "no feed reads this source"
    assert routing.send({"n": 1}, source="removed").dead_messages == 1


def test_a_captured_field_takes_its_declared_type():
    routing = Routing("""feeds: {f: {from: broker, match: "t/{n}", fields: {n: int, v: int}}}""")
    assert routing.one({"v": 1, "n": 5}, source="broker", topic="t/17").data == {"n": 17, "v": 1}
    unfit = routing.one({"v": 1}, source="broker", topic="t/x")
    assert (unfit.data["n"], unfit.flags) == (None, ("invalid:n",))


def test_without_a_key_it_is_the_mqtt_topic_or_else_the_feeds_name():
    routing = Routing("feeds: {hat: {from: [broker, inbox], fields: {n: int}}}")
    assert routing.one({"n": 1}, source="broker", topic="pi/2").key == "pi/2"
    assert routing.one({"n": 1}, source="inbox", topic="monday.json").key == "hat"


def test_a_format_that_fails_midway_keeps_its_rows_and_harms_no_neighbour():
    def parse(payload):
        yield {"n": int(payload[:1])}
        yield {"n": 1 // int(payload[1:])}

    routing = Routing(
        "feeds: {f: {from: line, format: mine, fields: {n: int}}}",
        extensions=Extensions(formats={"mine": parse}),
    )
    outcome = routing.send("51", "60", "71")
    assert [data["n"] for data in outcome.data] == [5, 1, 6, 7, 1]
    assert ["ZeroDivisionError" in dead.reason for dead in outcome.dead] == [True]


def test_a_derived_feed_changes_nothing_of_its_input():
    routing = Routing("""
        feeds:
          hot: {from: fridge, where: temp > 46, set: {temp: temp * 1.8 + 32, was: key}}
          fridge: {from: line, key: id, time: ts, fields: {id: str, temp: float}}
    """)
    outcome = routing.send({"id": "a", "temp": 10, "ts": T0 - 5}, {"id": "a", "temp": 1, "ts": T0})
    assert [(r.feed, r.key, r.time - T0, r.data) for r in outcome.readings] == [
        ("fridge", "a", -5, {"id": "a", "temp": 10.0}),
        ("hot", "a", -5, {"id": "a", "temp": 50.0, "was": "a"}),
        ("fridge", "a", 0, {"id": "a", "temp": 1.0}),
    ]
    assert outcome.counts("hot") == (1, 1, 0)


def test_a_feed_of_several_inputs_has_all_their_fields():
    routing = Routing("""
        feeds:
          door: {from: line, key: id, fields: {id: str, open: bool}}
          both: {from: [door, posts], key: id, fields: {id: str, temp: float}}
    """)
    assert routing.send({"id": "a", "open": True}).data[1] == {
        "id": "a",
        "temp": None,
        "open": True,
    }
    posted = routing.one({"id": "a", "temp": 2}, source="posts")
    assert posted.data == {"id": "a", "temp": 2.0, "open": None}


def test_a_feed_may_have_its_sources_name():
    routing = Routing("feeds: {line: {from: line, fields: {n: int}}, big: {from: line}}")
    assert [reading.feed for reading in routing.send({"n": 1}).readings] == ["line", "big"]


def test_a_redrive_reaches_only_the_feed_that_failed_and_those_derived_from_it():
    routing = Routing(FAMILY)
    outcome = routing.send({"id": "a", "n": 1})
    assert [reading.feed for reading in outcome.readings] == ["all", "by_id"]
    (dead,) = outcome.dead

    mended = Routing(FAMILY.replace("key: site", "key: \"coalesce(site, '?')\""))
    mended.seen = routing.seen
    redriven = mended.send(dead.payload, attributes={ONLY_FEED: dead.feed})
    assert [reading.feed for reading in redriven.readings] == ["by_site", "sites_again"]
    assert redriven.counts("all") == (0, 0, 0)


@pytest.mark.parametrize("payload", ["oops", {"n": 1}, {"id": "a"}])
def test_a_redrive_that_fails_again_is_still_for_its_feed_alone(payload):
    (dead,) = Routing(FAMILY).send(payload, attributes={ONLY_FEED: "by_site"}).dead
    assert (dead.feed, dead.attributes) == ("by_site", None)


def test_a_redrive_for_a_feed_that_is_gone_is_dead_again():
    assert (
        "'gone'" in Routing(FAMILY).send({"id": "a"}, attributes={ONLY_FEED: "gone"}).dead[0].reason
    )


def test_only_the_chosen_feeds_give_readings():
    outcome = Routing(TRUCKING, only=["truck"]).send(TRAFFIC, TRUCK)
    assert ([reading.feed for reading in outcome.readings], outcome.dead) == (["truck"], [])
    derived = Routing(FAMILY, only=["sites_again"]).send({"id": "a", "site": "n"})
    assert derived.data == [{"site": "n"}]


def test_route_as_skips_the_match_of_its_feed_and_no_other():
    routing = Routing("""
        feeds:
          f: {from: broker, match: "t/{site}", fields: {n: int}}
          north: {from: f, match: t/north}
          other: {from: broker, fields: {n: int}}
    """)
    messages = [message({"n": 1}), message({"n": 2}, topic="t/north")]
    outcome = Outcome(routing.router.route(Messages.of(messages), routing.seen, "f"))
    assert [(r.feed, r.data["site"]) for r in outcome.readings] == [
        ("f", None),
        ("f", "north"),
        ("north", "north"),
    ]


def test_rows_that_are_decoded_already_take_the_same_steps():
    routing = Routing(FAMILY)
    row = Row({"id": "a", "site": "n", "n": 1}, (), to_datetime(T0), message("")[1])
    assert Outcome([routing.router.route_rows("all", [row, row], routing.seen)]).counts("all") == (
        1,
        1,
        0,
    )


@pytest.mark.parametrize("in_one_message", [True, False])
def test_a_large_batch_comes_in_parts(in_one_message):
    lines = [json.dumps({"id": str(n)}) for n in range(12_000)]
    payloads = [gzip.compress("\n".join(lines).encode())] if in_one_message else lines
    outcome = Routing(FRIDGE).send(*payloads)
    assert [reading.key for reading in outcome.readings] == list(map(str, range(12_000)))
    assert max(len(part.readings) for part in outcome.parts) <= 5000
    assert outcome.counts("fridge") == (12_000, 0, 0)


DAY = 86_400_000


@pytest.mark.parametrize(
    ("options", "source", "off_by", "replaced"),
    [
        ("", "line", 30_000, False),
        ("", "line", 30_001, True),
        ("", "inbox", 30_001, True),
        ("", "line", -30 * DAY, False),
        ("", "broker", -30 * DAY - 1, True),
        ("", "posts", -7168 * DAY, True),
        ("", "inbox", -7168 * DAY, False),
        ("max_behind: 1d,", "inbox", -2 * DAY, True),
        ("max_behind: false,", "line", -7168 * DAY, False),
        ("max_ahead: false,", "line", DAY, False),
        ("max_ahead: 0,", "line", 1, True),
    ],
)
def test_a_wrong_clocks_stamp_is_replaced_and_kept(options, source, off_by, replaced):
    routing = Routing(f"feeds: {{f: {{{options} from: {source}, time: ts, fields: {{ts: int}}}}}}")
    reading = routing.one({"ts": T0 + off_by}, source=source)
    expected = (T0, T0 + off_by, ("clock",)) if replaced else (T0 + off_by, None, ())
    assert (reading.time, reading.stamp, reading.flags) == expected
    assert reading.data == {"ts": T0 + off_by}


@pytest.mark.parametrize("edge_error", [-20_000 * DAY, -60_000, 400 * DAY])
def test_an_edges_wrong_clock_spoils_no_good_stamp(edge_error):
    envelope = {"received": T0 + edge_error, "ingested": T0 + 1000, "receipt_known": False}
    routing = Routing(FRIDGE)
    good = routing.one({"id": "a", "ts": T0}, **envelope)
    assert (good.time, good.flags) == (T0, ())
    wrong = routing.one({"id": "a", "ts": T0 + DAY}, **envelope)
    assert wrong.flags == ("clock",) and wrong.time <= T0 + 1000


@pytest.mark.parametrize("check_clocks", [True, False])
@pytest.mark.parametrize("source", ["broker", "inbox"])
@pytest.mark.parametrize(("unit", "sent"), [("ms", T0 // 1000), ("us", T0), ("ns", T0 * 1000)])
def test_f4_a_stamp_in_too_large_a_unit_is_flagged_everywhere(check_clocks, source, unit, sent):
    feed = f"from: {source}, time: {{field: ts, unit: {unit}}}, fields: {{ts: int}}"
    routing = Routing(f"feeds: {{f: {{{feed}}}}}", check_clocks=check_clocks)
    reading = routing.one({"ts": sent}, source=source)
    assert (reading.time, reading.stamp, reading.flags) == (T0, T0 // 1000, ("clock",))


@pytest.mark.parametrize(
    ("options", "sent"), [("", 0), ("", 10**12), ("max_behind: false,", T0 // 1000)]
)
def test_other_old_stamps_in_a_fixed_unit_are_believed(options, sent):
    feed = f"{options} from: inbox, time: {{field: ts, unit: ms}}, fields: {{ts: int}}"
    reading = Routing(f"feeds: {{f: {{{feed}}}}}").one({"ts": sent}, source="inbox")
    assert (reading.time, reading.flags) == (sent, ())


def test_clocks_can_be_left_unchecked():
    assert Routing(FRIDGE, check_clocks=False).one({"id": "a", "ts": T0 + DAY}).time == T0 + DAY


@pytest.mark.parametrize("stamp", [None, "soon"])
def test_an_unreadable_stamp_gives_the_time_of_receipt_and_a_flag(stamp):
    reading = Routing(FRIDGE).one({"id": "a", "ts": stamp})
    assert (reading.time, reading.stamp, reading.flags[-1]) == (T0, None, "unstamped")


@pytest.mark.parametrize("sent", [1e308, -1.79e308, "1e308"])
def test_every_finite_float_is_kept(sent):
    reading = Routing("feeds: {f: {from: line, fields: {x: float}}}").one({"x": sent})
    assert (reading.data, reading.flags) == ({"x": float(sent)}, ())


def test_an_ambiguous_number_is_flagged_and_the_manuals_way_out_reads_it():
    feed = "feeds: {f: {from: line, fields: {litres: %s}%s}}"
    assert Routing(feed % ("float", "")).one({"litres": "1,234"}).flags == ("invalid:litres",)
    settled = feed % ("str", """, set: {litres: "float(replace(litres, ',', ''))"}""")
    assert Routing(settled).one({"litres": "1,234"}).data == {"litres": 1234}


@pytest.mark.parametrize(
    ("format_", "header", "line"),
    [("csv", "id,n\n", "{},{}\n"), ("json", "", '{{"id":"{}","n":{}}}\n')],
)
def test_each_failure_in_a_long_file_is_a_letter_of_its_own_row(format_, header, line):
    routing = Routing(f"""
        feeds:
          f: {{from: line, format: {format_}, key: id, fields: {{id: str, n: int}}}}
    """)
    keyless, cut_short = (1, 999, 1000, 4997, 4998, 4999, 5000, 11_999), 7000
    lines = [line.format("" if n in keyless else "a", n) for n in range(12_000)]
    lines[cut_short] = "oops\n"
    outcome = routing.send(header + "".join(lines))
    failed = sorted([*keyless, cut_short])
    assert [each.data["n"] for each in outcome.readings] == sorted({*range(12_000)} - {*failed})
    assert [each.payload.decode().strip() for each in outcome.dead] == [
        (header + lines[n]).strip() for n in failed
    ]
    assert outcome.dead[-2].reason.startswith(f"line {cut_short + 1 + bool(header)}: ")
