import asyncio
import time
from contextlib import suppress

import pytest

from app.dashboard.store import requests
from app.dashboard.store import scans as scans
from app.dashboard.store.copies import LatestValues
from app.dashboard.store.order import Order, place_of
from app.dashboard.store.requests import Loading, answering
from app.dashboard.store.scans import Scans
from tests.support import eventually


class Doubling:
    def __init__(self, keys):
        self.stored = {str(n): n for n in range(keys)}
        self.keys = Order([[(0, n, key) for key, n in self.stored.items()]])
        self.copy = LatestValues()
        self.scans, self.worked_out = Scans(self.copy), []

    def double(self, key, record):
        self.worked_out.append(key)
        return place_of(2 * record, key)

    async def ask(self):
        with answering() as request:
            self.copy.as_of = time.monotonic()
            scan = await self.scans.of("double", self.keys, self.stored.get, self.double)
            (value,) = (value for _, value, key in scan.order.runs[0] if key == "1")
            return scan.records["1"], value, request.age_s > 0


async def test_a_few_keys_are_never_behind_and_only_changes_are_worked_out():
    few = Doubling(3)
    assert await few.ask() == (1, 2, False)
    few.stored["1"] = 7
    assert await few.ask() == (7, 14, False)
    assert few.worked_out == ["0", "1", "2", "1"]


@pytest.fixture
def many(monkeypatch):
    monkeypatch.setattr(scans, "BUSY_REST", 0)
    monkeypatch.setattr(scans, "IDLE_REST", 0)
    monkeypatch.setattr(scans, "GRACE_S", 3600)
    return Doubling(scans.FEW_KEYS + 1)


async def test_many_keys_are_answered_from_the_scan_before_which_says_so(many):
    assert await many.ask() == (1, 2, False)
    many.stored["1"] = 7
    assert await many.ask() == (1, 2, True)
    await eventually(lambda: many.worked_out.count("1") == 2)
    while (answer := await many.ask())[0] == 1:
        await asyncio.sleep(0)
    assert answer == (7, 14, True)


async def test_a_scan_that_is_too_old_is_not_shown(many, monkeypatch):
    await many.ask()
    many.stored["1"] = 7
    monkeypatch.setattr(scans, "GRACE_S", 0)
    assert await many.ask() == (7, 14, False)


async def test_a_first_scan_of_very_many_keys_tells_its_progress(many, monkeypatch):
    monkeypatch.setattr("agents.runtime.turns._TURN_S", -1)
    monkeypatch.setattr(scans, "MANY_KEYS", scans.FEW_KEYS)
    monkeypatch.setattr(requests, "BRIEF_S", 0)
    with pytest.raises(Loading, match="5,001 keys") as refusal:
        await many.ask()
    assert refusal.value.progress < 1
    answer = None
    while not answer:
        with suppress(Loading):
            answer = await many.ask()
    assert answer == (1, 2, True)


async def test_requests_share_a_scan_and_other_work_goes_on_meanwhile(many, monkeypatch):
    monkeypatch.setattr("agents.runtime.turns._TURN_S", -1)
    asking, progress = asyncio.gather(many.ask(), many.ask()), set()
    while not asking.done():
        progress.add(len(many.worked_out))
        await asyncio.sleep(0)
    assert len(progress) > 10
    assert many.worked_out == list(many.stored)
