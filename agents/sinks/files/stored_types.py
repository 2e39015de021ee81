"""A folder's finished files, and the types that their columns were written with."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from models.config.sinks import FilesSink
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


def finished_files(sink: FilesSink) -> list[Path]:
    suffix = "" if sink.format == "raw" else f".{sink.format}"
    return [
        file
        for file in sorted(sink.path.rglob(f"*{suffix}"))
        if file.is_file() and not str(file.relative_to(sink.path)).startswith(".")
    ]


def as_stored(shape: Shape) -> Shape:
    """A file holds a value of no fixed type as text."""
    return {
        name: "str" if is_untyped(type_) else as_stored(type_) if isinstance(type_, dict) else type_
        for name, type_ in shape.items()
    }


def shapes_of(files: Sequence[Path], format_: str) -> Iterator[Shape]:
    """Of Parquet or ORC files."""
    for file in files:
        reader = require(f"pyarrow.{format_}", "files")
        try:
            schema = reader.ORCFile(file).schema if format_ == "orc" else reader.read_schema(file)
        except (ValueError, OSError) as error:
            raise UserError(f"cannot read {file}: {error}; mend or move it") from None
        yield _shape(schema, require("pyarrow.types", "files"))


def _shape(fields: Any, types: Any) -> Shape:
    def type_of(stored: Any) -> Type:
        if types.is_struct(stored):
            return _shape(stored, types)
        return next((it for test, it in _SCALARS.items() if getattr(types, test)(stored)), "str")

    return {field.name: type_of(field.type) for field in fields}
