"""What becomes of a learned baseline when its rule is added or edited."""

import pytest

from tests.changes.test_rebuilding import Fleet
from tests.rules.harness import alerts
from tests.rules.unusual.series import DAY, HOUR, sampled, wave

ODD = {"from": "fridge", "unusual": "temp"}
OTHER = {"warm": {"from": "fridge", "when": "temp > 1000"}}


@pytest.fixture
def fleet(site, monkeypatch, no_spare_history):
    monkeypatch.setattr("tests.rules.harness.BEAT_S", HOUR)
    return Fleet(site)


async def learn(fleet, rules):
    await fleet.edit(rules)
    for t, temp in sampled(wave, 5, 1_800):
        fleet.send(t, temp=temp)
    assert await fleet.flush() == []


async def spike(fleet):
    fleet.send(5 * DAY, temp=60.0)
    [fired] = await fleet.flush()
    assert alerts([fired]) == [("a", "firing", 5 * DAY)]
    return fired


async def test_a_new_rule_learns_from_the_stored_readings(fleet):
    await learn(fleet, OTHER)
    assert await fleet.edit(OTHER | {"odd": ODD}) == []
    await spike(fleet)


@pytest.mark.parametrize("edit", [{"sensitivity": "low"}, {"message": "{key} {odd}"}])
async def test_sensitivity_and_wording_keep_it_with_no_history_at_all(fleet, site, edit):
    await learn(fleet, {"odd": ODD})
    site.logs.expire(site.now)
    assert await fleet.edit({"odd": ODD | edit}) == []
    assert fleet.verdicts == {"odd": "edited"}
    await spike(fleet)


async def test_an_open_incident_keeps_its_id_through_a_rebuild(fleet):
    await learn(fleet, {"odd": ODD})
    fired = await spike(fleet)
    assert await fleet.edit({"odd": ODD | {"unusual": "temp * 1.8 + 32"}}) == []
    assert fleet.verdicts == {"odd": "rebuilt"}
    for t in range(5 * DAY + 1_800, 6 * DAY, 1_800):
        fleet.send(t, temp=wave(t) + t % 7 / 10)
    [resolved] = await fleet.flush()
    assert (resolved.id, resolved.state, resolved.reason) == (fired.id, "resolved", None)


async def test_an_incident_that_the_edit_hides_is_resolved(fleet):
    await learn(fleet, {"odd": ODD})
    fired = await spike(fleet)
    [resolved] = await fleet.edit({"odd": ODD | {"where": "temp < 50"}})
    assert (resolved.id, resolved.reason) == (fired.id, "rule edited")
