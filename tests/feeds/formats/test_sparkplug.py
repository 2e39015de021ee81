import gzip
import random
import struct
import zlib
from datetime import UTC, datetime

import pytest

from feeds.clocks.steps import ClockSteps
from feeds.engine import RouteEngine
from feeds.formats.sparkplug.host import read_message
from feeds.memory import births as births_module
from feeds.memory.births import Births
from feeds.memory.unique import Seen
from feeds.messages import Messages
from tests.support import protobuf as pb
from tests.support.protobuf import bd_seq, field, metric, payload
from tests.support.routing import T0, Outcome, Routing, faults_of, message

PLANT = """
feeds:
  plant: {from: broker, format: sparkplug, fields: {temp: float, rpm: int}}
"""
TEMP, RPM = metric("temp", 1, pb.FLOAT, float_value=20.1), metric("rpm", 2, pb.INT16, int_value=0)


def sent(kind, content, device="", at=0, node="n1"):
    topic = f"spBv1.0/mill/{kind}/{node}" + (f"/{device}" if device else "")
    return message(content, "broker", topic=topic, received=T0 + at, ingested=T0 + at)


def birth(*metrics, session=0, at=0, **more):
    return sent("NBIRTH", payload(T0 + at, 0, bd_seq(session), *metrics), at=at, **more)


def data(seq, value=30.0, alias=1, device="", at=None, **more):
    at = seq * 1000 if at is None else at
    content = payload(T0 + at, seq, metric(alias=alias, float_value=value))
    return sent("DDATA" if device else "NDATA", content, device, at, **more)


def death(session=0, at=60_000, **more):
    return sent("NDEATH", payload(T0 - 5, None, bd_seq(session)), at=at, **more)


def oven(seq, name="oven", at=0):
    return sent("DBIRTH", payload(T0 + at, seq, TEMP), name, at)


def route(*messages, routing=None):
    routing = routing or Routing(PLANT)
    return Outcome(routing.router.route(Messages.of(messages), routing.seen))


def shown(outcome, *fields):
    return [(r.key, r.time - T0, *map(r.data.get, fields)) for r in outcome.readings]


def test_aliases_are_named_by_the_birth_of_their_own_node_or_device():
    outcome = route(birth(RPM), oven(1), data(2, 251.5, device="oven"))
    assert shown(outcome, "temp", "rpm", "online") == [
        ("mill/n1", 0, None, 0, True),
        ("mill/n1/oven", 0, 20.1, None, True),
        ("mill/n1/oven", 2000, 251.5, None, True),
    ]
    assert not outcome.dead and not any(reading.flags for reading in outcome.readings)


@pytest.mark.parametrize(
    "before",
    [[], [birth(TEMP), death()], [birth(TEMP, node="n2")], [birth(TEMP), sent("NBIRTH", b"\xff")]],
    ids=["unborn", "dead", "another's", "damaged rebirth"],
)
def test_data_with_no_birth_in_force_is_a_dead_letter_that_says_so(before):
    outcome = route(*before, data(1))
    assert outcome.dead[-1].reason == (
        "no birth of mill/n1 has been heard since it connected, so the alias 1 is not known; "
        "restart the node, or have your SCADA host send it `Node Control/Rebirth`, "
        "which Headwater never does; then run `headwater dead redrive`"
    )
    assert 30.0 not in [each["temp"] for each in outcome.data]


def test_a_rebirth_replaces_the_aliases_and_ends_those_of_the_devices():
    swapped = metric("rpm", 1, pb.FLOAT, float_value=0.0)
    outcome = route(birth(TEMP), oven(1), birth(swapped), data(1), data(2, device="oven"))
    assert shown(outcome, "temp", "rpm")[-1] == ("mill/n1", 1000, None, 30)
    assert ["mill/n1/oven" in letter.reason for letter in outcome.dead] == [True]


def test_an_unknown_alias_costs_no_other_metric():
    both = payload(T0, 1, metric(alias=9, int_value=1), metric(alias=1, float_value=5.0))
    outcome = route(birth(TEMP), sent("NDATA", both))
    assert outcome.data[-1]["temp"] == 5.0
    (letter,) = outcome.dead
    assert letter.partial and "the birth of mill/n1 did not give the alias 9" in letter.reason


