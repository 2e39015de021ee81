"""How stored values are written: one byte of format version, then MessagePack."""

import threading
from typing import Any, Generic, TypeVar

import msgspec
import zstandard

T = TypeVar("T")


class UnreadableRecord(ValueError):
    """The bytes are not a value of this format."""


class NewerFormat(Exception):
    """A value was written by a later release.

    Skipping it would lose data, so the reader must stop.
    """


class Codec(Generic[T]):
    """Encodes and decodes one stored type, and refuses a format version that it does not know."""

    # Versions are small, so that text written to one of our topics is not taken for a newer one.
    _HIGHEST_VERSION = 8

    def __init__(
        self, name: str, type_: Any, version: int = 1, enc_hook: Any = None, ext_hook: Any = None
    ) -> None:
        self._name = name
        self._version = version
        self._prefix = bytes([version])
        self._encode = msgspec.msgpack.Encoder(enc_hook=enc_hook).encode
        self._decode = msgspec.msgpack.Decoder(type_, ext_hook=ext_hook).decode

    def encode(self, value: T) -> bytes:
        return self._prefix + self._encode(value)

    def decode(self, stored: bytes) -> T:
        body = self.body(stored)
        try:
            value: T = self._decode(body)
        except (ValueError, RecursionError) as error:
            raise UnreadableRecord(f"damaged {self._name}: {error}") from None
        return value

    def body(self, stored: bytes) -> bytes:
        """The MessagePack, for a reader that decodes only a part of it."""
        if stored[:1] != self._prefix:
            if stored and self._version < stored[0] <= self._HIGHEST_VERSION:
                raise NewerFormat(
                    f"{self._name} has format version {stored[0]}, and this release reads "
                    f"{self._version}; upgrade Headwater here"
                )
            raise UnreadableRecord(f"not a Headwater {self._name}")
        return stored[1:]


class _Zstandard(threading.local):
    """Each thread's own Zstandard contexts.

    Making a context costs as much as using it, and two threads cannot share one.
    """

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=-1).compress
        self.decompressor = zstandard.ZstdDecompressor()


_ZSTD = _Zstandard()


class CompressedCodec(Codec[T]):
    """A codec with Zstandard around the MessagePack."""

    def encode(self, value: T) -> bytes:
        return self._prefix + _ZSTD.compress(self._encode(value))

    def body(self, stored: bytes) -> bytes:
        try:
            return _ZSTD.decompressor.decompressobj().decompress(super().body(stored))
        except zstandard.ZstdError as error:
            raise UnreadableRecord(f"damaged {self._name}: {error}") from None
