"""Edits that meet each other, or that stored readings cannot answer."""

import asyncio

import pytest

from agents.rules.rebuilding import _Rebuilding
from models.readings import Expect
from tests.changes.memory import FEEDS, FIELDS
from tests.changes.test_rebuilding import (
    DAILY,
    HOUR,
    QUIET,
    WARM,
    WITH_PEAK,
    Fleet,
    hourly,
    with_fridge,
)
from tests.rules.harness import alerts, ms, rows

WITH_LIMIT = with_fridge(fields=FIELDS | {"most": "float"})


@pytest.fixture
def fleet(site, monkeypatch):
    monkeypatch.setattr("tests.rules.harness.BEAT_S", 60)
    return Fleet(site)


async def edit_amid_traffic(fleet, site, rules, **sections):
    """What the fleet has yet to flush comes while the rules are paused."""
    known = len(site.outputs)
    await site.deploy(rules, **sections)
    site.route(fleet.items)
    fleet.items = []
    await site.settle()
    return site.outputs[known:]


async def test_values_that_are_put_in_another_order_lose_no_window(fleet):
    await fleet.edit({"daily": WITH_PEAK})
    await hourly(fleet, range(20))
    reordered = dict(reversed(WITH_PEAK["compute"].items()))
    await fleet.edit({"daily": WITH_PEAK | {"compute": reordered}})
    assert fleet.verdicts == {"daily": "kept"}
    assert rows(await hourly(fleet, range(20, 25))) == [(0, 24 * HOUR, {"total": 24, "peak": 1})]


async def test_an_incident_stays_open_when_its_rule_reads_a_new_field(fleet):
    await fleet.edit({"warm": WARM})
    [firing] = await hourly(fleet, [0], temp=9.0)
    assert await fleet.edit({"warm": WARM | {"when": "temp > most"}}, **WITH_LIMIT) == []
    assert await hourly(fleet, [1], temp=9.0, most=8.0) == []
    [resolved] = await hourly(fleet, [2], temp=7.0, most=8.0)
    assert (resolved.id, resolved.state, resolved.reason) == (firing.id, "resolved", None)


async def test_an_incident_that_the_new_rule_cannot_have_resolves_once(
    fleet, site, tmp_path, no_spare_history
):
    (tmp_path / "all.csv").write_text("id\nghost\n")
    lookups = {"lookups": {"register": {"file": "all.csv", "key": "id"}}}
    await fleet.edit({"quiet": QUIET | {"expect": "register"}}, **lookups)
    fleet.items.append(Expect("register", ms(0), ["ghost"]))
    [firing] = await fleet.flush(until=HOUR)
    fleet.run_to(HOUR + 120)
    made = await edit_amid_traffic(fleet, site, {"quiet": QUIET})
    assert [(each.id, each.state) for each in made] == [(firing.id, "resolved")]


async def test_a_renamed_lookup_keeps_the_incidents_of_those_it_expects(fleet, tmp_path):
    (tmp_path / "all.csv").write_text("id\nghost\n")
    lookup = {"file": "all.csv", "key": "id"}
    await fleet.edit({"quiet": QUIET | {"expect": "register"}}, lookups={"register": lookup})
    fleet.items.append(Expect("register", ms(0), ["ghost"]))
    assert alerts(await fleet.flush(until=HOUR)) == [("ghost", "firing", 300)]
    assert await fleet.edit({"quiet": QUIET | {"expect": "all"}}, lookups={"all": lookup}) == []
    fleet.items.append(Expect("all", ms(HOUR), ["ghost"]))
    assert await fleet.flush(until=2 * HOUR) == []


async def test_a_rule_that_is_added_a_third_time_has_new_ids_again(fleet):
    await fleet.edit({"warm": WARM})
    fired = await hourly(fleet, [0], temp=9.0)
    for _ in range(2):
        await fleet.edit({})
        fired += await fleet.edit({"warm": WARM})
    assert len({each.id for each in fired}) == 3


