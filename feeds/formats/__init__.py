"""Bytes to typed rows. `build_decoder` is the way in; each format is a module, or a preset."""

from feeds.formats.base import BadRow, Row, Undecodable
from feeds.formats.decoder import Decoder, build_decoder

__all__ = ["BadRow", "Decoder", "Row", "Undecodable", "build_decoder"]
