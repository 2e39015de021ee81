"""A proposed feed, and the fields that it gets from its sample."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from feeds.formats.base import POSITIONS
from feeds.infer.description import FeedDescription, Spec, listed, placed, short_form
from feeds.infer.fields import NUMBER, has_unit, lasting_type, mixes_numbers_and_truths, type_of
from feeds.infer.hold import is_event
from feeds.infer.notes import Note, unsure
from feeds.infer.records import Records
from feeds.infer.stamps import Spans
from feeds.infer.words import identifier, is_secret
from feeds.messages import Message
from models.shapes import Scalar
from models.times import HOUR_MS

UNNAMED = re.compile(r"column\d+")  # What a table's column is called when no header names it.


@dataclass(slots=True)
class Draft:
    """A proposed feed."""

    name: str
    settings: dict[str, Any]  # As in a config. One that reads a source is given its `from` later.
    messages: list[Message] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    examples: dict[str, Any] = field(default_factory=dict)  # A value of each field.
    # The guess, if its pace cannot be told. None for a feed whose silence means nothing.
    usual_silence: int | None = HOUR_MS
    has_mixed_paces: bool = False  # Whether devices that were not heard may be far slower.
    tells_online: bool = False  # Whether it has a field `online`, which a will makes false.
    has_secrets: bool = False  # Whether its messages must not be quoted.
    spans: Spans = field(default_factory=dict)

    def tell(self, setting: str, text: str) -> None:
        self.notes.append(Note(setting, text))

    def doubt(self, setting: str, text: str) -> None:
        self.notes.append(unsure(setting, text))

    def add_fields(
        self, records: Records, names: Mapping[str, str], found: FeedDescription | None = None
    ) -> None:
        """`names` are by path. `found` has the key and the stamp, unless the format knows those."""
        fields, empty = self.settings.setdefault("fields", {}), []
        for path, name in names.items():
            values = records.columns[path]
            spec = lasting_spec(records, path, path, found.proven_type(path) if found else None)
            if found and path in found.stamp.paths:
                spec = {"type": "str" if found.stamp.paths[1:] else "time"}
            elif found and path in found.key_paths:
                spec = {"type": "str"}  # The next device's id may have a letter.
            elif UNNAMED.fullmatch(path) and not values:
                continue
            elif is_secret(path) and any(isinstance(it, str) for it in values.values()):
                self.has_secrets = True
                self.tell("fields", f"{listed([path])} is left out, as it may be secret.")
                continue
            elif mixes_numbers_and_truths(values.values()):
                spec, number = (
                    {"type": "str"},
                    identifier(f"{name}_number", [*names.values(), *fields]),
                )
                self.settings.setdefault("set", {})[number] = f"float({name})"
                self.tell("set", f"{name} is not always a number, so it is text. Compare {number}.")
            fields[name] = short_form(placed(spec, name, path))
            if values:
                self.examples[name] = next(iter(values.values()))
            else:
                empty.append(path)
        if empty:
            self.doubt("fields", f"Check the type of {listed(empty)}, with no value yet.")

    def hold(self, names: Mapping[str, str], but: Collection[str] = ()) -> None:
        """Holds these fields, by path, unless they tell of one event."""
        fields = [name for name in self.settings["fields"] if name not in (*but, *POSITIONS)]
        held = [name for path, name in names.items() if name in fields and not is_event(path)]
        if held:
            self.settings["hold"] = True if but and held == fields else held
            self.tell("hold", "Devices send only what changed, so an absent field keeps its value.")


def lasting_spec(records: Records, path: str, name: str, type_: Scalar | None = None) -> Spec:
    """A field's type and `missing`, with room for the values that are yet to come."""
    values = records.columns[path].values()
    if not type_ and (type_ := type_of(values)) == "time":
        type_ = "str"  # Nothing has shown its zone.
    fillers = sorted(records.fillers.get(path, set()) - {""})
    spec: Spec = {"type": "float" if fillers and not values else lasting_type(name, type_, values)}
    if spec["type"] == "str" and has_unit(values):
        spec = {"type": "float", "pattern": NUMBER}
    return spec | ({"missing": fillers} if fillers and spec["type"] != "str" else {})
