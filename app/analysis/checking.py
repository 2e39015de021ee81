"""Finds as many of a config's faults as one run can."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from agents.sinks.addresses import AddressBook, unusable_addresses
from agents.sinks.check import check_sinks
from app.analysis.salvage import PartialConfig
from app.analysis.shared_subscriptions import shared_subscription_warnings
from app.compiling import compile_config
from app.dashboard.api.server import check_web
from app.edge.alarms.check import check_local
from app.edge.alarms.setup import local_alarms
from app.plugin_loading.loader import check_plugins, load_plugins
from clients.lookups import load_lookup
from edge.sources import own_sources
from feeds.avro.schemas import check_schemas
from models.config import Config
from models.config.document import Document
from models.config.loader import Role, load_document
from models.config.sinks import NotifySink
from models.config.sources import RelaySource
from models.extensions import Extensions
from models.faults import ConfigError, Fault, UserError

_MAX_ROUNDS = 30


def faults_in(file: Path, role: Role) -> list[Fault]:
    """Faults and warnings, in the file's order. Only a clean run can tell what to warn of."""
    try:
        salvage = PartialConfig(Document.read(file))
    except ConfigError as error:
        return error.faults
    checker, found = _Checker(role), list[Fault]()
    for _ in range(_MAX_ROUNDS):
        try:
            with salvage.document.locating():
                warnings = checker.check(salvage.document)
        except ConfigError as error:
            found += [fault for fault in error.faults if not salvage.is_our_doing(fault)]
            if salvage.cut(error.faults):
                continue
        else:
            found = found or warnings
        break
    return sorted(dict.fromkeys(found), key=lambda fault: (fault.file != str(file), fault.line))


def _address_faults(config: Config) -> Iterator[Fault]:
    """Of the addresses that are in files."""
    for name, sink in config.sinks.items():
        if not (isinstance(sink, NotifySink) and (to := sink.to)):
            continue
        lookup, path = config.lookups[to.lookup].of_addresses(to.column), ("sinks", name, "to")
        try:
            table = asyncio.run(load_lookup(to.lookup, lookup)) if lookup.local_file else None
            if table and (rows := AddressBook(sink).fill(table)):
                yield Fault(path, *unusable_addresses(to.lookup, to.column, rows), warning=True)
        except UserError as error:
            yield Fault(path, str(error))


def _own_relay(config: Config) -> Iterator[Fault]:
    """By any address but loopback, only the running relay can tell that it is its own."""
    if not (uplink := config.edge.uplink) or not uplink.address.is_loopback:
        return
    for name, source in own_sources(config).items():
        if isinstance(source, RelaySource) and source.listen.port == uplink.address.port:
            problem = f"the edge {config.edge.name!r} would relay to itself, by the source {name!r}"
            remedy = "give it no uplink or another one, or name the relay in that source's `edges`"
            yield Fault(("edge", "uplink", "url"), problem, remedy)


class _Checker:
    """Loads and compiles a config in stages, as often as asked, running its plugins once."""

    def __init__(self, role: Role) -> None:
        self._role = role
        self._extensions: Extensions | None = None  # Plugins are run only once.

    def check(self, document: Document) -> list[Fault]:
        """Returns the warnings, or raises the faults of the first stage that has any."""
        loaded = load_document(document, self._role)
        config = loaded.config
        extensions = self._extensions = self._extensions or load_plugins(loaded)
        feeds, rules, _ = compile_config(config, extensions)
        found = [*feeds.warnings, *rules.warnings, *self._unreadable_files(config)]
        found += shared_subscription_warnings(feeds)
        found += _own_relay(config) if "edge" in self._role.value else ()
        if "sinks" in self._role.value:
            shapes, for_worker = feeds.shapes | rules.shapes, self._role is Role.WORKER
            found += check_sinks(config, shapes, extensions, for_worker=for_worker)
            found += check_local(config, feeds)
            if all(fault.warning for fault in found):
                found += _address_faults(config)
            found += [*check_web(config), *check_plugins(config, extensions)]
            try:
                check_schemas(config, feeds.shapes)
            except ConfigError as error:
                found += error.faults
        elif self._role is Role.EDGE:
            local_alarms(loaded)
        if faults := [fault for fault in found if not fault.warning]:
            raise ConfigError(*faults)
        return [document.locate(warning) for warning in found]

    def _unreadable_files(self, config: Config) -> Iterator[Fault]:
        for name, lookup in config.lookups.items() if "lookups" in self._role.value else ():
            if lookup.local_file:
                try:
                    asyncio.run(load_lookup(name, lookup))
                except UserError as error:
                    yield Fault(("lookups", name, "file" if lookup.file else "geojson"), str(error))
        secured = {("kafka",): config.kafka.tls} | {
            ("sources", name): getattr(source, "tls", None)
            for name, source in config.sources.items()
            if self._role is Role.ALL or (self._role is Role.EDGE and name in own_sources(config))
        }
        if config.edge.uplink and "edge" in self._role.value:
            secured["edge", "uplink"] = config.edge.uplink.tls
        for path, tls in secured.items():
            for key, certificate in tls or ():
                if isinstance(certificate, Path) and not certificate.is_file():
                    yield Fault(
                        (*path, "tls", key), f"there is no file {certificate}", "check the path"
                    )
