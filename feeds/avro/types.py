"""How a shape's names and types meet Avro's."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from models.shapes import Shape

Schema = Any  # As JSON holds it: a name, a list for a union, or a mapping.
Named = dict[str, Schema]  # The named types of a parsed schema, by full name.


def avro_names(names: Iterable[str]) -> dict[str, str]:
    """A distinct, valid Avro name for each name. One that is valid already is kept."""
    valid = {name: _valid_name(name) for name in names}
    taken = {name for name in valid if valid[name] == name}
    for name in valid:
        if valid[name] != name:
            while valid[name] in taken:
                valid[name] += "_"
            taken.add(valid[name])
    return valid


def _valid_name(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name)
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    valid = re.sub(r"\W", "_", unaccented, flags=re.ASCII)
    return valid if re.match(r"\D", valid) else f"_{valid}"


def field_sources(record: Schema, shape: Shape) -> list[tuple[Schema, str | None]]:
    """Each field of an Avro record, with the name of the shape's field that fills it."""
    known = {valid: name for name, valid in avro_names(shape).items()} | {n: n for n in shape}
    return [
        (
            field,
            next(
                (known[n] for n in (field["name"], *field.get("aliases", ())) if n in known), None
            ),
        )
        for field in record["fields"]
    ]


def branches(schema: Schema, named: Named) -> list[Schema]:
    """The members of a union, or the one type; each as a mapping."""
    members = schema if isinstance(schema, list) else [schema]
    return [named.get(m, {"type": m}) if isinstance(m, str) else m for m in members]


def kind_of(branch: Schema) -> str:
    """Such as "long", "record" or "timestamp-millis"."""
    return str(branch.get("logicalType") or branch["type"])
