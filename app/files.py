"""A file as the messages that an edge would have made of it, for the commands with no servers."""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from clients.exports import Records, open_export
from feeds.formats.base import storable
from feeds.stamps import stamp_reader
from models.config.formats import Decoding, StampStyle
from models.exports import Damaged
from models.faults import UserError
from models.readings import Meta
from models.times import to_ms

EDGE_NAME = "local"


class _Envelope(msgspec.Struct, forbid_unknown_fields=True):
    """A line of a capture, for formats that depend on the topic or the time of receipt."""

    topic: str
    payload: str | dict[str, Any] | list[Any]
    received: str | float | None = None
    attributes: dict[str, str] | None = None


_envelope = msgspec.json.Decoder(_Envelope).decode
_read_stamp = stamp_reader(StampStyle())


def read_file(file: str | Path, source: str, now: int) -> tuple[bytes, Meta]:
    """Its bytes, in an envelope that has its name for the topic. `-` is standard input."""
    if str(file) == "-":
        return sys.stdin.buffer.read(), Meta(EDGE_NAME, source, now, now)
    try:
        content = Path(file).read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    return content, Meta(EDGE_NAME, source, now, now, topic=storable(Path(file).name))


def file_messages(
    file: str | Path, feed: Decoding, source: str, now: int
) -> Iterator[tuple[bytes, Meta]]:
    """One message, whole; or one for each line of a capture, or for each record of an export."""
    if Path(file).is_file():
        with suppress(PermissionError), Path(file).open("rb") as stream:
            if records := open_export(stream):
                yield from _exported(records, Meta(EDGE_NAME, source, now, now, topic=str(file)))
                return
    content, meta = read_file(file, source, now)
    yield from messages_in(content, feed, meta)


def messages_in(content: bytes, feed: Decoding, meta: Meta) -> Iterator[tuple[bytes, Meta]]:
    if records := open_export(io.BytesIO(content)):
        yield from _exported(records, meta)
        return
    lines = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    if _wants_envelopes(feed) or not _unwrap(lines[: 2**20].partition(b"\n")[0], meta):
        yield content, meta
        return
    for offset, line in enumerate(filter(bytes.strip, lines.splitlines())):
        place = replace(meta, offset=offset)
        yield _unwrap(line, place) or (line, place)


def _exported(records: Records, meta: Meta) -> Iterator[tuple[bytes, Meta]]:
    for offset, record in enumerate(records):
        if isinstance(record, Damaged):
            raise UserError(f"{meta.topic or 'standard input'}: {record.reason}")
        at = to_ms(record.origin.received)
        sent = {"topic": record.topic, "peer": record.peer, "attributes": record.attributes}
        yield record.payload, replace(meta, received=at, ingested=at, offset=offset, **sent)


def _wants_envelopes(feed: Decoding) -> bool:
    """A feed that reads a field called `payload` means these very lines."""
    sources = (spec.from_ or name for name, spec in feed.fields.items())
    return feed.format_name in ("text", "raw") or any(
        source.partition(".")[0] == "payload" for source in sources
    )


def _unwrap(line: bytes, meta: Meta) -> tuple[bytes, Meta] | None:
    try:
        envelope = _envelope(line)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    body = envelope.payload
    received = _read_stamp(envelope.received)
    if received is not None:
        meta = replace(meta, received=received, ingested=received)
    payload = body.encode() if isinstance(body, str) else msgspec.json.encode(body)
    return payload, replace(meta, topic=envelope.topic, attributes=envelope.attributes)
