"""A lookup's content, typed. One doubtful cell refuses all of it: a wrong limit is a lost alert."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, groupby, islice
from typing import Any

import msgspec
from msgspec import Struct

from feeds.enrich.geofence import Zone
from feeds.enrich.geojson import read_zones
from feeds.fields.cells import ABSENT, Cells, SenderRecord, follow, gather, path_steps
from feeds.fields.converters import converter
from feeds.fields.typers import typer
from feeds.formats import BadRow, Undecodable
from feeds.formats.base import ORIGIN, FormatRequest, Read, singly
from feeds.formats.catalog import find_format
from feeds.formats.containers import is_container, is_workbook
from models.config.feeds import Lookup
from models.config.formats import Decoding, FieldSpec
from models.expressions import key_text
from models.extensions import Extensions
from models.faults import ConfigError, Fault, UserError, suggest
from models.outputs import stable_id
from models.readings import NO_META
from models.shapes import Shape

MAX_LOOKUP_BYTES = 32 * 2**20
_PROBLEMS_SHOWN = 5
_TYPED_AT_ONCE = 2_000


class LookupTable(Struct):
    """The loaded content of one lookup: its typed rows by key, and any zones."""

    rows: dict[str, dict[str, Any]]  # By `row_key`. Zones are here too, by name.
    zones: list[Zone] = []
    version: str = ""  # Equal for equal content.


class LookupUnusable(UserError):
    """A lookup cannot be read or parsed, so none of that version is used."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"cannot load the lookup {name!r}: {problem}")


def row_key(*values: Any) -> str | None:
    texts = [text for value in values if (text := key_text(value)) is not None]
    if len(texts) < len(values):
        return None
    if len(texts) == 1:
        return texts[0]
    return "/".join(text.replace("\\", "\\\\").replace("/", "\\/") for text in texts)


