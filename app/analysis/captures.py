"""A capture: a file of JSON lines, each of which holds one message and how it arrived."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from feeds.fields.cells import path_steps
from feeds.fields.converters import converter
from feeds.fields.stamps import stamp_reader
from feeds.formats import BadRow
from feeds.messages import Message
from models.config.formats import Decoding, StampStyle
from models.readings import Meta

MAX_FIRST_LINE = 2**28
_NAMES_PAYLOAD = re.compile(rb'\s*\{.{0,4096}?"payload(?:_base64)?"\s*:', re.DOTALL)
_BEGINS_AS_A_LINE = re.compile(rb'\s*\{\s*"(?:topic|payload|received)')


class CaptureLine(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """One message of a capture. It has either `payload` or `payload_base64`."""

    topic: str | None = None
    payload: msgspec.Raw = (
        msgspec.Raw()
    )  # Text is the message itself. Any other JSON is as written.
    payload_base64: str | UnsetType = UNSET
    received: str | float | None = None
    peer: str | None = None
    attributes: dict[str, str] | None = None

    def __post_init__(self) -> None:
        if bool(self.payload) == (self.payload_base64 is not UNSET):
            raise ValueError("it needs either `payload` or `payload_base64`")

    def message(self, meta: Meta) -> Message:
        """Raises ValueError."""
        if self.received is not None:
            if (received := _read_stamp(self.received)) is None:
                raise ValueError("`received` is not a time")
            meta = replace(meta, received=received, ingested=received)
        meta = replace(meta, topic=self.topic, peer=self.peer, attributes=self.attributes)
        return self.content(), meta

    def content(self) -> bytes:
        if self.payload_base64 is not UNSET:
            return from_base64(self.payload_base64)
        written = bytes(self.payload)
        if written.startswith(b'"'):
            return msgspec.json.decode(written, type=str).encode()
        return b"" if written == b"null" else written


_parse = msgspec.json.Decoder(CaptureLine).decode
_read_stamp = stamp_reader(StampStyle())
_to_bytes = converter("bytes")


def from_base64(text: str) -> bytes:
    try:
        return _to_bytes(text) or b""
    except ValueError:
        raise ValueError("`payload_base64` is not base64") from None


def is_capture(head: bytes, stream: IO[bytes], feed: Decoding) -> bool:
    """Told by its first line. The `head` of the stream may be only the start of that."""
    if not _NAMES_PAYLOAD.match(head):
        return False
    stream.seek(0)
    lines = (
        line.removeprefix(BOM_UTF8) for line in iter(lambda: stream.readline(MAX_FIRST_LINE), b"")
    )
    try:
        first = _parse(next(filter(bytes.strip, lines)).lstrip().partition(b"\r")[0])
    except (ValueError, RecursionError):
        return False
    # A device's own messages may have these names. They are its own if the feed reads them.
    read = {path_steps(spec.from_ or name)[0] for name, spec in feed.fields.items()}
    if first.payload_base64 is not UNSET:
        return "payload_base64" not in read
    if "payload" in read:
        return _has_member(first, "payload")
    return first.topic is not None or first.received is not None


def _has_member(line: CaptureLine, name: str) -> bool:
    try:
        return name in msgspec.json.decode(line.content(), type=dict[str, Any])
    except (ValueError, RecursionError):
        return False


def captured(
    pieces: Iterable[bytes], meta: Meta, on_damage: Callable[[BadRow], None]
) -> Iterator[Message]:
    """A line that is nothing like a capture's is a message as it stands."""
    lines = (line for piece in pieces for line in piece.removeprefix(BOM_UTF8).splitlines())
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    for offset, (number, line) in enumerate(filled):
        place = replace(meta, offset=offset)
        try:
            yield _parse(line).message(place)
        except (ValueError, RecursionError) as error:
            if _BEGINS_AS_A_LINE.match(line) or _NAMES_PAYLOAD.match(line):
                on_damage(BadRow(f"this line of the capture is damaged: {error}", line, number))
            else:
                yield line, place


def of_topics(
    messages: Iterable[Message],
    file: Meta,
    wants: Callable[[str], object],
    on_none: Callable[[BadRow], None],
) -> Iterator[Message]:
    """Those that are wanted, or have no topic of their own. To want none is likely a slip."""
    passed_over: Message | None = None
    took_any = False
    for message in messages:
        if (topic := message[1].topic) in (None, file.topic) or wants(topic or ""):
            took_any = True
            yield message
        else:
            passed_over = passed_over or message
    if passed_over and not took_any:
        payload, meta = passed_over
        problem = f"the feed's `match` fits no topic of the capture, such as {meta.topic!r:.200}"
        on_none(BadRow(problem, payload))
