"""One feed's decoder: containers, then the format, then the fields."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from dataclasses import replace as with_changes
from itertools import chain, count, groupby, islice
from typing import Any

from msgspec.structs import replace

from feeds.fields.absence import mark_of
from feeds.fields.cells import ABSENT, Cells
from feeds.fields.typers import finders, typer
from feeds.formats.base import (
    POSITIONS,
    RUN_TYPES,
    BadRow,
    Format,
    FormatRequest,
    Found,
    Read,
    ReadEach,
    Row,
    Undecodable,
    singly,
)
from feeds.formats.catalog import find_format
from feeds.formats.containers import is_container, open_containers
from feeds.formats.stamp_cells import stamp_finder
from models.columns import Column, Columns, mapped
from models.config.formats import Decoding, FieldSpec, TimeSpec
from models.extensions import Extensions
from models.faults import ConfigError, Fault, KeyPath, suggest
from models.readings import Meta
from models.shapes import Shape

# After this many bad rows in a row, the rest is not of the format, and is one dead letter.
MAX_BAD_RUN = 1000
_TYPED_AT_ONCE = 1000


@dataclass(frozen=True, slots=True)
class Decoder:
    """Finds the records in one feed's messages, and types their fields."""

    shape: Shape
    key: str | None
    time: TimeSpec | None  # The feed's own, or else the format's.
    unique: list[str] | None
    format: Format
    # Gives the fields, each row's flags, and the stamps as they were sent.
    type_cells: Callable[[Cells], tuple[Columns, Column, Column]]
    read_each: ReadEach | None = None
    zones: Mapping[str, str] = field(default_factory=dict)  # Of the fields that are local times.
    specs: Mapping[str, FieldSpec] = field(default_factory=dict)

    def marking_absence(self) -> "Decoder":
        """The same decoder, whose fields have the hidden columns of `absence.py` beside them."""
        found, has_nulls = finders(self.specs, self.format.any_case), self.format.has_nulls

        def is_absent(cell: Any) -> bool:
            return cell is ABSENT or (cell is None and not has_nulls)

        def type_cells(cells: Cells) -> tuple[Columns, Column, Column]:
            data, flags, stamps = self.type_cells(cells)
            marks = {mark_of(name): mapped(is_absent, find(cells)) for name, find in found.items()}
            return {**data, **marks}, flags, stamps

        return with_changes(self, type_cells=type_cells)

    def records(
        self, payload: bytes, meta: Meta, lines_before: int = 0
    ) -> Iterable[Found | BadRow]:
        """Raises Undecodable, here and never later, if no part of the message can be read.

        `lines_before` is for a message that is a piece of a file.
        """
        if is_container(payload):
            return _from_first_good(self._members(payload, meta), payload)
        return _from_first_good(_found(self.format.read, payload, meta, lines_before), payload)

    def records_by(self, read: Read, payload: bytes, meta: Meta) -> Iterable[Found | BadRow]:
        """The same, with no container opened, by a reader that may stand in for the format's."""
        return _from_first_good(_found(read, payload, meta), payload)

    def decode(self, payload: bytes, meta: Meta) -> Iterator[Row | BadRow]:
        """The same, with their fields typed, for whoever has just one message."""
        return self._typed(self.records(payload, meta))

    def original(self, found: Found, row: int) -> bytes:
        """Bytes that decode to one record without its neighbours, where the format allows that."""
        try:
            return self.format.alone(found.records[row]) if self.format.alone else found.content
        except Exception:
            return found.content

    def _typed(self, records: Iterable[Any]) -> Iterator[Row | BadRow]:
        for kind, alike in groupby(records, type):
            if kind is BadRow:
                yield from alike
                continue
            each = ((record, found.meta) for found in alike for record in found.records)
            while some := list(islice(each, _TYPED_AT_ONCE)):
                data, flags, stamps = self.type_cells(Cells.of([record for record, _ in some]))
                for (_, meta), stamp, its_flags, *values in zip(
                    some, stamps, flags, *data.values(), strict=True
                ):
                    sent = None if stamp is ABSENT else stamp
                    yield Row(dict(zip(data, values, strict=True)), its_flags, sent, meta)

    def _members(self, payload: bytes, meta: Meta) -> Iterator[Found | BadRow]:
        archives, workbooks = self.format.opens_archives, self.format.reads_workbooks
        for member in open_containers(payload, meta, archives=archives, workbooks=workbooks):
            if isinstance(member, BadRow):
                yield member
                continue
            try:
                rows = self.records_by(self.format.read, member.content, member.meta)
            except Undecodable as error:
                rows = [BadRow(error.reason, member.content)]
            for row in rows:
                named = member.name and isinstance(row, BadRow)
                yield _within(member.name, row) if named else row


