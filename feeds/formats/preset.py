"""A format that is `json` with its fields, key and time written out, in presets/NAME.yaml."""

from collections.abc import Iterator
from pathlib import Path

from ruamel.yaml import YAML

from feeds.fields import SenderRecord
from feeds.formats import json
from feeds.formats.base import BadRow, Format
from feeds.formats.json_syntax import json_objects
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

    return Format(
        read,
        preset.fields,
        preset.key,
        preset.time,
        preset.unique,
        any_case=True,
        alone=json.to_json,
    )
