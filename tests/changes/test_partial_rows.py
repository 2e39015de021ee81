"""Whoever is told of a partial row, or of an alert that rests on one, is told that it is."""

import pytest

from agents.sinks.interface import Event
from agents.sinks.wording import PageWording
from models.outputs import PARTIAL_NOTE, WindowRow
from rules.inputs import output_as_reading
from tests.changes.test_rebuilding import DAILY, HOUR, WITH_PEAK, Fleet, hourly
from tests.rules.harness import ms
from tests.sinks.making import META, T0

LOW = {"when": "total < 20", "message": "little was used"}


@pytest.mark.parametrize("is_fed", [False, True])
async def test_an_alert_says_that_its_row_was_partial(site, monkeypatch, is_fed):
    def rules(daily):
        return {"daily": daily, "low": {"from": "daily"} | LOW} if is_fed else {"low": daily | LOW}

    monkeypatch.setattr("tests.rules.harness.BEAT_S", 600)
    await (fleet := Fleet(site)).edit(rules(DAILY))
    await hourly(fleet, range(20))
    site.logs.expire(before=ms(10 * HOUR))
    await fleet.edit(rules(WITH_PEAK))
    await hourly(fleet, range(20, 50))

    assert [(it.state, it.message) for it in site.alerts] == [
        ("firing", f"little was used ({PARTIAL_NOTE})"),
        ("resolved", "little was used"),
    ]


@pytest.mark.parametrize("template", [None, lambda _: "14 kWh"])
def test_a_page_says_that_a_row_is_partial(template):
    def event(partial):
        span = {"start": T0, "end": T0 + 1, "revision": 0}
        row = WindowRow(id="w", rule="daily", key="a", values={"n": 14}, partial=partial, **span)
        return Event(output_as_reading(row, META), row, "windows/0", "windows", 0, 0, T0)

    def notes(*events):
        return PageWording(str, None, template)(events)[1].count(PARTIAL_NOTE)

    assert [notes(event(True)), notes(event(False)), notes(event(True), event(False))] == [1, 0, 1]
