"""Loose files as tables: decoded by a feed of the config, or by a bare format."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from agents.sinks.columns import ReadingColumns
from app.analysis.decoding import (
    SOURCE,
    FileRouter,
    first_message,
    parse_format,
    stand_in_feed,
    told_format,
)
from app.analysis.files import InputFile, expanded
from app.history.export.records import ENVELOPE_SHAPE, envelopes_of
from app.history.query import shapes
from app.history.query.database import QueryDatabase, QueryTable, literal
from app.history.query.native import read_orc, read_parquet
from app.project import Project
from clients.exports import open_export
from feeds.feedset import FeedSet
from feeds.formats.catalog import built_in_names
from models.config.formats import Decoding
from models.exports import Exported, origin_in
from models.extensions import Extensions
from models.faults import UserError
from models.ordered import OrderedBlocks
from models.packs import Pack

_NAMED = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)
_REASONS_SHOWN = 5
_NATIVE = {".parquet": "parquet", ".pq": "parquet", ".orc": "orc"}


@dataclass(slots=True)
class _Input:
    """The files behind one table, and their format if it was given."""

    format: str | None
    files: list[Path] = field(default_factory=list)


class LooseFiles:
    """Makes query tables of the files named on the command line or in the SQL."""

    def __init__(self, project: Project | None, format_: str | None, with_meta: bool) -> None:
        self.dead = 0
        self._project = project
        self._extensions = project.extensions if project else Extensions()
        self._format = format_
        self._formats = [*built_in_names(), *self._extensions.formats, "parquet", "orc"]
        self._meta = ENVELOPE_SHAPE if with_meta else None
        self._open = cache(InputFile)  # A pipe may stand behind two names.

    def tables(self, arguments: Sequence[str]) -> dict[str, QueryTable]:
        """Each is [NAME=][FORMAT:]FILE. Those with no name are also the one table `files`."""
        inputs: dict[str, _Input] = {}
        for argument in arguments:
            name, format_, files = self._parse(argument)
            stem = re.sub(r"\W+", "_", files[0].name.partition(".")[0]).strip("_")
            names = [name] if name else ["files", *([stem] if stem and len(files) == 1 else [])]
            for each in dict.fromkeys(names):
                inputs.setdefault(each, _Input(format_)).files += files
        return {name: self._table(name, each) for name, each in inputs.items()}

    def named_in_sql(self, text: str) -> QueryTable | None:
        """For FROM 'all_xml.zip'."""
        files = _files(text) if set(text) & set("./") else []
        return self._table(text, _Input(self._format, files)) if files else None

    def _parse(self, argument: str) -> tuple[str | None, str | None, list[Path]]:
        name, format_, path = None, self._format, argument
        if not Path(path).exists() and (named := _NAMED.fullmatch(path)):
            name, path = named.groups()
        first, _, rest = path.partition(":")
        if rest and first in self._formats and not Path(path).exists():
            format_, path = first, rest
        elif not format_ and name in self._formats and not self._is_feed(name):
            format_ = name
        if not (files := _files(path)):
            raise UserError(f"there is no file {path!r}; the SQL comes first, within quotes")
        return name, format_, files

    def _is_feed(self, name: str | None) -> bool:
        return bool(self._project and name in self._project.config.feeds)

    def _table(self, name: str, input_: _Input) -> QueryTable:
        first, more = input_.files[0], len(input_.files) - 1
        about = f"{first} and {more:,} more" if more else str(first)
        return QueryTable(about, partial(self._load, name, input_))

    def _load(self, name: str, input_: _Input, database: QueryDatabase) -> str:
        files = list(map(self._open, input_.files))
        paths = [file.path for file in files]
        format_ = input_.format or _native_format(paths[0])
        if format_ in ("parquet", "orc"):
            return read_parquet(paths) if format_ == "parquet" else read_orc(database, paths)
        if self._project and self._is_feed(name) and not format_:
            return self._decoded(database, self._project.feeds, name, files, shapes.PARTS)
        origin = origin_in(first_message(files[0])[1].attributes)
        if origin and origin.feed is not None:
            return _exported_readings(database, files)
        decoding = parse_format(format_ or told_format(files))
        feed, feeds = stand_in_feed(decoding, files, self._extensions)
        decoder = feeds.plans[feed].decoder
        assert decoder
        # What the files do not say is left out, and not made up.
        has = {
            "key": decoder.key or feeds.plans[feed].key,
            "time": decoder.time or origin,
            "flags": True,
        }
        taken = {name.lower() for name in decoder.shape}
        parts = [p for p in shapes.PARTS if has[p] and (p == "flags" or p not in taken)]
        return self._decoded(database, feeds, feed, files, parts, decoding)

    def _decoded(
        self,
        database: QueryDatabase,
        feeds: FeedSet,
        feed: str,
        files: Sequence[InputFile],
        parts: Sequence[str],
        decoding: Decoding | None = None,
    ) -> str:
        layout = ReadingColumns(feeds.shapes[feed], parts, self._meta)
        flags: set[str] = set()
        with FileRouter(feeds, only=feed) as router, database.spool(layout.shape) as (out, select):
            for routed in (each for file in files for each in router.route(feed, file, decoding)):
                blocks = OrderedBlocks([Pack.of(routed.readings)])
                out.add(layout.of(blocks, lambda block: envelopes_of(block.meta, feeds.config)))
                flags.update(flag for reading in routed.readings for flag in reading.flags)
                for dead in routed.dead[: max(0, _REASONS_SHOWN - self.dead)]:
                    database.progress.note(f"{dead.topic or '-'}: {dead.reason}")
                self.dead += len(routed.dead)
                database.progress.count += len(routed.readings)
                database.progress.advance(0)
        for flag in sorted(flag for flag in flags if flag.startswith("invalid:")):
            name = flag.partition(":")[2]
            database.progress.note(
                f"values of {name!r} that are not of its type are NULL; see `flags`"
            )
        return select


def _native_format(file: Path) -> str | None:
    """An export of raw messages is decoded, in whichever format it was saved."""
    if (format_ := _NATIVE.get(file.suffix.lower())) == "parquet":
        with file.open("rb") as stream:
            first = next(open_export(stream) or iter(()), None)
        if isinstance(first, Exported) and first.origin.feed is None:
            return None
    return format_


def _exported_readings(database: QueryDatabase, files: Sequence[InputFile]) -> str:
    as_json = parse_format("json")
    messages = (each for export in files for each in export.messages(as_json, SOURCE, 0))
    copy = database.new_file(".jsonl")
    with copy.open("wb") as file:
        file.writelines(payload + b"\n" for payload, _ in messages)
    parts = "feed, key, time::TIMESTAMPTZ AS time, nullif(array_to_string(flags, ','), '') AS flags"
    options = "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0"
    return f"SELECT {parts}, unnest(data) FROM read_json({literal(copy)}, {options})"


def _files(text: str) -> list[Path]:
    """A file, the files in a folder and those within it, or a pattern's."""
    path = expanded(text)
    if text == "-" or (path.exists() and not path.is_dir()):
        return [path]
    pattern = f"{glob.escape(str(path))}/**" if path.is_dir() else str(path)
    found = map(Path, sorted(glob.glob(pattern, recursive=True)))  # noqa: PTH207
    return [file for file in found if file.is_file()]
