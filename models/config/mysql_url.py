"""The URL of a MySQL or MariaDB database. Its options have the names that MySQL gives them."""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

MYSQL_PREFIXES = ("mysql://", "mariadb://")
MYSQL_PORT = 3306

_OPTIONS = ("ssl-mode", "ssl-ca", "ssl-cert", "ssl-key")
_SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_UNREADABLE = (
    "cannot read the database's url; write it like mysql://user:password@host/db, "
    "with any @ / ? # or % in the password percent-encoded"
)


@dataclass(frozen=True, slots=True)
class MysqlUrl:
    """Where a MySQL database is, and how to log in to it."""

    host: str
    port: int
    user: str
    password: str = field(repr=False)
    database: str
    ssl_mode: str
    ssl_ca: str | None
    ssl_cert: str | None
    ssl_key: str | None


def parse_mysql_url(text: str) -> MysqlUrl:
    """Raises ValueError, which quotes nothing of the URL."""
    try:
        parts = urlsplit(text)
        port, database = parts.port or MYSQL_PORT, unquote(parts.path.strip("/"))
    except ValueError:
        raise ValueError(_UNREADABLE) from None
    if not (parts.hostname and parts.username and database) or "@" in parts.path or parts.fragment:
        raise ValueError(_UNREADABLE)
    given = parse_qsl(parts.query, keep_blank_values=True)
    options = {name.lower().replace("_", "-"): value for name, value in given}
    if not options.keys() <= set(_OPTIONS):
        raise ValueError(f"a mysql url takes only the options {', '.join(_OPTIONS)}")
    mode, ca, cert, key = map(options.get, _OPTIONS)
    mode = (mode or ("verify_identity" if ca or cert else "preferred")).lower().replace("-", "_")
    if mode not in _SSL_MODES:
        raise ValueError(f"ssl-mode is one of {', '.join(_SSL_MODES)}")
    if (ca and not mode.startswith("verify")) or (cert and mode in _SSL_MODES[:2]):
        raise ValueError(f"with ssl-mode={mode}, a certificate would do nothing; remove one")
    if key and not cert:
        raise ValueError("ssl-key would do nothing; add its ssl-cert")
    user, password = unquote(parts.username), unquote(parts.password or "")
    return MysqlUrl(parts.hostname, port, user, password, database, mode, ca, cert, key)
