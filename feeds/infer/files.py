"""Proposes the feeds for plain files, such as loggers' exports."""

from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from pathlib import PurePath

from feeds.formats.base import Undecodable
from feeds.infer.drafting import draft_feed, open_nested
from feeds.infer.drafts import Draft
from feeds.infer.formats import GENERAL, formats_of
from feeds.infer.notes import Hints
from feeds.infer.tables import sample_records
from feeds.infer.words import identifier
from feeds.messages import Message


def propose_for_files(
    files: Mapping[str, list[Message]], hints: Hints, taken: Collection[str] = ()
) -> Iterator[tuple[Draft, list[str]]]:
    """A feed for the files that have the same fields, with their names. Raises Undecodable."""
    groups: list[tuple[str, set[str], list[str]]] = []
    for name, messages in files.items():
        if not (formats := formats_of(*messages[0], True) if messages else []):
            raise Undecodable(f"{name} is empty")
        for format_ in formats:
            fields = _fields(name, format_, messages)
            for _, its_fields, names in (each for each in groups if each[0] == format_):
                if 2 * len(fields & its_fields) >= len(fields | its_fields):
                    names.append(name)
                    break
            else:
                groups.append((format_, fields, [name]))
    used = {"system", "alerts", *taken}
    for format_, _, names in groups:
        is_named = len(names) == 1 and format_ in GENERAL
        stem = PurePath(names[0]).name.partition(".")[0] if is_named else format_
        stem = "readings" if stem in GENERAL else stem
        used.add(name := identifier(stem.lower()[:40], used, "readings"))
        messages = [message for each in names for message in files[each]]
        draft = draft_feed(name, format_, messages, hints)
        if format_ in GENERAL and len(names) > 1 and not draft.settings.get("key"):
            _key_by_file(draft)
        yield draft, names


def _fields(name: str, format_: str, messages: list[Message]) -> set[str]:
    if format_ not in GENERAL:
        return set()
    records = sample_records(format_, *open_nested(format_, messages[:1]), messages[:1])
    if not records.columns:
        raise Undecodable(f"{name} cannot be read as {format_}: {records.problem or 'no record'}")
    return set(records.columns)


def _key_by_file(draft: Draft) -> None:
    """One device cannot have written two files that cover the same time."""
    spans = sorted(draft.spans.values())
    overlap = any(later[0] <= earlier[1] for earlier, later in pairwise(spans))
    draft.notes = [note for note in draft.notes if note.setting != "key"]
    if overlap:
        draft.settings["key"] = "meta.topic.rsplit('.', 1)[0]"
        text = "The files cover the same time, so each is taken for a device, by its name."
    else:
        text = "The files are taken for one device's. If each is a device, add `key: meta.topic`."
    draft.doubt("key", text)