def test_named_metrics_need_no_birth_unless_their_sign_is_in_doubt():
    def named(**value):
        return sent("NDATA", payload(T0, 1, metric("rpm", **value)))

    outcome = route(
        named(int_value=5), named(int_value=233, datatype=pb.INT8), named(int_value=233)
    )
    assert [each["rpm"] for each in outcome.data] == [5, -23]
    assert "the type of 'rpm' is not known" in outcome.dead[0].reason


def test_a_node_s_death_takes_its_devices_offline_when_it_is_received():
    gone = sent("DDEATH", payload(T0 + 5000, 3), "mixer", 5000)
    outcome = route(birth(), oven(1), oven(2, "mixer"), gone, death())
    assert shown(outcome, "online")[3:] == [
        ("mill/n1/mixer", 5000, False),
        ("mill/n1", 60_000, False),
        ("mill/n1/oven", 60_000, False),
    ]


def test_the_will_of_an_earlier_connection_is_ignored():
    outcome = route(birth(TEMP), birth(TEMP, session=1), death(0), data(1), death(1))
    assert [each["online"] for each in outcome.data] == [True, True, True, False]
    assert not outcome.dead


@pytest.mark.parametrize("skew", [-5000, 5000])
def test_a_death_and_a_rebirth_keep_their_order_though_the_node_s_clock_is_off(skew):
    def born(session, at):
        return sent("NBIRTH", payload(T0 + at + skew, 0, bd_seq(session)), at=at)

    times = [each.time for each in route(born(0, 0), death(at=1000), born(1, 2000)).readings]
    assert len(times) == 3 and times == sorted(times)


def test_sequence_numbers_count_what_was_lost():
    in_turn = [data(seq, at=at) for at, seq in enumerate((1, 2, 2, 5, 250, 255, 0, 2), 1)]
    outcome = route(
        birth(TEMP), *in_turn, data(1, at=7), data(3, at=9), birth(TEMP, at=10), data(1)
    )
    assert [each["missed"] for each in outcome.data] == [0, 0, 0, 0, 2, 244, 4, 0, 1, 0, 0, 0, 0]


def test_each_stamp_is_a_reading_but_a_birth_is_one():
    def at(ms, value, **more):
        return metric(alias=1, timestamp=T0 + ms, float_value=value, **more)

    stale = metric("temp", 1, pb.FLOAT, timestamp=T0 - 10**9, float_value=1.0)
    burst = payload(T0 + 9, 1, at(7, 4.0), at(3, 2.0, is_historical=True), at(7, 5.0))
    assert shown(route(birth(stale), sent("NDATA", burst)), "temp", "online") == [
        ("mill/n1", 0, 1.0, True),
        ("mill/n1", 3, 2.0, None),
        ("mill/n1", 7, 4.0, True),
        ("mill/n1", 7, 5.0, True),
    ]


def test_a_feed_may_go_by_when_messages_were_sent():
    slow = sent("NDATA", payload(T0 + 9, 1, metric(alias=1, timestamp=T0 - 5, float_value=2.0)))
    routing = Routing(PLANT.replace("fields:", "time: sent, fields:"))
    assert [r.time - T0 for r in route(birth(TEMP), slow, death(), routing=routing).readings] == [
        0,
        9,
        60_000,
    ]


def quality(code):
    return field(1, "Quality") + field(2, field(1, pb.INT32) + field(3, code))


TABLE = field(2, "n") + field(3, pb.INT8) + field(4, field(1, field(1, 255)))


