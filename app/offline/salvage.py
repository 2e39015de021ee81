"""Cuts the faulty parts out of a config, so that the rest of it can be checked in the same run."""

import copy
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from models.config.document import Document
from models.faults import Fault, KeyPath

_STAND_IN = "stand-in"
_STAND_IN_SOURCE = {"type": "tcp", "listen": "0", "edges": []}
# Without one of these an entry means something else, so it goes whole.
_DEFINING = ("from", "format", "fields", "enrich", "set", "match", "window", "compute", "pattern")
_OF_NAMED_PARTS = ("fields", "enrich", "set", "compute")


class Salvage:
    def __init__(self, document: Document) -> None:
        self.document = replace(
            document, tree=copy.deepcopy(document.tree), lines=dict(document.lines)
        )
        self._cut: list[KeyPath] = []

    def is_our_doing(self, fault: Fault) -> bool:
        """Whether the fault may only follow from a cut."""
        for path in self._cut:
            shared = min(len(path), len(fault.path))
            if path[:shared] == fault.path[:shared]:
                return True
            name, in_same_entry = re.escape(str(path[-1])), path[:2] == fault.path[:2]
            is_a_name = len(path) == 2 or path[-2:-1] in [(key,) for key in _OF_NAMED_PARTS]
            if in_same_entry and re.search(rf"[`']{name}[`']", f"{fault.problem} {fault.remedy}"):
                return True
            if (is_a_name and re.search(rf"'{name}'", fault.problem)) or (
                len(path) == 1
                and re.search(r"there is no |neither a|no \w+.* named", fault.problem)
            ):
                return True
        return False

    def cut(self, faults: Iterable[Fault]) -> bool:
        """False if nothing could be cut."""
        return sum(map(self._mend, faults)) > 0

    def _mend(self, fault: Fault) -> bool:
        path = fault.path
        if not path or not self._has(path[:1]):
            return False
        while not self._has(path):
            path = path[:-1]
        meant = re.fullmatch(r"did you mean '(\w+)'\?", fault.remedy)
        if meant and fault.problem.startswith("unknown key") and path == fault.path:
            if not self._has((*path[:-1], meant[1])):
                self._rename(path, meant[1])
                return True
        elif path[0] == "feeds" and path[2:] == ("from",) and self._reconnect(path[:2]):
            return True
        path = _part_to_cut(path)
        if path[0] == "sources" and len(path) == 2:
            if self._at(path) == _STAND_IN_SOURCE:
                return False
            self._at(path[:1])[path[1]] = dict(_STAND_IN_SOURCE)
        else:
            del self._at(path[:-1])[path[-1]]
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
