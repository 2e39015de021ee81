"""How a feed's messages become typed fields: its `format`, `fields` and `time`."""

import codecs
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from models.config.base import DataPath, Expr, Names, Section, Zone, short_for
from models.shapes import Scalar, Type


def _time_format(layout: str) -> str:
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(layout), layout)
        usable = "%" in layout
    except (ValueError, re.error):
        usable = False
    if not usable:
        raise ValueError(f"{layout!r} is not a time format; write it like '%d/%m/%Y %H:%M:%S'")
    return layout


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    return text


def _encoding(name: str) -> str:
    try:
        b"    ".decode(name, "replace")
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not an encoding; write it like cp1250") from None
    return codecs.lookup(name).name


def _delimiter(text: str) -> str:
    mark = "\t" if text in ("tab", "\\t") else text
    if len(mark) != 1 or mark in '"\r\n':
        raise ValueError(f"{text!r} cannot separate cells; give one character, or the word tab")
    return mark


Encoding = Annotated[str, AfterValidator(_encoding)]


_REDUCED_TYPES: dict[str | None, tuple[str, ...]] = {
    "sum": ("int", "float"),
    "count": ("int", "float"),
    "mean": ("float",),
}


class StampStyle(Section):
    """How a time is written in a message."""

    format: Annotated[str, AfterValidator(_time_format)] | None = None
    """A time's layout, such as `%d/%m/%Y %H:%M`. ISO 8601, RFC 822 and epoch numbers need none."""
    unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of an epoch number. By default its size decides."""
    zone: Zone | None = None
    """The zone of a time that names none, such as `Europe/London`. By default UTC."""


class TimeSpec(StampStyle):
    """Where a reading's time comes from."""

    field: str | Annotated[list[str], Field(min_length=1)] | None = None
    """The field with the device's stamp, or several to join by a space. It may be undeclared."""
    expr: Expr | None = None
    """Or an expression of declared fields that gives the stamp, as in `start + index * 10`."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.field is None) == (self.expr is None):
            raise ValueError("give either `field` or `expr`")
        return self

    @property
    def names(self) -> list[str]:
        """The fields that the stamp is joined from. None for an expression."""
        return [self.field] if isinstance(self.field, str) else self.field or []

    @property
    def only_field(self) -> str | None:
        """The field that is the whole stamp, if one is."""
        return self.names[0] if len(self.names) == 1 else None


FieldType = Literal[Scalar, "list"]


class FieldSpec(StampStyle):
    """One field of a feed: its type, and where a record has it."""

    type: FieldType
    """What the value is converted to. A `list` is of numbers, as a model may take them."""
    from_: str | None = Field(None, alias="from")
    """The sender's name for it, or a path such as `state.door` or `probes[0].temp`."""
    reduce: Literal["min", "max", "sum", "mean", "count", "first", "last"] | None = None
    """Makes one value of the list that a path such as `gateways[*].rssi` gives."""
    default: Any = None
    """Used when the value is absent or null."""
    missing: list[str | float] = Field(default_factory=list)
    """What the sender writes for "unknown", such as `NA` or `-127`. These count as null."""
    pattern: Annotated[str, AfterValidator(_pattern)] | None = None
    """A regular expression that finds the value within text: its first group, if it has one."""
    scale: float = 1
    """A `float` is multiplied by this."""
    offset: float = 0
    """Then this is added."""

    @model_validator(mode="after")
    def _options_suit_the_type(self) -> Self:
        if self.type != "time" and (self.format or self.unit or self.zone):
            raise ValueError("`format`, `unit` and `zone` are for times; use `type: time`")
        if self.type != "float" and (self.scale, self.offset) != (1, 0):
            raise ValueError("`scale` and `offset` give fractions; use `type: float`")
        if "[?(" in (self.from_ or ""):
            raise ValueError("a path has no filters; walk the list with `records`, and use `where`")
        if self.type == "list" and (self.reduce or self.pattern or self.missing):
            raise ValueError("a `list` is kept whole; remove `reduce`, `pattern` and `missing`")
        if "[*]" in (self.from_ or "") and not self.reduce and self.type != "list":
            raise ValueError("`[*]` gives a list; add `reduce`, such as max, to make it one value")
        if self.reduce and not re.search(r"[^$.]\[\*\]", self.from_ or ""):
            raise ValueError("`reduce` needs a list; name one in `from`, as in gateways[*].rssi")
        if (types := _REDUCED_TYPES.get(self.reduce)) and self.type not in types:
            raise ValueError(f"`reduce: {self.reduce}` needs `type: {'` or `type: '.join(types)}`")
        if self.reduce == "count" and self.pattern:
            raise ValueError("`reduce: count` counts every item; remove `pattern`")
        return self

    @property
    def shape_type(self) -> Type:
        return "any" if self.type == "list" else self.type


# `temp: float` is short for `temp: {type: float}`, and `time: ts` for `time: {field: ts}`.
FieldSpecs = dict[
    str,
    Annotated[
        FieldSpec, BeforeValidator(short_for("type"), json_schema_input_type=FieldType | FieldSpec)
    ],
]
Time = Annotated[
    TimeSpec,
    BeforeValidator(
        lambda value: {"field": value} if isinstance(value, str | list) else value,
        json_schema_input_type=str | list[str] | TimeSpec,
    ),
]


class JsonOptions(Section):
    """The options of the `json` format."""

    records: str | None = None
    """The path of the readings, such as `data.rows`. A {name} in it walks an object's members."""
    zip: Names | None = Field(None, min_length=1)
    """Parallel lists. Each position in them is a reading."""