@pytest.mark.parametrize(
    ("datatype", "value", "expected"),
    [
        (pb.INT8, {"int_value": 233}, -23),
        (pb.INT8, {"int_value": 2**32 - 23}, -23),
        (pb.INT16, {"int_value": 2**16 - 30_000}, -30_000),
        (pb.INT32, {"int_value": 2**32 - 1}, -1),
        (pb.INT32, {"int_value": -1}, -1),
        (pb.INT64, {"long_value": -(2**63)}, -(2**63)),
        (pb.UINT8, {"int_value": 250}, 250),
        (pb.UINT32, {"int_value": 3_293_969_225}, 3_293_969_225),
        (pb.UINT32, {"long_value": 3_293_969_225}, 3_293_969_225),
        (pb.UINT64, {"long_value": 2**64 - 1}, 2**64 - 1),
        (pb.FLOAT, {"float_value": 8.1}, 8.1),
        (pb.DOUBLE, {"double_value": 1 / 3}, 1 / 3),
        (pb.BOOLEAN, {"boolean_value": False}, False),
        (pb.STRING, {"string_value": "Läuft"}, "Läuft"),
        (pb.DATE_TIME, {"long_value": T0}, datetime(2026, 1, 1, tzinfo=UTC)),
        (pb.INT32, {"is_null": True}, None),
        (pb.INT32, {"int_value": 5, "properties": quality(192)}, 5),
        (pb.INT32, {"int_value": 5, "properties": quality(500)}, None),
        (pb.INT32, {"int_value": 5, "properties": quality(0)}, None),
        (16, {"dataset_value": TABLE}, [{"n": -1}]),
        (23, {"bytes_value": bytes.fromhex("d08a3075")}, [-30_000, 30_000]),
        (28, {"bytes_value": bytes.fromhex("3400000049fb55c4")}, [52, 3_293_969_225]),
        (30, {"bytes_value": struct.pack("<2f", 1.23, 89.341)}, [1.23, 89.341]),
        (32, {"bytes_value": bytes.fromhex("0c00000034d0")}, [c == "1" for c in "001101001101"]),
        (33, {"bytes_value": b"ABC\0hello\0"}, ["ABC", "hello"]),
    ],
)
def test_a_value_is_read_by_the_type_that_its_birth_gave(datatype, value, expected):
    births = Births()
    read_message(*birth(metric("m", 1, datatype, is_null=True)), births)
    (record,) = read_message(*sent("NDATA", payload(T0, 1, metric(alias=1, **value))), births)
    assert (record["m"], type(record["m"])) == (expected, type(expected))


def test_a_template_s_members_are_named_after_it_and_a_definition_is_no_value():
    members = field(2, metric("Speed", 6, pb.INT16, int_value=1))
    definition = metric("Motor", None, 19, template_value=members + field(5, True))
    instance = metric("Pump", 5, 19, template_value=members)
    births = Births()
    (born,) = read_message(*birth(definition, instance, metric("online", 7, 11)), births)
    assert born.keys() >= {"Pump/Speed", "metrics.online"} and "Motor/Speed" not in born
    for member in (metric("Speed", int_value=2**16 - 2), metric(alias=6, int_value=2**16 - 2)):
        change = payload(T0, 1, metric(alias=5, template_value=field(2, member)))
        assert read_message(*sent("NDATA", change), births)[0]["Pump/Speed"] == -2


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_a_compressed_payload_is_unpacked(pack):
    content = field(4, "SPBV1.0_COMPRESSED") + field(5, pack(payload(T0, 0, TEMP)))
    assert route(sent("NBIRTH", content)).data[0]["temp"] == 20.1


def test_commands_and_states_are_ignored_and_other_messages_are_dead_letters():
    state = message('{"online": true}', "broker", topic="spBv1.0/STATE/scada")
    others = message("{}", "broker", topic="trucks/1"), sent("NDATA", b'{"seq": 1}')
    twice = birth(TEMP, metric("rpm", 1, pb.INT8))
    outcome = route(state, sent("NCMD", payload(T0, None, TEMP)), *others, twice)
    causes = "is not a Sparkplug topic", "looks like JSON", "alias 1 to both 'temp' and 'rpm'"
    assert not outcome.readings
    assert all(cause in it.reason for cause, it in zip(causes, outcome.dead, strict=True))


