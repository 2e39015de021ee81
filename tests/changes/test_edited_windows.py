"""Edits of the rules that rest on a value from before a window, or on `stale_after`."""

import pytest
from msgspec.structs import replace

from tests.changes.test_rebuilding import DAILY, HOUR, QUIET, WARM, Fleet, hourly, with_fridge
from tests.rules.harness import alerts, ms

LOCAL = {"from": "fridge", "window": {"calendar": "day", "zone": "Asia/Tokyo"}}
USED = {"compute": {"used": "increase(n)"}}
SLOW = WARM | {"for": "30m"}


@pytest.fixture
def fleet(site, monkeypatch):
    monkeypatch.setattr("tests.rules.harness.BEAT_S", 60)
    return Fleet(site)


async def metered(fleet, hours):
    for hour in hours:
        fleet.send(hour * HOUR, n=hour)
    return await fleet.flush()


def used(made):
    return [(row.values["used"], row.partial) for row in made]


async def test_a_local_day_is_rebuilt_with_the_step_from_long_before_it(fleet, no_spare_history):
    await fleet.edit({"r": LOCAL})
    await metered(fleet, [0, 1, 70, 71])
    assert await fleet.edit({"r": LOCAL | USED}) == []
    assert used(await metered(fleet, [72, 90])) == [(71, False)]


async def test_a_row_is_partial_if_the_value_before_it_has_expired(fleet, site):
    await fleet.edit({"r": LOCAL})
    await metered(fleet, [0, 1, 45, 46])
    site.logs.expire(before=ms(10 * HOUR))
    await fleet.edit({"r": LOCAL | USED})
    await site.restart()
    assert used(await metered(fleet, [47, 70, 90])) == [(2, True), (23, False)]


async def test_coverage_that_is_added_tells_of_a_key_that_is_already_silent(
    fleet, no_spare_history
):
    await fleet.edit({"r": DAILY})
    await hourly(fleet, range(3))
    await fleet.flush(until=60 * HOUR)
    covered = DAILY | {"compute": {"seen": "coverage()"}, "stale_after": "2h"}
    assert await fleet.edit({"r": covered}) == []
    [row] = await fleet.flush(until=73 * HOUR)
    assert (row.end, row.revision, row.values) == (ms(72 * HOUR), 0, {"seen": 0})


@pytest.mark.parametrize(
    ("rules", "sections", "verdict"),
    [
        ({"quiet": QUIET | {"silent_for": "6m"}}, {}, "rebuilt"),
        ({"quiet": QUIET | {"where": "n > 0"}}, {}, "rebuilt"),
        ({}, with_fridge(stale_after=False), "rebuilt"),
        ({"slow": SLOW | {"stale_after": "1h"}}, {}, "rebuilt"),
        ({"longer": QUIET | {"silent_for": "1h"}}, {}, "kept"),
        ({"quiet": QUIET | {"silent_for": "6m"}}, with_fridge(stale_after="5m"), "kept"),
    ],
)
async def test_only_a_change_of_its_own_limit_rebuilds_a_rule(fleet, rules, sections, verdict):
    before = {"slow": SLOW, "warm": WARM, "daily": DAILY, "quiet": QUIET}
    await fleet.edit(before)
    await fleet.edit(before | rules, **sections)
    assert [fleet.verdicts[name] for name in ("slow", "warm", "daily")] == [verdict, "kept", "kept"]


async def test_lifting_the_limit_fires_what_was_waiting(fleet):
    await fleet.edit({"slow": SLOW | {"stale_after": "5m"}})
    await hourly(fleet, [0], temp=9.0)
    assert await fleet.flush(until=HOUR) == []
    assert alerts(await fleet.edit({"slow": SLOW})) == [("a", "firing", 1800)]


async def test_the_time_of_the_upgrade_outlasts_later_edits(fleet, site):
    rules = {"slow": SLOW, "quiet": QUIET}
    await fleet.edit(rules)
    assert site.history[-1].parts.upgraded == 0
    await hourly(fleet, range(2))
    site.history = [replace(site.history[-1], number=0)]
    await fleet.edit(rules)
    assert fleet.verdicts == {"slow": "kept", "quiet": "kept"}
    upgraded = site.history[-1].time
    await hourly(fleet, range(2, 4))
    await fleet.edit(rules | {"warm": WARM})
    assert site.project.rules.plans["slow"].grace.until == upgraded < site.history[-1].time
