"""A window waits for every lane that may still hold events for it."""

import pytest
from aiokafka import TopicPartition

from agents.plugins.clocks import GRACE_S, LONGEST_WAIT_MS, EventClocks, Lane, Survey, UpstreamRead
from models.shares import applied

SOURCE, OWN = TopicPartition("source", 1), TopicPartition("own", 0)
STEPS = [UpstreamRead("plugins", ["source"], [SOURCE]), UpstreamRead(None, ["own"])]


def survey(at, committed, source_end, own_end):
    ends = {"source": {SOURCE: source_end}, "own": {OWN: own_end}}
    return Survey(at, {"plugins": {SOURCE: committed}}, ends)


def test_a_lane_passes_a_time_only_when_all_that_it_held_has_come_through():
    lane, clocks = Lane(["source/1>own/0"], STEPS), EventClocks()
    clocks.advance("source/1>own/0", 10)

    def follow(latest, found, position):
        clocks.advance("another", latest)
        lane.follow({"t": clocks}, found.began, found, {OWN: position}, 0)
        return lane.passed("t", clocks)

    assert follow(100, survey(0, 5, 5, 0), 0) == 10
    assert follow(100, survey(GRACE_S - 1, 5, 5, 0), 0) == 10  # Its producer may be a moment late.
    assert follow(200, survey(3, 5, 50, 0), 0) == 10
    assert follow(200, survey(4, 50, 90, 45), 44) == 10
    assert follow(200, survey(5, 50, 99, 80), 45) == 100
    assert follow(200, survey(8, 99, 99, 80), 80) == 200


@pytest.mark.parametrize("time_of_another_lane", [0, 9000])
def test_days_of_a_feed_close_their_windows_as_they_are_read(time_of_another_lane):
    lane, clocks = Lane(["own/0"], STEPS, is_feed=True), EventClocks()
    clocks.advance("another/0", time_of_another_lane)
    passed = []
    for latest, routed_ms in [(1, 0), (2, 5), (3, 5 + LONGEST_WAIT_MS), (4, 6 + LONGEST_WAIT_MS)]:
        clocks.advance("edge/source@own/0", latest)
        lane.follow({"t": clocks}, 0, None, {}, routed_ms)
        passed.append(lane.passed("t", clocks))

    assert passed == [float("-inf")] * 3 + [1]


def test_clocks_are_restored_without_the_origins_that_no_longer_matter():
    clocks, restored = EventClocks(), EventClocks()
    clocks.advance("old", 5)
    clocks.advance("new", 70)
    stored = applied({}, clocks.changes())
    clocks.close_until(60)
    restored.restore(applied(stored, clocks.changes()))

    assert (restored.by_origin, restored.closed_until, restored.latest) == ({"new": 70}, 60, 70)
