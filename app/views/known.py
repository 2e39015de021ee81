"""The keys that the workers remember, to tell a device from a slip of the keyboard."""

import asyncio
from collections.abc import Sequence

from agents.runtime.task import Record
from app.views.mirror import Mirror
from models.config import Config
from models.topics import Topics, device_key
from rules.pieces import owner

RULES_TABLE = b"rules/"


class _Keys(Mirror):
    def clear(self) -> None:
        self.present: set[bytes] = set()

    def take(self, partition: int, records: Sequence[Record]) -> None:
        for record in records:
            (self.present.add if record.value else self.present.discard)(record.key or b"")


class KnownKeys:
    def __init__(self, config: Config, patience_s: float) -> None:
        self._patience_s = patience_s
        self._devices = _Keys(config.kafka, Topics(config).devices)
        self._pieces = _Keys(config.kafka, Topics(config).rule_state)
        self.mirrors: list[Mirror] = [self._devices, self._pieces]

    async def of(self, feed: str | None) -> set[str]:
        """Its devices, and the keys that only rules hold: those of `by` and `expect`."""
        await asyncio.gather(*(mirror.refresh(self._patience_s) for mirror in self.mirrors))
        prefix = device_key(feed, "") if feed else b""
        devices = {stored: stored.partition(b"/")[2].decode() for stored in self._devices.present}
        in_rules = {owner(stored.removeprefix(RULES_TABLE)) for stored in self._pieces.present}
        in_feed = {key for stored, key in devices.items() if stored.startswith(prefix)}
        return in_feed | {key for key in in_rules - set(devices.values()) if key}