class CsvOptions(Section):
    """The options of the `csv` format."""

    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """What separates the cells. By default a comma, semicolon, tab or `|`, whichever fits."""
    header: bool = True
    """Whether a row names the columns."""
    header_rows: int | None = Field(None, ge=1, le=100)
    """How many rows the header has, from the names down. By default, their look decides."""
    header_fields: dict[str, Annotated[str, AfterValidator(_pattern)]] = Field(default_factory=dict)
    """Fields that every row takes from the titles and the header, each by a regular expression."""
    columns: list[str] | None = None
    """The names of the columns, in order. With `header: false`, by default those of `fields`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. By default the file's own numbers decide."""
    short_rows: bool = False
    """Whether a row may lack its last cells, which are then absent."""
    encoding: Encoding | None = None
    """Needed only if it is not UTF-8, UTF-16 or Windows-1252."""


class XlsxOptions(Section):
    """The options of the `xlsx` format."""

    sheet: Names | None = Field(None, min_length=1)
    """The sheet to read, or several. By default, each that has the most of the wanted columns."""
    header: bool = True
    """Whether a row names the columns."""
    header_rows: int | None = Field(None, ge=1, le=100)
    """How many rows the header has, from the names down. By default, their look decides."""
    header_fields: dict[str, Annotated[str, AfterValidator(_pattern)]] = Field(default_factory=dict)
    """Fields that every row takes from the titles and the header, each by a regular expression."""
    columns: list[str] | None = None
    """The names of the columns, in order. With `header: false`, by default those of `fields`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers that are stored as text. By default the sheet's own decide."""


_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"'\0\n]+)["']""")


class ProtobufOptions(JsonOptions):
    """The options of the `protobuf` format."""

    schema_: DataPath = Field(alias="schema")
    """A .proto file, or a descriptor set."""
    message: str | None = None
    """The type that is sent. By default, the only one in that file that no other holds."""
    imports: list[DataPath] = Field(default_factory=list)
    """The folders that a .proto file imports from, besides its own."""

    def files(self) -> list[Path]:
        """The schema, and each file that it may import."""
        files, folders = [self.schema_], (*self.imports, self.schema_.parent)
        for file in files if self.schema_.suffix.lower() == ".proto" else ():
            with suppress(OSError):
                names = _IMPORT.findall(file.read_text(errors="replace"))
                found = (folder / name for name in names for folder in folders)
                files += {it.resolve(): None for it in found if it.resolve() not in files}
        return files


class XmlOptions(Section):
    """The options of the `xml` format."""

    records: str | None = None
    """The name of the element that is one reading. By default, the one that holds the fields."""


class AvroOptions(Section):
    """The options of the `avro` format."""

    schema_: DataPath | None = Field(None, alias="schema")
    """The writer's schema, for framed messages. A container file brings its own."""
    schemas: dict[str, DataPath] = Field(default_factory=dict)
    """Writers' schemas by the id in the header: `7`, or `3.1` for Hortonworks' id and version."""
    framed: bool = True
    """Whether messages start with a Confluent or Hortonworks header."""

    def files(self) -> list[Path]:
        return [*filter(None, [self.schema_]), *self.schemas.values()]


class TextOptions(Section):
    """The options of the `text` format."""

    encoding: Encoding | None = None
    """Needed only if it is not UTF-8, UTF-16 or Windows-1252."""


class RawOptions(Section):
    """The options of the `raw` format."""

    unpack: bool = False
    """Open zip and gzip files, and give a reading for each file within."""


class HappyBubblesOptions(Section):
    """The options of the format of Happy Bubbles beacon detectors."""

    bystanders: bool = False
    """Also report devices that are not beacons, such as people's phones."""
    status: bool = False
    """Give the gateways' own status messages, in place of sightings."""


class FormatOptions(Section):
    """A format's name, with its options."""

    json_: JsonOptions | None = Field(None, alias="json")
    """An object, an array of them, or one after another."""
    csv: CsvOptions | None = None
    """Rows of cells."""
    xlsx: XlsxOptions | None = None
    """Rows of a workbook's sheets."""
    cbor: JsonOptions | None = None
    """A map, an array of them, or one after another."""
    msgpack: JsonOptions | None = None
    """A map, an array of them, or one after another."""
    protobuf: ProtobufOptions | None = None
    """A message of Protocol Buffers."""
    xml: XmlOptions | None = None
    """Elements and attributes."""
    avro: AvroOptions | None = None
    """Container files, and Confluent or Hortonworks messages."""
    text: TextOptions | None = None
    """A reading for each line."""
    raw: RawOptions | None = None
    """A file or an image, whole."""
    happy_bubbles: HappyBubblesOptions | None = None
    """Sightings of Bluetooth beacons."""

    @model_validator(mode="after")
    def _only_one(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("name one format, with its options under it: {csv: {header: false}}")
        return self

    @property
    def chosen(self) -> tuple[str, Section | None]:
        (attribute,) = self.model_fields_set
        return attribute.rstrip("_"), getattr(self, attribute)


class Decoding(Section):
    """The settings that turn a message into typed records."""

    format: str | FormatOptions | None = None
    """A format's name, or the name with options: `{csv: {header: false}}`. By default `json`."""
    fields: FieldSpecs = Field(default_factory=dict)
    """The fields to keep, each with its type. They add to a built-in format's own."""
    time: Time | None = None
    """The field with the device's stamp. By default the format's, or else the time of receipt."""

    @property
    def format_name(self) -> str:
        if isinstance(self.format, FormatOptions):
            return self.format.chosen[0]
        return self.format or "json"

    @property
    def format_options(self) -> Any:
        return self.format.chosen[1] if isinstance(self.format, FormatOptions) else None
