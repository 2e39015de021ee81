"""What a source reads, named so that two edges that would get the same messages agree."""

import ipaddress
from collections.abc import Iterable
from enum import Enum
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from msgspec import Struct

from models.config.base import MQTT_PORTS, SQLITE_PREFIX
from models.config.sources import EdgeSource, FileSource, MqttSource, PollSource, SqlSource
from models.outputs import stable_id

_SITE_DOMAINS = (".local", ".localdomain", ".lan", ".home", ".home.arpa", ".internal")
_PORTS = MQTT_PORTS | {
    "postgres": 5432,
    "postgresql": 5432,
    "mysql": 3306,
    "mariadb": 3306,
    "sftp": 22,
}


class AddressScope(Enum):
    """How far an address means one and the same thing: on a machine, at a site or everywhere."""

    MACHINE = "machine"
    SITE = "site"  # Such as 192.168.1.10, which every shop may have.
    WORLD = "world"


class SharedPlace(NamedTuple):
    """A broker, table, URL or folder that more than one edge could read."""

    key: str
    reach: AddressScope
    # Whether another edge can go on where the reader stopped. How far a table or a kept file was
    # read is known to the reader's spool alone.
    can_hand_over: bool
    # Its keys under the source's earlier names, by which edges that still use those know it.
    former_keys: tuple[str, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        return self.key, *self.former_keys


class SourceClaim(Struct, frozen=True):
    """An edge's claim to a place."""

    edge: str
    session: str  # The name of its MQTT session, which whoever follows it goes on with.
    run: int  # Drawn at each start.


class Rival(NamedTuple):
    """Another edge that has claimed the same place."""

    reader: SourceClaim
    is_heard: bool  # Otherwise it is gone, or has no uplink.


def place_of(
    config_name: str, name: str, source: EdgeSource, former_names: Iterable[str] = ()
) -> SharedPlace | None:
    """None for a source that cannot be shared, or is said not to be."""
    if (
        not isinstance(source, MqttSource | PollSource | SqlSource | FileSource)
        or not source.shared
    ):
        return None
    which: list[object]
    if isinstance(source, FileSource):
        reach, which = folder_of(source)
        can_hand_over = source.after != "keep"
    else:
        reach, which = address_of(source.url.get_secret_value())
        can_hand_over = not isinstance(source, SqlSource)
    # Another user may be shown other data.
    if isinstance(source, MqttSource):
        which += [sorted(source.topics), source.username]
        if source.shared_filters == source.topics:
            if not source.client_id:
                return None  # The broker gives each edge's session its own share.
            which += [source.client_id]
    elif isinstance(source, SqlSource):
        which += [source.table]
    elif isinstance(source, PollSource):
        which += [sorted((name, it.get_secret_value()) for name, it in source.headers.items())]
    key, *former = (stable_id(config_name, it, source.type, which) for it in (name, *former_names))
    return SharedPlace(key, reach, can_hand_over, tuple(former))


def folder_of(source: FileSource) -> tuple[AddressScope, list[object]]:
    if isinstance(path := source.path, Path):
        return AddressScope.MACHINE, [str(path.absolute())]
    if path.scheme == "sftp":
        reach, server = address_of(f"sftp://{path.server}")
    elif source.s3 and source.s3.endpoint:
        reach, server = address_of(source.s3.endpoint)
    else:
        reach, server = AddressScope.WORLD, []
    return reach, [*server, path.server if path.scheme == "s3" else None, path.path]


def address_of(url: str) -> tuple[AddressScope, list[object]]:
    if url.startswith(SQLITE_PREFIX):
        return AddressScope.MACHINE, [str(Path(url.removeprefix(SQLITE_PREFIX)).absolute())]
    parts = urlsplit(url)
    # As text, for PostgreSQL takes a list of hosts, or the folder of a socket.
    server = parts.netloc.rpartition("@")[2].lower()
    host = parts.hostname or parse_qs(parts.query).get("host", [""])[0]
    reach = _reach(host)
    if "," not in server:
        named = "" if reach is AddressScope.MACHINE else host
        server = f"{named}:{parts.port or _PORTS.get(parts.scheme)}"
    return reach, [server, parts.username, parts.path.rstrip("/"), parts.query]


def _reach(host: str) -> AddressScope:
    if not host or host.startswith(("/", "%2f", "%2F")) or f".{host}".endswith(".localhost"):
        return AddressScope.MACHINE
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return (
            AddressScope.SITE
            if "." not in host or host.endswith(_SITE_DOMAINS)
            else AddressScope.WORLD
        )
    if address.is_loopback or address.is_unspecified:
        return AddressScope.MACHINE
    return AddressScope.WORLD if address.is_global else AddressScope.SITE
