"""As little of a config as a command needs.

The workers run on through a bad edit, so the commands that watch them must too.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from app.cli.options import config_file_of, is_url
from models.config import Config
from models.config.document import Document
from models.config.loader import Role, load_document


class Outline:
    """`config` holds `name`, `kafka` and these sections. Of the others, only names are known."""

    def __init__(self, file: Path, *sections: str, role: Role = Role.CLIENT) -> None:
        document = Document.read(file)
        self._written = document.tree
        if isinstance(document.tree, dict):
            # An unknown section stays and is refused, as it may be a misspelt `kafka`.
            unused = Config.model_fields.keys() - {"name", "kafka", *sections}
            used = {name: part for name, part in document.tree.items() if name not in unused}
            document = replace(document, tree=used)
        self.config = load_document(document, role).config

    def entries(self, section: str) -> dict[str, Any]:
        """As they are written, whatever their faults."""
        written = self._written.get(section)
        return written if isinstance(written, dict) else {}


def edge_config(name: str | None, state: Path, *sections: str) -> Config:
    """What this edge runs, from its file or from its copy of a URL, with these further sections."""
    if not (name and is_url(name)):
        return Outline(config_file_of(name), "edge", "sources", *sections, role=Role.EDGE).config
    from edge.rollout.web_origin import config_url, copied_document

    return load_document(copied_document(config_url(name), state), Role.EDGE).config
