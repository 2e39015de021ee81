"""Records as FlowFiles: their own content and attributes, and the rest in `headwater.*`."""

from collections.abc import Mapping
from typing import Any

import msgspec

from app.history.export.records import ExportRecord
from clients.exports.flowfiles import JSON_PARTS
from feeds.formats import Undecodable, flowfile
from models.exports import FLOWFILE_PREFIX, VERSION
from models.outputs import plain, public
from models.readings import Reading

_MOST_OWN_ATTRIBUTES = flowfile.MAX_ATTRIBUTES - 20  # Ours need room too.


def flowfiles_of(record: ExportRecord, more: dict[str, Any]) -> bytes:
    ours = {"export": str(VERSION), **plain(record.envelope), **more}
    if isinstance(record.content, Reading):
        content = _content_of(record.content, ours)
    elif files := _files_in(record.content):
        # NiFi gets them back as it sent them, and `part` joins them into one message again.
        return b"".join(
            _pack(own, ours | {"part": f"{number}/{len(files)}"}, content)
            for number, (own, content) in enumerate(files, 1)
        )
    else:
        content = record.content
    own = ours.pop("attributes") if _can_stand_beside_ours(ours["attributes"]) else {}
    return _pack(own, ours, content)


def _content_of(reading: Reading, ours: dict[str, Any]) -> bytes:
    """Its one field of bytes, such as an image; or else its data. The rest goes into `ours`."""
    data = dict(reading.data)
    ours |= public(msgspec.structs.replace(reading, data={}))
    del ours["type"], ours["data"]
    binary = [name for name, value in data.items() if isinstance(value, bytes)]
    if len(binary) != 1:
        return msgspec.json.encode(plain(data))
    content: bytes = data.pop(binary[0])
    ours |= {"content": binary[0], "data": plain(data)}
    return content


def _files_in(payload: bytes) -> list[tuple[dict[str, str], bytes]]:
    """Those of a message that is a package, if packing them again gives its very bytes."""
    if not payload.startswith(flowfile.MAGIC):
        return []
    try:
        files = list(flowfile.unpack(payload))
    except Undecodable:
        return []
    if not all(own and _can_stand_beside_ours(own) for own, _ in files):
        return []
    return files if b"".join(flowfile.pack(*file) for file in files) == payload else []


def _can_stand_beside_ours(own: Mapping[str, str]) -> bool:
    clashes = any(name.startswith(FLOWFILE_PREFIX) for name in own)
    return not clashes and len(own) <= _MOST_OWN_ATTRIBUTES


def _pack(own: Mapping[str, str], ours: Mapping[str, Any], content: bytes) -> bytes:
    texts = {
        FLOWFILE_PREFIX + name: msgspec.json.encode(value).decode() if name in JSON_PARTS else value
        for name, value in ours.items()
        if value is not None and value not in ({}, [])
    }
    return flowfile.pack({**own, **texts}, content)
