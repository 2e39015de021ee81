"""Opens zip, gzip and FlowFile containers, within limits that hold for the message as a whole."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from feeds.formats import flowfile
from feeds.formats.base import BadRow, Undecodable, storable
from models.readings import Meta

MAX_UNPACKED_BYTES = 128 * 2**20
MAX_MEMBERS = 50_000
MAX_DEPTH = 4

GZIP = b"\x1f\x8b\x08"
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_ZIP_ENTRY = b"PK\x01\x02"
_WORKBOOK_ENTRY = re.compile(
    rb"PK\x01\x02.{42}(?:xl/workbook\.(?:xml|bin)|META-INF/manifest\.xml)", re.DOTALL
)
_WORKBOOK_COST = 250  # In files. Each is opened by a process of its own.
_IS_A_WORKBOOK = "this is a spreadsheet's workbook; use `format: xlsx`, or save it as CSV"
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, OverflowError, zlib.error)


class Member(NamedTuple):
    """One file from inside a container."""

    name: str
    content: bytes
    meta: Meta


class _TooMuch(Undecodable):
    """A message unpacks to more than the limits allow.

    This ends the whole message, where damage ends only one container within it.
    """


@dataclass(slots=True)
class _Allowance:
    """The bytes and files that one message may still unpack to."""

    size: int = MAX_UNPACKED_BYTES
    members: int = MAX_MEMBERS

    def spend(self, size: int = 0, members: int = 0) -> None:
        self.size -= size
        self.members -= members
        if self.size < 0:
            raise _TooMuch(f"unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB; send smaller files")
        if self.members < 0:
            raise _TooMuch(f"holds over {MAX_MEMBERS:,} files; send fewer at a time")


def is_container(payload: bytes) -> bool:
    return payload.startswith((GZIP, *_ZIP, flowfile.MAGIC))


def is_workbook(payload: bytes) -> bool:
    """Told from the zip's directory, in which each part's name comes 46 bytes into its entry."""
    if not payload.startswith(_ZIP) or (end := payload.rfind(_ZIP[1])) < 0:
        return False
    directory = int.from_bytes(payload[end + 16 : end + 20], "little")
    return bool(_WORKBOOK_ENTRY.search(payload, 0 if directory > end else directory))


def open_containers(
    payload: bytes, meta: Meta, *, archives: bool = True, workbooks: bool = False
) -> Iterator[Member | BadRow]:
    """The files within. With `archives` false, a zip or gzip is itself such a file.

    So is a spreadsheet with `workbooks`, and without that it is refused.
    """
    for file in _open(Member("", payload, meta), allowance := _Allowance(), archives, 0):
        if isinstance(file, Member) and archives and is_workbook(file.content):
            allowance.spend(members=_WORKBOOK_COST)
            if not workbooks:
                problem = f"{file.name}: {_IS_A_WORKBOOK}" if file.name else _IS_A_WORKBOOK
                yield BadRow(problem, file.content)
                continue
        yield file


def _open(
    file: Member, allowance: _Allowance, archives: bool, depth: int
) -> Iterator[Member | BadRow]:
    if file.content.startswith(flowfile.MAGIC):
        members = _flowfiles(file, allowance)
    elif archives and file.content.startswith(GZIP):
        members = _gunzip(file, allowance)
    elif archives and file.content.startswith(_ZIP) and not is_workbook(file.content):
        members = _unzip(file, allowance)
    else:
        yield file
        return
    if depth == MAX_DEPTH:
        raise _TooMuch(f"containers are nested over {MAX_DEPTH} deep; unpack them first")
    try:
        for member in members:
            if isinstance(member, BadRow):
                yield member
            else:
                yield from _open(member, allowance, archives, depth + 1)
    except _TooMuch:
        raise
    except Undecodable as error:
        yield BadRow(f"{file.name}: {error}" if file.name else error.reason, file.content)


def _flowfiles(file: Member, allowance: _Allowance) -> Iterator[Member | BadRow]:
    for attributes, content in flowfile.unpack(file.content):
        allowance.spend(members=1)
        yield Member(attributes.get("filename", ""), content, _with(file.meta, attributes))


def _gunzip(file: Member, allowance: _Allowance) -> Iterator[Member | BadRow]:
    try:
        # Measured first, a piece at a time, so that a bomb costs no memory.
        with gzip.open(io.BytesIO(file.content)) as stream:
            while piece := stream.read1(2**20):
                allowance.spend(size=len(piece))
            allowance.spend(members=1)
            stream.seek(0)
            content = stream.read()
    except _DAMAGE as error:
        raise Undecodable(f"the gzip is damaged or cut short: {error}") from None
    yield file._replace(content=content)


def _unzip(file: Member, allowance: _Allowance) -> Iterator[Member | BadRow]:
    # Counted in the bytes, since ZipFile lists every entry before we can stop it.
    allowance.spend(members=file.content.count(_ZIP_ENTRY))
    try:
        archive = zipfile.ZipFile(io.BytesIO(file.content))
    except (*_DAMAGE, zipfile.BadZipFile) as error:
        raise Undecodable(f"the zip is damaged or cut short: {error}") from None
    entries = [entry for entry in archive.infolist() if not _is_clutter(entry.filename)]
    allowance.spend(size=sum(entry.file_size for entry in entries))
    for entry in entries:
        name = storable(entry.filename)
        try:
            content = _extract(archive, entry)
        except (*_DAMAGE, zipfile.BadZipFile) as error:
            # Only its start: the size that it claims may cover the whole archive.
            packed = file.content[entry.header_offset : entry.header_offset + 2**10]
            yield BadRow(storable(f"{name[:200]}: cannot be unzipped: {error}"), packed)
        else:
            yield Member(name, content, _with(file.meta, {"filename": name}))


def _extract(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    if entry.flag_bits & 1:
        raise ValueError("it has a password")
    # Only these two methods let ZipFile stop at a size, whatever the entry claims.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is not packed with Deflate, the usual method")
    with archive.open(entry) as stream:
        return stream.read(entry.file_size + 1)


def _is_clutter(name: str) -> bool:
    return name.startswith("__MACOSX/") or name.endswith(("/", ".DS_Store", "Thumbs.db"))


def _with(meta: Meta, attributes: dict[str, str]) -> Meta:
    outer = meta.attributes or {}
    # What the edge saw of the request, such as who logged in, is not the content's to change.
    seen = {name: value for name, value in outer.items() if name.startswith("http.")}
    return replace(meta, attributes=outer | attributes | seen)
