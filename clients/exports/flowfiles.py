"""An export in NiFi's FlowFile Stream v3. app/history/export/flowfiles.py has its attributes."""

from collections.abc import Iterator
from typing import IO, Any

import msgspec

from feeds.formats import flowfile
from feeds.formats.base import Undecodable
from models.exports import (
    FLOWFILE_MARK,
    FLOWFILE_PREFIX,
    DamagedExport,
    Exported,
    check_version,
    exported,
)
from models.raw import MAX_PAYLOAD_BYTES

# The parts of a record that are not text, and so are attributes in JSON.
JSON_PARTS = ("attributes", "tags", "flags", "data", "receipt_known", "several_feeds")
_LARGEST = 2 * MAX_PAYLOAD_BYTES
_object = msgspec.json.Decoder(dict[str, Any]).decode


def is_export(file: IO[bytes]) -> bool:
    try:
        return FLOWFILE_MARK in (flowfile.read_attributes(file, _LARGEST) or ())
    except Undecodable:
        return False


def read(file: IO[bytes]) -> Iterator[Exported | DamagedExport]:
    package: list[bytes] = []  # Of a message that was itself FlowFiles.
    for attributes, content in _files(file):
        ours, own = _split(attributes)
        if (version := ours.get("export", "")).isdecimal():
            check_version(int(version))
        number, _, count = ours.get("part", "").partition("/")
        if package and number != str(len(package) + 1):
            yield DamagedExport("the rest of its FlowFiles are missing", package[0])
            package = []
        try:
            if not count:
                yield exported(_record(ours, own, content))
            elif number != str(len(package) + 1):
                raise ValueError("the first of its FlowFiles are missing")
            else:
                package.append(flowfile.pack(own, content))
                if number == count:
                    whole, package = b"".join(package), []
                    yield exported(_record(ours, {}, whole))
        except (ValueError, OverflowError, RecursionError) as error:
            yield DamagedExport(str(error), content)
    if package:
        raise ValueError("it is cut short")


def _files(file: IO[bytes]) -> Iterator[tuple[dict[str, str], bytes]]:
    try:
        yield from flowfile.read(file, _LARGEST)
    except Undecodable as error:
        raise ValueError(error.reason) from None


def _split(attributes: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    ours = {name: text for name, text in attributes.items() if name.startswith(FLOWFILE_PREFIX)}
    own = {name: text for name, text in attributes.items() if name not in ours}
    return {name.removeprefix(FLOWFILE_PREFIX): text for name, text in ours.items()}, own


def _record(ours: dict[str, str], own: dict[str, str], content: bytes) -> dict[str, Any]:
    record = {n: msgspec.json.decode(text) if n in JSON_PARTS else text for n, text in ours.items()}
    record.setdefault("attributes", own)
    if "feed" not in ours:
        record["payload"] = content
    elif field := ours.get("content"):
        record["data"] = _object(ours.get("data", "{}")) | {field: content}
    else:
        record["data"] = _object(content)
    return record
