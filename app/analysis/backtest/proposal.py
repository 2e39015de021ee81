"""A proposed config, and what it changes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from app.history.versions import definition
from app.project import Project, compile_project
from models.config.helpers import code_files
from models.config.loader import Role, load_config
from models.faults import UserError

_COMPARED = ("plugins", "schedules", "sources", "lookups", "feeds", "rules")
_NOT_IN_READINGS = ("topic", "schema", "edge_filter")


@dataclass(frozen=True, slots=True)
class Proposal:
    """The current config and a proposed one, both compiled, and how their rules differ."""

    current: Project
    new: Project
    changed_inputs: list[str]  # Such as "feeds.truck": what stored readings cannot reflect.
    status: dict[str, str]  # Each rule's: added, removed, changed or unchanged.

    def as_written(self, rule: str) -> tuple[Any, Any]:
        current, new = (_section(each, "rules").get(rule) for each in (self.current, self.new))
        return current, new


def propose(current: Project, file: Path) -> Proposal:
    new = _load(current, file)
    inputs = [*_changed_feeds(current, new), *_changed_lookups(current, new)]
    before, after = (list(map(_content, code_files(it.config.plugins))) for it in (current, new))
    if before != after:
        inputs.append("plugins")
    status = {}
    for name in current.config.rules | new.config.rules:
        if name not in current.config.rules or name not in new.config.rules:
            status[name] = "added" if name in new.config.rules else "removed"
        else:
            same = definition(current.config, name) == definition(new.config, name)
            status[name] = "unchanged" if same else "changed"
    shared = sorted(new.feeds.reference_rules)
    inputs += [f"rules.{name}" for name in shared if status[name] != "unchanged"]
    return Proposal(current, new, inputs, status)


def _load(current: Project, file: Path) -> Project:
    """A section that the file leaves out is the current config's, so `rules` alone will do."""
    loaded = load_config(file, Role.OFFLINE)
    written = loaded.document.tree
    if not written.keys() & _COMPARED:
        raise UserError(f"{file} has no `rules`; copy the config, and edit the copy")
    kept = [section for section in _COMPARED if section not in written]
    config = loaded.config.model_copy(update={s: getattr(current.config, s) for s in kept})
    tree = {section: current.loaded.document.tree.get(section) for section in kept} | written
    document = replace(loaded.document, tree=tree)
    return compile_project(replace(loaded, config=config, document=document), Role.OFFLINE)


def _changed_feeds(current: Project, new: Project) -> list[str]:
    def decisive(feed: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in feed.items() if name not in _NOT_IN_READINGS}

    before = _section(current, "feeds")
    return [
        f"feeds.{name}"
        for name, feed in _section(new, "feeds").items()
        if decisive(feed) != decisive(before.get(name, {}))
    ]


def _changed_lookups(current: Project, new: Project) -> list[str]:
    def differs(name: str) -> bool:
        if _section(current, "lookups").get(name) != _section(new, "lookups")[name]:
            return True
        before, after = (_content(each.config.lookups[name].local_file) for each in (current, new))
        return after is not None and after != before

    expected = current.rules.expected_lookups & new.rules.expected_lookups
    return [
        f"lookups.{name}" for name in sorted({*new.feeds.lookups_used, *expected}) if differs(name)
    ]


def _section(project: Project, name: str) -> dict[str, Any]:
    return project.loaded.document.tree.get(name) or {}


def _content(file: Path | None) -> bytes | None:
    return file.read_bytes() if file and file.is_file() else None
