"""The reader of causes, which all of a worker's sinks and partitions share."""

from types import SimpleNamespace

from agents.sinks.causes import CauseReader
from models.config import Config
from models.times import now_ms


async def test_a_caller_that_always_comes_second_still_has_its_wait_looked_into(monkeypatch):
    inhibit = [{"while": "edge_silent", "hold": "source_down"}]
    reader = CauseReader(SimpleNamespace(config=Config.model_validate({"inhibit": inhibit})))
    asked, now = [], now_ms()

    async def read(since, unjudged):
        asked.append(unjudged)
        reader.known.as_of = now

    monkeypatch.setattr(reader, "_read", read)
    monkeypatch.setattr("agents.sinks.causes.now_ms", lambda: now)
    for _ in range(2):
        await reader.refresh(now, 0)
        await reader.refresh(now, 7)
        now += 1000
    assert asked == [0, 7]
