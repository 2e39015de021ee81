"""The queries of a `sql` source, in each kind of database."""

from clients.sql import Database, Dialect
from edge.sources.sql_tables.base import SourceTable
from edge.sources.sql_tables.mysql import MysqlTable
from edge.sources.sql_tables.postgres import PostgresTable
from edge.sources.sql_tables.sqlite import SqliteTable
from models.config.sources import SqlSource

__all__ = ["SourceTable", "open_table"]

_TABLES: dict[Dialect, type[SourceTable]] = {
    "sqlite": SqliteTable,
    "postgres": PostgresTable,
    "mysql": MysqlTable,
}


def open_table(database: Database, source: SqlSource) -> SourceTable:
    return _TABLES[database.dialect](database, source)
