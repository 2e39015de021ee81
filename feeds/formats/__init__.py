"""Bytes to typed columns. `build_decoder` is the way in; each format is a module, or a preset."""

from feeds.formats.base import BadRow, Found, Row, Undecodable
from feeds.formats.decoder import Decoder, build_decoder

__all__ = ["BadRow", "Decoder", "Found", "Row", "Undecodable", "build_decoder"]
