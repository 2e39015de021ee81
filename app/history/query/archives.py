"""The folders of `files` sinks, as tables."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import msgspec

from agents.sinks.files.formats import FORMULA
from agents.sinks.files.naming import lies_outside
from agents.sinks.files.stored_types import as_stored, finished_files, shapes_of
from agents.sinks.files.stores import store_of
from agents.sinks.plan import SinkPlan, plan_sink
from app.history.query import shapes
from app.history.query.database import QueryDatabase, QueryTable, columns_with_json, literal, quoted
from app.history.query.native import listed, parquet_copies, read_parquet, rows_in
from app.history.ranges import Range
from app.project import Project
from clients.parquet import ParquetWriter, transposed
from feeds.fields.widening import lenient, widened
from feeds.formats import Undecodable, flowfile
from models.config.sinks import FilesSink
from models.faults import ConfigError, UserError
from models.raw import MAX_PAYLOAD_BYTES
from models.shapes import Shape, Type, merged_shape
from models.table_values import has_untyped

_FLOWFILES: Shape = {"key": "str", "time": "time", "attributes": "any", "content": "bytes"}
_SQL_TYPES = {"float": "DOUBLE", "bool": "BOOLEAN", "time": "TIMESTAMPTZ"}
_WHOLE = literal(r"^(-?\d+)(\.0)?$")
_BASE64 = literal(r"([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_GUARDED = literal(f"^'({FORMULA})")  # The sink put a ' before text that a spreadsheet would run.
_BYTES_AT_ONCE = 2**18
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def archives(project: Project, span: Range) -> dict[str, QueryTable]:
    return {
        name: QueryTable(
            f"the {sink.format} files in {sink.path}", partial(_load, project, name, sink, span)
        )
        for name, sink in project.config.sinks.items()
        if isinstance(sink, FilesSink)
    }


def _load(
    project: Project, name: str, sink: FilesSink, span: Range, database: QueryDatabase
) -> str:
    if unset := [f for f in project.loaded.unset if f.path[:2] == ("sinks", name)]:
        raise ConfigError(*unset)
    known = project.feeds.shapes | project.rules.shapes
    if strange := set(sink.from_) - {*known, "alerts"}:
        raise UserError(f"the sink {name!r} reads the unknown {min(strange)!r}; run `check`")
    plan = plan_sink(name, project.config, known, project.extensions)
    store = store_of(sink)
    try:
        names = finished_files(store, sink.format)
        # On a disk, the other files cost little, and may add a column that a field once had.
        wanted = names if isinstance(sink.path, Path) else _within(names, span)
        files = store.fetch(wanted, database.new_file(""))
    except (OSError, UserError) as error:
        raise UserError(f"cannot read {sink.path}: {error}") from None
    if not names:
        database.progress.note(f"{sink.path} holds no finished file of the sink {name!r}")
    if sink.format == "raw":
        return f"FROM read_blob({listed(files or [database.new_file('')])})"
    if sink.format == "flowfile":
        return _spooled(database, _FLOWFILES, lambda: ([row] for row in _flowfiles(files)))
    select = _renamed(_select(database, plan, sink, files), plan, sink)
    is_rows = all(each.kind == "rows" for each in plan.inputs.each)
    return shapes.latest(select) if is_rows else select


def _within(names: list[str], span: Range) -> list[str]:
    first, last = (it if isinstance(it, int) else None for it in (span.start, span.end))
    return [name for name in names if not lies_outside(name.partition("/")[0], first, last)]


def _renamed(select: str, plan: SinkPlan, sink: FilesSink) -> str:
    """With today's names, as far as `was` gives them, since an archive is read without Kafka."""
    names = plan.identities.renamed["feed"] | plan.identities.renamed["rule"]
    has_alerts = any(one.kind == "alerts" for one in plan.inputs.each)
    cases = " ".join(f"WHEN {literal(old)} THEN {literal(new)}" for old, new in names.items())
    replaced = ", ".join(
        f"CASE {quoted(it.name)} {cases} ELSE {quoted(it.name)} END AS {quoted(it.name)}"
        for it in plan.columns(flat=sink.format == "csv")
        if it.envelope == "feed" or (has_alerts and it.path == ("rule",))
    )
    return f"SELECT * REPLACE ({replaced}) FROM ({select})" if cases and replaced else select


def _select(database: QueryDatabase, plan: SinkPlan, sink: FilesSink, files: list[Path]) -> str:
    columns = plan.columns(flat=sink.format == "csv")
    shape = {column.name: column.type for column in columns}
    if sink.format == "jsonl" or not files:
        parts = {column.name: column.envelope for column in columns if column.envelope}
        return _spooled(
            database, shape, lambda: ([_row(it, parts) for it in some] for some in _objects(files))
        )
    if sink.format == "csv":
        return _read_csv(database, files, shape)
    # Files from before a config edit may lack columns, have more, or have other types.
    files = parquet_copies(database, files) if sink.format == "orc" else files
    stored = [as_stored(shape), *shapes_of(files, "parquet")]
    if has_untyped(merged := merged_shape(stored, widen=True)):
        older = {name: type_ for name, type_ in merged.items() if name not in shape}
        return _spooled(database, shape | older, partial(rows_in, files, shape))
    empty = _spooled(database, shape, tuple)
    return (
        f"SELECT {columns_with_json(shape)} FROM ({empty} UNION ALL BY NAME {read_parquet(files)})"
    )


def _read_csv(database: QueryDatabase, files: list[Path], shape: Shape) -> str:
    blank = ", ".join(f"NULL::VARCHAR AS {quoted(name)}" for name in shape)
    dialect = """header = true, delim = ',', quote = '"', escape = '"', all_varchar = true"""
    found = f"FROM read_csv({listed(files)}, {dialect}, union_by_name = true)"
    texts = f"SELECT {blank} WHERE false UNION ALL BY NAME {found}"
    # For each column: whether a cell is not of its type, and whether only a float would do.
    lost = (
        f"count({_from_text(name, widened(type_, 'float'))}) < count({quoted(name)}), "
        f"count({_from_text(name, type_)}) < count({_from_text(name, widened(type_, 'float'))})"
        for name, type_ in shape.items()
    )
    [answers] = database.connection.sql(f"SELECT {', '.join(lost)} FROM ({texts})").fetchall()
    database.note_misfits(compress(shape, answers[::2]))
    holding = shape | {it: widened(shape[it], "float") for it in compress(shape, answers[1::2])}
    columns = (f"{_from_text(name, holding[name])} AS {quoted(name)}" for name in shape)
    return f"SELECT * REPLACE ({', '.join(columns)}) FROM ({texts})"


def _from_text(column: str, type_: Type) -> str:
    """NULL for a cell that is not of that type."""
    name = quoted(column)
    if type_ == "bytes":
        return f"from_base64(if(regexp_full_match({name}, {_BASE64}), {name}, NULL))"
    if type_ == "int":  # A cast would round.
        return f"TRY_CAST(nullif(regexp_extract({name}, {_WHOLE}, 1), '') AS BIGINT)"
    if sql_type := _SQL_TYPES.get(str(type_)):
        return f"TRY_CAST({name} AS {sql_type})"
    return f"regexp_replace({name}, {_GUARDED}, '\\1')"


def _spooled(
    database: QueryDatabase, shape: Shape, batches: Callable[[], Iterable[list[dict[str, Any]]]]
) -> str:
    def fill(writer: ParquetWriter) -> None:
        typed = lenient(writer.shape)
        for rows in batches():
            writer.add(transposed(list(map(typed, rows)), shape))

    return database.spooled(shape, fill)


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
