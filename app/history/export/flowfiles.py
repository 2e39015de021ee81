"""Records as FlowFiles: their own content and attributes, and the rest in `headwater.*`."""

from collections.abc import Mapping
from typing import Any

import msgspec

from app.history.export.records import plain_envelopes
from clients.exports.flowfiles import JSON_PARTS
from feeds.formats import Undecodable, flowfile
from feeds.messages import Messages
from models.blocks import Block
from models.columns import Column, Constant, mapped, rows_where
from models.config import Config
from models.exports import FLOWFILE_PREFIX, VERSION
from models.outputs import plain
from models.shown import public_members, types_in

_MOST_OWN_ATTRIBUTES = flowfile.MAX_ATTRIBUTES - 20  # Ours need room too.


def flowfiles_of(config: Config, more: dict[str, Any], records: Block | Messages) -> Column:
    size = len(records)
    ours = {"export": Constant(str(VERSION), size), **plain_envelopes(records.meta, config)}
    ours |= {name: Constant(value, size) for name, value in more.items()}
    contents = _contents_of(records, ours) if isinstance(records, Block) else records.payloads
    attributes = ours["attributes"]
    own = mapped(lambda it: it if _can_stand_beside_ours(it) else None, attributes)
    others = mapped(lambda it: None if _can_stand_beside_ours(it) else it, attributes)
    packed = _packed(own, ours | {"attributes": others}, contents)
    if isinstance(records, Messages):
        for row in rows_where(mapped(bytes.startswith, contents, Constant(flowfile.MAGIC, size))):
            if files := _files_in(contents[row]):
                packed[row] = _repacked(files, {name: it[row] for name, it in ours.items()})
    return packed


def _contents_of(block: Block, ours: dict[str, Column]) -> Column:
    """Each one's only field of bytes, such as an image; or else its data. The rest joins `ours`."""
    shown = public_members(block)
    contents = list(map(msgspec.json.encode, shown.pop("data")))
    ours |= {name: column for name, column in shown.items() if name != "type"}
    if any(bytes in types_in(column) for column in block.data.values()):
        ours["content"] = fields = list[str | None]([None]) * len(block)
        ours["data"] = rests = list[Any]([None]) * len(block)
        for row, data in enumerate(block.records()):
            if len(binary := [name for name, it in data.items() if isinstance(it, bytes)]) == 1:
                fields[row], contents[row] = binary[0], data.pop(binary[0])
                rests[row] = plain(data)
    return contents


def _repacked(files: list[tuple[dict[str, str], bytes]], ours: dict[str, Any]) -> bytes:
    """NiFi gets them back as it sent them, and `part` joins them into one message again."""
    own, contents = zip(*files, strict=True)
    columns: dict[str, Column] = {name: Constant(it, len(files)) for name, it in ours.items()}
    columns["part"] = [f"{number + 1}/{len(files)}" for number in range(len(files))]
    return b"".join(_packed(own, columns, contents))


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


def _packed(own: Column, ours: Mapping[str, Column], contents: Column) -> list[bytes]:
    texts = [(FLOWFILE_PREFIX + name, _texts(name, column)) for name, column in ours.items()]
    return list(flowfile.pack_each(own, texts, contents))


def _texts(name: str, column: Column) -> Column:
    if name == "stamp":
        return mapped(lambda text: text or None, column)
    return mapped(_json_text, column) if name in JSON_PARTS else column


def _json_text(value: Any) -> str | None:
    return None if value in (None, {}, ()) else msgspec.json.encode(value).decode()
