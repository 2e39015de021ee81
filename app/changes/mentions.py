"""Finds conditions that still compare a feed, rule or source with the name that it has left."""

import re
from collections.abc import Iterator
from typing import Any

from app.changes.edit import Edit


async def judge_mentions(edit: Edit) -> None:
    """Such a condition is valid, and would never again be true."""
    tree = edit.project.loaded.document.tree
    for renamed in (c for c in edit.changes if c.was and c.kind != "sink"):
        subject = re.compile(rf"\b{renamed.kind}\b")
        old, new = _quoted(renamed.was or ""), _quoted(renamed.name)
        for change in edit.changes:
            if change.kind in ("feed", "rule", "sink") and change.after:
                for text in _texts(tree[f"{change.kind}s"][change.name]):
                    if subject.search(text) and old.search(text) and not new.search(text):
                        change.refusals.append(
                            f"`{text}` names the {renamed.kind} {renamed.was}, which is now "
                            f"{renamed.name}; write the new name there too"
                        )


def _quoted(name: str) -> re.Pattern[str]:
    return re.compile(rf"""(['"]){re.escape(name)}\1""")


def _texts(written: Any) -> Iterator[str]:
    if isinstance(written, str):
        yield written
    elif isinstance(written, dict | list):
        for each in written.values() if isinstance(written, dict) else written:
            yield from _texts(each)
