"""The format `avro`: container files, and messages with a registry's header or none."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fastavro

from feeds.fields.cells import SenderRecord
from feeds.formats.avro_container import MAGIC, read_blocks
from feeds.formats.avro_framing import HORTONWORKS_JSON, Frame, read_frame
from feeds.formats.avro_ids import WriterSchemas
from feeds.formats.avro_schema import fields_of, parse_schema
from feeds.formats.base import ORIGIN, Format, FormatRequest, Undecodable
from models.config.formats import AvroOptions
from models.faults import ConfigError, Fault, KeyPath
from models.readings import Meta


def build(request: FormatRequest) -> Format:
    options: AvroOptions = request.options or AvroOptions()
    path = (*request.path, "format", "avro")
    by_id = {id_: _load(file, (*path, "schemas", id_)) for id_, file in options.schemas.items()}
    usual = _load(options.schema_, (*path, "schema")) if options.schema_ else None
    if not usual and not by_id and request.topic_schema and request.topic_schema.is_file():
        usual = _load(request.topic_schema, (*request.path, "schema"))
    if not options.framed and not usual:
        raise ConfigError(Fault(path, "bare records need their writer's schema", "add `schema`"))
    writers = WriterSchemas(by_id, usual)

    def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord]:
        if payload.startswith(MAGIC):
            return _from_container(payload)
        if not options.framed:
            return _from_message(payload, usual)
        frame = read_frame(payload)
        as_json = frame.protocol == HORTONWORKS_JSON
        records = _from_message(frame.body, writers.find(frame), as_json)
        if claim := writers.claim(frame):
            writers.bound[frame.label] = claim
        return records

    schemas = [] if request.fields else [*by_id.values(), *([usual] if usual else [])]
    fields = {name: spec for schema in schemas for name, spec in fields_of(schema).items()}
    return Format(read, fields, alone=_alone, writer_schemas=writers if options.framed else None)


def fits(frame: Frame, schema: Any) -> bool:
    try:
        _from_message(frame.body, schema, frame.protocol == HORTONWORKS_JSON)
    except Undecodable:
        return False
    return True


def _load(file: Path, path: KeyPath) -> Any:
    try:
        return parse_schema(file.read_bytes())
    except OSError as error:
        fault = Fault(path, f"cannot read {file}: {error.strerror}", "check the path")
    except ValueError as error:
        fault = Fault(path, f"{file}: {error}", "give an .avsc file that describes one record")
    raise ConfigError(fault)


def _from_container(file: bytes) -> Iterator[SenderRecord]:
    for block in read_blocks(file):
        count = 0
        for record in _records(block.body, block.schema):
            count += 1
            yield record
        if count != block.records:
            raise Undecodable(f"an Avro block has {count} of its {block.records} records")


def _from_message(body: bytes, schema: Any, as_json: bool = False) -> Iterator[SenderRecord]:
    """Several records may follow one header. A wrong schema shows only where they fail to fit."""
    if not body:
        raise Undecodable("the Avro message has no body")
    for _ in _records(body, schema, as_json):
        pass
    return _records(body, schema, as_json)


def _records(body: bytes, schema: Any, as_json: bool = False) -> Iterator[SenderRecord]:
    try:
        for record in _json_body(body, schema) if as_json else _binary_body(body, schema):
            record[ORIGIN] = schema
            yield record
    except Exception as error:  # fastavro raises whatever the wrong bytes run into.
        why = "it is cut short" if isinstance(error, EOFError) else str(error)[:200]
        raise Undecodable(f"does not fit the Avro schema {schema['name']}: {why}") from None


def _binary_body(body: bytes, schema: Any) -> Iterator[Any]:
    stream = io.BytesIO(body)
    while stream.tell() < len(body):
        yield fastavro.schemaless_reader(stream, schema)


def _json_body(body: bytes, schema: Any) -> Iterator[Any]:
    return iter(fastavro.json_reader(io.StringIO(body.decode()), schema))


def _alone(record: SenderRecord) -> bytes:
    file = io.BytesIO()
    try:
        fastavro.writer(file, record[ORIGIN], [record], sync_marker=bytes(range(16)))
    except (ValueError, TypeError, ArithmeticError):
        return b""
    return file.getvalue()
