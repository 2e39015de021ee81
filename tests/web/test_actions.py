import pytest

from app.dashboard.store.errors import BadRequest
from app.dashboard.views.handling import Handling, Muting, could_cover, new_ack, new_mute
from clients.actions import follow_actions, read_actions, withdraw_actions, write_actions
from models.actions import ACTION, Ack, Actions, Mute
from models.config import Config
from models.times import parse_time
from tests.support import eventually
from tests.support.topics import produce

NOW = parse_time("2026-01-01T00:00:00Z")
CONFIG = Config.model_validate({"rules": {"too_warm": {"from": "fridge", "when": "temp > 8"}}})


def holding(*taken):
    actions = Actions()
    for action in taken:
        actions.apply(action.id, ACTION.decode(ACTION.encode(action)))
    return actions


def mute(**fields):
    return Mute(by="ana", why="", time=NOW, **fields)


def test_an_acknowledgement_covers_one_alert_until_its_end():
    ack = Ack(alert="a1", by="ana", why="on my way", time=NOW, until=NOW + 1000)
    actions = holding(ack)
    assert actions.ack("a1", NOW + 999) == ack
    assert actions.ack("a1", NOW + 1000) is None
    assert actions.ack("a2", NOW) is None


@pytest.mark.parametrize(
    ("scope", "covered"),
    [
        ({"rule": "warm", "key": "a"}, {("warm", "a")}),
        ({"rule": "warm"}, {("warm", "a"), ("warm", "b")}),
        ({"key": "a"}, {("warm", "a"), ("quiet", "a")}),
        ({}, {("warm", "a"), ("warm", "b"), ("quiet", "a"), ("quiet", "b")}),
    ],
)
def test_a_mute_covers_its_scope(scope, covered):
    actions = holding(mute(**scope))
    pairs = [(rule, key) for rule in ("warm", "quiet") for key in "ab"]
    assert {pair for pair in pairs if actions.mute(*pair, NOW)} == covered


@pytest.mark.parametrize(
    ("scope", "is_shown"),
    [
        ({"key": "S03-7"}, True),
        ({"key": "S03-*", "labels": {"site": "S03"}}, True),
        ({"rule": "warm"}, True),
        ({"key": "S04-*"}, False),
        ({"rule": "ajar", "key": "S03-7"}, False),
        ({"labels": {"site": "S04"}}, False),
    ],
)
def test_a_device_is_shown_the_mutes_that_could_cover_it(scope, is_shown):
    made = new_mute(["warm", "ajar"], Muting(by="ana", **scope), NOW)
    assert could_cover(made, {"warm"}, "S03-7") == is_shown
    assert could_cover(made, None, None)


def test_a_wider_mute_outlasts_a_narrow_one_and_can_be_withdrawn():
    narrow, wide = mute(rule="warm", key="a", until=NOW + 5), mute(rule="warm")
    actions = holding(narrow, wide)
    assert [actions.mute("warm", "a", at) for at in (NOW, NOW + 5)] == [narrow, wide]
    actions.apply(wide.id, None)
    assert actions.mute("warm", "a", NOW + 5) is None


@pytest.mark.parametrize(
    ("until", "after_ms"), [("90m", 5_400_000), ("2026-01-01T02:00:00+01:00", 3_600_000)]
)
def test_an_end_is_a_duration_or_a_time(until, after_ms):
    assert new_ack("a1", Handling(by="ana", until=until), NOW).until == NOW + after_ms


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        ({"rule": "too_wram"}, "did you mean 'too_warm'"),
        ({}, "everything for ever"),
        ({"key": "a", "until": "soon"}, "write it like 2h"),
        ({"key": "a", "until": "2025-01-01"}, "is past"),
        ({"key": "a", "until": "9999999d"}, "too far off"),
        ({"key": "a", "by": " "}, "who you are"),
    ],
)
def test_a_mistaken_mute_is_refused(asked, told):
    with pytest.raises(BadRequest, match=told):
        new_mute(CONFIG.rules, Muting(**{"by": "ana"} | asked), NOW)


async def test_a_follower_keeps_up_through_garbage_and_an_outage(kafka, kafka_link, name):
    direct, linked = (
        Config.model_validate({"name": name, "kafka": {"servers": servers}})
        for servers in (kafka, kafka_link.address)
    )
    first, second = mute(key="a"), mute(key="b")
    await write_actions(direct, [first])
    async with follow_actions(linked) as actions:
        assert list(actions.mutes(NOW)) == [first]
        kafka_link.cut()
        produce(kafka, f"{name}.actions", [(b"note", b"not an action")])
        await write_actions(direct, [second])
        await withdraw_actions(direct, [first.id])
        kafka_link.mend()
        await eventually(lambda: list(actions.mutes(NOW)) == [second])
    assert list((await read_actions(direct)).mutes(NOW)) == [second]
