"""The files of an ONNX model, which may keep its weights in others beside it."""

import hashlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from models.extras import require
from models.faults import UserError


def read_graph(file: Path) -> Any:
    """Its ModelProto, without the weights that are in other files. Raises UserError."""
    onnx, protobuf = require("onnx", "model"), require("google.protobuf.message", "model")
    try:
        content = file.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}; check the path") from None
    if content.startswith(b"version https://git-lfs"):
        raise UserError(f"{file.name} is only Git's pointer to the model; run `git lfs pull`")
    try:
        if (model := onnx.load_model_from_string(content)).graph.output and model.opset_import:
            return model
    except protobuf.DecodeError:
        pass
    raise UserError(
        f"{file.name} is not a whole ONNX model; copy it again, "
        "or convert it with skl2onnx, torch.onnx.export or tf2onnx"
    )


def weight_files(file: Path) -> list[Path]:
    """The external data that a model names, within its folder. A broken model names none."""
    return [file.parent / name for name in _locations(file, _signature(file))]


def file_digest(file: Path) -> str:
    """Empty if it cannot be read. A file is read again only once it has been touched."""
    return _digest(file, _signature(file))


def _signature(file: Path) -> tuple[int, ...]:
    try:
        found = file.stat()
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


@lru_cache(1024)
def _digest(file: Path, signature: tuple[int, ...]) -> str:
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except OSError:
        return ""


@lru_cache(64)
def _locations(file: Path, signature: tuple[int, ...]) -> list[str]:
    try:
        tensors = _tensors(read_graph(file).graph) if signature else ()
    except UserError:
        return []
    named = {it.value for each in tensors for it in each.external_data if it.key == "location"}
    paths = map(PurePosixPath, named)
    return sorted(str(it) for it in paths if not it.is_absolute() and ".." not in it.parts)


def _tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for attribute in (each for node in graph.node for each in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        for inner in (attribute.g, *attribute.graphs):
            yield from _tensors(inner)
