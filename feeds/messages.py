"""Messages on their way to the feeds, as columns, with the notices that came among them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from models.blocks import ENVELOPE, envelope_at, envelope_columns, envelopes_in
from models.columns import Column, Columns, Constant, Selection, bounds, coded, mapped
from models.kafka_record import KafkaRecord
from models.readings import Meta

Message = tuple[bytes, Meta]


@dataclass(slots=True, eq=False)
class Messages:
    """Payloads and their envelopes, in order of arrival."""

    payloads: Sequence[bytes]
    meta: Columns
    # Each comes before the message of that number. A Reading may be among them.
    notices: list[tuple[int, Any]] = field(default_factory=list)
    lines_before: int = 0  # Of the file, if the only message is a piece of one.

    @classmethod
    def of(cls, messages: Sequence[Message], notices: Iterable[tuple[int, Any]] = ()) -> Self:
        payloads, envelopes = zip(*messages, strict=True) if messages else ((), ())
        return cls(payloads, envelope_columns(envelopes), list(notices))

    @classmethod
    def from_kafka(cls, records: Sequence[KafkaRecord], line: Meta) -> Self:
        """A `kafka` source's records. The key is the peer, and the headers are the attributes.

        `line` has the rest of their envelope. No record is dated after its `received`.
        """
        payloads: Any = [record.value for record in records]
        if not all(payloads) and None in payloads:
            return cls.from_kafka([record for record in records if record.value is not None], line)
        meta: dict[str, Column] = {n: Constant(getattr(line, n), len(records)) for n in ENVELOPE}
        if records:
            meta["received"] = meta["ingested"] = _dates(records, line.received)
            offsets = range(records[0].offset, records[-1].offset + 1)
            is_unbroken = len(offsets) == len(records)
            meta["offset"] = offsets if is_unbroken else [record.offset for record in records]
            meta["peer"] = mapped(_peer, coded([record.key for record in records]))
            if any(headers := [record.headers for record in records]):
                meta["attributes"] = list(map(_attributes, headers))
        return cls(payloads, meta)

    def __len__(self) -> int:
        return len(self.payloads)

    def __iter__(self) -> Iterator[Message]:
        return zip(self.payloads, envelopes_in(self.meta), strict=True)

    def envelope(self, row: int) -> Meta:
        return envelope_at(self.meta, row)

    def between(self, start: int, stop: int) -> "Messages":
        """Those from `start` up to `stop`. The last of all take the notices that follow them."""
        if start == 0 and stop >= len(self):
            return self
        select, last = Selection(range(start, min(stop, len(self)))), stop + (stop >= len(self))
        notices = [(row - start, item) for row, item in self.notices if start <= row < last]
        return Messages(self.payloads[start:stop], select.of_all(self.meta), notices)


class MessageBuffer:
    """Gathers messages and notices as they come, since a few at a time would be slow to route."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._notices: list[tuple[int, Any]] = []

    def __len__(self) -> int:
        return len(self._messages) + len(self._notices)

    def add(self, messages: Iterable[Message]) -> None:
        self._messages += messages

    def add_notice(self, notice: object) -> None:
        self._notices.append((len(self._messages), notice))

    def take(self) -> Messages:
        taken = Messages.of(self._messages, self._notices)
        self._messages, self._notices = [], []
        return taken


def _dates(records: Sequence[KafkaRecord], now: int) -> Column:
    stamps = [record.timestamp or 0 for record in records]
    earliest, latest = bounds(stamps)
    return stamps if earliest > 0 and latest < now else [s if 0 < s < now else now for s in stamps]


def _peer(key: bytes | None) -> str | None:
    return key.decode("utf-8", "replace") if key else None


def _attributes(headers: Sequence[tuple[str, bytes]]) -> dict[str, str] | None:
    return {name: (value or b"").decode("utf-8", "replace") for name, value in headers} or None
