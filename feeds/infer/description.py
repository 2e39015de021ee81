"""A feed's fields, key and time, from its sample's records."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from feeds.formats.base import Format, Undecodable, excerpt
from feeds.infer.candidates import candidates
from feeds.infer.fields import field_names, type_of
from feeds.infer.keys import find_key
from feeds.infer.notes import Hints, Note, unsure
from feeds.infer.records import Records
from feeds.infer.stamps import Stamp, choose_stamp
from models.shapes import Scalar

Spec = dict[str, Any]  # A field as a config has it, in the long form.


@dataclass(slots=True)
class FeedDescription:
    """What a sample shows of a feed."""

    names: dict[str, str]  # By the sender's path.
    fields: dict[str, Spec]
    stamp: Stamp
    key_paths: list[str]
    notes: list[Note] = field(default_factory=list)
    instants: Collection[str] = ()  # The paths of the times that need no zone or layout.

    def proven_type(self, path: str) -> Scalar:
        """Any other time could be out by its zone's offset, and is better kept as text."""
        type_: Scalar = self.fields[self.names[path]]["type"]
        return "str" if type_ == "time" and path not in self.instants else type_

    @property
    def key_fields(self) -> list[str]:
        return [self.names[path] for path in self.key_paths]

    @property
    def time(self) -> Any:
        """In its shortest form, or None."""
        stamp = self.stamp
        if not (names := [self.names[path] for path in stamp.paths]):
            return None
        place = names[0] if len(names) == 1 else names
        style = {"format": stamp.format, "zone": stamp.zone}
        given = {option: value for option, value in style.items() if value}
        return {"field": place, **given} if given else place


def describe(
    records: Records, hints: Hints, taken: Collection[str] = (), is_named_outside: bool = False
) -> FeedDescription:
    """`taken` are the names of other fields. Raises Undecodable if there is no record."""
    if not records.columns:
        raise Undecodable(records.problem or "there is no record with any field")
    times = candidates(records)
    stamp = choose_stamp(records, times, hints)
    key_paths, key_notes = find_key(records, stamp.paths, is_named_outside)
    names = field_names(records.columns, taken)
    instants = {
        each.paths[0]
        for each in times
        if len(each.paths) == 1 and not each.layout.format and not each.is_local
    }
    fields: dict[str, Spec] = {}
    for path, values in records.columns.items():
        type_ = type_of(values.values())
        if path in instants or stamp.paths == (path,):
            type_ = "time"
        fields[names[path]] = placed({"type": type_}, names[path], path)
    notes = [*stamp.notes, *key_notes]
    if records.left_out:
        notes.append(
            unsure(
                "fields",
                f"Left out, as past a limit or a path's reach: {listed(sorted(records.left_out))}.",
            )
        )
    return FeedDescription(names, fields, stamp, key_paths, notes, instants)


def added_names(format_: Format, records: Records) -> dict[str, str]:
    """By path, the fields that senders add to a format's own. A bare value takes its place."""
    own = format_.fields if format_.key else ()
    return field_names([path for path in records.columns if path not in own], own)


def describe_added(format_: Format, records: Records) -> FeedDescription:
    """For a format that knows its key and its stamp."""
    names = added_names(format_, records)
    types = {path: type_of(records.columns[path].values()) for path in names}
    fields = {name: placed({"type": types[path]}, name, path) for path, name in names.items()}
    return FeedDescription(names, fields, Stamp(), [])


def placed(spec: Spec, name: str, path: str) -> Spec:
    return spec if name == path else spec | {"from": path}


def key_expression(names: Sequence[str]) -> str | None:
    if len(names) < 2:
        return names[0] if names else None
    return "f'" + "/".join(f"{{{name}}}" for name in names) + "'"


def listed(texts: Sequence[str], most: int = 3) -> str:
    """A few of a sender's texts."""
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(excerpt, texts[:most])) + more


def short_form(spec: Spec) -> Any:
    return spec["type"] if len(spec) == 1 else spec
