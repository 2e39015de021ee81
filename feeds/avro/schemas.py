"""A feed's Avro schema: derived from its shape, or the user's own, checked against it."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from feeds.avro.types import Named, Schema, avro_names, branches, field_sources, kind_of
from models.config import Config
from models.faults import ConfigError, Fault, KeyPath, suggest
from models.shapes import Shape, Type

_DERIVED: dict[str, list[Schema]] = {
    "int": ["long"],
    "float": ["double"],
    "str": ["string"],
    "bool": ["boolean"],
    "time": [{"type": "long", "logicalType": "timestamp-millis"}],
    "bytes": ["bytes"],
    "any": ["boolean", "long", "double", "string"],
}
# The Avro types that each of ours may be written as, whatever their logical type.
_FITS = {
    "int": {"int", "long", "float", "double"},
    "float": {"float", "double"},
    "str": {"string", "enum"},
    "bool": {"boolean"},
    "time": {"long", "string"},
    "bytes": {"bytes", "fixed"},
}
_LOGICAL_FITS = {("time", "date")}


def feed_schema(config: Config, feed: str, shape: Shape, first_name: str = "") -> dict[str, Schema]:
    """Raises ConfigError for a schema file that the feed's readings cannot fill.

    A renamed feed's record keeps its `first_name`, as Avro reads no record under another.
    """
    file = config.feeds[feed].schema_
    if file is None:
        [name] = avro_names([first_name or feed]).values()
        return _record(shape, name, "headwater")
    return _from_file(file, shape, ("feeds", feed, "schema"))


def check_schemas(config: Config, shapes: Mapping[str, Shape]) -> None:
    faults = []
    for name in config.feeds:
        try:
            feed_schema(config, name, shapes[name])
        except ConfigError as error:
            faults += error.faults
    if faults:
        raise ConfigError(*faults)


def _record(shape: Shape, name: str, namespace: str) -> dict[str, Schema]:
    """Every field may be null and has a default, so adding or removing one stays compatible."""
    if name in {"null", "boolean", "int", "long", "float", "double", "bytes", "string"}:
        name += "_"  # Avro reserves these in every namespace.
    fields = []
    for own, valid in avro_names(shape).items():
        type_ = shape[own]
        members = (
            [_record(type_, valid, f"{namespace}.{name}")]
            if isinstance(type_, dict)
            else _DERIVED[type_]
        )
        fields.append({"name": valid, "type": ["null", *members], "default": None})
    return {"type": "record", "name": name, "namespace": namespace, "fields": fields}


def _from_file(file: Path, shape: Shape, path: KeyPath) -> dict[str, Schema]:
    import fastavro

    def fault(problem: str, remedy: str) -> ConfigError:
        return ConfigError(Fault(path, f"{file.name} {problem}", remedy))

    try:
        schema = json.loads(file.read_bytes())
    except OSError as error:
        raise fault(f"cannot be read: {error.strerror}", f"check the path {file}") from None
    except (ValueError, RecursionError) as error:
        raise fault(f"is not JSON: {error}", "give an Avro schema, as in an .avsc file") from None
    if not isinstance(schema, dict) or schema.get("type") != "record":
        raise fault("is not the schema of a record", 'it needs "type": "record" and "fields"')
    named: Named = {}
    try:
        parsed = fastavro.parse_schema(schema, named)
    except Exception as error:  # Whatever its parser trips on, KeyError included.
        problem = f"is not a valid Avro schema ({type(error).__name__}: {error})"
        raise fault(problem, "mend it, or leave out `schema` to have one derived") from None
    if faults := [Fault(path, *misfit) for misfit in _misfits(parsed, shape, named, "")]:
        raise ConfigError(*faults)
    return schema


def _misfits(record: Schema, shape: Shape, named: Named, prefix: str) -> Iterator[tuple[str, str]]:
    for field, source in field_sources(record, shape):
        name = prefix + field["name"]
        if source is None:
            if "default" not in field:
                remedy = f"add it with `set`, or give it a default; {suggest(field['name'], shape)}"
                yield f"the schema has the field {name!r}, and the feed has none", remedy
            continue
        type_, members = shape[source], branches(field["type"], named)
        fitting = [member for member in members if _fits(type_, member)]
        if not fitting:
            ours = "nested" if isinstance(type_, dict) else type_
            theirs = " or ".join(map(kind_of, members))
            remedy = "change the schema, or convert the field with `set`, as in int(x) or str(x)"
            yield f"{name!r} is {ours} in the feed, but {theirs} in the schema", remedy
        elif isinstance(type_, dict) and fitting[0]["type"] == "record":
            yield from _misfits(fitting[0], type_, named, f"{name}.")


def _fits(type_: Type, branch: Schema) -> bool:
    if isinstance(type_, dict):
        return branch["type"] in ("record", "map")
    return (
        type_ == "any"
        or branch["type"] in _FITS[type_]
        or (type_, kind_of(branch)) in _LOGICAL_FITS
    )
