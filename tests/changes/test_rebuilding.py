"""What people are told when a rule is edited."""

from typing import Any

import pytest

from models.history import ALIAS
from models.packs import Pack
from models.readings import Expect
from models.stored_packs import PACK
from models.versioned import CompressedCodec
from tests.changes.memory import FEEDS, FIELDS, READINGS
from tests.rules.harness import Edge, alerts, ms, reading, rows

HOUR = 3600
WARM = {"from": "fridge", "when": "temp > 8"}
QUIET = {"from": "fridge", "silent_for": "5m"}
DAILY = {"from": "fridge", "window": {"tumbling": "1d"}, "compute": {"total": "sum(temp)"}}
WITH_PEAK = DAILY | {"compute": {"total": "sum(temp)", "peak": "max(temp)"}}


class Fleet(Edge):
    """An edge that listens with no more heartbeats than a test of days needs."""

    def __init__(self, site):
        super().__init__()
        self._site = site

    async def flush(self, until=None):
        """Gives the outputs that this brings."""
        if until:
            self.run_to(until)
        items, self.items, known = self.items, [], len(self._site.outputs)
        await self._site.run(items)
        return self._site.outputs[known:]

    async def edit(self, rules, **sections):
        known = len(self._site.outputs)
        self.verdicts = await self._site.deploy(rules, **sections)
        await self._site.settle()
        return self._site.outputs[known:]


@pytest.fixture
def fleet(site, monkeypatch):
    monkeypatch.setattr("tests.rules.harness.BEAT_S", 60)
    return Fleet(site)


async def hourly(fleet, hours, **data):
    for hour in hours:
        fleet.send(hour * HOUR, **({"temp": 1.0} | data))
    return await fleet.flush()


def with_fridge(**settings):
    return {"feeds": FEEDS | {"fridge": FEEDS["fridge"] | settings}}


async def test_a_value_added_to_a_daily_window_covers_the_whole_day(fleet, no_spare_history):
    await fleet.edit({"daily": DAILY})
    await hourly(fleet, range(44))
    assert await fleet.edit({"daily": WITH_PEAK}) == []
    [row] = await hourly(fleet, range(44, 49))
    assert (row.values, row.partial, row.revision) == ({"total": 24, "peak": 1}, False, 0)


async def test_a_session_that_ended_before_the_edit_is_sent_whole(fleet, no_spare_history):
    await fleet.edit({"daily": DAILY})
    await hourly(fleet, range(10, 30))
    await fleet.flush(until=40 * HOUR)
    [row] = await fleet.edit({"daily": DAILY | {"window": {"session": "90m"}}})
    assert (row.start, row.values, row.partial) == (ms(10 * HOUR), {"total": 20}, False)


async def test_a_row_that_history_cannot_fill_is_partial_and_the_next_is_whole(fleet, site):
    await fleet.edit({"daily": DAILY})
    await hourly(fleet, range(20))
    site.logs.expire(before=ms(10 * HOUR))
    await fleet.edit({"daily": WITH_PEAK})
    await site.restart()
    made = await hourly(fleet, range(20, 49))
    assert [(row.values["total"], row.partial) for row in made] == [(14, True), (24, False)]


async def test_a_row_is_partial_where_stored_readings_lack_a_field_that_it_sums(fleet):
    fields = {name: type_ for name, type_ in FIELDS.items() if name != "n"}
    await fleet.edit({"daily": DAILY}, **with_fridge(fields=fields))
    await hourly(fleet, range(20))
    await fleet.edit({"daily": DAILY | {"compute": {"total": "sum(n)"}}})
    made = await hourly(fleet, range(20, 49), n=1)
    assert [(row.values["total"], row.partial) for row in made] == [(4, True), (24, False)]


async def test_shorter_windows_tell_of_the_time_that_the_longer_one_had_not(fleet):
    await fleet.edit({"daily": DAILY})
    await hourly(fleet, range(38))
    made = await fleet.edit({"daily": DAILY | {"window": {"tumbling": "6h"}}})
    assert rows(made) == [
        (24 * HOUR, 30 * HOUR, {"total": 6}),
        (30 * HOUR, 36 * HOUR, {"total": 6}),
    ]


async def test_a_row_that_was_sent_comes_again_only_as_a_revision(fleet):
    rule = DAILY | {"window": {"tumbling": "1h"}}
    await fleet.edit({"r": rule})
    [first] = await hourly(fleet, range(2))
    await fleet.edit({"r": rule | {"wait": "30m"}})
    [again] = await fleet.flush(until=1.9 * HOUR)
    assert (again.id, again.revision, again.values) == (first.id, 1, first.values)


