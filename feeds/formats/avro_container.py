"""Avro's container file, block by block, since fastavro would unpack a block of any size."""

import bz2
import io
import lzma
import mmap
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import cramjam
import fastavro

from feeds.formats.avro_schema import parse_schema
from feeds.formats.base import Undecodable
from feeds.formats.containers import MAX_UNPACKED_BYTES

MAGIC = b"Obj\x01"
MAX_BLOCK_BYTES = 32 * 2**20


def _record(name: str, **fields: Any) -> Any:
    listed = [{"name": field, "type": type_} for field, type_ in fields.items()]
    return fastavro.parse_schema({"type": "record", "name": name, "fields": listed})


_SYNC = {"type": "fixed", "name": "Sync", "size": 16}
_HEADER = _record("Header", meta={"type": "map", "values": "bytes"}, sync=_SYNC)
_BLOCK = _record("Block", count="long", data="bytes", sync=_SYNC)
_STREAMS: dict[bytes, Any] = {
    b"deflate": lambda: zlib.decompressobj(-zlib.MAX_WBITS),
    b"bzip2": bz2.BZ2Decompressor,
    b"xz": lambda: lzma.LZMADecompressor(memlimit=4 * MAX_BLOCK_BYTES),
}


class ContainerBlock(NamedTuple):
    """One block of an Avro container file: its writer schema, record count and bytes."""

    schema: Any
    records: int
    body: bytes


def read_blocks(file: bytes) -> Iterator[ContainerBlock]:
    """Raises Undecodable where the damage starts."""
    stream, unpacked = io.BytesIO(file), 0
    stream.seek(len(MAGIC))
    try:
        header: Any = fastavro.schemaless_reader(stream, _HEADER)
        schema = parse_schema(header["meta"].get("avro.schema", b""))
        while stream.tell() < len(file):
            block: Any = fastavro.schemaless_reader(stream, _BLOCK)
            if block["sync"] != header["sync"]:
                raise ValueError("a block does not end with the file's marker")
            body = _unpack(header["meta"].get("avro.codec", b"null"), block["data"])
            if (unpacked := unpacked + len(body)) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB")
            yield ContainerBlock(schema, block["count"], body)
    except (EOFError, IndexError):
        raise Undecodable("the Avro file is cut short") from None
    except Exception as error:  # Each codec has errors of its own.
        raise Undecodable(f"the Avro file cannot be read: {error}") from None


def _unpack(codec: bytes, data: bytes) -> bytes:
    too_large = ValueError(f"a block unpacks to over {MAX_BLOCK_BYTES >> 20} MiB")
    if codec == b"null":
        return data
    if codec in _STREAMS:
        body: bytes = _STREAMS[codec]().decompress(data, MAX_BLOCK_BYTES + 1)
        if len(body) > MAX_BLOCK_BYTES:
            raise too_large
        return body
    if codec == b"snappy":
        if cramjam.snappy.decompress_raw_len(data[:-4]) > MAX_BLOCK_BYTES:
            raise too_large
        body = bytes(cramjam.snappy.decompress_raw(data[:-4]))
        if zlib.crc32(body) != int.from_bytes(data[-4:]):
            raise ValueError("a block fails its checksum")
        return body
    if codec == b"zstandard":
        with mmap.mmap(-1, MAX_BLOCK_BYTES) as room:  # Its pages cost nothing until they are used.
            return room[: cramjam.zstd.decompress_into(data, room)]
    raise ValueError(f"the codec {codec[:20].decode(errors='replace')!r} is unknown")
