"""Checks an edge's edited config in another process, where a crash does no harm."""

import asyncio
from pathlib import Path

from msgspec import Struct, msgpack

from app.edge.assembly import assemble, load_edge_config
from clients.edits import check_in_process
from clients.tls import tls_context
from edge.rollout.needs import own_lookups
from edge.sources import own_sources
from models.config import Config
from models.config.document import Document
from models.config.sources import Listener
from models.faults import UserError


class _Request(Struct):
    content: bytes
    file: str
    data_folder: str | None


async def check_edit(document: Document) -> str | None:
    """What is wrong with it, if anything."""
    folder = document.data_folder
    request = _Request(document.content, str(document.file), str(folder) if folder else None)
    return await check_in_process("edge", "--check-edit", given=msgpack.encode(request))


def answer(given: bytes) -> None:
    """The other process's part: all that comes before the work. Raises what is wrong."""
    request = msgpack.decode(given, type=_Request)
    document = Document.parse(request.content, Path(request.file))
    if request.data_folder:
        document = document.with_data_in(Path(request.data_folder))
    loaded = load_edge_config(document)
    assemble(loaded)
    for source in own_sources(loaded.config).values():
        if tls := getattr(source, "tls", None):
            tls_context(tls, server=isinstance(source, Listener))
    if document.data_folder and own_lookups(loaded.config):
        asyncio.run(_check_fetched_lookups(loaded.config, document.data_folder))


async def _check_fetched_lookups(config: Config, staged: Path) -> None:
    """The rows in force outlast a bad file only in memory, and the copy must outlast a reboot."""
    from clients.lookups import check_not_emptied, load_lookup

    for name in own_lookups(config):
        lookup = config.lookups[name]
        if not (file := lookup.local_file) or not file.is_relative_to(staged):
            continue
        table = await load_lookup(name, lookup)
        running = staged.with_name("running") / file.relative_to(staged)
        setting = "file" if lookup.file else "geojson"
        try:
            in_force = await load_lookup(name, lookup.model_copy(update={setting: running}))
        except UserError:
            continue
        check_not_emptied(name, lookup, table, in_force)
