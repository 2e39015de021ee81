"""One feed's settings, from its sample messages."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from feeds.cells import SenderRecord
from feeds.formats.base import BadRow, Format
from feeds.infer.conventions import Convention
from feeds.infer.description import (
    Description,
    Spec,
    added_names,
    describe,
    key_expression,
    listed,
    placed,
    short_form,
)
from feeds.infer.fields import NUMBER, has_unit, lasting_type, type_of
from feeds.infer.formats import GENERAL, TREES, has_own_key, opened, setting_for
from feeds.infer.hold import is_event, sends_only_changes
from feeds.infer.nesting import find_nesting, find_rows
from feeds.infer.notes import Hints, Note, unsure
from feeds.infer.records import Records, open_format, read_records
from feeds.infer.stamps import Spans
from feeds.infer.tables import sample_records
from feeds.infer.words import is_interval, is_secret, last_words
from feeds.matching import captured_names
from feeds.messages import Message
from models.shapes import Scalar
from models.times import HOUR_MS

_NESTING_SAMPLE = 500
_UNNAMED = re.compile(r"column\d+")
_UNSTAMPED = ("value", "text", "raw")
# They differ between the copies of one radio message.
_OF_ONE_COPY = frozenset({"rssi", "snr", "noise", "freq", "freq1", "freq2", "mod", "mic"})


@dataclass(slots=True)
class Draft:
    """A proposed feed."""

    name: str
    settings: dict[str, Any]  # As in a config. `from` and `match` are its proposer's to fill in.
    messages: list[Message] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    examples: dict[str, Any] = field(default_factory=dict)  # A value of each field.
    # The guess, if its pace cannot be told. None for a feed whose silence means nothing.
    usual_silence: int | None = HOUR_MS
    has_mixed_paces: bool = False  # Whether devices that were not heard may be far slower.
    is_availability: bool = False
    spans: Spans = field(default_factory=dict)


def open_nested(name: str, messages: Iterable[Message]) -> tuple[Any, Format]:
    """The feed's `format`, with the options that reach the readings; and that format."""
    setting = setting_for(name)
    if name in TREES:
        found = islice(read_records(opened(name), messages), _NESTING_SAMPLE)
        objects = [record for record, _ in found if not isinstance(record, BadRow)]
        if table := find_rows(objects):
            setting = {name: {"records": table[0]}}
            return setting, open_format(setting, dict.fromkeys(table[1], "str"))
        if options := find_nesting(objects):
            setting = {name: options}
    return setting, open_format(setting)


def draft_feed(
    name: str,
    format_name: str,
    messages: list[Message],
    hints: Hints,
    patterns: Sequence[str] = (),
    convention: Convention | None = None,
) -> Draft:
    """`patterns` are its `match`. Raises Undecodable if no message holds a record."""
    is_flat = convention and convention.holds  # Its messages are of many shapes.
    setting, format_ = open_nested(format_name, [] if is_flat else messages)
    draft = Draft(name, {"format": setting}, messages)
    draft.settings |= {"match": list(patterns)} if patterns else {}
    draft.usual_silence = convention.usual_silence if convention else HOUR_MS
    draft.has_mixed_paces = bool(convention and convention.name in ("zigbee", "rtl_433"))
    captured = captured_names(patterns[0]) if patterns else []
    if format_name in GENERAL and format_name not in _UNSTAMPED:
        _add_senders_fields(draft, format_name, format_, captured, hints, convention)
    else:
        _add_to_built_in(draft, format_name, format_, captured, convention)
    return draft


def _add_senders_fields(
    draft: Draft,
    format_name: str,
    format_: Format,
    captured: list[str],
    hints: Hints,
    convention: Convention | None,
) -> None:
    records = sample_records(format_name, draft.settings["format"], format_, draft.messages)
    walked = [name for name in format_.fields if name in records.columns]  # By `records`.
    # What `match` captures from the topic has its name first.
    found = describe(records, hints, {*captured} - {*walked}, is_named_outside=bool(captured))
    walked = [name for name in walked if name not in found.stamp.paths]
    key = [*dict.fromkeys([*captured, *walked, *([] if walked else found.key_fields)])]
    draft.notes += found.notes
    draft.spans = found.stamp.spans
    settings = draft.settings
    settings["key"], settings["time"] = key_expression(key), found.time
    _add_fields(draft, records, found.names, found)
    if interval := _interval(settings["format"], records, found):
        _count_from_start(draft, found, interval)
    if isinstance(settings["format"], str) and _has_no_header(records):
        options = {"header": False, "columns": list(records.columns)}
        settings["format"] = {settings["format"]: options}
        draft.notes.append(
            unsure("format", "No row names the columns; rename them here and below.")
        )
    if convention and convention.name == "rtl_433" and "model" in records.columns:
        _as_radio_events(draft, found)
    elif key and (
        (convention and convention.holds)
        or sends_only_changes(records, [*walked, *found.key_paths], found.stamp.paths)
    ):
        _hold(draft, [*key, *(found.names[path] for path in found.stamp.paths)], found.names)
    if not settings["key"] and "match" in settings:
        draft.notes.append(Note("key", "No field names a device, so each topic is taken for one."))
    elif not settings["key"]:
        draft.notes.append(
            unsure("key", "No field seems to name a device, so all is one device's.")
        )


def _interval(format_: Any, records: Records, found: Description) -> str | None:
    """The path of the time between zipped values that have no stamps of their own."""
    zipped = [] if isinstance(format_, str) else next(iter(format_.values())).get("zip", [])
    if not zipped or len(found.stamp.paths) != 1 or found.stamp.paths[0] in zipped:
        return None
    return next(filter(is_interval, records.columns), None)


