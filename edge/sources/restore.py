"""Loads a dropped export, message by message, so that it may be larger than memory or the spool."""

from itertools import islice

from clients.exports import Records
from edge import log
from edge.line import SourcePort, stored_size
from models.exports import DamagedExport, Exported
from models.raw import Message

_BATCH_BYTES = 2**18


async def load(line: SourcePort, name: str, place: str, records: Records) -> None:
    """The cursor `place` counts the records on the disk, so that a restart goes on from there."""
    stored = int(line.cursors.get(place, b"0"))
    log.info("source %s: loading the export %r from record %d", line.name, name, stored + 1)
    rest = islice(records, stored, None)
    while batch := await line.fetch(_next_batch, rest, line.max_bytes // 8):
        messages = [_message(line, name, record) for record in batch]
        await line.room(sum(map(stored_size, messages)), evicting=False)
        stored += len(messages)
        await line.store(messages, {place: b"%d" % stored})
    log.info("source %s: stored all %d records of the export %r", line.name, stored, name)


def _next_batch(records: Records, most_bytes: int) -> list[Exported | DamagedExport]:
    batch, room = [], min(most_bytes, _BATCH_BYTES)
    for record in records:
        batch.append(record)
        if isinstance(record, Exported):
            room -= len(record.payload) + sum(map(len, record.attributes.values()))
        if room <= 0 or isinstance(record, DamagedExport):
            break
    return batch


def _message(line: SourcePort, name: str, record: Exported | DamagedExport) -> Message:
    if isinstance(record, DamagedExport):
        return line.refusal(record.reason, record.start, name)
    return line.message(record.payload, record.topic, record.peer, record.attributes)
