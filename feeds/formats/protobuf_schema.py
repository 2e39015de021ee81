"""Loads a Protocol Buffers message type from a descriptor set, or from a .proto file."""

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

from models.extras import require_installed
from models.faults import UserError, suggest


def load_message_type(file: Path, name: str | None, folders: Iterable[Path] = ()) -> Descriptor:
    """`folders` are where a .proto file's imports may be, besides its own. Raises UserError."""
    try:
        content = file.read_bytes()
        if file.suffix.lower() == ".proto":
            content = _compiled(file, folders)
        files = descriptor_pb2.FileDescriptorSet.FromString(content).file
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    except DecodeError:
        raise UserError(
            f"{file.name} is no descriptor set; a source's name ends in .proto"
        ) from None
    pool = descriptor_pool.DescriptorPool()
    try:
        loaded = [pool.AddSerializedFile(each.SerializeToString()) for each in files]
    except TypeError as error:
        remedy = "write it with protoc's --include_imports"
        raise UserError(f"{file.name} is not whole: {error}; {remedy}") from None
    tops = [top for each in loaded for top in each.message_types_by_name.values()]
    types = {each.full_name: each for each in _with_nested(tops)}
    if name is None:
        own = list(loaded[-1].message_types_by_name.values()) if loaded else []
        return _outermost(own, file)
    fitting = [each for full, each in types.items() if f".{full}".endswith(f".{name.lstrip('.')}")]
    if name not in types and len(fitting) != 1:
        known = [each.full_name for each in fitting] or types
        raise UserError(f"{file.name} has no one message {name!r}; {suggest(name, known)}")
    return types.get(name) or fitting[0]


def _compiled(file: Path, folders: Iterable[Path]) -> bytes:
    """The compiler has a process of its own, as it prints its complaints."""
    require_installed("grpc_tools", "protobuf")
    with tempfile.TemporaryDirectory(prefix="headwater-") as folder:
        output = Path(folder, "set")
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--include_imports"]
        # A file's name must be that by which others would import it, so their folders come first.
        command += [f"-I{each.resolve()}" for each in (*folders, file.parent)]
        command += [f"-o{output}", str(file.parent.resolve() / file.name)]
        done = subprocess.run(command, capture_output=True)
        if done.returncode:
            complaints = done.stderr.decode(errors="replace").splitlines()
            remedy = "; list its folder under `imports`" if b"not found" in done.stderr else ""
            raise UserError(f"{file.name} does not compile: {' '.join(complaints[:3])}{remedy}")
        return output.read_bytes()


def _with_nested(types: Iterable[Descriptor]) -> Iterator[Descriptor]:
    for each in types:
        yield each
        yield from _with_nested(each.nested_types)


def _outermost(types: list[Descriptor], file: Path) -> Descriptor:
    """The only one that no other holds."""
    held = {
        field.message_type.full_name
        for each in _with_nested(types)
        for field in each.fields
        if field.message_type not in (None, each)
    }
    if len(outer := [each for each in types if each.full_name not in held]) != 1:
        names = ", ".join(each.full_name for each in types) or "none"
        raise UserError(f"say under `message` which one is sent; {file.name} has {names}")
    return outer[0]
