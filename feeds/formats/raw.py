"""The format `raw`: a file or an image, whole."""

import hashlib
import mimetypes
from collections.abc import Iterator

from feeds.fields.cells import SenderRecord
from feeds.formats import flowfile
from feeds.formats.base import Format, FormatRequest, typed
from models.config.formats import RawOptions
from models.readings import Meta

_FIELDS = typed("str", "name media_type") | typed("int", "size")
_FIELDS |= typed("str", "sha256") | typed("bytes", "content")


def build(request: FormatRequest) -> Format:
    options: RawOptions = request.options or RawOptions()
    return Format(_read, _FIELDS, key="meta.source", opens_archives=options.unpack)


def _read(payload: bytes, meta: Meta) -> Iterator[SenderRecord]:
    attributes = meta.attributes or {}
    name = attributes.get("filename") or attributes.get("http.header.filename") or meta.topic
    claimed = attributes.get("mime.type") or attributes.get("http.header.content-type")
    guessed = mimetypes.types_map.get("." + (name or "").rpartition(".")[2].lower())
    # The attributes are there for a feed to list among its `fields`.
    yield attributes | {
        "name": name,
        "media_type": claimed if claimed and claimed != flowfile.MEDIA_TYPE else guessed,
        "size": len(payload),
        "sha256": hashlib.sha256(payload).hexdigest(),
        "content": payload,
    }
