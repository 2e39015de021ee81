"""An edge's own alarms while an edit of them is on trial, and after it has passed or failed."""

import pytest

from edge.inbox import INBOX
from tests.alarms.rig import DOORS
from tests.support.onnx_models import dense, save

FIRING, RESOLVED = ("a", "firing"), ("a", "resolved")
RENAMED = {"sources": {"s": None, "t": {"type": "tcp", "listen": 1}}}


def door(key, is_open=True, n=5):
    return {"id": key, "open": is_open, "n": n}


@pytest.mark.parametrize(
    "edit",
    [
        {"rules": {"ajar": {"when": "n > 9"}}},
        {"rules": {"ajar": {"where": "n > 0"}}},
        {"rules": None, "sinks": None},
        {"sinks": {"buzzer": {"url": "http://127.0.0.1:1"}}},
        RENAMED | {"feeds": {"door": {"from": "t"}}},
    ],
)
async def test_a_trial_that_fails_ends_no_incident_and_loses_no_reading_or_time(shop, edit):
    await shop.start()
    await shop.send(door("a"))
    await shop.listen(45)
    await shop.send(door("b"))
    await shop.listen(16)
    await shop.hears(FIRING)

    await shop.hold({"s": "t"} if "sources" in edit else {}, **edit)
    await shop.send(door("c"), source=next(iter(shop.lines)))
    shop.pass_time(30)
    shop.tree = DOORS
    await shop.hold({"t": "s"})
    await shop.release()
    await shop.listen(15)
    await shop.hears(FIRING, ("b", "firing"))
    await shop.listen(16)
    await shop.send(door("a", False))
    await shop.hears(FIRING, ("b", "firing"), ("c", "firing"), RESOLVED)
    assert shop.heard()[0]["id"] == shop.heard()[-1]["id"]


async def test_a_trial_that_passes_judges_what_came_meanwhile(shop):
    await shop.start(rules={"ajar": {"for": None}})
    await shop.send(door("a"))
    await shop.hears(FIRING)
    await shop.hold(rules={"ajar": {"when": "n > 9"}})
    await shop.send(door("b", n=10), door("b"))
    assert shop.states() == [FIRING]
    await shop.release()
    await shop.hears(FIRING, RESOLVED, ("b", "firing"), ("b", "resolved"))

    await shop.hold(rules=None, sinks=None)
    await shop.send(door("c", n=10))
    await shop.release()
    await shop.send(door("d", n=10))
    await shop.start()
    assert INBOX not in shop.store.spool.cursors and shop.store.inbox is None


async def test_a_new_model_and_the_old_one_again_repeat_no_alarm(shop):
    def use_model(weight):
        save(dense(["N", 1], [[weight]]), shop.folder)

    use_model(1)
    feeds = {"door": {"enrich": {"risk": {"model": "m.onnx", "input": "n"}}}}
    await shop.start(feeds=feeds, rules={"ajar": {"when": "risk.value > 4", "for": None}})
    await shop.send(door("a"))
    await shop.hears(FIRING)
    use_model(2)
    await shop.start()
    await shop.send(door("a", n=3))
    assert await shop.is_quiet() == [FIRING]
    use_model(1)
    await shop.start()
    assert await shop.is_quiet() == [FIRING]
    await shop.send(door("a", n=3))
    await shop.hears(FIRING, RESOLVED)
    assert len({each["id"] for each in shop.heard()}) == 1
