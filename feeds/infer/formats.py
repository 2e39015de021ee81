"""Tells a message's format by its first bytes, its topic and its fields' names."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from feeds.fields.numbers import decimal_mark
from feeds.formats.base import BadRow, Format, Undecodable
from feeds.formats.containers import Member, is_workbook, open_containers
from feeds.formats.text import to_text, trim
from feeds.infer.records import open_format, read_records
from models.readings import Meta

GATEWAY_STATUS = "happy_bubbles status"
TREES = ("json", "cbor", "msgpack")  # Their readings may be nested.
# Formats that take any sender's fields. The others bring their own, and refuse other messages.
GENERAL = (*TREES, "csv", "xlsx", "xml", "avro", "form", "value", "text", "raw")

_HEAD = 2**16
_LONGEST_VALUE = 64
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1a\x1c-\x1f]")
_INFLUX = re.compile(r"[^\s,=&]+(,[^\s=]+=(\\ |\S)+)? [^\s=,]+=\S")
_FORM = re.compile(r"((https?://|/)[^?\s]*)?\??[\w.%\[\]-]+=[^&\s;,]*(&[^&\s]*)*")
_TRUCKING = re.compile(r"\d{13}\|\d+\|\d+(\|[^|]*\|\d+(\|[^|]*){5}((\|[^|]*){3})?)?")
_SENML_LABELS = frozenset({"bn", "bt", "bu", "bv", "bs", "bver", "n", "u", "s", "t", "ut"})
_SENML_LABELS |= {"v", "vs", "vb", "vd"}
_IMAGES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF")

Names = frozenset[str]
_SIGNS: dict[str, Callable[[Names], bool]] = {
    "ttn": lambda names: "end_device_ids" in names,
    "chirpstack": lambda names: "deviceInfo" in names,
    "owntracks": lambda names: "_type" in names and not names.isdisjoint({"tst", "tid"}),
    "happy_bubbles": lambda names: (
        names >= {"hostname", "mac", "rssi"} and not names.isdisjoint({"data", "beacon_type"})
    ),
    GATEWAY_STATUS: lambda names: "heap_free" in names and len(names - {"hostname", "rssi"}) == 1,
    "senml": lambda names: (
        names <= _SENML_LABELS and ("bn" in names or ("n" in names and len(names) > 1))
    ),
    "wso2": lambda names: "sensorId" in names and "sensorValue" in names,
}
_PRESETS = ("breakout_garden", "sense_hat", "omega2_gps", "sms")


def setting_for(name: str) -> Any:
    """As a feed's `format`."""
    return {"happy_bubbles": {"status": True}} if name == GATEWAY_STATUS else name


def guess_format(payload: bytes, meta: Meta) -> str:
    """A file's general format. Nearly any text can be read as CSV."""
    return _general_format(_content(payload, meta))


def formats_of(payload: bytes, meta: Meta, is_file: bool) -> list[str]:
    """Usually one. A file may mix the lines of several, and an empty message has none."""
    if (meta.topic or "").startswith("spBv1.0/"):
        return ["sparkplug"]
    content = _content(payload, meta)
    general, head = _general_format(content), trim(to_text(content[:_HEAD]))
    if general in ("avro", "xlsx", "noaa"):
        return [general]
    if content.startswith(_IMAGES) or _is_binary(content, head):
        return [_binary_format(content, meta)]
    if not head:
        return []
    if general == "xml":
        return ["rss" if re.search(r"<(rss|feed)[\s>]", head[:1024]) else "xml"]
    if general == "json" and (names := _first_names("json", content, meta)) is not None:
        return [_known_sender(names, head) or "json"]
    return _text_formats(head, is_file)


def _content(payload: bytes, meta: Meta) -> bytes:
    with suppress(Undecodable):
        files = open_containers(payload, meta, workbooks=True)
        return next((file.content for file in files if isinstance(file, Member)), b"")
    return b""