async def test_a_new_latest_step_costs_the_rules_that_its_rule_feeds_no_row(fleet, site):
    rules = {
        "hourly": DAILY | {"window": {"tumbling": "1h"}},
        "daily": DAILY | {"from": "hourly", "compute": {"n": "count()"}},
    }
    await fleet.edit(rules)
    await hourly(fleet, range(20))
    fleet.send(20 * HOUR, temp=1.0)
    door = FEEDS["door"] | {"enrich": {"usual": {"latest": "hourly", "by": "id"}}}
    await edit_amid_traffic(fleet, site, rules, feeds=FEEDS | {"door": door})
    await hourly(fleet, range(21, 27))
    ended = [row for row in site.rows if row.rule == "hourly" and row.end < ms(24 * HOUR)]
    assert [row.values for row in site.rows if row.rule == "daily"] == [{"n": len(ended)}]


async def test_a_source_that_is_renamed_during_a_rebuild_still_shows_silence(
    fleet, site, no_spare_history
):
    await fleet.edit({"quiet": QUIET})
    for key in "abcd":
        fleet.send(0, key)
    await fleet.flush(until=30 * HOUR)
    for key in "efgh":
        fleet.send(30 * HOUR, key)
    await fleet.flush()
    rules = {"quiet": QUIET | {"silent_for": "6m"}}
    await site.deploy(rules)
    renamed = {
        "sources": {"shop": {"type": "tcp", "listen": "127.0.0.1:1"}},
        "feeds": {name: feed | {"from": "shop"} for name, feed in FEEDS.items()},
    }
    fleet.run_to(30 * HOUR + 300)
    assert await edit_amid_traffic(fleet, site, rules, **renamed) == []
    made = await fleet.flush(until=30 * HOUR + 480)
    assert sorted(alerts(made)) == [(key, "firing", 30 * HOUR + 360) for key in "efgh"]


async def test_a_renamed_feed_that_reports_rarely_keeps_its_last_reading(fleet, no_spare_history):
    await fleet.edit({"r": {"from": ["fridge", "door"], "when": "door.open and fridge.temp > 8"}})
    fleet.send(0, feed="door", open=True)
    await hourly(fleet, range(1, 30))
    rule = {"from": ["fridge", "hatch"], "when": "hatch.open and fridge.temp > 8"}
    await fleet.edit({"r": rule}, feeds={"fridge": FEEDS["fridge"], "hatch": FEEDS["door"]})
    assert alerts(await hourly(fleet, [30], temp=9.0)) == [("a", "firing", 30 * HOUR)]


async def test_a_new_by_during_a_rebuild_loses_no_row(fleet, site):
    rule = DAILY | {"window": {"tumbling": "1h"}}
    await fleet.edit({"r": rule})
    await hourly(fleet, range(2), site="s")
    await site.deploy({"r": rule | {"compute": WITH_PEAK["compute"]}})
    for hour in range(2, 4):
        fleet.send(hour * HOUR, temp=1.0, site="s")
    site.route(fleet.items)
    await site.judge()
    made = await fleet.edit({"r": rule | {"by": "site"}})
    assert rows(made) == [(n * HOUR, (n + 1) * HOUR, {"total": 1}) for n in (1, 2)]


async def test_a_new_by_during_a_rebuild_loses_no_match(fleet, site):
    rule = {"from": "fridge", "changed": "open"}
    await fleet.edit({"r": rule})
    await hourly(fleet, [0], open=False, site="s")
    await hourly(fleet, [1], open=True, site="s")
    await site.deploy({"r": rule | {"cooldown": "1m"}})
    fleet.send(2 * HOUR, open=False, site="s")
    site.route(fleet.items)
    await site.judge()
    assert alerts(await fleet.edit({"r": rule | {"by": "site"}})) == [("s", "matched", 2 * HOUR)]


