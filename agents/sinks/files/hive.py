"""The Hive DDL that reads a `files` sink's folder in place."""

import re
from collections.abc import Iterator
from pathlib import Path

from agents.sinks.files.naming import partition_columns
from agents.sinks.files.stored_types import StoredFile, as_stored, stored_files
from agents.sinks.files.stores import store_of
from agents.sinks.inputs import SinkInput
from agents.sinks.plan import SinkPlan
from feeds.fields.widening import widened
from models.config.sinks import FilesSink
from models.faults import UserError
from models.shapes import Shape, Type

_TYPES = {"int": "BIGINT", "float": "DOUBLE", "bool": "BOOLEAN"}
_COLUMNAR = ("parquet", "orc")
_COLUMNAR_TYPES = _TYPES | {"bytes": "BINARY", "time": "TIMESTAMP"}
# Whatever the quoting, one name with any other character has the whole table refused.
_COLUMN_NAME, _MEMBER_NAME = re.compile(r"[^,;:.]+"), re.compile(r"\w+")
_STORAGE = {
    "parquet": "STORED AS PARQUET",
    "orc": "STORED AS ORC",
    "jsonl": "ROW FORMAT SERDE 'org.apache.hive.hcatalog.data.JsonSerDe'\nSTORED AS TEXTFILE",
    # It must have some escape character, and its own would drop each backslash.
    "csv": "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'\n"
    "WITH SERDEPROPERTIES ('escapeChar' = '\\001')\nSTORED AS TEXTFILE",
}


def default_location(sink: FilesSink) -> str:
    """Hadoop reads S3 through the scheme s3a."""
    if isinstance(sink.path, Path):
        return f"file://{sink.path.resolve()}"
    return f"s3a://{sink.path.server}{sink.path.path}/"


def hive_ddl(plan: SinkPlan, sink: FilesSink, table: str, location: str) -> str:
    if sink.format not in _STORAGE:
        raise UserError(f"{sink.format} files are no table; use one of {', '.join(_STORAGE)}")
    name = ".".join(map(_quote, table.split(".", 1)))
    columns = ",\n".join(f"  {_quote(column)} {type_}" for column, type_ in _columns(plan, sink))
    lines = [f"CREATE EXTERNAL TABLE IF NOT EXISTS {name} (\n{columns}\n)"]
    if partitions := partition_columns(sink.partition, plan.inputs.shape):
        lines.append(f"PARTITIONED BY ({', '.join(f'{_quote(p)} STRING' for p in partitions)})")
    escaped = location.replace("\\", "\\\\").replace("'", "\\'")
    lines += [_STORAGE[sink.format], f"LOCATION '{escaped}'"]
    if sink.format == "csv":
        lines.append("TBLPROPERTIES ('skip.header.line.count' = '1')")
    return "\n".join(lines) + ";\n" + (f"MSCK REPAIR TABLE {name};\n" if partitions else "")


def type_warnings(plan: SinkPlan, sink: FilesSink) -> list[str]:
    """What the DDL leaves out, and which of the folder's files do not have its types."""
    shape, is_nested = {} if sink.format == "csv" else plan.inputs.shape, sink.format == "jsonl"
    warnings = [
        f"{name!r} is left out, since Hive cannot have that name; rename the field"
        for name in _unnameable(
            shape, _nameable(shape, _MEMBER_NAME if is_nested else _COLUMN_NAME)
        )
    ]
    if sink.format not in _COLUMNAR:
        return warnings
    (declared, files), types = _stored(plan, sink), _COLUMNAR_TYPES
    again = f"`headwater replay --from-raw --replace {plan.name}`, with --from and --to,"
    if sink.format == "orc" and (zoned := [name for name, it in files.items() if it.has_zones]):
        warnings.append(
            f"Spark cannot read the times that release 0.1.0 wrote in {len(zoned):,} of the files, "
            f"up to {store_of(sink).shown(zoned[-1])}; {again} writes them again"
        )
    for name, type_ in declared.items():
        stored = {file: it.shape.get(name) for file, it in files.items()}
        differing = {file: it for file, it in stored.items() if it and _differs(type_, it)}
        if differing:
            last = max(differing)
            ours, theirs = _type(type_, types), _type(differing[last], types)
            warnings.append(
                f"{name!r} is declared as {ours}, but is {theirs} in {len(differing):,} of the "
                f"files, up to {store_of(sink).shown(last)}. Not every engine converts that; "
                f"{again} writes them again"
            )
    return warnings