def _found(
    read: Read, payload: bytes, meta: Meta, lines_before: int = 0
) -> Iterator[Found | BadRow]:
    for each in read(payload, meta):
        if isinstance(each, BadRow):
            yield each if each.line is None else replace(each, line=lines_before + each.line)
        else:
            is_run = type(each) in RUN_TYPES
            yield Found(each if is_run else (each,), meta, payload)  # type: ignore[arg-type]


def _within(name: str, row: Any) -> BadRow:
    return BadRow(f"{name[:200]}: {row.reason}", row.payload)


def _from_first_good(rows: Iterator[Found | BadRow], payload: bytes) -> Iterable[Found | BadRow]:
    bad: list[BadRow] = []
    try:
        for row in rows:
            if isinstance(row, Found):
                return chain(bad, (row,), _to_the_end(rows, payload))
            bad.append(row)
            if len(bad) == MAX_BAD_RUN:
                break
    except Undecodable:
        if not bad:
            raise
    if bad:
        more = f" (and {len(bad) - 1} more)" if len(bad) > 1 else ""
        is_only_line = bad[0].line == 1 and b"\n" not in payload.rstrip()
        raise Undecodable((bad[0].problem if is_only_line else bad[0].reason) + more)
    return ()


def _to_the_end(rows: Iterator[Found | BadRow], payload: bytes) -> Iterator[Found | BadRow]:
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
    feed: Decoding,
    path: KeyPath = (),
    extensions: Extensions | None = None,
    in_topic: Collection[str] = (),
) -> Decoder:
    """`path` is the feed's place in the config, and `in_topic` the names that `match` captures.

    Raises ConfigError.
    """
    request = FormatRequest(
        feed.format_options, feed.fields, feed.time, path, getattr(feed, "schema_", None)
    )
    format_ = find_format(feed.format_name, request, extensions or Extensions())
    specs = {**format_.fields, **feed.fields}
    if format_.added_fields:
        specs |= {name: _retyped(own, specs[name]) for name, own in format_.fields.items()}
    if not specs:
        problem = f"the format {feed.format_name} has no fields of its own"
        remedy = "add `fields`; `headwater decode --infer` proposes them from a sample"
        raise ConfigError(Fault((*path, "fields"), problem, remedy))
    time = _share_style(feed.time or format_.time, specs)
    type_fields = typer(specs, (*path, "fields"), any_case=format_.any_case)
    find_stamps = stamp_finder(specs, time, format_.any_case)
    wanted = [spec.from_ or name for name, spec in specs.items()] + (time.names if time else [])
    if not format_.gives_positions and (
        asked := [n for n in POSITIONS if n[0] == "#" and n in wanted]
    ):
        if format_.read_in_order:
            problem = f"the format {feed.format_name} has no `{asked[0][1:]}`"
            raise ConfigError(Fault((*path, "format"), problem, "use its stamps"))
        format_ = _with_positions(format_, asked)
    for name in time.names if time and format_.names is not None else ():
        if name not in (known := {*specs, *(format_.names or ()), *in_topic}):
            problem = f"the format {feed.format_name} has no field {name!r}"
            raise ConfigError(Fault((*path, "time"), problem, suggest(name, known)))
    return Decoder(
        shape={name: spec.shape_type for name, spec in specs.items()},
        key=format_.key,
        time=time,
        unique=format_.unique,
        format=format_,
        type_cells=lambda cells: (*type_fields(cells), find_stamps(cells)),
        read_each=format_.read_each(wanted) if format_.read_each else None,
        zones={name: spec.zone for name, spec in specs.items() if spec.zone},
        specs=specs,
    )


def _retyped(own: FieldSpec, declared: FieldSpec) -> FieldSpec:
    """A field of the format's that a feed declares again, with no `from`, is still that field."""
    given = declared.model_dump(exclude_unset=True)
    return declared if declared.from_ else own.model_copy(update=given)


def _with_positions(format_: Format, names: list[str]) -> Format:
    """A record cannot then be sent again alone, since it would be the first of its message."""

    def read(payload: bytes, meta: Meta) -> Iterator[Any]:
        for each, position in zip(singly(format_.read(payload, meta)), count()):
            yield each if isinstance(each, BadRow) else {**each, **dict.fromkeys(names, position)}

    return with_changes(format_, read=read, read_each=None, read_small=None, alone=None)


def _share_style(time: TimeSpec | None, specs: dict[str, FieldSpec]) -> TimeSpec | None:
    """A stamp that is also a field is one instant, wherever its format or zone was given."""
    name = time and time.only_field
    if not time or not name or not (spec := specs.get(name)) or spec.type != "time":
        return time
    style = {key: getattr(time, key) or getattr(spec, key) for key in ("format", "unit", "zone")}
    specs[name] = spec.model_copy(update=style)
    return time.model_copy(update=style)