@dataclass(frozen=True, slots=True)
class LookupPlan:
    """A lookup's config, checked."""

    name: str
    config: Lookup
    keys: list[str]
    columns: dict[str, FieldSpec]  # The keys and the fields.
    shape: Shape
    default: dict[str, Any] | None

    @classmethod
    def of(cls, name: str, lookup: Lookup) -> "LookupPlan":
        """Raises ConfigError."""
        path = ("lookups", name)
        keys, fields = lookup.key or [], lookup.fields
        if lookup.has_zones:
            name_from = {"from": keys[0]} if keys else {}
            keys = ["name"]
            fields = {"name": FieldSpec.model_validate({"type": "str"} | name_from)} | fields
        columns = dict.fromkeys(keys, FieldSpec(type="str")) | fields
        typer(columns, (*path, "fields"))  # It checks their defaults.
        fields = fields or columns
        shape: Shape = {field: spec.shape_type for field, spec in fields.items()}
        plan = cls(name, lookup, keys, columns, shape, _default(lookup, fields, (*path, "default")))
        if lookup.format and not lookup.has_zones:
            plan._reader(b"")
        return plan

    @property
    def definition(self) -> str:
        """Changes with any edit that would give the same content another table."""
        columns = {name: spec.model_dump_json() for name, spec in self.columns.items()}
        return stable_id(self.keys, columns, list(self.shape), self.config.has_zones)

    def parse(self, content: bytes) -> LookupTable:
        """Raises LookupUnusable."""
        if len(content) > MAX_LOOKUP_BYTES:
            raise self._unusable(f"it is over {MAX_LOOKUP_BYTES >> 20} MiB; leave out some of it")
        if not content.strip():
            raise self._unusable("it is empty; a lookup with no rows still needs its header")
        if is_container(content) and not is_workbook(content):
            raise self._unusable(
                "it is an archive or a damaged workbook; save it as CSV, JSON or .xlsx"
            )
        try:
            if self.config.has_zones:
                return self._zones(list(read_zones(content)))
            return self.table(self._by_member(singly(self._reader(content)(content, NO_META))))
        except (Undecodable, ValueError, ConfigError) as error:
            raise self._unusable(str(error)) from None

    def table(self, records: Iterable[SenderRecord | BadRow]) -> LookupTable:
        """Raises LookupUnusable."""
        problems: list[str] = []
        rows: dict[str, dict[str, Any]] = {}
        for key, value in self._rows(records, problems):
            if rows.setdefault(key, value) != value:
                problems.append(f"{key!r} has two rows that differ; remove one")
        return self._finish(LookupTable(dict(sorted(rows.items()))), problems)

    def _zones(self, zones: list[Zone]) -> LookupTable:
        for number, zone in enumerate(zones, 1):
            if _cell(zone.value, "name", self.columns["name"]) in (ABSENT, None, ""):
                unnamed = zone.value["id"] is None
                zone.value["name"] = f"zone {number}" if unnamed else zone.value["id"]
        problems: list[str] = []
        rows = list(self._rows([zone.value for zone in zones], problems))
        if len(rows) < len(zones) and not problems:
            problems.append(f"a feature has no {self.columns['name'].from_!r}; fill it in")
        for zone, (_, value) in zip(zones, rows, strict=False):
            zone.value = value
        return self._finish(LookupTable(dict(rows), zones), problems)

    def _reader(self, content: bytes) -> Read:
        looks_like_json = content[:200].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] in b"[{"
        usual = "xlsx" if is_workbook(content) else "json" if looks_like_json else "csv"
        decoding = Decoding(format=self.config.format or usual)
        if usual == "xlsx" != decoding.format_name:
            raise Undecodable("it is a workbook; set `format: xlsx`, or save it as CSV")
        request = FormatRequest(decoding.format_options, self.columns, None, ("lookups", self.name))
        return find_format(decoding.format_name, request, Extensions()).read

    def _by_member(self, found: Iterable[SenderRecord | BadRow]) -> Iterable[SenderRecord | BadRow]:
        """JSON is often one object, with a member for each key."""
        records = list(islice(rest := iter(found), 2))
        if len(records) != 1 or len(self.keys) != 1 or isinstance(whole := records[0], BadRow):
            return chain(records, rest)
        column = self.columns[self.keys[0]].from_ or self.keys[0]
        members = {key: row for key, row in whole.items() if key != ORIGIN}
        if column in members or not all(isinstance(row, Mapping) for row in members.values()):
            return records
        return ({column: key, **row} for key, row in members.items())

    def _rows(
        self, records: Iterable[SenderRecord | BadRow], problems: list[str]
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        unseen, present = dict(self.columns), set[str]()
        for number, (record, data, flags) in enumerate(self._typed(records), 1):
            if isinstance(record, BadRow):
                problems.append(record.reason)
                continue
            if unseen:
                present.update(record.keys() - {ORIGIN})
                unseen = {n: s for n, s in unseen.items() if _cell(record, n, s) is ABSENT}
            key = row_key(*(data[name] for name in self.keys))
            row = f"the row of {key!r}" if key else f"row {number}"
            for name in (flag.removeprefix("invalid:") for flag in flags):
                spec = self.columns[name]
                problems.append(
                    f"{row} has {_cell(record, name, spec)!r:.60} for {name!r}, which is no "
                    f"{spec.type}; mend it, empty it, or list it under that field's `missing`"
                )
            if key is not None:
                yield key, {name: data[name] for name in self.shape}
            elif not flags and any(
                data[n] not in ("", s.default, None) for n, s in self.columns.items()
            ):
                problems.append(f"{row} has no {' or '.join(self.keys)}; fill it in, or remove it")
        for name, spec in unseen.items() if present else ():
            if spec.default is None:
                column = spec.from_ or name
                if name in self.keys:
                    problems.clear()  # Every row then lacks its key, and is not to blame.
                problems.insert(0, f"it has no column {column!r}; {suggest(column, present)}")

    def _typed(
        self, records: Iterable[Any]
    ) -> Iterator[tuple[Any, dict[str, Any], tuple[str, ...]]]:
        """Each record with its fields and flags. A file's records are never all in memory."""
        type_cells = typer(self.columns)
        for is_bad, alike in groupby(records, lambda record: isinstance(record, BadRow)):
            while not is_bad and (some := list(islice(alike, _TYPED_AT_ONCE))):
                data, flags = type_cells(Cells.of(some))
                rows = (
                    dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)
                )
                yield from zip(some, rows, flags, strict=True)
            yield from ((record, {}, ()) for record in alike)

    def _finish(self, table: LookupTable, problems: list[str]) -> LookupTable:
        if problems:
            more = len(problems) - _PROBLEMS_SHOWN
            shown = [*problems[:_PROBLEMS_SHOWN], *[f"And {more} more"] * (more > 0)]
            raise self._unusable(". ".join(shown).replace("?. ", "? "))
        table.version = hashlib.blake2b(msgspec.msgpack.encode(table), digest_size=10).hexdigest()
        return table

    def _unusable(self, problem: str) -> LookupUnusable:
        file = self.config.local_file
        return LookupUnusable(self.name, f"{file.name}: {problem}" if file else problem)


def _cell(record: SenderRecord, name: str, spec: FieldSpec) -> Any:
    source = spec.from_ or name
    descend = gather if "[*]" in (spec.from_ or "") else follow
    return record[source] if source in record else descend(record, path_steps(source))


def _default(
    lookup: Lookup, fields: Mapping[str, FieldSpec], path: tuple[str, ...]
) -> dict[str, Any] | None:
    if lookup.default is None:
        return None
    default: dict[str, Any] = dict.fromkeys(fields)
    faults = []
    for name, value in lookup.default.items():
        if lookup.is_hidden(name):
            remedy = "remove it, since the sink's `url` gets the alerts that have none"
            faults.append(Fault((*path, name), f"{name!r} holds a sink's addresses", remedy))
            continue
        if name not in fields:
            faults.append(
                Fault((*path, name), f"{name!r} is not in `fields`", suggest(name, fields))
            )
            continue
        try:
            default[name] = converter(fields[name].type, fields[name])(value)
        except ValueError:
            problem = f"{value!r} is not of type {fields[name].type}"
            faults.append(Fault((*path, name), problem, "change it, or the type"))
    if faults:
        raise ConfigError(*faults)
    return default