def _differs(declared: Type, stored: "Type | None") -> bool:
    """A column or a member that a file lacks is only null there."""
    if isinstance(declared, dict) and isinstance(stored, dict):
        return any(_differs(member, stored.get(name)) for name, member in declared.items())
    return stored is not None and stored != declared


def _stored(plan: SinkPlan, sink: FilesSink) -> tuple[Shape, dict[str, StoredFile]]:
    """The sink's columns, widened for what its files hold, and each file's own."""
    today = as_stored({column.name: column.type for column in plan.columns(flat=False)})
    stored = stored_files(store_of(sink), sink.format)
    for shape, _ in stored.values():
        today = {name: widened(type_, shape.get(name)) for name, type_ in today.items()}
    return today, stored


def _columns(plan: SinkPlan, sink: FilesSink) -> list[tuple[str, str]]:
    if sink.format == "csv":  # Hive's CSV reader knows only strings, and goes by their order.
        return [(re.sub("[,;:.]", "_", it.name), "STRING") for it in plan.columns(flat=True)]
    if sink.format != "jsonl":
        shape = _nameable(_stored(plan, sink)[0])
        return [(name, _type(type_, _COLUMNAR_TYPES)) for name, type_ in shape.items()]
    columns: dict[str, str] = {}
    for one in plan.inputs.each:
        columns |= _json_columns(one, plan.inputs.shape)
    return list(columns.items())


def _json_columns(one: SinkInput, merged: Shape) -> dict[str, str]:
    shape: Shape
    if one.kind == "readings":
        shape = {"feed": "str", "key": "str", "time": "time", "data": merged}
    elif one.kind == "rows":
        own = ("id", "start", "end", "revision")
        values = {name: type_ for name, type_ in one.shape.items() if name not in own}
        shape = dict.fromkeys(("id", "rule", "key", "start", "end"), "str")
        shape |= {"revision": "int", "values": values}
    else:
        shape = {"key": "str", "time": "time", **one.shape}
        shape = {name: type_ for name, type_ in shape.items() if type_ and type_ != "any"}
    columns = {name: _type(type_, _TYPES) for name, type_ in _nameable(shape).items()}
    return columns | ({"flags": "ARRAY<STRING>"} if one.kind == "readings" else {})


def _nameable(shape: Shape, allowed: re.Pattern[str] = _COLUMN_NAME) -> Shape:
    kept: Shape = {}
    for name, type_ in shape.items():
        members = _nameable(type_, _MEMBER_NAME) if isinstance(type_, dict) else type_
        if allowed.fullmatch(name) and (members or not type_):
            kept[name] = members
    return kept


def _unnameable(shape: Shape, kept: Shape) -> Iterator[str]:
    """The fields that are not kept, such as sky.x-y."""
    for name, type_ in shape.items():
        if name not in kept:
            yield name
        elif isinstance(type_, dict) and isinstance(members := kept[name], dict):
            yield from (f"{name}.{member}" for member in _unnameable(type_, members))


def _type(type_: Type, scalars: dict[str, str]) -> str:
    if isinstance(type_, dict) and type_:
        members = (f"{_quote(name)}:{_type(member, scalars)}" for name, member in type_.items())
        return f"STRUCT<{', '.join(members)}>"
    return scalars.get(str(type_), "STRING")


def _quote(name: str) -> str:
    return f"`{name.replace('`', '``')}`"
