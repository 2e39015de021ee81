"""A YAML file as plain values that remember their lines, and its check against a schema."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from models.config.validation import explain
from models.faults import ConfigError, Fault, KeyPath

Model = TypeVar("Model", bound=BaseModel)

MAX_BYTES = 4 * 2**20
MAX_VALUES = 500_000  # With aliases written out, which can make a small file huge.
MAX_DEPTH = 50
_TYPED_TAGS = ("null", "bool", "int", "float")
_QUOTE_IT = "check the indentation, and quote text that holds ': ', '#', ',' or a brace"


@dataclass(frozen=True, slots=True)
class Document:
    """A config file as parsed YAML, with the line of each key."""

    file: Path
    tree: Any
    lines: Mapping[KeyPath, int]
    content: bytes = b""
    data_folder: Path | None = None  # Where its lookups, schemas and models are, if not beside it.

    @classmethod
    def read(cls, file: Path) -> "Document":
        try:
            with file.open("rb") as stream:
                content = stream.read(MAX_BYTES + 1)
        except OSError as error:
            raise ConfigError(
                Fault((), f"{error.strerror}", "check the path", file=str(file))
            ) from None
        return cls.parse(content, file)

    @classmethod
    def parse(cls, content: bytes | str, file: Path) -> "Document":
        def fault(problem: str, remedy: str, line: int = 0) -> ConfigError:
            return ConfigError(Fault((), problem, remedy, file=str(file), line=line))

        if len(content) > MAX_BYTES:
            raise fault(f"is over {MAX_BYTES >> 20} MiB", "move bulk data into a lookup")
        builder = _TreeBuilder()
        try:
            root = builder.yaml.compose(content)
            tree = builder.build(root, ()) if root else None
        except MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 0
            raise fault(f"is not valid YAML: {error.problem}", _way_out(error), line) from None
        except YAMLError:
            raise fault("is not readable text", "save it as UTF-8") from None
        except (_TooLarge, RecursionError):
            problem = f"nests over {MAX_DEPTH} deep or holds over {MAX_VALUES:,} values"
            raise fault(problem, "look for an alias that includes itself") from None
        if builder.faults:
            raise ConfigError(*(replace(found, file=str(file)) for found in builder.faults))
        as_read = content if isinstance(content, bytes) else content.encode()
        return cls(file, {} if tree is None else tree, builder.lines, as_read)

    def with_data_in(self, folder: Path) -> "Document":
        return replace(self, data_folder=folder)

    def locate(self, fault: Fault) -> Fault:
        """Add this file and the line of the nearest key that it has."""
        if fault.file:
            return fault
        paths = (fault.path[:length] for length in range(len(fault.path), 0, -1))
        line = next((self.lines[path] for path in paths if path in self.lines), 1)
        return replace(fault, file=str(self.file), line=line)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Give lines to the faults raised inside."""
        try:
            yield
        except ConfigError as error:
            located = sorted(map(self.locate, dict.fromkeys(error.faults)), key=lambda f: f.line)
            raise ConfigError(*located) from None

    def validate(self, model: type[Model]) -> Model:
        with self.locating():
            try:
                folders = {"folder": self.file.parent, "data_folder": self.data_folder}
                return model.model_validate(self.tree, context=folders)
            except ValidationError as error:
                raise ConfigError(*explain(error, model, self.tree)) from None


def file_fingerprint(content: bytes) -> str:
    """What an edge calls a config by: the start of what `sha256sum` prints for it."""
    return hashlib.sha256(content).hexdigest()[:12]


def _way_out(error: MarkedYAMLError) -> str:
    if "'\\t'" in str(error.problem):
        return "indent with spaces, not tabs"
    return f"{_QUOTE_IT}; text pasted from a page may hold no-break spaces"


class _TooLarge(Exception):
    pass


class _TreeBuilder:
    """Keys are always text, and so are dates, which each field reads in its own way."""

    def __init__(self) -> None:
        self.yaml = YAML(typ="safe", pure=True)
        self.lines: dict[KeyPath, int] = {}
        self.faults: list[Fault] = []
        self._values = 0

    def build(self, node: Node, path: KeyPath) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or len(path) > MAX_DEPTH:
            raise _TooLarge
        self.lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, MappingNode):
            return self._mapping(node, path)
        if isinstance(node, SequenceNode):
            return [self.build(item, (*path, index)) for index, item in enumerate(node.value)]
        # An id such as 007 keeps its zeros; a numeric field still reads it as a number.
        padded = node.value[:1] == "0" and node.value[1:].isdecimal()
        if str(node.tag).rpartition(":")[2] in _TYPED_TAGS and not padded:
            return self.yaml.constructor.construct_object(node)
        return node.value

    def _mapping(self, node: MappingNode, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                self.faults.append(Fault(path, "a key must be a plain name", _QUOTE_IT, line=line))
            elif key.value == "<<":
                for part in value.value if isinstance(value, SequenceNode) else [value]:
                    if isinstance(shared := self.build(part, path), dict):
                        merged = shared | merged
                    else:
                        self.faults.append(Fault(path, "'<<' needs a mapping", line=line))
            elif key.value in own:
                problem = f"{key.value!r} appears twice"
                self.faults.append(Fault(path, problem, "rename or remove one", line=line))
            else:
                self.lines[(*path, key.value)] = line
                own[key.value] = self.build(value, (*path, key.value))
        return merged | own
