"""A format that is `json` with its fields, key and time written out, in presets/NAME.yaml."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from feeds.fields.cells import ABSENT, Cells, SenderRecord, finder, follow, path_steps
from feeds.formats import json
from feeds.formats.base import BadRow, Format, ReadEach, Undecodable
from feeds.formats.json_objects import ObjectReader
from feeds.formats.json_syntax import json_objects
from models.columns import LazyColumns, Rows, picked, rows_where
from models.config.formats import Decoding
from models.readings import Meta


class _PresetFile(Decoding):
    """The schema of a preset's YAML file."""

    key: str
    unique: list[str] | None = None
    # For a server that passes on devices' messages among events of its own:
    sender: str | None = None  # The member that all of its messages have.
    otherwise: str = ""  # What to do about a message that lacks it.
    reading: tuple[str, ...] = ()  # Those that have none of these members are ignored.
    decoded: str | None = None  # The path of the device's own fields, which are found by name.


def load_preset(file: Path) -> Format:
    written = _PresetFile.model_validate(YAML(typ="safe").load(file))
    preset = _Preset(file.stem, written)
    return Format(
        preset.read,
        written.fields,
        written.key,
        written.time,
        written.unique,
        read_each=preset.read_each,
        any_case=True,
        alone=json.to_json,
        unheld=written.fields.keys() if written.decoded else (),
        added_fields=preset.decoded if written.decoded else None,
    )


class _Preset:
    """Picks the objects that are of one preset."""

    def __init__(self, name: str, written: _PresetFile) -> None:
        self._name, self._written = name, written
        self._known = {(spec.from_ or name).lower() for name, spec in written.fields.items()}
        self._decoded = path_steps(written.decoded or "")

    def read(self, payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
        sender = self._written.sender
        if sender and payload.startswith(b"\n") and not payload.lstrip().startswith((b"{", b"[")):
            raise Undecodable(f"this looks like Protobuf; set {self._name} to send JSON")
        for record in json_objects(payload):
            if isinstance(record, BadRow):
                yield record
            elif sender and sender not in record:
                problem = f"is no message of {self._name}: it has no {sender}"
                yield json.bad_record(f"{problem}; {self._written.otherwise}", record)
            elif not sender and self._known.isdisjoint(map(str.lower, record)):
                yield json.bad_record(f"has none of the fields of {self._name}", record)
            elif not sender:
                yield record
            elif any(name in record for name in self._written.reading):
                yield {**self.decoded(record), **record}

    def decoded(self, record: SenderRecord) -> SenderRecord:
        return _as_object(follow(record, self._decoded))

    def read_each(self, wanted: Collection[str]) -> ReadEach:
        """It leaves the objects that lack the key to `read`, which looks for the other fields."""
        written = self._written
        key = written.fields.get(written.key)
        needed = written.sender or (key and key.from_) or written.key
        reader = ObjectReader([*wanted, needed, *written.reading, *filter(None, [written.decoded])])
        find_needed = finder(needed, any_case=not written.sender)

        def read_keyed(payloads: Sequence[bytes]) -> tuple[Rows, Cells]:
            rows, cells = reader.read(payloads)
            verdicts = [each is not ABSENT for each in find_needed(cells)]
            if written.reading:
                marks = [finder(name, any_case=False)(cells) for name in written.reading]
                none = (ABSENT,) * len(marks)
                verdicts = [
                    ok and has != none
                    for ok, has in zip(verdicts, zip(*marks, strict=True), strict=True)
                ]
            if len(kept := rows_where(verdicts)) < len(rows):
                rows, cells = picked(rows, kept), cells.only(kept)
            return rows, _with_decoded(cells, written.decoded) if written.decoded else cells

        return read_keyed


def _with_decoded(cells: Cells, path: str) -> Cells:
    """The server's own members come first."""
    outer, inner = cells.columns, Cells.of(list(map(_as_object, finder(path)(cells)))).columns

    def column(name: str) -> Any:
        if name not in outer or name not in inner:
            return outer[name] if name in outer else inner[name]
        return [b if a is ABSENT else a for a, b in zip(outer[name], inner[name], strict=True)]

    return Cells(cells.size, LazyColumns({*outer, *inner}, column))


def _as_object(value: Any) -> SenderRecord:
    return value if isinstance(value, dict) else {}
