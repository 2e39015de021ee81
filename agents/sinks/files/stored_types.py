"""A folder's finished files, and the types that their columns were written with."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from agents.sinks.files.stores import FileStore
from models.extras import require
from models.faults import UserError
from models.shapes import Scalar, Shape, Type
from models.table_values import is_untyped

_SCALARS: dict[str, Scalar] = {
    "is_integer": "int",
    "is_floating": "float",
    "is_boolean": "bool",
    "is_timestamp": "time",
    "is_binary": "bytes",
}


class StoredFile(NamedTuple):
    """The types of a Parquet or ORC file's columns."""

    shape: Shape
    has_zones: bool  # Whether its times name a zone.


def finished_files(store: FileStore, format_: str) -> list[str]:
    suffix = "" if format_ == "raw" else f".{format_}"
    return [name for name in store.files() if name.endswith(suffix) and not name.startswith(".")]


def as_stored(shape: Shape) -> Shape:
    """A file holds a value of no fixed type as text."""
    return {
        name: "str" if is_untyped(type_) else as_stored(type_) if isinstance(type_, dict) else type_
        for name, type_ in shape.items()
    }


def shapes_of(files: Sequence[Path], format_: str) -> Iterator[Shape]:
    """Of Parquet or ORC files."""
    return (_describe(file, str(file), format_).shape for file in files)


def stored_files(store: FileStore, format_: str) -> dict[str, StoredFile]:
    """A folder's Parquet or ORC files, by name. It reads only their ends."""
    found = {}

    def read(name: str) -> None:
        with store.reading(name) as file:
            found[name] = _describe(file, store.shown(name), format_)

    store.each(read, finished_files(store, format_))
    return dict(sorted(found.items()))


def _describe(file: Path | IO[bytes], name: str, format_: str) -> StoredFile:
    reader = require(f"pyarrow.{format_}", "files")
    try:
        schema = reader.ORCFile(file).schema if format_ == "orc" else reader.read_schema(file)
    except (ValueError, OSError) as error:
        raise UserError(f"cannot read {name}: {error}; mend or move it") from None
    has_zones = any(getattr(field.type, "tz", None) for field in schema)
    return StoredFile(_shape(schema, require("pyarrow.types", "files")), has_zones)


def _shape(fields: Any, types: Any) -> Shape:
    def type_of(stored: Any) -> Type:
        if types.is_struct(stored):
            return _shape(stored, types)
        return next((it for test, it in _SCALARS.items() if getattr(types, test)(stored)), "str")

    return {field.name: type_of(field.type) for field in fields}
