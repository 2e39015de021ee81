"""The value types that the config's sections share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SecretStr,
    ValidationInfo,
    WithJsonSchema,
)

from models.config.mysql_url import MYSQL_PREFIXES, parse_mysql_url
from models.times import check_zone, format_duration, parse_duration

MQTT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
SQLITE_PREFIX = "sqlite:///"


class Section(BaseModel):
    """A mapping in the config. Each field's docstring is its entry in the reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
        defer_build=True,
    )


class Address(NamedTuple):
    """A server's host and port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", self.host))


def _address(value: Any) -> Address:
    host, _, port = str(value).rpartition(":")
    if not port.isdecimal() or int(port) > 65_535:
        raise ValueError(f"{value!r} is not an address; write it like 127.0.0.1:5005")
    return Address(host.strip("[]") or "127.0.0.1", int(port))


def _quantity(kind: str, units: dict[str, float], example: str) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]+)", str(value).lower())
        if not match or match[2] not in units:
            raise ValueError(f"{value!r} is not a {kind}; write it like {example}")
        return float(match[1]) * units[match[2]]

    return parse


_bytes = _quantity(
    "size",
    {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 2**10, "mib": 2**20, "gib": 2**30},
    "500kB, 64MB or 1GB",
)
_metres = _quantity("distance", {"m": 1, "km": 1000, "mi": 1609.344}, "500m, 80km or 50mi")


def parse_size(value: Any) -> int:
    return round(_bytes(value))


def _above_zero(ms: int) -> int:
    if not ms:
        raise ValueError("this cannot be zero; give a duration such as 30s")
    return ms


def from_config_folder(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


def _from_data_folder(path: Path, info: ValidationInfo) -> Path:
    folder: Path | None = (info.context or {}).get("data_folder")
    return folder / path.expanduser() if folder else from_config_folder(path, info)


def travels_in_the_clear(url: SecretStr) -> bool:
    """Whether it is plain http to another machine."""
    parts = urlsplit(url.get_secret_value())
    return parts.scheme == "http" and not Address(parts.hostname or "", 0).is_loopback


def _sql_url(url: SecretStr, info: ValidationInfo) -> SecretStr:
    text = url.get_secret_value()
    if file := re.fullmatch(r"sqlite:(?://)?/?(.+)", text):
        return SecretStr(f"{SQLITE_PREFIX}{from_config_folder(Path(file[1]), info)}")
    if text.startswith(MYSQL_PREFIXES):
        if "${" not in text:
            parse_mysql_url(text)
    elif not text.startswith(("postgresql://", "postgres://", "${")):
        raise ValueError(
            "this is no database's url; write postgresql://HOST/DB, mysql://USER@HOST/DB "
            "or sqlite:///FILE"
        )
    return url


def _url(example: str, *schemes: str) -> AfterValidator:
    def check(url: SecretStr) -> SecretStr:
        try:
            parts = urlsplit(url.get_secret_value())
            usable = parts.scheme in schemes and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ValueError(
                f"this is not a URL that we can use; write it like {example}, "
                "with any / ? or # in a password percent-encoded"
            )
        return url

    return AfterValidator(check)


def _name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", name, re.ASCII):
        raise ValueError(f"{name!r} cannot be a name; use letters, digits, '_' and '-'")
    return name


def _topic_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,200}", name, re.ASCII):
        raise ValueError(f"Kafka refuses the name {name!r}; use letters, digits, '.', '_' and '-'")
    return name


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_expression(value: Any) -> Any:
    """YAML reads `when: true` and `x: 0` as values before we see them."""
    return repr(value) if isinstance(value, bool | int | float) else value


def as_text(value: Any) -> Any:
    """YAML reads `5`, `true` and `[]` as values before we see them."""
    return str(value).lower() if isinstance(value, int | float) or value in ([], {}) else value


def short_for(key: str) -> Callable[[Any], Any]:
    """Lets plain text stand for a mapping with just this key."""
    return lambda value: {key: value} if isinstance(value, str) else value


def _text(title: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "title": title})


# Durations are held in milliseconds, sizes in bytes and distances in metres.
Duration = Annotated[
    int,
    PlainValidator(lambda value: parse_duration(str(value))),
    PlainSerializer(format_duration),
    _text("duration"),
]
Period = Annotated[Duration, AfterValidator(_above_zero)]
Size = Annotated[
    int,
    PlainValidator(parse_size),
    PlainSerializer(lambda size: f"{size}B"),
    _text("size"),
]
Distance = Annotated[
    float, PlainValidator(_metres), PlainSerializer(lambda m: f"{m}m"), _text("distance")
]
Listen = Annotated[
    Address, PlainValidator(_address), PlainSerializer(lambda a: str(a)), _text("host:port")
]
LocalPath = Annotated[Path, AfterValidator(from_config_folder)]
# A file that an edge fetches with its config. A LocalPath is always a place on the device.
DataPath = Annotated[Path, AfterValidator(_from_data_folder)]
SqlUrl = Annotated[SecretStr, AfterValidator(_sql_url)]
MqttUrl = Annotated[
    SecretStr, _url("mqtt://host:1883, mqtts://host or wss://host/mqtt", *MQTT_PORTS)
]
WebUrl = Annotated[SecretStr, _url("https://host/path", "http", "https")]
Secret = Annotated[SecretStr, BeforeValidator(as_text), Field(min_length=1)]
Text = Annotated[str, BeforeValidator(as_text)]
Zone = Annotated[str, AfterValidator(check_zone)]
Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]
TopicName = Annotated[str, AfterValidator(_topic_name)]
Expr = Annotated[
    str,
    BeforeValidator(_as_expression),
    WithJsonSchema({"type": ["string", "number", "boolean"], "title": "expression"}),
]
Exprs = Annotated[
    list[Expr],
    BeforeValidator(_as_list, json_schema_input_type=str | list[str]),
    Field(min_length=1),
]


class Renameable(Section):
    """A source, feed, rule or sink."""

    was: Name | Literal[False] | None = None
    """Its former name, from which it carries everything over; `false` says that it is new."""


class Tls(Section):
    """The certificates that a TLS connection trusts and presents."""

    ca: LocalPath | None = None
    """Certificates to trust, in place of the system's."""
    cert: LocalPath | None = None
    """Our own certificate."""
    key: LocalPath | None = None
    """Its private key, unless `cert` holds it."""


# `tls: true` is TLS with the system's certificates.
OptionalTls = Annotated[
    Tls | None,
    BeforeValidator(
        lambda value: ({} if value else None) if isinstance(value, bool) else value,
        json_schema_input_type=Tls | bool | None,
    ),
]
