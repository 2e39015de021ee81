"""Checks an edge's edited config in another process, where a crash does no harm."""

import asyncio
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, msgpack

from app.edge.assembly import assemble, load_edge_config
from clients.edits import check_in_process
from clients.tls import tls_context
from edge.rollout.needs import own_lookups
from edge.rollout.versions import ConfigVersion
from edge.sources import own_sources
from models.config import Config
from models.config.document import Document
from models.config.formats import AvroOptions, ProtobufOptions
from models.config.helpers import code_files
from models.config.loader import LoadedConfig, Role
from models.config.sources import Listener
from models.extensions import Extensions
from models.extras import INSTALL
from models.faults import ConfigError, Fault, UserError


class _Request(Struct):
    content: bytes
    file: str
    data_folder: str | None
    running: bytes  # What was wrong with this already is not held against the edit.


async def check_edit(document: Document, running: ConfigVersion) -> str | None:
    """What is wrong with it, if anything."""
    folder = str(document.data_folder) if document.data_folder else None
    request = _Request(document.content, str(document.file), folder, running.content)
    return await check_in_process("edge", "--check-edit", given=msgpack.encode(request))


def answer(given: bytes) -> None:
    """The other process's part: all that comes before the work. Raises what is wrong."""
    request = msgpack.decode(given, type=_Request)
    document = Document.parse(request.content, Path(request.file))
    if request.data_folder:
        document = document.with_data_in(Path(request.data_folder))
    loaded = load_edge_config(document)
    assemble(loaded)
    if faults := _faults_for_workers(loaded):
        with suppress(ConfigError):
            running = load_edge_config(Document.parse(request.running, document.file))
            known = {(it.path, it.problem) for it in _faults_for_workers(running)}
            faults = [it for it in faults if (it.path, it.problem) not in known]
        if faults:
            raise ConfigError(*faults)
    for part in (loaded.config.edge.uplink, *own_sources(loaded.config).values()):
        if tls := getattr(part, "tls", None):
            tls_context(tls, server=isinstance(part, Listener))
    if document.data_folder and own_lookups(loaded.config):
        asyncio.run(_check_fetched_lookups(loaded.config, document.data_folder))


def _faults_for_workers(loaded: LoadedConfig) -> list[Fault]:
    """Workers would refuse the edit for these, and an edge should not go on without them.

    There are none if telling would take a plugin, file, variable or extra that only workers have.
    """
    from app.compiling import compile_config

    config = loaded.config
    files = [*code_files(config.plugins), *config.schema_files(AvroOptions, ProtobufOptions)]
    if (
        files
        or config.model_files()
        or any(it.path[0] in Role.OFFLINE.value for it in loaded.unset)
    ):
        return []
    try:
        with suppress(UserError), loaded.document.locating():
            compile_config(config, Extensions())
    except ConfigError as error:
        return [] if INSTALL in str(error) else error.faults
    return []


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
