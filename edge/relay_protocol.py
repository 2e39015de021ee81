"""What an edge and its relay say to each other, in the bodies of HTTP POSTs. Pure.

A request is a RelayBatch, compressed and under a checksum. An edge numbers its batches within a
*session*, and sends several before the first is answered. The first is empty: it tries the login
and times the link. Only a Receipt that names the batch acknowledges it, whatever the HTTP status.
"""

from collections.abc import Sequence

import zstandard
from msgspec import Struct

from edge.parcels import Parcel
from models.raw import LABEL, Hop
from models.versioned import Codec, NewerFormat, UnreadableRecord

PATH = "/shipments"
SENDER_HEADER = "x-edge"
MAX_BATCH_BYTES = 2**20  # Compressed or not. It is nginx's default limit too.
MAX_SHIPMENT_BYTES = 640 * 2**10  # So that any relay can forward it with a shipment of its own.
MAX_RELAYS = 16
_MAX_NAME = 255
_MAX_MS = 2**50

_MARK = b"Hw"
# A heartbeat is too short to repeat its own words. Changing these changes the format.
_WORDS = zstandard.ZstdCompressionDict(
    b"\xa7version\xa50.1.0\xabspool_bytes\xce\x00\x00\xb1spool_limit_bytes\xce\x3b\x9a\xca\x00"
    b"\xafdisk_free_bytes\xcf\x00\x00\x00\xacmemory_bytes\xce\x03\xa6config",
    zstandard.DICT_TYPE_RAWCONTENT,
)
_COMPRESSOR = zstandard.ZstdCompressor(level=1, dict_data=_WORDS, write_checksum=True)
_DECOMPRESSOR = zstandard.ZstdDecompressor(dict_data=_WORDS)


class RelayBatch(Struct, array_like=True, gc=False):
    """One request: the parcels that a relay is to store together, or not at all."""

    session: int
    number: int
    acknowledged: int  # The number of the last batch whose receipt the sender has.
    time: int  # By the sender's steady clock.
    parcels: list[Parcel]


class Receipt(Struct, array_like=True, gc=False):
    """A relay's answer."""

    session: int = 0
    number: int = 0
    relays: list[str] = []  # Its own name, and then those between it and Kafka.
    most_bytes: int = MAX_BATCH_BYTES  # The size of batch that suits its spool.
    refusal: str | None = None
    edges: list[str] = []  # If the refusal is of these edges' parcels alone.


_BATCH: Codec[RelayBatch] = Codec("batch of shipments", RelayBatch)
_RECEIPT: Codec[Receipt] = Codec("receipt", Receipt)


class Oversized(ValueError):
    """A request or shipment that is larger than any edge makes one."""


class TurnedAway(Exception):
    """A relay will not take a request. The text is for both sides, and goes into the Receipt."""

    def __init__(self, status: int, reason: str, edges: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.status, self.edges = status, list(edges)


def encode_batch(batch: RelayBatch) -> bytes:
    return _MARK + _COMPRESSOR.compress(_BATCH.encode(batch))


def batch_size(body: bytes) -> int:
    """What it will take once it is decompressed, which its first bytes must say."""
    try:
        size = zstandard.frame_content_size(body[2:20]) if body.startswith(_MARK) else -1
    except zstandard.ZstdError:
        size = -1
    if size <= 0:
        raise UnreadableRecord("this is not a batch of shipments")
    check_size("a batch", size, MAX_BATCH_BYTES)
    return size


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise Oversized(f"{what} of {size:,} bytes is over the limit of {limit:,}")


def decode_batch(body: bytes) -> RelayBatch:
    """Raises Oversized, UnreadableRecord or NewerFormat."""
    batch_size(body)
    try:
        batch = _BATCH.decode(_DECOMPRESSOR.decompress(body[2:], allow_extra_data=False))
    except zstandard.ZstdError:
        raise UnreadableRecord("a batch of shipments was damaged on its way") from None
    if abs(batch.time) >= _MAX_MS:
        raise UnreadableRecord("a batch of shipments has an impossible time")
    return batch


def check_parcel(parcel: Parcel) -> None:
    """Whatever a relay acknowledges, it must be able to forward. Raises as `decode_batch` does."""
    check_size("a shipment", len(parcel.shipment), MAX_SHIPMENT_BYTES)
    label = LABEL.decode(parcel.shipment)
    if label.edge != parcel.edge or not is_name(parcel.edge) or label.via:
        raise UnreadableRecord("a shipment is not of the edge that its parcel names")
    if not (abs(label.sent) < _MAX_MS and all(map(_is_possible, parcel.via))):
        raise UnreadableRecord("a shipment has impossible times")
    if len(parcel.via) >= MAX_RELAYS:
        raise Oversized(f"a shipment may pass at most {MAX_RELAYS} relays")


def _is_possible(hop: Hop) -> bool:
    has_names = is_name(hop.relay) and len(hop.peer or "") <= _MAX_NAME
    return has_names and 0 <= hop.held < _MAX_MS and 0 <= hop.moves < 2**32


def is_name(text: str) -> bool:
    return 0 < len(text) <= _MAX_NAME


def encode_receipt(receipt: Receipt) -> bytes:
    return _MARK + _RECEIPT.encode(receipt)


def decode_receipt(body: bytes) -> Receipt | None:
    """None if something other than a relay has answered."""
    try:
        return _RECEIPT.decode(body[2:]) if body.startswith(_MARK) else None
    except (UnreadableRecord, NewerFormat):
        return None
