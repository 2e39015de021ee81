"""A copy of all the plugins' tables as they are committed, so that any worker can show any row."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar

from agents.plugins import STAGE
from agents.runtime.rows import stored_row
from agents.runtime.turns import Turn
from clients.kafka.reader import Offsets, Reader
from models.config import Config
from models.topics import Topics

# Well within the day for which Kafka keeps the record of a deletion.
_FORGET_S = 600
_PATIENCE_S = 5

# While a routed page runs: a table's shares, by the name under which they are stored.
committed_rows: ContextVar[Callable[[str], Sequence[Mapping[bytes, bytes]]] | None] = ContextVar(
    "committed_rows", default=None
)


class CommittedTables:
    """The content of NAME.plugins-state. It is read on demand, and dropped when nobody asks."""

    def __init__(self, config: Config) -> None:
        self._topic = Topics(config).table(f"{STAGE}-state").name
        self._reader = Reader(config.kafka, _PATIENCE_S)
        self._reading = asyncio.Lock()
        self._forgetting: asyncio.TimerHandle | None = None
        self._topic_id: str | None = None
        self._positions: Offsets = {}
        self._tables: defaultdict[bytes, defaultdict[int, dict[bytes, bytes]]]
        self._tables = defaultdict(lambda: defaultdict(dict))

    async def refresh(self) -> None:
        """Reads all that was committed before this call. Raises one of OUTAGE."""
        async with self._reading:
            if self._forgetting:
                self._forgetting.cancel()
            try:
                await self._read()
            finally:
                self._forgetting = asyncio.get_running_loop().call_later(_FORGET_S, self._forget)

    def shares(self, share: str) -> dict[int, dict[bytes, bytes]]:
        """By partition."""
        return dict(sorted(self._tables.get(share.encode(), {}).items()))

    async def close(self) -> None:
        await self._reader.close()

    async def _read(self) -> None:
        found = (await self._reader.topics([self._topic])).get(self._topic)
        if (found and found.id) != self._topic_id:
            self._forget()
        if found is None:
            return
        self._topic_id, turn = found.id, Turn()
        partitions = await self._reader.partitions(self._topic)
        starts, ends = await self._reader.starts(partitions), await self._reader.ends(partitions)
        unread = {tp: max(start, self._positions.get(tp, 0)) for tp, start in starts.items()}
        async for tp, records in self._reader.read(unread, ends):
            for record in records:
                table, is_row, key = (record.key or b"").partition(b"/")
                if is_row and record.value is None:
                    self._tables[table][tp.partition].pop(key, None)
                elif is_row and record.value:
                    self._tables[table][tp.partition][key] = stored_row(record.value)
            self._positions[tp] = records[-1].offset + 1
            await turn.give_way()
        self._positions |= ends

    def _forget(self) -> None:
        self._topic_id, self._positions = None, {}
        self._tables.clear()
