"""The `lookups` section, and the steps of a feed's `enrich`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, SecretStr, model_validator

from models.config.base import (
    DataPath,
    Distance,
    Exprs,
    Names,
    OptionalTls,
    Period,
    Section,
    SqlUrl,
    Text,
)
from models.config.formats import FieldSpec, FieldSpecs, FormatOptions
from models.onnx_files import weight_files
from models.times import HOUR_MS

PICTURE_KEYS = ("size", "layout", "colors", "pixels", "mean", "std", "fit")
# Each kind of step: the keys that it needs, and the others that it takes.
_STEP_KEYS = {
    "lookup": (["by"], []),
    "latest": (["by"], ["max_age", "select"]),
    "nearest": (["at"], ["max_age", "max_distance", "position", "select"]),
    "geofence": (["at"], []),
    "http": (["fields"], ["cache", "rate", "timeout", "headers", "tls"]),
    "model": (["input"], ["labels", "output", "gives", *PICTURE_KEYS]),
}
_Side = Annotated[int, Field(ge=1, le=4096)]
_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Spread = Annotated[_Finite, Field(gt=0)]
_one_or_more = BeforeValidator(
    lambda value: value if isinstance(value, list) else [value],
    json_schema_input_type=float | list[float],
)


class SqlQuery(Section):
    """The database and query that a lookup's rows come from."""

    url: SqlUrl
    """The database: postgresql://HOST/DB, mysql://USER@HOST/DB or sqlite:///FILE."""
    query: str | None = None
    """A SELECT that gives the rows."""
    table: str | None = None
    """Or a table or view, read whole."""

    @model_validator(mode="before")
    @classmethod
    def _one_way(cls, given: Any) -> Any:
        if not isinstance(given, dict) or ("query" in given) == ("table" in given):
            raise ValueError("write it like {url: DATABASE, query: SELECT ...}, or with a `table`")
        return given


