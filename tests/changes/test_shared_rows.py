"""The rows that the rules stage shares with `latest` steps, through edits and restarts."""

import pytest

from models.blocks import Block
from models.readings import Meta, Reading, Retire
from tests.changes.memory import FEEDS

MINUTE = 60_000
T0 = 1_767_225_600_000
MEAN = {"from": "fridge", "by": "site", "window": {"tumbling": "5m"}, "compute": {"t": "max(temp)"}}


def feeds(rule="mean", **options):
    step = {"latest": rule, "by": "site"} | options
    return FEEDS | {"fridge": FEEDS["fridge"] | {"enrich": {"peers": step}}}


def reading(minute, temp=None, key="a", at=None):
    time, received = T0 + int(minute * MINUTE), T0 + int((at or minute) * MINUTE)
    data = {"id": key, "site": "north", "temp": float(minute if temp is None else temp)}
    return Reading("fridge", key, time, data, Meta("e", "fridges", received, received))


def found(site, minute, key="north"):
    block = Block.of([reading(minute)], [0])
    [row] = site.references.find(("fridge", "peers"), block, [[key]], {})
    return row and row["t"]


async def compacted_and_restarted(site):
    last = {record.key: record for record in site.reference_records}
    site.reference_records = [it for it in site.reference_records if last[it.key] is it]
    await site.restart()


async def test_a_revision_of_an_older_row_does_not_displace_the_newest(site):
    await site.deploy({"mean": MEAN}, feeds=feeds())
    await site.run([reading(minute) for minute in range(12)])
    assert [found(site, minute) for minute in (4, 5, 9, 10)] == [None, 4, 4, 9]
    await site.restart()
    await site.run([reading(1, 50, "b", at=12), reading(6, 60, "b", at=12), reading(15)])
    await site.run([reading(2, 55, "b", at=16), reading(20, at=20)])
    assert [found(site, minute) for minute in (5, 10, 15, 20)] == [55, 60, 11, 15]
    await site.restart()
    await site.run([reading(3, 56, "b", at=21), reading(21)])
    await compacted_and_restarted(site)
    assert found(site, 22) == 15


async def test_rows_outlast_a_rename_and_an_edit_of_the_condition(site):
    await site.deploy({"mean": MEAN}, feeds=feeds())
    await site.run([reading(minute) for minute in range(7)])
    assert await site.deploy({"peak": MEAN}, feeds=feeds("peak")) == {"peak": "renamed"}
    assert found(site, 7) == 4
    await site.deploy({"peak": MEAN | {"when": "t > 99"}}, feeds=feeds("peak"))
    assert found(site, 7) == 4


async def test_an_edited_rule_shares_its_rebuilt_rows_and_never_its_old_ones(site):
    await site.deploy({"mean": MEAN}, feeds=feeds())
    await site.run([reading(minute) for minute in range(12)])
    await site.deploy({"mean": MEAN | {"compute": {"t": "min(temp)"}}}, feeds=feeds())
    assert found(site, 12) is None
    await site.settle()
    assert (found(site, 7), found(site, 12)) == (None, 5)
    assert len(site.rows) == 2


async def test_a_new_step_gets_yesterdays_row_at_once(site, no_spare_history):
    daily = {"mean": MEAN | {"window": {"tumbling": "1d"}}}
    await site.deploy(daily)
    await site.run([reading(hour * 60) for hour in range(24 * 3 + 20)])
    assert site.reference_records == []
    assert await site.deploy(daily, feeds=feeds()) == {"mean": "rebuilt"}
    await site.settle()
    assert found(site, 92 * 60) == 71 * 60
    assert len(site.rows) == 3
    assert await site.deploy(daily) == {"mean": "kept"}


async def test_a_session_that_grows_is_no_longer_found_where_it_had_ended(site):
    await site.deploy({"mean": MEAN | {"window": {"session": "2m"}}}, feeds=feeds())
    await site.run([reading(0), reading(10)])
    assert found(site, 2) == 0
    await site.run([reading(1, key="b", at=11), reading(20)])
    assert [found(site, minute) for minute in (2, 3, 12)] == [None, 1, 10]


async def test_a_retired_key_has_no_rows(site):
    own = {name: it for name, it in MEAN.items() if name != "by"}
    await site.deploy({"mean": own}, feeds=feeds(by="id"))
    await site.run([reading(minute, key=key) for minute in range(7) for key in "ab"])
    await site.run([Retire("b", T0 + 7 * MINUTE, "door"), Retire("a", T0 + 7 * MINUTE)])
    assert (found(site, 8, "a"), found(site, 8, "b")) == (None, 4)
    await compacted_and_restarted(site)
    assert (found(site, 8, "a"), found(site, 8, "b")) == (None, 4)


@pytest.mark.parametrize(("options", "shared"), [({}, 10), ({"max_age": "2m"}, 20)])
async def test_a_sliding_window_shares_few_rows_and_in_the_end_its_newest(
    site, monkeypatch, options, shared
):
    monkeypatch.setattr("agents.rules.sharing._WAITING_PER_SECOND", 0)
    await site.deploy({"mean": MEAN | {"window": {"sliding": "10m"}}}, feeds=feeds(**options))
    for step in range(160):
        await site.run([reading(step / 16)])
    assert (len(site.reference_records), site.rows) == (shared, [])
    assert found(site, 10) < 159 / 16
    monkeypatch.setattr("agents.rules.sharing._WAITING_PER_SECOND", 10)
    await site.restart()
    assert (found(site, 10), len(site.reference_records)) == (159 / 16, shared + 1)