async def test_a_row_that_was_waiting_is_sent_when_the_wait_is_removed(fleet):
    rule = DAILY | {"window": {"tumbling": "1h"}}
    await fleet.edit({"r": rule | {"wait": "30m"}})
    assert await hourly(fleet, range(2)) == []
    assert rows(await fleet.edit({"r": rule})) == [(0, HOUR, {"total": 1})]


@pytest.mark.parametrize("is_expired", [False, True])
async def test_a_dead_device_stays_silent_under_its_id_when_a_feed_is_added(
    fleet, site, no_spare_history, is_expired
):
    await fleet.edit({"quiet": QUIET})
    fleet.send(0, "dead")
    [firing] = await fleet.flush(until=30 * HOUR)
    site.logs.expire(before=ms(is_expired * 20 * HOUR))
    assert await fleet.edit({"quiet": QUIET | {"from": ["fridge", "door"]}}) == []
    assert await fleet.flush(until=31 * HOUR) == []
    fleet.send(31 * HOUR, "dead", feed="door")
    [resolved] = await fleet.flush()
    assert (resolved.id, resolved.state, resolved.reason) == (firing.id, "resolved", None)


async def test_a_device_that_the_new_where_leaves_out_is_resolved(fleet, no_spare_history):
    await fleet.edit({"quiet": QUIET})
    fleet.send(0, "dead", site="closed")
    [firing] = await fleet.flush(until=30 * HOUR)
    [ended] = await fleet.edit({"quiet": QUIET | {"where": "site != 'closed'"}})
    assert (ended.id, ended.reason) == (firing.id, "rule edited")


async def test_an_expected_device_that_never_reported_stays_open(fleet, tmp_path, no_spare_history):
    (tmp_path / "all.csv").write_text("id\nghost\n")
    lookups = {"lookups": {"register": {"file": "all.csv", "key": "id"}}}
    await fleet.edit({"quiet": QUIET | {"expect": "register"}}, **lookups)
    fleet.items.append(Expect("register", ms(0), ["ghost"]))
    assert alerts(await fleet.flush(until=HOUR)) == [("ghost", "firing", 300)]
    assert (
        await fleet.edit({"quiet": QUIET | {"expect": "register", "silent_for": "6m"}}, **lookups)
        == []
    )
    fleet.send(HOUR, "ghost")
    assert alerts(await fleet.flush()) == [("ghost", "resolved", HOUR)]


@pytest.mark.parametrize("new", [WARM, WARM | {"was": "warm", "when": "temp > 7"}])
async def test_a_renamed_rule_resolves_its_incident_under_the_same_id(fleet, new):
    await fleet.edit({"warm": WARM})
    [firing] = await hourly(fleet, [0], temp=9.0)
    assert await fleet.edit({"too_warm": new}) == []
    [resolved] = await hourly(fleet, [1])
    assert (resolved.id, resolved.rule, resolved.state) == (firing.id, "too_warm", "resolved")


async def test_a_renamed_feed_and_source_lose_no_window(fleet, site):
    await fleet.edit({"daily": DAILY})
    await hourly(fleet, range(20))
    renamed = {
        "sources": {"shop": {"type": "tcp", "listen": "127.0.0.1:1"}},
        "feeds": {name: FEEDS["fridge"] | {"from": "shop"} for name in ("cooler", "door")},
    }
    await fleet.edit({"daily": WITH_PEAK | {"from": "cooler"}}, **renamed)
    for hour in range(20, 24):
        fleet.send(hour * HOUR, temp=1.0)
    assert rows(await fleet.flush(until=25 * HOUR)) == [(0, 24 * HOUR, {"total": 24, "peak": 1})]


async def test_a_lower_limit_keeps_the_id_and_stores_the_one_that_history_gives(fleet, site):
    await fleet.edit({"warm": WARM})
    await hourly(fleet, [0], temp=7.0)
    [firing] = await hourly(fleet, [1], temp=9.0)
    assert await fleet.edit({"warm": WARM | {"when": "temp > 6"}}) == []
    assert await hourly(fleet, [2], temp=7.0) == []
    [resolved] = await hourly(fleet, [3])
    assert (resolved.id, resolved.since) == (firing.id, firing.since)
    assert [ALIAS.decode(each).kept for each in site.aliases] == [firing.id]


