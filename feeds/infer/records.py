"""The records in sample messages, as the values under each path."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from feeds.fields.cells import SenderRecord, path_steps
from feeds.formats.base import ORIGIN, BadRow, Format, FormatRequest, Undecodable, singly
from feeds.formats.catalog import find_format
from feeds.formats.containers import open_containers
from feeds.memory.births import Births
from feeds.messages import Message
from models.config.formats import Decoding
from models.extensions import Extensions
from models.readings import Meta

MAX_RECORDS = 100_000
MAX_VALUES = 2_000_000
MAX_FIELDS = 1000
MAX_DEPTH = 8
MAX_ITEMS = 8  # Of a list, each of which becomes a field.
NO_RECEIPT = 0  # The `received` of a message that was read from a plain file.
RETAINED = "mqtt.retained"  # The attribute of a message that a broker replayed.

_UNKNOWN = {"", "null", "none", "na", "n/a", "#n/a", "nan", "inf", "-inf", "-", "--", "?"}
_UNKNOWN |= {"unknown", "unavailable"}

Values = dict[int, Any]  # By the record's number.


def is_retained(meta: Meta) -> bool:
    return RETAINED in (meta.attributes or ())


def live_receipt(meta: Meta) -> int | None:
    """When a message was sent, near enough, if that is known."""
    return None if meta.received == NO_RECEIPT or is_retained(meta) else meta.received


@dataclass(slots=True)
class Records:
    """A sample's records. A value that stands for "unknown" is left out."""

    columns: dict[str, Values] = field(default_factory=dict)
    metas: list[Meta] = field(default_factory=list)  # Records of one message share theirs.
    fillers: dict[str, set[str]] = field(default_factory=dict)  # Such as NAN, by path.
    sent: list[frozenset[str]] = field(default_factory=list)  # Each record's paths, null or not.
    left_out: set[str] = field(default_factory=set)  # The paths past a limit, or past naming.
    problem: str | None = None  # The first thing that could not be read.
    # Whether a table's head gives the offset of these columns' times.
    has_offset: Callable[[Sequence[str]], bool] = lambda paths: False

    def __len__(self) -> int:
        return len(self.metas)

    @classmethod
    def of(cls, format_: Format, messages: Iterable[Message]) -> "Records":
        records, values = cls(), 0
        shapes: dict[frozenset[str], frozenset[str]] = {}
        for record, meta in read_records(format_, messages):
            if isinstance(record, BadRow):
                records.problem = records.problem or record.reason
                continue
            paths = frozenset(records._add((format_.added_fields or dict)(record)))
            records.sent.append(shapes.setdefault(paths, paths))
            records.metas.append(meta)
            if len(records) == MAX_RECORDS or (values := values + len(paths)) > MAX_VALUES:
                break
        return records

    def _add(self, record: SenderRecord) -> Iterator[str]:
        for path, value in self._leaves(record, "", 0):
            if path not in self.columns and len(self.columns) == MAX_FIELDS:
                self._leave_out(path)
                continue
            column = self.columns.setdefault(path, {})
            if isinstance(value, str) and (word := value.strip()).lower() in _UNKNOWN:
                self.fillers.setdefault(path, set()).add(word)
            elif value is not None:
                column[len(self)] = value
            yield path

    def _leaves(self, value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
        if not isinstance(value, Mapping | list):
            yield path, value
            return
        if depth == MAX_DEPTH or (isinstance(value, list) and len(value) > MAX_ITEMS):
            self._leave_out(path if depth == MAX_DEPTH else f"{path}.{MAX_ITEMS}")
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value[:MAX_ITEMS])
        for name, item in pairs if depth < MAX_DEPTH else ():
            if name in (ORIGIN, ""):
                continue
            inner = f"{path}.{name}" if path else str(name)
            is_step = isinstance(item, Mapping | list) or (depth and "[" in str(name))
            if _can_be_named(str(name), bool(is_step)):
                yield from self._leaves(item, inner, depth + 1)
            else:
                self._leave_out(inner)

    def _leave_out(self, path: str) -> None:
        if len(self.left_out) < MAX_FIELDS:
            self.left_out.add(path)


def _can_be_named(name: str, is_step: bool) -> bool:
    """By a field's `from`, which is a name as it stands, or else a path."""
    if name.isalnum():
        return True
    is_text = name.encode(errors="replace").decode() == name
    return is_text and "[*]" not in name and (not is_step or path_steps(name) == [name])


def open_format(format_: Any, fields: Mapping[str, Any] | None = None) -> Format:
    """As a feed with this `format` and these `fields` would have it."""
    decoding = Decoding.model_validate({"format": format_, "fields": fields or {}})
    request = FormatRequest(decoding.format_options, decoding.fields)
    return find_format(decoding.format_name, request, Extensions())


def read_records(
    format_: Format, messages: Iterable[Message]
) -> Iterator[tuple[SenderRecord | BadRow, Meta]]:
    births = Births()
    for payload, meta in messages:
        try:
            archives, workbooks = format_.opens_archives, format_.reads_workbooks
            for file in open_containers(payload, meta, archives=archives, workbooks=workbooks):
                if isinstance(file, BadRow):
                    yield file, meta
                    continue
                in_order = format_.read_in_order
                found = in_order(*file[1:], births) if in_order else format_.read(*file[1:])
                yield from ((record, meta) for record in singly(found))
        except Undecodable as error:
            yield BadRow(error.reason, payload), meta