class Lookup(Section):
    """A reference table, which `enrich` steps take fields from."""

    file: DataPath | None = None
    """A CSV, JSON or .xlsx file."""
    url: SecretStr | None = None
    """Or the web address of one."""
    sql: SqlQuery | None = None
    """Or rows from a database."""
    geojson: DataPath | None = None
    """Or a GeoJSON file of zones, for `geofence`. From a `url`, write `format: geojson`."""
    format: str | FormatOptions | None = None
    """As a feed's. By default `xlsx`, `json` or `csv`, as its content shows."""
    key: Names | None = Field(None, min_length=1)
    """The column that names a row, or several. For zones, the property; by default `name`."""
    fields: FieldSpecs = Field(default_factory=dict)
    """The columns or properties to keep, each with its type."""
    default: dict[str, Any] | None = None
    """The values for a reading that finds no row, which is still flagged."""
    may_be_empty: bool | None = None
    """Whether losing all its rows is a change, and no failure. By default, only for `sql`."""
    every: Period | None = None
    """How often to look for a change. By default 1s for a file, else 1m."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """Sent with each request to `url`."""
    tls: OptionalTls = None
    """Certificates for an https `url`."""
    _hidden: dict[str, FieldSpec] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if sum(map(bool, (self.file, self.url, self.sql, self.geojson))) != 1:
            raise ValueError("give exactly one of `file`, `url`, `sql` and `geojson`")
        if self.url and not self.url.get_secret_value().startswith(("http://", "https://", "${")):
            raise ValueError("`url` needs http:// or https://; for a database, use `sql`")
        if not self.key and not self.has_zones:
            raise ValueError("'key' is missing; name the column that tells the rows apart")
        return self

    def hide(self, column: str) -> None:
        """Take a column of addresses out of `fields`, so that no reading or snapshot has it."""
        if column in self.fields and column not in (self.key or ()):
            self._hidden[column] = self.fields.pop(column)

    def is_hidden(self, column: str) -> bool:
        return column in self._hidden

    def of_addresses(self, column: str) -> "Lookup":
        """The same rows, with only their keys and this column."""
        keys = {name: spec for name, spec in self.fields.items() if name in (self.key or ())}
        fields = keys | {column: self._hidden.get(column, FieldSpec(type="str"))}
        return self.model_copy(update={"fields": fields, "default": None})

    @property
    def has_zones(self) -> bool:
        return self.geojson is not None or self.format == "geojson"

    @property
    def accepts_no_rows(self) -> bool:
        return self.sql is not None if self.may_be_empty is None else self.may_be_empty

    @property
    def local_file(self) -> DataPath | None:
        return self.file or self.geojson


class Enrichment(Section):
    """One step of a feed's `enrich`, which adds fields to each reading."""

    lookup: str | None = None
    """Take a row of this lookup."""
    latest: str | None = None
    """Or the newest reading of this feed, or row of this window rule, that is not after ours."""
    nearest: str | None = None
    """Or that of this feed's nearest station."""
    geofence: str | None = None
    """Or the smallest of this lookup's zones that holds the position."""
    http: SecretStr | None = None
    """Or the JSON answer from this URL, which may hold {expressions}."""
    model: DataPath | None = None
    """Or the answer of this ONNX model: `label` and `score`, or `value`."""
    by: Exprs | None = None
    """For `lookup` and `latest`: the key to find. A list, for a lookup with several columns."""
    at: Exprs | None = None
    """For `nearest` and `geofence`: our position, as [latitude, longitude]."""
    max_age: Period | None = None
    """For `latest` and `nearest`: how much older than ours a reading may be. By default, any."""
    max_distance: Distance | None = None
    """For `nearest`: how far away a station may be. By default, any distance."""
    position: Names | None = None
    """For `nearest`: the station's two position fields, unless they have the usual names."""
    select: Names | None = None
    """For `latest` and `nearest`: the other feed's fields to keep. By default, all."""
    fields: FieldSpecs = Field(default_factory=dict)
    """For `http`: the answer's fields to keep, each with its type."""
    cache: Period = HOUR_MS
    """For `http`: how long an answer is used before we ask again."""
    rate: float = Field(10, gt=0)
    """For `http`: the most requests a second from each worker."""
    timeout: Period = 5_000
    """For `http`: how long to wait for an answer."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """For `http`: sent with each request."""
    tls: OptionalTls = None
    """For `http`: certificates for an https URL."""
    input: Exprs | dict[str, Exprs] | None = None
    """For `model`: a picture's field, a list of numbers, or these by the model's input names."""
    labels: DataPath | list[Text] | None = None
    """For `model`: the names of its classes, in order, or a file of them."""
    output: str | None = None
    """For `model`: the output to read, where it has several."""
    gives: Literal["probabilities", "logits", "value"] | None = None
    """For `model`: what that output holds, where the model does not show it."""
    size: Annotated[list[_Side], _one_or_more, Field(min_length=1, max_length=2)] | None = None
    """For a picture: [width, height], or a square's side, where the model leaves it open."""
    layout: Literal["nchw", "nhwc"] | None = None
    """For a picture: whether the channels come first or last, where the shape does not show it."""
    colors: Literal["rgb", "bgr", "grey"] | None = None
    """For a picture: its channels. By default as the model says, else `rgb` or `grey`."""
    pixels: tuple[_Finite, _Finite] | Literal["imagenet"] | None = None
    """For a picture: the numbers for black and white, such as [0, 1]; or `imagenet`."""
    mean: Annotated[list[_Finite], _one_or_more] | None = None
    """For a picture: subtracted after `pixels`. One number, or one for each channel."""
    std: Annotated[list[_Spread], _one_or_more] | None = None
    """For a picture: what it is then divided by."""
    fit: Literal["stretch", "crop", "pad"] = "stretch"
    """For a picture: how one of other proportions is brought to the model's."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        given = {key for key in self.model_fields_set if getattr(self, key) is not None}
        if len(given & _STEP_KEYS.keys()) != 1:
            raise ValueError(f"give exactly one of {', '.join(_STEP_KEYS)}")
        needed, optional = _STEP_KEYS[self.kind]
        if foreign := sorted(given - {self.kind, *needed, *optional}):
            allowed = ", ".join([*needed, *optional])
            raise ValueError(f"`{foreign[0]}` is not for `{self.kind}`, which takes {allowed}")
        if missing := [key for key in needed if not getattr(self, key)]:
            raise ValueError(f"{missing[0]!r} is missing; `{self.kind}` needs it")
        for key, names in (("at", self.at), ("position", self.position)):
            if names is not None and len(names) != 2:
                raise ValueError(f"`{key}` needs two items; write it like [latitude, longitude]")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in _STEP_KEYS if getattr(self, kind) is not None)

    @property
    def expressions(self) -> list[str]:
        """Those that it searches by, or gives to its model."""
        if isinstance(self.input, dict):
            return [text for texts in self.input.values() for text in texts]
        return self.input or self.at or self.by or []

    def files(self) -> list[Path]:
        """A model's own. Those that hold its weights are known only once the model is there."""
        if not self.model:
            return []
        labels = [self.labels] if isinstance(self.labels, Path) else []
        return [self.model, *labels, *weight_files(self.model)]

    @property
    def reference_feed(self) -> str | None:
        """The name in `latest` or `nearest`. That in `latest` may be a rule's."""
        return self.latest or self.nearest
