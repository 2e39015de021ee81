"""The `feeds` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from models.config.base import (
    Duration,
    Expr,
    Exprs,
    LocalPath,
    Names,
    Period,
    Renameable,
    Section,
    TopicName,
    short_for,
)
from models.config.enrichment import Enrichment, Lookup
from models.config.formats import Decoding

__all__ = ["Enrichment", "Feed", "Framing", "Lookup", "Unique"]


class Unique(Section):
    """How a feed recognises repeated readings, which it drops."""

    fields: Exprs | None = None
    """The fields, or expressions, that are equal in a repeat."""
    consecutive: bool = False
    """Drop only a repeat of the key's previous reading. `fields` are then all but the stamp."""
    within: Period | None = None
    """It is a repeat only if its time is this close to the first one's. By default, at any time."""
    remember: int = Field(100_000, ge=1000, le=10_000_000)
    """How many other readings may come between the two."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (self.fields or self.consecutive):
            raise ValueError("'fields' is missing; name those that are equal in a repeat")
        if self.consecutive and self.remember != Unique.model_fields["remember"].default:
            raise ValueError("`consecutive` compares with just one reading; remove `remember`")
        return self


class Framing(Section):
    """The header that names the schema of each Avro record in a feed's topic."""

    type: Literal["confluent", "hortonworks"] = "confluent"
    """Whose header names the schema."""
    protocol: Literal[1, 2, 3] = 1
    """Of Hortonworks: 1 (NiFi's) carries an id and a version; 2 and 3 carry a version's id."""
    id: int | None = Field(None, ge=0, lt=2**31)
    """The id that the readers' own registry knows. By default, the one that ours gives."""
    version: int = Field(1, ge=0, lt=2**31)
    """For Hortonworks' protocol 1: the schema's version there."""

    @model_validator(mode="after")
    def _options_suit_the_type(self) -> Self:
        if self.type == "confluent" and (self.protocol, self.version) != (1, 1):
            raise ValueError("`protocol` and `version` are Hortonworks'; add `type: hortonworks`")
        return self


def _short_unique(value: Any) -> Any:
    if value is True:
        raise ValueError("name the fields that are equal in a repeat, as in [id, ts]")
    return {"fields": value} if isinstance(value, str | list) else value


_Unique = Annotated[
    Unique | Literal[False] | None,
    BeforeValidator(
        _short_unique, json_schema_input_type=str | list[str] | Unique | Literal[False] | None
    ),
]
_Framing = Annotated[
    Framing,
    BeforeValidator(
        short_for("type"),
        json_schema_input_type=Literal["confluent", "hortonworks"] | Framing,
    ),
]


class Feed(Decoding, Renameable):
    """A named stream of typed readings, made from sources or from other feeds."""

    from_: Names = Field(alias="from", min_length=1)
    """A source or another feed, or a list of them."""
    match: Names | None = Field(None, min_length=1)
    """The MQTT topics, URL paths or file names to take. Each {name} becomes a field; ! ignores."""
    max_ahead: Duration | Literal[False] = 30_000
    """A stamp further than this after its receipt is a wrong clock's; `false` allows any."""
    max_behind: Duration | Literal[False] | None = None
    """The same, before its receipt. By default 30d on mqtt, tcp and http sources, else `false`."""
    hold: bool | Names = False
    """Give an absent field its key's last value: `true` for all fields, or a list of them."""
    stale_after: Period | Literal[False] | None = None
    """How long a reading stands, for rules and `hold`. By default its shortest `silent_for`."""
    enrich: dict[str, Enrichment] = Field(default_factory=dict)
    """Reference data to add, in order. Each name becomes a nested value, or None."""
    set: dict[str, Expr] = Field(default_factory=dict)
    """Fields to compute or replace, in order."""
    key: Expr | None = None
    """The device. By default the format's or input's key, the MQTT topic, or the feed's name."""
    where: Expr | None = None
    """Keep only the readings for which this is true."""
    unique: _Unique = None
    """Drop repeats of these fields. Some formats bring their own; `false` turns that off."""
    select: Names | None = Field(None, min_length=1)
    """The fields to keep in the end. By default, all."""
    edge_filter: Expr | None = None
    """The edge sends a message on only if this is true of it, or another feed wants it."""
    topic: TopicName | Literal[False] | None = None
    """Where its readings go, as Avro. By default NAME.feed.FEED; `false` for nowhere."""
    schema_: LocalPath | None = Field(None, alias="schema")
    """An Avro schema file for that topic. By default, one is derived from the fields."""
    framing: _Framing = Field(default_factory=Framing)
    """The header before each record of that topic."""
