"""Cuts the faulty parts out of a config, so that the rest of it can be checked in the same run."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from models.config.document import Document
from models.faults import Fault, KeyPath

_STAND_IN = "stand-in"
_STAND_IN_SOURCE = {"type": "tcp", "listen": "0", "edges": []}
# Without one of these an entry means something else, so it goes whole.
_DEFINING = ("from", "format", "fields", "enrich", "set", "match", "window", "compute", "pattern")
_REFERRED_TO = ("sources", "lookups", "feeds", "rules", "schedules")
_OF_NAMED_PARTS = ("fields", "enrich", "set", "compute")
_NEEDING_ALL_FIELDS = (("schema",), ("format",))  # Of a feed.


class PartialConfig:
    """A copy of a config's document, from which faulty parts are cut as they are found."""

    def __init__(self, document: Document) -> None:
        self.document = replace(
            document, tree=copy.deepcopy(document.tree), lines=dict(document.lines)
        )
        self._cut: list[KeyPath] = []

    def is_our_doing(self, fault: Fault) -> bool:
        """Whether the fault may only follow from a cut."""
        names = fault.names or self._names_at(fault.path)
        return any(_follows_from(cut, fault.path, names) for cut in self._cut)

    def cut(self, faults: Iterable[Fault]) -> bool:
        """False if nothing could be cut."""
        return sum(map(self._mend, faults)) > 0

    def _mend(self, fault: Fault) -> bool:
        path = fault.path
        while not self._has(path) and len(path) > 2:
            path = path[:-1]
        if not path or not self._has(path) or (len(path) == 1 and path[0] in _REFERRED_TO):
            return False
        if fault.kind == "unknown_key" and path == fault.path:
            if fault.meant and not self._has((*path[:-1], fault.meant)):
                self._rename(path, fault.meant)
                return True
            if isinstance(self._at(path), dict | list):  # It may have defined names.
                path = path[:2]
        elif path[0] == "feeds" and path[2:] == ("from",) and self._reconnect(path[:2]):
            return True
        return self._remove(_part_to_cut(path))

    def _remove(self, path: KeyPath) -> bool:
        if path[0] != "sources":
            del self._at(path[:-1])[path[-1]]
        elif self._at(path) != _STAND_IN_SOURCE:
            self._at(path[:1])[path[1]] = dict(_STAND_IN_SOURCE)
        else:
            return False
        self._cut.append(path)
        return True

    def _rename(self, path: KeyPath, key: str) -> None:
        parent = self._at(path[:-1])
        parent[key] = parent.pop(path[-1])
        renamed = {
            (*path[:-1], key, *below[len(path) :]): line
            for below, line in self.document.lines.items()
            if below[: len(path)] == path
        }
        self.document = replace(self.document, lines={**self.document.lines, **renamed})

    def _reconnect(self, path: KeyPath) -> bool:
        """A feed that decodes has the same fields whatever its source."""
        feed, tree = self._at(path), self.document.tree
        sources = tree["sources"] = tree.get("sources") or {}
        decodes = "format" in feed or "fields" in feed
        if not decodes or feed["from"] == _STAND_IN or not isinstance(sources, dict):
            return False
        feed["from"], sources[_STAND_IN] = _STAND_IN, dict(_STAND_IN_SOURCE)
        return True

    def _names_at(self, path: KeyPath) -> list[Any]:
        """A setting such as `from` or `select` is itself the name, or names, that it refers to."""
        value = self._at(path) if self._has(path) else None
        return value if isinstance(value, list) else [value]

    def _has(self, path: KeyPath) -> bool:
        try:
            self._at(path)
        except (LookupError, TypeError):
            return False
        return True

    def _at(self, path: KeyPath) -> Any:
        value = self.document.tree
        for part in path:
            if isinstance(value, str):
                raise TypeError
            value = value[part]
        return value


def _part_to_cut(path: KeyPath) -> KeyPath:
    while isinstance(path[-1], int):  # Taking an item from a list would renumber the rest.
        path = path[:-1]
    if len(path) < 3 or path[0] in ("sources", "lookups"):
        return path[:2]
    if path[2] in _OF_NAMED_PARTS and len(path) > 3:
        return path[:4]
    if path[2] == "pattern" and path[-1] in ("times", "follows", "consecutive", "until"):
        return path
    return path[:2] if path[2] in _DEFINING else path


def _follows_from(cut: KeyPath, path: KeyPath, names: Sequence[Any]) -> bool:
    shared = min(len(cut), len(path))
    if cut[:shared] == path[:shared]:
        return True
    was_a_part = len(cut) == 4 and cut[2] in _OF_NAMED_PARTS
    if was_a_part and cut[0] == path[0] == "feeds" and path[2:] in _NEEDING_ALL_FIELDS:
        return path[2] == "schema" or cut[:3] == (*path[:2], "fields")
    return (len(cut) == 2 or was_a_part or cut[:2] == path[:2]) and cut[-1] in names
