"""One feed's settings, from its sample messages."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from feeds.fields.cells import SenderRecord
from feeds.formats.base import BadRow, Format, Undecodable
from feeds.formats.csv import SHORT_ROWS
from feeds.infer.conventions import Convention
from feeds.infer.description import (
    FeedDescription,
    added_names,
    describe,
    key_expression,
    placed,
    short_form,
)
from feeds.infer.drafts import UNNAMED, Draft
from feeds.infer.formats import GENERAL, TREES, has_own_key, opened, setting_for
from feeds.infer.hold import sends_only_changes
from feeds.infer.nesting import find_nesting, find_rows
from feeds.infer.notes import Hints
from feeds.infer.records import Records, open_format, read_records
from feeds.infer.tables import sample_records
from feeds.infer.words import is_interval, last_words
from feeds.messages import Message
from feeds.plans.matching import captured_names

_NESTING_SAMPLE = 500
_NO_CONVENTION = Convention("#", "")
# The general formats that name their own fields, and what there is to say of each.
_UNPARSED = {
    "value": "Each line is a bare value, with no stamp and no device.",
    "text": "Each is kept as a `line`. A field's `pattern` can find a value or a stamp in it.",
    "raw": "These are binary, and are passed on whole. If they are protobuf or framed Avro, name "
    "that format and its schema. Sparkplug needs a capture, which has the topics.",
}
# They differ between the copies of one radio message.
_OF_ONE_COPY = frozenset({"time", "rssi", "snr", "noise", "freq", "freq1", "freq2"})


def open_nested(name: str, messages: Iterable[Message]) -> tuple[Any, Format]:
    """The feed's `format`, with the options that reach the readings; and that format."""
    setting = setting_for(name)
    if name == "csv" and _has_short_rows(messages):
        setting = {name: {"short_rows": True}}
    if name in TREES:
        found = islice(read_records(opened(name), messages), _NESTING_SAMPLE)
        objects = [record for record, _ in found if not isinstance(record, BadRow)]
        if table := find_rows(objects):
            setting = {name: {"records": table[0]}}
            return setting, open_format(setting, dict.fromkeys(table[1], "str"))
        if options := find_nesting(objects):
            setting = {name: options}
    return setting, open_format(setting)


def _has_short_rows(messages: Iterable[Message]) -> bool:
    """Whether most rows lack the same last cells."""
    found = [it for it, _ in islice(read_records(opened("csv"), messages), _NESTING_SAMPLE)]
    problems = Counter(it.problem for it in found if isinstance(it, BadRow))
    return any(SHORT_ROWS in it and 2 * count > len(found) for it, count in problems.items())


def draft_feed(
    name: str,
    format_name: str,
    messages: list[Message],
    hints: Hints,
    patterns: Sequence[str] = (),
    convention: Convention | None = None,
) -> Draft:
    """`patterns` are its `match`. Raises Undecodable if no message holds a record."""
    convention = convention or _NO_CONVENTION
    # Messages that hold only what has changed are of many shapes, and no one nesting fits them.
    setting, format_ = open_nested(format_name, [] if convention.holds else messages)
    draft = Draft(name, {"match": list(patterns) or None, "format": setting}, messages)
    draft.usual_silence, draft.has_mixed_paces = convention.usual_silence, convention.is_mixed
    captured = captured_names(patterns[0]) if patterns else []
    if format_name in GENERAL and format_name not in _UNPARSED:
        records = sample_records(format_name, setting, format_, messages)
        walked = [name for name in format_.fields if name in records.columns]
        _fill_general(draft, records, captured, walked, hints, convention)
    else:
        _fill_built_in(draft, format_name, format_, captured, convention)
    return draft


