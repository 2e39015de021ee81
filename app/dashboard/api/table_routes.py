"""The endpoints for the plugins' tables."""

from app.dashboard.api.endpoints import api
from app.dashboard.views.fleet import Fleet
from app.dashboard.views.paging import ListQuery, Page, whole
from app.dashboard.views.tables import TableRow, TableSummary


@api.add("GET", "tables")
async def tables(fleet: Fleet) -> Page[TableSummary]:
    """The tables that the plugins define."""
    return whole(await fleet.tables.summaries())


@api.add("GET", "tables/{table}")
async def table_rows(fleet: Fleet, table: str, query: ListQuery) -> Page[TableRow]:
    """A table's committed rows, from every partition, in order of key."""
    return await fleet.tables.page(table, query)


@api.add("GET", "tables/{table}/{key}")
async def table_key(fleet: Fleet, table: str, key: str, query: ListQuery) -> Page[TableRow]:
    """One key's rows: one for each open window, and for each partition that has written it."""
    return await fleet.tables.page(table, query, key)