async def test_a_higher_limit_resolves_what_no_longer_holds(fleet):
    await fleet.edit({"warm": WARM})
    fleet.send(0, "mild", temp=9.0)
    fleet.send(1, "hot", temp=20.0)
    await fleet.flush(until=120)
    [ended] = await fleet.edit({"warm": WARM | {"when": "temp > 12"}})
    assert (ended.key, ended.state, ended.reason) == ("mild", "resolved", "rule edited")


async def test_a_longer_for_neither_resolves_nor_pages_again(fleet):
    await fleet.edit({"warm": WARM})
    [firing] = await hourly(fleet, [0], temp=9.0)
    assert await fleet.edit({"warm": WARM | {"for": "90m"}}) == []
    assert await hourly(fleet, [1, 2], temp=9.0) == []
    assert [each.id for each in await hourly(fleet, [3])] == [firing.id]


async def test_an_incident_that_was_resolved_comes_back_under_a_new_id(fleet):
    await fleet.edit({"warm": WARM})
    [first] = await hourly(fleet, [0], temp=9.0)
    await hourly(fleet, [1], temp=7.0)
    [again] = await fleet.edit({"warm": WARM | {"clear": "temp < 5"}})
    assert (again.state, again.since) == ("firing", first.since) and again.id != first.id


async def test_a_new_rule_pages_for_what_holds_and_not_for_what_is_over(fleet):
    await fleet.edit({})
    for at, key, temp in [(0, "over", 9.0), (1, "still", 9.0), (2, "over", 1.0)]:
        fleet.send(at, key, temp=temp)
    await fleet.flush(until=600)
    made = await fleet.edit({"warm": WARM, "moved": {"from": "fridge", "changed": "temp"}})
    assert alerts(made) == [("still", "firing", 1)]
    fleet.send(601, "over", temp=2.0)
    assert [each.values for each in await fleet.flush()] == [{"old": 1.0, "new": 2.0}]


async def test_a_rule_that_is_removed_and_added_again_has_new_ids(fleet):
    await fleet.edit({"warm": WARM})
    [first] = await hourly(fleet, [0], temp=9.0)
    assert [each.reason for each in await fleet.edit({})] == ["rule removed"]
    [again] = await fleet.edit({"warm": WARM})
    assert again.state == "firing" and again.id != first.id


async def test_new_wording_reads_no_history(fleet, site):
    await fleet.edit({"warm": WARM})
    await hourly(fleet, [0, 1], temp=9.0)
    await fleet.edit({"warm": WARM | {"message": "{key} is at {temp}", "severity": "critical"}})
    assert (fleet.verdicts, site.logs.offsets_read) == ({"warm": "edited"}, 0)


async def test_only_as_much_history_is_read_as_the_rule_reaches(fleet, site, no_spare_history):
    await fleet.edit({"r": DAILY | {"window": {"tumbling": "1h"}}})
    await hourly(fleet, range(100))
    await fleet.edit({"r": WITH_PEAK | {"window": {"tumbling": "1h"}}})
    stored = sum(map(len, site.logs.records.values()))
    assert 0 < site.logs.offsets_read < stored / 20


async def test_a_quiet_keys_last_value_outlasts_an_edit(fleet, site, no_spare_history):
    rule = {"from": "fridge", "changed": "open"}
    await fleet.edit({"r": rule})
    await hourly(fleet, [0], open=False)
    await fleet.flush(until=50 * HOUR)
    site.logs.expire(before=ms(HOUR))
    await fleet.edit({"r": rule | {"cooldown": "1m"}})
    assert [a.values for a in await hourly(fleet, [51], open=True)] == [{"old": False, "new": True}]


async def test_a_feed_that_reports_rarely_is_looked_for_further_back(fleet, no_spare_history):
    rule = {"from": ["fridge", "door"], "when": "door.open and fridge.temp > 8"}
    await fleet.edit({"r": rule})
    fleet.send(0, feed="door", open=True)
    await hourly(fleet, range(1, 30))
    await hourly(fleet, [30], temp=7.0)
    made = await fleet.edit({"r": rule | {"when": "door.open and fridge.temp > 6"}})
    assert alerts(made) == [("a", "firing", 30 * HOUR)]


async def test_a_field_that_becomes_text_has_not_changed(fleet):
    rule = {"r": {"from": "fridge", "changed": "n"}}
    await fleet.edit(rule)
    await hourly(fleet, [0], n=7)
    await fleet.edit(rule, **with_fridge(fields=FIELDS | {"n": "str"}))
    assert await hourly(fleet, [1], n="7") == []
    assert [each.values for each in await hourly(fleet, [2], n="8")] == [{"old": "7", "new": "8"}]


