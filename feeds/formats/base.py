"""What a format is: a way from bytes to records, and the fields that they usually have."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Struct

from feeds.fields.cells import Cells, SenderRecord
from feeds.formats.tables import CellTable
from feeds.memory.births import Births
from models.columns import Column, Rows
from models.config.formats import FieldSpec, TimeSpec
from models.faults import KeyPath
from models.readings import Meta
from models.shapes import Scalar


class Undecodable(Exception):
    """The message is not of this format at all. The text is a dead letter's reason."""

    @property
    def reason(self) -> str:
        return storable(str(self))


class Found(Struct, gc=False):
    """A run of records that a format has found in a message, before their fields are typed."""

    records: Sequence[SenderRecord]
    meta: Meta
    content: bytes  # The message, or the file within it, that they are from.


class Row(Struct, gc=False):
    """One decoded record with typed fields, before it has the key and time of a reading."""

    data: dict[str, Any]
    flags: tuple[str, ...]
    stamp: Any  # The time field as it was sent, or None.
    meta: Meta


class BadRow(Struct, gc=False):
    """A part of a message that cannot be read, among others that can."""

    problem: str
    payload: bytes
    line: int | None = None  # The number of its first.

    @property
    def reason(self) -> str:
        return self.problem if self.line is None else f"line {self.line}: {self.problem}"


# The key under which a record keeps what its format's `alone` needs. No sender's name is like it.
ORIGIN = "\0origin"
MAX_SHARED_FIELDS = 200
# A record's position in its message (0), and in its nearest list (1). A sender's own field of the
# plain name is left as it is, so the position is also to be had under a name that none would use.
POSITIONS = {"index": 0, "#index": 0, "list_index": 1, "#list_index": 1}
MAX_RUN = 1000  # Records.

# Records that follow one another. A format whose files are long gives them so, and never none.
RecordRun = list[SenderRecord] | CellTable
RUN_TYPES = (list, CellTable)
Read = Callable[[bytes, Meta], Iterable[SenderRecord | RecordRun | BadRow]]
# Of some messages, gives those that are plainly one record each, with the cells that `Read` would.
ReadEach = Callable[[Sequence[bytes]], tuple[Rows, Cells]]
# The same for small messages, given their attributes too. A row comes once for each record.
ReadSmall = Callable[[Sequence[bytes], Column], tuple[Rows, Cells]]
ReadInOrder = Callable[[bytes, Meta, Births], list[SenderRecord | BadRow]]


@dataclass(frozen=True, slots=True)
class FormatRequest:
    """What a feed asks of its format."""

    options: Any = None
    fields: Mapping[str, FieldSpec] = field(default_factory=dict)
    time: TimeSpec | None = None
    path: KeyPath = ()
    topic_schema: Path | None = None  # The Avro schema that the feed itself is written with.

    @property
    def wanted(self) -> dict[str, FieldSpec]:
        """The feed's fields and its time, by the sender's names for them."""
        wanted = {spec.from_ or name: spec for name, spec in self.fields.items()}
        for name in self.time.names if self.time else ():
            declared = self.fields.get(name)
            source = (declared and declared.from_) or name
            if self.time and (not declared or declared.type in ("str", "time")):
                style = self.time.model_dump(exclude={"field", "expr"}, exclude_none=True)
                wanted[source] = (declared or FieldSpec(type="time")).model_copy(
                    update={"type": "time", **style}
                )
        return wanted


@dataclass(frozen=True, slots=True)
class Twins:
    """How to recognise one event that a sender publishes in two forms. The later is dropped."""

    fields: tuple[str, ...]  # Equal in both.
    mark: str  # A field that is None in just one of the forms.
    within: int  # Milliseconds.


@dataclass(frozen=True, slots=True)
class Format:
    """A format as set up for one feed: its parser, and its default fields, key and time."""

    read: Read
    fields: Mapping[str, FieldSpec] = field(default_factory=dict)
    key: str | None = None
    time: TimeSpec | None = None
    unique: list[str] | None = None
    twins: Twins | None = None
    # Makes the reader of many messages, given the names and paths that the feed wants.
    read_each: Callable[[Collection[str]], ReadEach] | None = None
    read_small: ReadSmall | None = None
    opens_archives: bool = True
    any_case: bool = False  # Whether `Temp` will do for a `temp` that a record lacks.
    reads_workbooks: bool = False  # Whether such a zip is its to open.
    # For a format whose senders add fields to its own: those of a record, for a sample to show.
    added_fields: Callable[[SenderRecord], SenderRecord] | None = None
    # In place of `read`, where a message's meaning rests on those before it.
    read_in_order: ReadInOrder | None = None
    one_per_line: bool = False  # Whether one file may mix its lines with other feeds'.
    unheld: Collection[str] = ()  # Its own fields that tell of just one message, or one record.
    has_nulls: bool = True  # False where None is a blank cell, which is a field not sent.
    gives_positions: bool = False  # Whether its records have the POSITIONS that are wanted.
    # All the names that its records can have, if that is known. A `time` must be among them.
    names: Collection[str] | None = None
    # For a format with many records to a message: a message that holds just this one.
    alone: Callable[[SenderRecord], bytes] | None = None
    writer_schemas: Any = None  # For framed Avro, its `avro_ids.WriterSchemas`.


def singly(found: Iterable[SenderRecord | RecordRun | BadRow]) -> Iterator[SenderRecord | BadRow]:
    """What a format has read, a record at a time."""
    for each in found:
        if isinstance(each, RUN_TYPES):
            yield from each
        else:
            yield each


def typed(type_: Scalar, names: str) -> dict[str, FieldSpec]:
    return dict.fromkeys(names.split(), FieldSpec(type=type_))


def all_but(names: Collection[str]) -> Callable[[SenderRecord], SenderRecord]:
    return lambda record: {name: value for name, value in record.items() if name not in names}


def origin_line(record: SenderRecord) -> bytes:
    return str(record[ORIGIN]).encode()


def shared(around: SenderRecord) -> dict[str, Any]:
    """What a wrapper passes to the records within it. Capped, since each of them gets a copy."""
    return dict(islice(around.items(), MAX_SHARED_FIELDS))


def storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def excerpt(text: str) -> str:
    """Enough of a sender's text to find it by."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
