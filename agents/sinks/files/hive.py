"""The Hive DDL that reads a `files` sink's folder in place."""

from pathlib import Path

from agents.sinks.files.naming import partition_columns
from agents.sinks.files.stored_types import as_stored, stored_shapes
from agents.sinks.files.stores import store_of
from agents.sinks.inputs import SinkInput
from agents.sinks.plan import SinkPlan
from feeds.widening import widened
from models.config.sinks import FilesSink
from models.faults import UserError
from models.shapes import Shape, Type

_TYPES = {"int": "BIGINT", "float": "DOUBLE", "bool": "BOOLEAN"}
_COLUMNAR_TYPES = {
    "parquet": _TYPES | {"bytes": "BINARY", "time": "TIMESTAMP"},
    "orc": _TYPES | {"bytes": "BINARY", "time": "TIMESTAMP WITH LOCAL TIME ZONE"},
}
_STORAGE = {
    "parquet": "STORED AS PARQUET",
    "orc": "STORED AS ORC",
    "jsonl": "ROW FORMAT SERDE 'org.apache.hive.hcatalog.data.JsonSerDe'\nSTORED AS TEXTFILE",
    "csv": "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'\nSTORED AS TEXTFILE",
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
    """One for each column that some of the folder's files hold in another type than the DDL's."""
    if sink.format not in _COLUMNAR_TYPES:
        return []
    (declared, stored), types = _stored(plan, sink), _COLUMNAR_TYPES[sink.format]
    warnings = []
    for name, type_ in declared.items():
        differing = {file: it[name] for file, it in stored.items() if _differs(type_, it.get(name))}
        if differing:
            last = max(differing)
            ours, theirs = _type(type_, types), _type(differing[last], types)
            warnings.append(
                f"{name!r} is declared as {ours}, but is {theirs} in {len(differing):,} of the "
                f"files, up to {store_of(sink).shown(last)}. Not every engine converts that; "
                f"`headwater replay --from-raw --replace {plan.name}`, with --from and --to, "
                "writes them again"
            )
    return warnings


def _differs(declared: Type, stored: "Type | None") -> bool:
    """A column or a member that a file lacks is only null there."""
    if isinstance(declared, dict) and isinstance(stored, dict):
        return any(_differs(member, stored.get(name)) for name, member in declared.items())
    return stored is not None and stored != declared


def _stored(plan: SinkPlan, sink: FilesSink) -> tuple[Shape, dict[str, Shape]]:
    """The sink's columns, widened for what its files hold, and each file's own."""
    today = as_stored({column.name: column.type for column in plan.columns(flat=False)})
    stored = stored_shapes(store_of(sink), sink.format)
    for shape in stored.values():
        today = {name: widened(type_, shape.get(name)) for name, type_ in today.items()}
    return today, stored


def _columns(plan: SinkPlan, sink: FilesSink) -> list[tuple[str, str]]:
    if sink.format == "csv":  # Hive's CSV reader knows only strings.
        return [(column.name, "STRING") for column in plan.columns(flat=True)]
    if sink.format != "jsonl":
        types = _COLUMNAR_TYPES[sink.format]
        return [(name, _type(type_, types)) for name, type_ in _stored(plan, sink)[0].items()]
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
    columns = {name: _type(type_, _TYPES) for name, type_ in shape.items()}
    return columns | ({"flags": "ARRAY<STRING>"} if one.kind == "readings" else {})


def _type(type_: Type, scalars: dict[str, str]) -> str:
    if isinstance(type_, dict) and type_:
        members = (f"{_quote(name)}:{_type(member, scalars)}" for name, member in type_.items())
        return f"STRUCT<{', '.join(members)}>"
    return scalars.get(str(type_), "STRING")


def _quote(name: str) -> str:
    return f"`{name.replace('`', '``')}`"
