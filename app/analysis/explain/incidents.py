"""Finds alerts in NAME.alerts."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Self

from app.changes.partitioning import read_partitioning
from app.history.extents import locate
from app.history.ranges import Range
from app.history.streams import outputs
from app.output.progress import Progress
from clients.kafka import partition_of
from models.config import Config
from models.faults import UserError
from models.times import format_time, parse_time
from models.topics import Topics

Shown = dict[str, Any]

_MOST_NAMED = 5


@dataclass(slots=True)
class Incident:
    """An alert and its resolution, as found in NAME.alerts.

    `written` is when its first record reached Kafka, and `last_written` its last.
    """

    raised: Shown  # Or its resolution, if retention has removed the rest.
    written: int
    last_written: int
    resolved: Shown | None = None

    @classmethod
    def of(cls, history: Sequence[Shown]) -> Self:
        """From its records, oldest first, each with when it was `written`."""
        first, last = (
            ({k: v for k, v in shown.items() if k != "written"}, parse_time(shown["written"]))
            for shown in (history[0], history[-1])
        )
        (incident := cls(*first, first[1])).add(*last)
        return incident

    @property
    def last_time(self) -> int:
        return parse_time((self.resolved or self.raised)["time"])

    @property
    def since(self) -> int:
        return parse_time(self.raised["since"])

    @property
    def time(self) -> int:
        return parse_time(self.raised["time"])

    @property
    def history(self) -> list[Shown]:
        """Its first and last records, each with when it was `written`."""
        records = (self.raised, self.written), (self.resolved, self.last_written)
        return [shown | {"written": format_time(written)} for shown, written in records if shown]

    def add(self, shown: Shown, written: int) -> None:
        if shown["state"] == "resolved":
            self.resolved, self.last_written = shown, written


async def find_incident(config: Config, prefix: str, progress: Progress) -> Incident:
    extent = await locate(config, [Topics(config).alerts.name], Range(), progress)
    found: dict[str, Incident] = {}
    spelt = f'"{prefix}'.encode()
    async with aclosing(outputs(config.kafka, extent, progress, holding=spelt)) as stream:
        async for batch in stream:
            for _, _, written, shown in batch:
                if shown["type"] == "alert" and shown["id"].startswith(prefix):
                    found.setdefault(shown["id"], Incident(shown, written, written))
                    found[shown["id"]].add(shown, written)
            if len(found) > _MOST_NAMED:
                break
    if not found:
        raise UserError(
            f"Kafka has no alert whose id starts with {prefix!r}; see `headwater alerts`"
        )
    if len(found) > 1 and prefix not in found:
        some = ", ".join(list(found)[:_MOST_NAMED])
        raise UserError(
            f"several alerts' ids start with {prefix!r}, such as {some}; give more of it"
        )
    return found.get(prefix) or next(iter(found.values()))


async def incidents_around(
    config: Config, rule: str, key: str, at: int, progress: Progress
) -> tuple[Incident | None, Incident | None]:
    """A key's last that was raised by then, and its first after."""
    topic, moment = Topics(config).alerts, format_time(at)
    whole = await locate(config, [topic.name], Range(), Progress(quiet=True))
    eras = (await read_partitioning(config)).eras(topic.partitions)
    extent = whole.only(*(partition_of(key.encode(), era.partitions) for era in eras))
    progress.expect(extent.size)
    before = after = None
    async with aclosing(outputs(config.kafka, extent, progress, holding=rule.encode())) as stream:
        async for batch in stream:
            for _, _, written, shown in batch:
                if (shown["type"], shown.get("rule"), shown.get("key")) != ("alert", rule, key):
                    continue
                if shown["state"] == "resolved":
                    if before and before.raised["id"] == shown["id"]:
                        before.add(shown, written)
                elif "rose_from" in shown:
                    continue
                elif shown["time"] <= moment:
                    before = Incident(shown, written, written)
                elif after is None:
                    after = Incident(shown, written, written)
    return before, after
