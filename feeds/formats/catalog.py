"""The formats, by name. A module is imported only when a feed uses it."""

import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from feeds.fields.cells import SenderRecord
from feeds.formats.base import BadRow, Format, FormatRequest, Undecodable, storable
from models.extensions import Extensions
from models.extras import require_installed
from models.faults import ConfigError, Fault, UserError, suggest
from models.readings import Meta

PRESETS = Path(__file__).with_name("presets")
_MODULES = {
    "json": "json:build",
    "csv": "csv:build",
    "xml": "xml:build",
    "avro": "avro:build",
    "text": "text:build",
    "value": "value:build",
    "raw": "raw:build",
    "cbor": "cbor:build",
    "msgpack": "msgpack:build",
    "influx": "influx:build",
    "form": "form:build",
    "senml": "senml:build",
    "protobuf": "protobuf:build",
    "sparkplug": "sparkplug:build",
    "xlsx": "xlsx:build",
    "trucking.truck": "trucking:build_truck",
    "trucking.traffic": "trucking:build_traffic",
    "happy_bubbles": "happy_bubbles:build",
    "owntracks": "owntracks:build",
    "noaa": "noaa:build",
    "metar": "metar:build",
    "rss": "rss:build",
    "wso2": "wso2:build",
}
# The library of each format that has an extra of its name.
_LIBRARIES = {
    "protobuf": "google.protobuf",
    "sparkplug": "google.protobuf",
    "xlsx": "python_calamine",
}


def built_in_names() -> list[str]:
    return [*_MODULES, *sorted(file.stem for file in PRESETS.glob("*.yaml"))]


def find_format(name: str, request: FormatRequest, extensions: Extensions) -> Format:
    if name in extensions.formats:
        return _from_plugin(name, extensions.formats[name])
    if name in _LIBRARIES:
        try:
            require_installed(_LIBRARIES[name], name)
        except UserError as error:
            raise ConfigError(Fault((*request.path, "format"), str(error))) from None
    if name in _MODULES:
        module, function = _MODULES[name].split(":")
        imported = importlib.import_module(f"feeds.formats.{module}")
        build: Callable[[FormatRequest], Format] = getattr(imported, function)
        return build(request)
    if name in built_in_names():
        from feeds.formats.preset import load_preset

        return load_preset(PRESETS / f"{name}.yaml")
    remedy = suggest(name, [*built_in_names(), *extensions.formats])
    raise ConfigError(Fault((*request.path, "format"), f"unknown format {name!r}", remedy))


def _from_plugin(name: str, function: Callable[[bytes], Iterable[Any] | None]) -> Format:
    def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
        try:
            result = function(payload)
            for record in [result] if isinstance(result, Mapping) else result or ():
                if not isinstance(record, Mapping):
                    raise TypeError(f"it gave a {type(record).__name__} in place of a dict")
                yield record
        except Undecodable:
            raise
        except Exception as error:
            raise Undecodable(storable(f"{name}: {type(error).__name__}: {error}")) from None

    return Format(read)