def test_feeds_share_the_births_even_one_that_is_added_later():
    first = Routing(PLANT)
    route(birth(TEMP), oven(1), routing=first)
    ovens = '{from: broker, match: "spBv1.0/+/DDATA/#", format: sparkplug, fields: {temp: int}}'
    later = Routing(f"{PLANT}  ovens: {ovens}")
    later.seen = first.seen
    outcome = route(data(3, device="oven"), routing=later)
    assert [(r.feed, r.data["temp"], r.data["missed"]) for r in outcome.readings] == [
        ("plant", 30.0, 1),
        ("ovens", 30, 1),
    ]


def test_a_redriven_message_is_read_by_today_s_birth_and_changes_nothing():
    routing = Routing(PLANT)
    route(birth(TEMP), data(1), routing=routing)
    engine = RouteEngine(routing.router, routing.seen, ClockSteps(routing.feeds))
    again = Outcome(engine.take(Messages.of([data(99, 7.0), birth(RPM)]), redriven=True))
    assert (again.data[0]["temp"], again.data[0]["missed"]) == (7.0, 0)
    assert shown(route(data(2), routing=routing), "temp", "missed") == [("mill/n1", 2000, 30.0, 0)]


def test_a_web_service_is_asked_about_aliased_values():
    step = 'enrich: {w: {http: "http://127.0.0.1:1/{temp}", fields: {a: int}}}'
    routing = Routing(PLANT.replace("fields:", f"{step}, fields:"))
    read_message(*birth(TEMP), routing.seen.births)
    asked = routing.missing_answers(data(1))
    assert [request.url for request in asked] == ["http://127.0.0.1:1/30"]


def test_an_edge_cannot_filter_it():
    (fault,) = faults_of(PLANT.replace("fields:", "edge_filter: temp > 1, fields:"))
    assert "only a worker knows the births" in fault


def test_past_the_limit_the_longest_silent_node_is_forgotten(monkeypatch):
    monkeypatch.setattr(births_module, "MAX_METRICS", 10)
    born = [birth(TEMP, node=f"n{n}", at=n) for n in range(4)]
    outcome = route(*born, *(data(1, node=f"n{n}") for n in (3, 0)))
    assert outcome.readings[-1].key == "mill/n3" and "mill/n0" in outcome.dead[0].reason


def random_traffic(rng):
    for at in range(0, 300_000, 1000):
        node, device, seq = rng.choice(["n1", "n2"]), rng.choice(["", "a", "b"]), rng.randrange(4)
        kind = rng.choices(["BIRTH", "DATA", "DEATH"], [3, 8, 1])[0]
        metrics = [bd_seq(rng.randrange(2))] if kind != "DATA" else []
        for alias, name in zip(rng.sample([1, 2, 3], 2), ["temp", "rpm"], strict=True):
            named = (name, alias, pb.INT8) if kind == "BIRTH" else (None, alias)
            stamp = T0 + at - rng.randrange(2)
            metrics.append(metric(*named, timestamp=stamp, int_value=rng.randrange(256)))
        content = bytearray(payload(T0 + at, seq, *metrics))
        if rng.random() < 0.1:
            content[rng.randrange(len(content))] = rng.randrange(256)
        payload_, meta = sent(("D" if device else "N") + kind, bytes(content), device, at, node)
        meta.offset = at
        yield payload_, meta


@pytest.mark.parametrize("seed", range(5))
def test_no_batching_or_restart_changes_the_result(seed):
    rng, routing = random.Random(seed), Routing(PLANT)
    traffic = list(random_traffic(rng))
    whole = route(*traffic)
    stored, readings, dead = {}, [], []
    while traffic:
        batch, traffic = traffic[: (size := rng.randint(1, 9))], traffic[size:]
        if rng.random() < 0.3:
            route(*batch, routing=routing)  # This work is lost to the kill.
            routing.seen = Seen()
            routing.seen.births.restore({name: piece for name, piece in stored.items() if piece})
        outcome = route(*batch, routing=routing)
        stored |= routing.seen.births.changes()
        readings, dead = readings + outcome.readings, dead + outcome.dead
    assert (readings, dead) == (whole.readings, whole.dead)
    assert len(readings) > 150 and len(dead) > 30
    assert not [letter.reason for letter in dead if "Error" in letter.reason]
