"""One feed's decoder: containers, then the format, then the fields."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from msgspec.structs import asdict

from feeds.fields import SenderRecord, field_converter, finder, record_typer
from feeds.formats.base import BadRow, Clean, Format, FormatRequest, Row, Undecodable
from feeds.formats.catalog import find_format
from feeds.formats.containers import is_container, open_containers
from feeds.formats.structs import STAMP
from models.config.formats import Decoding, FieldSpec, TimeSpec
from models.extensions import Extensions
from models.faults import ConfigError, Fault, KeyPath
from models.readings import Meta
from models.shapes import Shape

# After this many bad rows in a row, the rest is not of the format, and is one dead letter.
MAX_BAD_RUN = 1000


@dataclass(frozen=True, slots=True)
class Decoder:
    """Turns a message's bytes into typed rows for one feed."""

    shape: Shape
    key: str | None
    time: TimeSpec | None  # The feed's own, or else the format's.
    unique: list[str] | None
    clean: Clean | None  # Its Struct has the fields in order, then a stamp that is none of them.
    format: Format
    type_record: Callable[[SenderRecord], tuple[dict[str, Any], tuple[str, ...]]]
    find_stamp: Callable[[SenderRecord], Any]
    zones: Mapping[str, str] = field(default_factory=dict)  # Of the fields that are local times.

    def decode(self, payload: bytes, meta: Meta) -> Iterable[Row | BadRow]:
        """Raises Undecodable, here and never later, if no part of the message can be read."""
        if self.clean:
            with suppress(ValueError, RecursionError):
                data = asdict(self.clean(payload))
                stamp = self.time and data[self.time.field]
                if len(data) > len(self.shape):
                    data.popitem()
                return [Row(data, (), stamp, meta, payload)]
        if is_container(payload):
            return _from_first_good(self._members(payload, meta), payload)
        return _from_first_good(self._rows(payload, meta), payload)

    def original(self, row: Row) -> bytes:
        """Bytes that decode to this row without its neighbours, where the format allows that."""
        if row.record is None or not self.format.alone:
            return row.content
        return self.format.alone(row.record)

    def _rows(self, payload: bytes, meta: Meta) -> Iterator[Row | BadRow]:
        for record in self.format.read(payload, meta):
            if isinstance(record, BadRow):
                yield record
            else:
                yield Row(*self.type_record(record), self.find_stamp(record), meta, payload, record)

    def _members(self, payload: bytes, meta: Meta) -> Iterator[Row | BadRow]:
        for member in open_containers(payload, meta, archives=self.format.opens_archives):
            if isinstance(member, BadRow):
                yield member
                continue
            try:
                rows = _from_first_good(self._rows(member.content, member.meta), member.content)
            except Undecodable as error:
                rows = [BadRow(error.reason, member.content)]
            for row in rows:
                named = member.name and isinstance(row, BadRow)
                yield _within(member.name, row) if named else row


def _within(name: str, row: Any) -> BadRow:
    return BadRow(f"{name[:200]}: {row.reason}", row.payload)


def _from_first_good(rows: Iterator[Row | BadRow], payload: bytes) -> Iterable[Row | BadRow]:
    bad: list[BadRow] = []
    try:
        for row in rows:
            if isinstance(row, Row):
                return chain(bad, (row,), _to_the_end(rows, payload))
            bad.append(row)
            if len(bad) == MAX_BAD_RUN:
                break
    except Undecodable:
        if not bad:
            raise
    if bad:
        more = f" (and {len(bad) - 1} more)" if len(bad) > 1 else ""
        one_line = b"\n" not in payload.rstrip()
        raise Undecodable(bad[0].reason.removeprefix("line 1: " * one_line) + more)
    return ()


def _to_the_end(rows: Iterator[Row | BadRow], payload: bytes) -> Iterator[Row | BadRow]:
    bad_run = 0
    try:
        for row in rows:
            yield row
            bad_run = bad_run + 1 if isinstance(row, BadRow) else 0
            if bad_run == MAX_BAD_RUN:
                raise Undecodable(f"gave up after {MAX_BAD_RUN:,} bad records in a row")
    except Undecodable as error:
        yield BadRow(error.reason, payload)


def build_decoder(
    feed: Decoding, path: KeyPath = (), extensions: Extensions | None = None
) -> Decoder:
    """`path` is the feed's place in the config. Raises ConfigError."""
    request = FormatRequest(
        feed.format_options, feed.fields, feed.time, path, getattr(feed, "schema_", None)
    )
    format_ = find_format(feed.format_name, request, extensions or Extensions())
    specs = {**format_.fields, **feed.fields}
    if not specs:
        problem = f"the format {feed.format_name} has no fields of its own"
        remedy = "add `fields`; `headwater decode --infer` proposes them from a sample"
        raise ConfigError(Fault((*path, "fields"), problem, remedy))
    time = _share_style(feed.time or format_.time, specs)
    stamp = {time.field: STAMP} if time and time.field not in specs else {}
    return Decoder(
        shape={name: spec.type for name, spec in specs.items()},
        key=format_.key,
        time=time,
        unique=format_.unique,
        clean=format_.clean(specs | stamp) if format_.clean else None,
        format=format_,
        type_record=record_typer(specs, (*path, "fields"), any_case=format_.any_case),
        find_stamp=_stamp_finder(specs, time, format_.any_case),
        zones={name: spec.zone for name, spec in specs.items() if spec.zone},
    )


def _share_style(time: TimeSpec | None, specs: dict[str, FieldSpec]) -> TimeSpec | None:
    """A stamp that is also a field is one instant, wherever its format or zone was given."""
    if not time or not (spec := specs.get(time.field)) or spec.type != "time":
        return time
    style = {key: getattr(time, key) or getattr(spec, key) for key in ("format", "unit", "zone")}
    specs[time.field] = spec.model_copy(update=style)
    return time.model_copy(update=style)


def _stamp_finder(
    specs: Mapping[str, FieldSpec], time: TimeSpec | None, any_case: bool
) -> Callable[[SenderRecord], Any]:
    if not time:
        return lambda record: None
    spec = specs.get(time.field)
    find = finder((spec and spec.from_) or time.field, any_case=any_case)
    if not spec or not spec.pattern:
        return find
    as_text = field_converter(FieldSpec(type="str", pattern=spec.pattern))

    def find_in_text(record: SenderRecord) -> Any:
        try:
            return as_text(find(record))
        except ValueError:
            return find(record)

    return find_in_text