def _fill_general(
    draft: Draft,
    records: Records,
    captured: list[str],
    walked: list[str],
    hints: Hints,
    convention: Convention,
) -> None:
    """`captured` are the fields that `match` gives, and `walked` those that `records` does."""
    found = describe(records, hints, captured, is_named_outside=bool(captured))
    key_paths = [path for path in walked if path not in found.stamp.paths] or found.key_paths
    key = [*captured, *(found.names[path] for path in key_paths)]
    settings = draft.settings
    settings["key"], settings["time"] = key_expression(key), found.time
    draft.notes, draft.spans = found.notes, found.stamp.spans
    draft.add_fields(records, found.names, found)
    if not settings["fields"]:
        raise Undecodable("there is no field to keep")
    if interval := _interval(settings["format"], records, found):
        _count_from_start(draft, found, interval)
    if settings["format"] in ("csv", "xlsx") and all(map(UNNAMED.fullmatch, records.columns)):
        options = {"header": False, "columns": list(records.columns)}
        settings["format"] = {settings["format"]: options}
        draft.doubt("format", "No row names the columns; rename them here and below.")
    if convention.name == "rtl_433" and "model" in records.columns:
        _as_radio_events(draft, found)
    elif convention.holds or sends_only_changes(records, key_paths, found.stamp.paths):
        draft.hold(found.names, but=[*key, *(found.names[path] for path in found.stamp.paths)])
    if not settings["key"] and settings["match"]:
        draft.tell("key", "No field names a device, so each topic is taken for one.")
    elif not settings["key"]:
        draft.doubt("key", "No field seems to name a device, so all is one device's.")


def _interval(format_: Any, records: Records, found: FeedDescription) -> str | None:
    """The path of the time between zipped values that have no stamps of their own."""
    zipped = [] if isinstance(format_, str) else next(iter(format_.values())).get("zip", [])
    if not zipped or len(found.stamp.paths) != 1 or found.stamp.paths[0] in zipped:
        return None
    numbers = (path for path in records.columns if found.proven_type(path) in ("int", "float"))
    return next(
        (path for path in numbers if is_interval(path) and path not in found.key_paths), None
    )


def _count_from_start(draft: Draft, found: FeedDescription, interval: str) -> None:
    (path,) = found.stamp.paths
    start, step, fields = found.names[path], found.names[interval], draft.settings["fields"]
    style = {"type": "time", "format": found.stamp.format, "zone": found.stamp.zone}
    fields[start] = short_form(placed({n: it for n, it in style.items() if it}, start, path))
    in_ms = "ms" in last_words(interval)
    draft.settings["time"] = {"expr": f"{start} + index * {step}" + " / 1000" * in_ms}
    unit = "milliseconds" if in_ms else "seconds"
    text = f"{start} is taken for the first value's time, and {step} for the {unit} between values."
    draft.doubt("time", text)


def _as_radio_events(draft: Draft, found: FeedDescription) -> None:
    """rtl_433 hears many makes, whose ids may clash, and most of which send each event thrice."""
    fields = draft.settings["fields"]
    parts = [name for name in ("id", "channel") if name in fields]
    fields |= dict.fromkeys(parts, "str")
    keys = [*(key_expression(["model", name]) for name in parts), "model"]
    draft.settings["key"] = f"coalesce({', '.join(map(str, keys))})" if parts else "model"
    draft.notes = [note for note in draft.notes if note.setting != "key"]
    draft.doubt("key", "A neighbour's sensors may be heard too; drop them with `where`.")
    for name in _OF_ONE_COPY.difference(found.stamp.paths):
        fields.pop(name, None)
    draft.settings["unique"] = {"consecutive": True, "within": "2s"}
    draft.tell("unique", "Each event comes several times. What differs, as rssi does, is left out.")


def _fill_built_in(
    draft: Draft, name: str, format_: Format, captured: list[str], convention: Convention
) -> None:
    """The format knows its stamp and its own fields. Some let their senders add others."""
    if not has_own_key(name):
        draft.settings["key"] = key_expression(captured)
    if name in _UNPARSED:
        draft.doubt("format", _UNPARSED[name])
    if not format_.time:
        draft.tell("time", "Each reading gets the time of its receipt.")
    draft.tells_online = name == "sparkplug"
    if name == "senml":
        format_ = replace(format_, added_fields=_named_value)
    if not format_.added_fields:
        return
    records = Records.of(format_, draft.messages)
    draft.add_fields(records, names := added_names(format_, records))
    if convention.holds:
        draft.hold(names)
    if not names and "data" in format_.fields:
        example = "set: {temp: \"unpack('<h', data, 2) / 10\"}"
        draft.doubt("fields", f"No uplink was decoded. Read its bytes, as in `{example}`.")


def _named_value(record: SenderRecord) -> SenderRecord:
    """A SenML record's value is also under its name, unless that is the device's."""
    name = record["name"]
    return {} if ":" in name else {name: record.get(name)}
