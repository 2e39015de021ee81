from feeds.memory.unique import Seen, digest
from tests.support.routing import T0, Routing


def repeats(seen, value):
    return seen.repeats("f", None, 1000, digest([value]), 0)


def commit(seen, table):
    for key, value in seen.changes():
        if value is None:
            table.pop(key, None)
        else:
            table[key] = value


def test_a_restored_memory_behaves_as_one_that_never_stopped():
    steady, restarted, table = Seen(), Seen(), {}
    for round_ in range(40):
        values = [(round_ * 211 + n * n) % 5003 for n in range(300)]
        assert [repeats(restarted, v) for v in values] == [repeats(steady, v) for v in values]
        commit(restarted, table)
        restarted = Seen()
        restarted.restore(dict(reversed(table.items())))
        assert not restarted.changes()


def test_the_memory_is_bounded_and_a_commit_stores_little():
    seen, table = Seen(), {}
    for value in range(20_000):
        repeats(seen, value)
    commit(seen, table)
    assert len(table) <= 8
    assert repeats(seen, 19_000)
    assert not repeats(seen, 0)
    assert len(seen.changes()) <= 2


def test_a_value_that_keeps_coming_is_never_forgotten():
    seen = Seen()
    repeats(seen, "advisory")
    for poll in range(10):
        assert not any(repeats(seen, (poll, n)) for n in range(1000))
        assert repeats(seen, "advisory")


def test_within_counts_from_the_reading_that_was_kept():
    routing = Routing("""
        feeds: {f: {from: line, time: ts, fields: {id: str}, unique: {fields: id, within: 10s}}}
    """)
    outcome = routing.send(*({"id": "a", "ts": T0 + s * 1000} for s in (0, 6, 10, 12, 18)))
    assert [reading.time - T0 for reading in outcome.readings] == [0, 12_000]


def test_readings_that_lack_the_field_are_repeats_only_if_all_else_is_equal():
    routing = Routing("feeds: {f: {from: line, fields: {seq: int, v: int}, unique: seq}}")
    outcome = routing.send({"v": 1}, {"v": 2}, {"v": 2}, {"seq": 1, "v": 3}, {"seq": 1, "v": 4})
    assert [data["v"] for data in outcome.data] == [1, 2, 3]


def test_a_formats_own_unique_can_be_turned_off():
    station = "<current_observation><station_id>KSTL</station_id></current_observation>"
    routing = Routing("""
        feeds: {once: {from: line, format: noaa}, all: {from: line, format: noaa, unique: false}}
    """)
    outcome = routing.send(station, station)
    assert (outcome.counts("once"), outcome.counts("all")) == ((1, 1, 0), (2, 0, 0))


def test_only_the_second_form_of_an_event_is_its_twin():
    seen = Seen()
    events = [(True, 0), (False, 5), (True, 900), (False, 905), (False, 9000), (True, 9005)]
    twins = [seen.is_twin("f", ["beacon"], form, time, 2000) for form, time in events]
    assert twins == [False, True, False, True, False, True]
