"""One connection to PostgreSQL, MySQL, MariaDB or SQLite. Every call blocks, so use a thread."""

from clients.sql.database import Database, dialect_of, driver, is_sqlite, require_driver
from clients.sql.engine import Dialect, SqlError, ValueRefused

__all__ = [
    "Database",
    "Dialect",
    "SqlError",
    "ValueRefused",
    "dialect_of",
    "driver",
    "is_sqlite",
    "require_driver",
]