async def test_a_rule_does_not_go_on_before_the_rule_that_feeds_it(fleet, site, monkeypatch):
    hours = DAILY | {"window": {"tumbling": "1h"}}
    total = DAILY | {"from": "hourly", "by": "'all'", "compute": {"n": "count()"}}
    await fleet.edit({"hourly": hours, "total": total})

    def send(hour):
        for key in "abcdef":
            fleet.send(hour * HOUR, key, temp=1.0)

    for hour in range(20):
        send(hour)
    await fleet.flush()
    is_ready = _Rebuilding.is_ready
    with monkeypatch.context() as slow:
        slow.setattr(
            _Rebuilding, "is_ready", lambda it, at: "hourly" not in it.names and is_ready(it, at)
        )
        await site.deploy({"hourly": hours | {"compute": WITH_PEAK["compute"]}, "total": total})
        for _ in range(2000):
            await asyncio.sleep(0)
        await site.tick()
        send(20)
        site.route(fleet.items)
        fleet.items = []
        await site.judge()
    await site.settle()
    await fleet.flush(until=26 * HOUR)
    assert [row.values for row in site.rows if row.rule == "total"][-1] == {"n": 21 * 6}


async def test_a_row_is_partial_where_stored_readings_lack_a_lookups_new_column(fleet, tmp_path):
    sections = with_fridge(enrich={"tariff": {"lookup": "tariffs", "by": "id"}})
    fields = {"id": "str", "day": "int"}
    sections["lookups"] = {"tariffs": {"file": "tariffs.csv", "key": "id", "fields": fields}}
    (tmp_path / "tariffs.csv").write_text("id,day,night\na,2,1\n")
    await fleet.edit({"daily": DAILY}, **sections)
    await hourly(fleet, range(20), tariff={"id": "a", "day": 2})
    fields["night"] = "int"
    await fleet.edit({"daily": DAILY | {"compute": {"cost": "sum(tariff.night)"}}}, **sections)
    made = await hourly(fleet, range(20, 49), tariff={"id": "a", "day": 2, "night": 1})
    assert [(row.values["cost"], row.partial) for row in made] == [(4, True), (24, False)]


@pytest.mark.parametrize("window", [{"tumbling": "1d"}, {"hopping": "1d", "every": "30m"}])
async def test_a_new_limit_keeps_a_window_that_is_longer_than_history(fleet, site, window):
    rule = DAILY | {"window": window, "when": "total > 30"}
    await fleet.edit({"daily": rule})
    await hourly(fleet, range(20))
    site.logs.expire(before=ms(10 * HOUR))
    await fleet.edit({"daily": rule | {"when": "total > 23"}})
    await site.restart()
    await hourly(fleet, range(20, 25))
    [row] = [row for row in site.rows if row.start == ms(0)]
    assert (row.values, row.partial) == ({"total": 24}, False)
    assert [(each.state, each.values) for each in site.alerts] == [("firing", {"total": 24})]
    assert len({(row.id, row.revision) for row in site.rows}) == len(site.rows)


async def test_new_hours_do_not_keep_such_a_window(fleet, site):
    await fleet.edit({"daily": DAILY})
    await hourly(fleet, range(20))
    site.logs.expire(before=ms(10 * HOUR))
    await fleet.edit({"daily": DAILY | {"except": "pause"}})
    assert [row.partial for row in await hourly(fleet, range(20, 25))] == [True]


@pytest.mark.parametrize("is_field_new", [False, True])
async def test_a_row_that_is_made_of_a_partial_row_is_partial(fleet, site, is_field_new):
    fed = {"fed": DAILY | {"from": "daily", "compute": {"all": "sum(total)"}}}
    await fleet.edit({"daily": DAILY} | fed)
    await hourly(fleet, range(20))
    if is_field_new:
        await fleet.edit({"daily": DAILY | {"compute": {"total": "sum(most)"}}} | fed, **WITH_LIMIT)
    else:
        site.logs.expire(before=ms(10 * HOUR))
        await fleet.edit({"daily": WITH_PEAK} | fed)
    made = [row for row in await hourly(fleet, range(20, 74), most=1.0) if row.rule == "fed"]
    assert [(row.values["all"], row.partial) for row in made] == [
        (4 if is_field_new else 14, True),
        (24, False),
    ]
