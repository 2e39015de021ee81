"""A rebuild that is far behind sends its outputs at checkpoints, and each exactly once."""

import asyncio

import pytest

from agents.rules import rebuilding
from models.outputs import Alert, WindowRow
from tests.changes.test_rebuilding import Fleet

MOST = 25
SUM = {"from": "fridge", "compute": {"total": "sum(temp)"}}
RULES = {
    "sliding": SUM | {"window": {"sliding": "5m"}, "when": "total > 30"},
    "tumbling": SUM | {"window": {"tumbling": "2m"}, "when": "total > 15", "for": "2m"},
    "quiet": {"from": "fridge", "silent_for": "150s"},
}
WITH_PEAK = {"compute": {"total": "sum(temp)", "peak": "max(temp)"}}
EDITED = {
    "sliding": RULES["sliding"] | WITH_PEAK,
    "tumbling": RULES["tumbling"] | WITH_PEAK,
    "quiet": RULES["quiet"] | {"silent_for": "130s"},
}


def send(fleet, minutes):
    for minute in minutes:
        for n, key in enumerate("abc"):
            if (minute + 3 * n) % 17 > 2:
                fleet.send(minute * 60 + n, key, temp=float((minute + 5 * n) % 13))


def told(site):
    rows = [it for it in site.outputs if isinstance(it, WindowRow)]
    alerts = [it for it in site.outputs if isinstance(it, Alert)]
    return (
        sorted((it.rule, it.key, it.end, it.revision, str(it.values), it.partial) for it in rows),
        sorted((it.rule, it.key, it.time, it.state, it.id) for it in alerts),
    )


async def behind(site):
    """The rules are edited, and two hours go by in which they send nothing."""
    fleet = Fleet(site)
    await fleet.edit(RULES)
    send(fleet, range(20))
    await fleet.flush()
    await site.deploy(EDITED)
    send(fleet, range(20, 140))
    site.route(fleet.items)
    fleet.items = []
    await site.judge()
    return fleet


async def next_checkpoint(site):
    """How many outputs it sends."""
    known = len(site.outputs)
    async with asyncio.timeout(30):
        while len(site.outputs) == known:
            await asyncio.sleep(0.001)
            await site.tick()
    return len(site.outputs) - known


@pytest.fixture(autouse=True)
def few_heartbeats(monkeypatch):
    monkeypatch.setattr("tests.rules.harness.BEAT_S", 20)


@pytest.mark.parametrize("then", ["goes on", "restarts", "is edited again"])
async def test_checkpoints_bound_what_waits_and_change_nothing_that_is_told(
    new_site, monkeypatch, then
):
    monkeypatch.setattr(rebuilding, "_NEARLY_THERE", 2)
    fleet = await behind(plain := new_site(partitions=1))
    send(fleet, range(140, 160))
    await fleet.flush()

    monkeypatch.setattr(rebuilding, "_CHECKPOINT_OUTPUTS", MOST)
    fleet = await behind(site := new_site(partitions=1))
    for turn in range(6):
        assert await next_checkpoint(site) < 2 * MOST
        assert site.tasks[0].rebuilding
        if then == "restarts":
            await site.restart()
        elif then == "is edited again":
            same = {"where": f"temp > -{turn + 1}"}
            await site.deploy({name: rule | same for name, rule in EDITED.items()})
    await site.settle()
    await site.restart()
    assert not site.tasks[0].rebuilding
    send(fleet, range(140, 160))
    await fleet.flush()

    assert told(site) == told(plain)
    assert {it.rule for it in site.alerts} == RULES.keys()


async def test_a_rule_that_is_removed_after_a_checkpoint_resolves_what_it_told(site, monkeypatch):
    monkeypatch.setattr(rebuilding, "_NEARLY_THERE", 2)
    monkeypatch.setattr(rebuilding, "_CHECKPOINT_OUTPUTS", MOST)
    fleet = await behind(site)
    await next_checkpoint(site)
    await fleet.edit({})

    fired, ended = (
        sorted(it.id for it in site.alerts if it.state == state) for state in ("firing", "resolved")
    )
    assert fired == ended
    assert "rule removed" in {it.reason for it in site.alerts}