def _general_format(content: bytes) -> str:
    if is_workbook(content):
        return "xlsx"
    if content.startswith(b"Obj\x01"):
        return "avro"
    if b"<current_observation" in content[:1024] or b"<wx_station_index" in content[:1024]:
        return "noaa"
    return {"{": "json", "[": "json", "<": "xml"}.get(trim(to_text(content[:1024]))[:1], "csv")


def _is_binary(content: bytes, head: str) -> bool:
    """A map of CBOR or MessagePack may have no control character, but cannot start any text."""
    is_marked = content.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"))
    return len(_CONTROL.findall(head[:1024])) > len(head[:1024]) / 100 or (
        b"\x80" <= content[:1] < b"\xc0" and not is_marked
    )


def _binary_format(content: bytes, meta: Meta) -> str:
    for name in ("cbor", "msgpack"):
        found = [record for record, _ in read_records(opened(name), [(content[:_HEAD], meta)])]
        if found and all(isinstance(each, Mapping) and each for each in found):
            names = frozenset(found[0])  # type: ignore[arg-type]
            is_senml = name == "cbor" and all(re.fullmatch(r"-?\d", str(it)) for it in names)
            return "senml" if is_senml and not names.isdisjoint({"0", "-2"}) else name
    return "raw"


@cache
def opened(name: str) -> Format:
    return open_format(setting_for(name))


def has_own_key(name: str) -> bool:
    """Whether its messages name their device. The other formats go by the topic."""
    key = opened(name).key if name not in GENERAL else None
    return key is not None and not key.startswith("coalesce(meta.topic")


def _first_names(format_: str, content: bytes, meta: Meta) -> Names | None:
    """None if it only begins as JSON does, as a log's line may."""
    for record, _ in read_records(opened(format_), [(content, meta)]):
        if not isinstance(record, BadRow):
            return frozenset(record)
    return None if trim(to_text(content[:1024])).startswith("[") else frozenset()


def _known_sender(names: Names, head: str) -> str | None:
    if re.fullmatch(r'\{\s*"signal"\s*:\s*false\s*\}', head):
        return "omega2_gps"  # Before its first fix.
    if names == {"event"} and "payloadData" in head and "sensorValue" in head:
        return "wso2"
    if known := next((name for name, fits in _SIGNS.items() if names and fits(names)), None):
        return known
    for name in _PRESETS:
        own = {spec.from_ or field for field, spec in opened(name).fields.items()}
        if names <= own and len(names) >= max(4, 0.6 * len(own)):
            return name
    return None


def _text_formats(head: str, is_file: bool) -> list[str]:
    lines = [line for line in map(trim, head.splitlines()[:100]) if line]
    data = [line for line in lines if not line.startswith("#")] or lines
    if all(map(_TRUCKING.fullmatch, data[:-1] or data)):
        kinds = {"traffic" if line.count("|") == 2 else "truck" for line in data[:-1] or data}
        return [f"trucking.{kind}" for kind in sorted(kinds)]
    if 2 * sum(line.startswith('{"') for line in lines) >= len(lines):  # Below a comment.
        return ["json"]
    if any(line.startswith("raw_text,station_id") for line in lines):
        return ["metar"]
    if _INFLUX.match(data[0]) and not _has_bad("influx", data[0]):
        return ["influx"]
    if _FORM.fullmatch(data[0]):
        return ["form"]
    is_cut = any(re.search(r"[,;\t|]", line) and not decimal_mark(line) for line in data)
    if is_file and (is_cut or re.match(r"[^\W\d]\S*$", data[0])):
        return ["csv"]
    if is_cut and not re.search(r"[a-z] [a-z]+ [a-z]", data[0]):
        return ["csv"]
    is_bare = len(head) <= _LONGEST_VALUE or all(" " not in line for line in lines)
    return [
        "value"
        if is_bare and not head.startswith("[") and len(data[0]) <= _LONGEST_VALUE
        else "text"
    ]


def _has_bad(format_: str, line: str) -> bool:
    found = read_records(opened(format_), [(line.encode(errors="replace"), Meta("", "", 0, 0))])
    return any(isinstance(record, BadRow) for record, _ in found)
