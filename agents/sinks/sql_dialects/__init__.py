"""What a `sql` sink does differently in each kind of database."""

from agents.sinks.sql_dialects.base import SinkDialect
from agents.sinks.sql_dialects.mysql import MysqlDialect
from agents.sinks.sql_dialects.postgres import PostgresDialect
from agents.sinks.sql_dialects.sqlite import SqliteDialect
from clients.sql import Database, Dialect

__all__ = ["SinkDialect", "sink_dialect"]

_DIALECTS: dict[Dialect, type[SinkDialect]] = {
    "sqlite": SqliteDialect,
    "postgres": PostgresDialect,
    "mysql": MysqlDialect,
}


def sink_dialect(database: Database, table: str) -> SinkDialect:
    return _DIALECTS[database.dialect](database, table)
