"""A format that is `json` with its fields, key and time written out, in presets/NAME.yaml."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ruamel.yaml import YAML

from feeds.cells import ABSENT, Cells, SenderRecord, finder
from feeds.formats import json
from feeds.formats.base import BadRow, Format, ReadEach
from feeds.formats.json_objects import ObjectReader
from feeds.formats.json_syntax import json_objects
from models.columns import Rows, picked, rows_where
from models.config.formats import Decoding
from models.readings import Meta


class _Preset(Decoding):
    """The schema of a preset's YAML file."""

    key: str
    unique: list[str] | None = None


def load_preset(file: Path) -> Format:
    preset = _Preset.model_validate(YAML(typ="safe").load(file))
    known = {(spec.from_ or name).lower() for name, spec in preset.fields.items()}

    def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
        for record in json_objects(payload):
            if isinstance(record, BadRow) or not known.isdisjoint(map(str.lower, record)):
                yield record
            else:
                yield json.bad_record(f"has none of the fields of {file.stem}", record)

    def read_each(wanted: Collection[str]) -> ReadEach:
        """It leaves the objects that lack the key to `read`, which looks for the other fields."""
        reader = ObjectReader(wanted)
        key = preset.fields.get(preset.key)
        find_key = finder((key and key.from_) or preset.key)

        def read_keyed(payloads: Sequence[bytes]) -> tuple[Rows, Cells]:
            rows, cells = reader.read(payloads)
            keyed = rows_where([key is not ABSENT for key in find_key(cells)])
            return (
                (rows, cells)
                if len(keyed) == len(rows)
                else (picked(rows, keyed), cells.only(keyed))
            )

        return read_keyed

    return Format(
        read,
        preset.fields,
        preset.key,
        preset.time,
        preset.unique,
        read_each=read_each,
        any_case=True,
        alone=json.to_json,
    )