async def test_a_new_key_leaves_no_device_silent_and_no_window_short(fleet):
    rules = {"quiet": QUIET | {"silent_for": "2h"}, "daily": DAILY}
    await fleet.edit(rules)
    await hourly(fleet, range(20), gateway="g")
    assert await fleet.edit(rules, **with_fridge(key="gateway")) == []
    [row] = await hourly(fleet, range(20, 25), key="g", gateway="g")
    assert (row.key, row.values, row.partial) == ("g", {"total": 24}, False)


async def test_a_key_that_stored_readings_lack_ends_the_old_keys_incidents(fleet):
    rules = {"warm": WARM, "quiet": QUIET | {"silent_for": "2h"}, "daily": DAILY}
    await fleet.edit(rules)
    await hourly(fleet, range(20), temp=9.0)
    made = await fleet.edit(rules, **with_fridge(key="serial", fields=FIELDS | {"serial": "str"}))
    assert [(a.rule, a.key, a.reason) for a in made] == [("warm", "a", "rule edited")]
    [row] = await hourly(fleet, range(20, 25), key="s1")
    assert (row.key, row.values, row.partial) == ("s1", {"total": 4}, True)


async def test_adding_via_never_fires_an_id_that_it_resolves(fleet):
    await fleet.edit({"quiet": QUIET})
    for key in "abcd":
        fleet.send(0, key, gateway="g")
    for minute in range(1, 20):
        fleet.send(minute * 60, "alive", gateway="g")
    old = {each.id for each in await fleet.flush()}
    made = await fleet.edit({"quiet": QUIET | {"via": "gateway"}})
    ended, firing = ({a.id for a in made if a.state == state} for state in ("resolved", "firing"))
    assert len(ended | firing) == len(made) and len(firing | (old - ended)) == 4


async def test_other_rules_go_on_and_the_edited_one_misses_nothing(fleet, site):
    await fleet.edit({"warm": WARM, "hot": WARM | {"when": "temp > 20"}})
    await hourly(fleet, range(50))
    await site.deploy({"warm": WARM, "hot": WARM | {"when": "temp > 15"}})
    fleet.send(50 * HOUR, temp=16.0)
    fleet.send(50 * HOUR + 1, temp=1.0)
    site.route(fleet.items)
    await site.judge()
    assert [(a.rule, a.state) for a in site.alerts] == [("warm", "firing"), ("warm", "resolved")]
    assert all("hot" in task.rebuilding for task in site.tasks)

    await site.deploy({"warm": WARM, "hot": WARM | {"when": "temp > 14"}})
    await site.settle()
    assert [(a.rule, a.state) for a in site.alerts[2:]] == [("hot", "firing"), ("hot", "resolved")]


async def test_offsets_from_before_the_topic_was_made_anew_hide_no_history(
    fleet, site, no_spare_history
):
    rule = DAILY | {"by": "'all'", "window": {"tumbling": "4h"}}
    await fleet.edit({})
    await hourly(fleet, [0])
    await fleet.edit({"r": rule})
    await hourly(fleet, range(1, 11))
    site.history[-1].offsets = [10**6, 10**6]
    await fleet.edit({"r": rule | {"compute": WITH_PEAK["compute"]}})
    assert rows(await hourly(fleet, [11, 12])) == [(8 * HOUR, 12 * HOUR, {"total": 4, "peak": 1})]


async def test_a_damaged_pack_in_history_stops_no_rebuild(fleet, site):
    await fleet.edit({})
    await hourly(fleet, range(20))
    codec = CompressedCodec("pack", Any, version=2)
    columns, [block], _ = codec.decode(PACK.encode(Pack.of([reading(0, temp=1.0)] * 2)))
    columns[block[4]["temp"]] = [1.0] * 3
    for partition in range(site.partitions):
        site.write(READINGS, partition, None, codec.encode((columns, [block], [])))
        site._positions[partition] += 1
    await fleet.edit({"daily": DAILY})
    assert rows(await hourly(fleet, range(20, 25))) == [(0, 24 * HOUR, {"total": 24})]


async def test_nothing_of_the_old_state_stays_stored(fleet, site):
    sliding = {"from": "fridge", "window": {"sliding": "3h"}, "topic": "rows"}
    await fleet.edit({"r": sliding})
    await hourly(fleet, range(5))
    old = {key for stored in site.stored for key in stored[b"rules"] if key.startswith(b"page")}
    await fleet.edit({"r": sliding | {"from": "door"}})
    left = {
        key for stored in site.stored for key in stored[b"rules"] if not key.startswith(b"line")
    }
    assert old and not left
