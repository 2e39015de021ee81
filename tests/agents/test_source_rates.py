"""A source's rate, as the views show it and as the `system` feed reports it."""

import pytest

from feeds.intake.parts import PartialMessages
from feeds.intake.route_status import RouteStatus
from models.raw import EdgeHealth, Heartbeat, Message, Shipment, SourceBeat


def rates(messages, down_from=None):
    """Gives both kinds of rate after each heartbeat, 5 s apart, with a restart before each."""
    stored, shown, reported = {}, [], []
    for n, count in enumerate([0, *messages]):
        status, time = RouteStatus(0, PartialMessages()), 1_800_000_000_000 + n * 5000
        status.restore(stored)
        problem = "refused" if down_from is not None and n > down_from else None
        beat = Heartbeat(time, 5000, {"noaa": SourceBeat(5000, problem)}, EdgeHealth())
        entries = [*[Message("noaa", time, 0, b"")] * count, beat]
        shipment = Shipment(
            "north", 1, sum(messages[: max(n - 1, 0)]) + n, entries, time, True, {}, {}
        )
        *_, of_source = status.open(shipment, 0, n, time)
        stored |= dict(status.changes())
        shown.append(status.edges["north"].sources["noaa"].rate)
        reported.append(of_source.data["rate"])
    return shown[1:], reported[1:]


@pytest.mark.parametrize("batch", [1, 300])
def test_a_slow_source_shows_its_pace_and_the_system_feed_each_heartbeat(batch):
    shown, reported = rates([0, 0, batch] * 4)
    assert shown[5:] == pytest.approx([batch / 15] * 7)
    assert reported == [0, 0, batch / 5] * 4


def test_a_source_that_stops_falls_to_zero_once_it_is_overdue():
    assert rates([50, 50, 0, 0])[0][1:] == [10, 10, 0]
    assert rates([3, 0, 0, 3, 0, 0, 0, 0, 0])[0][3:] == [0.2] * 5 + [0]


def test_a_source_that_is_not_listening_has_no_rate():
    assert rates([3, 0, 0, 3, 0, 0], down_from=5)[0][3:] == [0.2, 0.2, 0]