def _count_from_start(draft: Draft, found: Description, interval: str) -> None:
    (path,) = found.stamp.paths
    start, step, fields = found.names[path], found.names[interval], draft.settings["fields"]
    style = {"type": "time", "format": found.stamp.format, "zone": found.stamp.zone}
    fields[start] = short_form(placed({n: it for n, it in style.items() if it}, start, path))
    in_ms = "ms" in last_words(interval)
    draft.settings["time"] = {"expr": f"{start} + index * {step}" + " / 1000" * in_ms}
    unit = "milliseconds" if in_ms else "seconds"
    text = f"{start} is taken for the first value's time, and {step} for the {unit} between values."
    draft.notes.append(unsure("time", text))


def _has_no_header(records: Records) -> bool:
    return all(map(_UNNAMED.fullmatch, records.columns))


def lasting_spec(records: Records, path: str, name: str, type_: Scalar | None = None) -> Spec:
    """A field's type and `missing`, with room for the values that are yet to come."""
    values = records.columns[path].values()
    if not type_ and (type_ := type_of(values)) == "time":
        type_ = "str"  # Nothing has shown its zone.
    fillers = sorted(records.fillers.get(path, set()) - {""})
    type_ = "float" if fillers and not values else lasting_type(name, type_, values)
    if type_ == "str" and has_unit(values):
        return {"type": "float", "pattern": NUMBER} | ({"missing": fillers} if fillers else {})
    return {"type": type_} | ({"missing": fillers} if fillers and type_ != "str" else {})


def _add_fields(
    draft: Draft, records: Records, names: Mapping[str, str], found: Description | None = None
) -> None:
    fields, empty = draft.settings.setdefault("fields", {}), []
    for path, name in names.items():
        spec = lasting_spec(records, path, path, found.proven_type(path) if found else None)
        if found and path in found.stamp.paths:
            spec = {"type": "str" if found.stamp.paths[1:] else "time"}
        elif found and path in found.key_paths:
            spec = {"type": "str"}  # The next device's id may have a letter.
        elif _UNNAMED.fullmatch(path) and not records.columns[path]:
            continue
        elif is_secret(path) and spec["type"] == "str":
            draft.notes.append(
                Note("fields", f"{listed([path])} is left out, as it may be secret.")
            )
            continue
        fields[name] = short_form(placed(spec, name, path))
        if values := records.columns[path]:
            draft.examples[name] = next(iter(values.values()))
        else:
            empty.append(path)
    if empty:
        draft.notes.append(
            unsure("fields", f"Check the type of {listed(empty)}, with no value yet.")
        )


def _hold(draft: Draft, unheld: Collection[str], names: Mapping[str, str]) -> None:
    fields = [name for name in draft.settings["fields"] if name not in unheld]
    held = [name for path, name in names.items() if name in fields and not is_event(path)]
    if held:
        draft.settings["hold"] = True if held == fields else held
        text = "The devices send only what has changed, so an absent field keeps its last value."
        draft.notes.append(Note("hold", text))


def _as_radio_events(draft: Draft, found: Description) -> None:
    """rtl_433 hears many makes, whose ids may clash, and most of which send each event thrice."""
    fields = draft.settings["fields"]
    parts = [name for name in ("id", "channel") if name in fields]
    fields |= dict.fromkeys(parts, "str")
    known = "".join(f"{{model}}/{{{name}}}', f'" for name in parts)
    draft.settings["key"] = f"coalesce(f'{known}{{model}}')"
    draft.notes = [note for note in draft.notes if note.setting != "key"]
    for name in {*_OF_ONE_COPY, "time"}.difference(found.stamp.paths):
        fields.pop(name, None)
    draft.settings["unique"] = {"consecutive": True, "within": "2s"}
    text = "Each event is sent several times. What differs between the copies, as rssi does, "
    draft.notes.append(Note("unique", text + "is left out."))
    draft.notes.append(
        unsure("key", "A neighbour's sensors may be heard too; drop them with `where`.")
    )


def _add_to_built_in(
    draft: Draft, name: str, format_: Format, captured: list[str], convention: Convention | None
) -> None:
    """The format knows its stamp and its own fields. Some let their senders add others."""
    settings = draft.settings
    if not has_own_key(name):
        settings["key"] = key_expression(captured)
    if name == "raw":
        draft.notes.append(
            unsure(
                "format",
                "These are binary, and are passed on whole. If they are protobuf or framed "
                "Avro, name that format and its schema.",
            )
        )
    if name == "text":
        draft.notes.append(
            unsure(
                "format",
                "Each is kept as a `line`. A field's `pattern` can find a value or a stamp in it.",
            )
        )
    if not format_.time and name != "value":
        draft.notes.append(Note("time", "Each reading gets the time of its receipt."))
    if name == "senml":
        format_ = replace(format_, added_fields=_named_value)
    if not format_.added_fields:
        return
    records = Records.of(format_, draft.messages)
    names = added_names(format_, records)
    _add_fields(draft, records, names)
    if convention and convention.holds:
        _hold(draft, (), names)
        settings["hold"] = list(settings["fields"]) or None  # And not the format's own.
    if name == "value":
        draft.notes.append(
            unsure("time", "A bare value has no stamp, so it gets the time of its receipt.")
        )
    if not settings["fields"] and "data" in format_.fields:
        draft.notes.append(
            unsure(
                "fields",
                "No uplink was decoded. Read its bytes, as in "
                "`set: {temp: \"unpack('<h', data, 2) / 10\"}`.",
            )
        )


def _named_value(record: SenderRecord) -> SenderRecord:
    """A SenML record's value is also under its name, unless that is the device's."""
    name = record["name"]
    return {} if ":" in name else {name: record.get(name)}
