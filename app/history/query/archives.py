"""The folders of `files` sinks, as tables."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from agents.sinks.files.formats import FORMULA
from agents.sinks.plan import SinkPlan, plan_sink
from app.history.query import shapes
from app.history.query.database import QueryDatabase, QueryTable, columns_with_json, literal, quoted
from app.history.query.native import listed, read_orc, read_parquet
from app.project import Project
from clients.parquet import transposed
from feeds.fields import restorer
from feeds.formats import Undecodable, flowfile
from models.config.sinks import FilesSink
from models.faults import ConfigError, UserError
from models.raw import MAX_PAYLOAD_BYTES
from models.shapes import Shape

_FLOWFILES: Shape = {"key": "str", "time": "time", "attributes": "any", "content": "bytes"}
_SQL_TYPES = {"int": "BIGINT", "float": "DOUBLE", "bool": "BOOLEAN", "time": "TIMESTAMPTZ"}
_BYTES_AT_ONCE = 2**18
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def archives(project: Project) -> dict[str, QueryTable]:
    return {
        name: QueryTable(
            f"the {sink.format} files in {sink.path}", partial(_load, project, name, sink)
        )
        for name, sink in project.config.sinks.items()
        if isinstance(sink, FilesSink)
    }


def _load(project: Project, name: str, sink: FilesSink, database: QueryDatabase) -> str:
    if unset := [f for f in project.loaded.unset if f.path[:2] == ("sinks", name)]:
        raise ConfigError(*unset)
    known = project.feeds.shapes | project.rules.shapes
    if strange := set(sink.from_) - {*known, "alerts"}:
        raise UserError(f"the sink {name!r} reads the unknown {min(strange)!r}; run `check`")
    plan = plan_sink(name, project.config, known, project.extensions)
    suffix = "" if sink.format == "raw" else f".{sink.format}"
    files = [
        file
        for file in sorted(sink.path.rglob(f"*{suffix}"))
        if file.is_file() and not str(file.relative_to(sink.path)).startswith(".")
    ]
    if not files:
        database.progress.note(f"{sink.path} holds no finished file of the sink {name!r}")
    if sink.format == "raw":
        return f"FROM read_blob({listed(files or [database.new_file('')])})"
    if sink.format == "flowfile":
        return _spooled(database, _FLOWFILES, ([row] for row in _flowfiles(files)))
    select = _select(database, plan, sink, files)
    is_rows = all(each.kind == "rows" for each in plan.inputs.each)
    return shapes.latest(select) if is_rows else select


def _select(database: QueryDatabase, plan: SinkPlan, sink: FilesSink, files: list[Path]) -> str:
    columns = plan.columns(flat=sink.format == "csv")
    shape = {column.name: column.type for column in columns}
    if sink.format == "jsonl" or not files:
        parts = {column.name: column.envelope for column in columns if column.envelope}
        batches = ([_row(shown, parts) for shown in some] for some in _objects(files))
        return _spooled(database, shape, batches)
    if sink.format == "csv":
        return _read_csv(files, shape)
    # Files from before a config edit may lack columns, or have more.
    empty = _spooled(database, shape, ())
    found = read_orc(database, files) if sink.format == "orc" else read_parquet(files)
    return f"SELECT {columns_with_json(shape)} FROM ({empty} UNION ALL BY NAME {found})"


def _read_csv(files: list[Path], shape: Shape) -> str:
    """The sink put a ' before text that a spreadsheet would have run."""
    guarded = literal(f"^'({FORMULA})")
    columns = []
    for name, type_ in ((quoted(name), type_) for name, type_ in shape.items()):
        if type_ == "bytes":
            columns.append(f"from_base64({name}) AS {name}")
        elif sql_type := _SQL_TYPES.get(str(type_)):
            columns.append(f"TRY_CAST({name} AS {sql_type}) AS {name}")
        else:
            columns.append(f"regexp_replace({name}, {guarded}, '\\1') AS {name}")
    blank = ", ".join(f"NULL::VARCHAR AS {quoted(name)}" for name in shape)
    dialect = """header = true, delim = ',', quote = '"', escape = '"', all_varchar = true"""
    found = f"FROM read_csv({listed(files)}, {dialect}, union_by_name = true)"
    texts = f"SELECT {blank} WHERE false UNION ALL BY NAME {found}"
    return f"SELECT * REPLACE ({', '.join(columns)}) FROM ({texts})"


def _spooled(database: QueryDatabase, shape: Shape, batches: Iterable[list[dict[str, Any]]]) -> str:
    typed = restorer(shape)
    with database.spool(shape) as (writer, select):
        for rows in batches:
            writer.add(transposed(list(map(typed, rows)), shape))
    return select


def _row(shown: dict[str, Any], parts: dict[str, str]) -> dict[str, Any]:
    """From the public JSON of a reading, a window's row or an alert."""
    kind = shown.get("type")
    fields = shapes.flat_row(shown) if kind == "window" else shown.get("data") or shown
    envelope = {
        "feed": shown.get("feed") or shown.get("rule"),
        "key": shown.get("key"),
        "time": shown.get("time") or shown.get("end"),
        "flags": ",".join(shown.get("flags", ())) or None,
    }
    return fields | {column: envelope[part] for column, part in parts.items()}


def _objects(files: list[Path]) -> Iterator[list[dict[str, Any]]]:
    for file in files:
        with file.open("rb") as stream:
            before = 0
            while lines := stream.readlines(_BYTES_AT_ONCE):
                numbered = enumerate(lines, before + 1)
                yield [_object(line, file, number) for number, line in numbered if line.strip()]
                before += len(lines)


def _object(line: bytes, file: Path, number: int) -> dict[str, Any]:
    try:
        return _decode_object(line)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file}, line {number}: {error}; mend or move it") from None


def _flowfiles(files: list[Path]) -> Iterator[dict[str, Any]]:
    for file in files:
        with file.open("rb") as stream:
            try:
                for attributes, content in flowfile.read(stream, 2 * MAX_PAYLOAD_BYTES):
                    parts = {n: attributes.get(f"_{n}", attributes.get(n)) for n in ("key", "time")}
                    yield parts | {"attributes": attributes, "content": content}
            except Undecodable as error:
                raise UserError(f"{file}: {error.reason}; mend or move it") from None
