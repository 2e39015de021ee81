"""Which of a sample's fields name the device."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from feeds.formats.base import excerpt
from feeds.infer.notes import Note, unsure
from feeds.infer.records import Records
from feeds.infer.words import last_words

_MOST_PARTS = 3
_ENOUGH = 0.6  # Of the records. The others become dead letters, and so are seen.
_THINGS = r"(dev|device|sensor|node|station|host|probe|meter|logger|machine|asset|unit|client)"
# Each is a better sign than the next.
_NAMES = [
    re.compile(pattern)
    for pattern in (
        rf"{_THINGS}(id|eui)",
        r"id",
        rf"(?!unit$){_THINGS}(name)?|serial(no|number)?|sn|mac(address)?|imei|eui|src",
        r".+ id",
    )
]
_OF_ONE_MESSAGE = re.compile(
    r"(msg|message|event|request|req|trace|packet|correlation|transaction|record|row|seq|frame"
    r"|reading|measurement|sample|session)id"
)
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def find_key(
    records: Records, stamp: Sequence[str], is_named_outside: bool
) -> tuple[list[str], list[Note]]:
    """The key's paths. `is_named_outside` says that the topic names a device already."""
    complete = {
        path: [values.get(row) for row in range(len(records))]
        for path, values in records.columns.items()
        if len(values) >= _ENOUGH * len(records) and path not in stamp
    }
    topics = [meta.topic for meta in records.metas]
    named = sorted(
        (p for p in complete if _rank(p) is not None), key=lambda p: (_rank(p), p.count("."))
    )
    if is_named_outside and len(set(complete.get("from", ()))) <= len(records) / 2:
        named += ["from"] if "from" in complete else []  # A mesh's gateway relays its nodes.
    is_one_file = len({id(meta) for meta in records.metas}) == 1
    notes, key = [], []
    for path in named:
        pairs = Counter(zip(topics, complete[path], strict=True))
        is_constant = sum(value is not None for _, value in pairs) <= len(set(topics))
        is_count = _numbers_messages(complete[path]) or (
            is_one_file and _counts_rows(complete[path]) and _differ(records, stamp)
        )
        if len(pairs) == len(records) and not is_constant and is_count:
            text = f"{excerpt(path)} seems to number the messages, and so is not the key."
            notes.append(unsure("key", text))
        elif not is_constant and not (
            is_named_outside and len(pairs) == len(records) and _rank(path)
        ):
            key = [path]
            break
        elif is_constant and not is_named_outside and not key and None not in complete[path]:
            key = [path]  # Unless a later one tells devices apart.
    return key + _telling_apart(records, stamp, complete, key, notes), notes


def _rank(path: str) -> int | None:
    named = last_words(path)
    if _OF_ONE_MESSAGE.fullmatch("".join(named)) or re.search(r"\.\d+\.", path):
        return None
    if named == ["id"] and "." in path:  # Of `device.id`, or only of `switch:0.id`.
        named = [*last_words(path.rpartition(".")[0]), "id"]
    spellings = "".join(named), " ".join(named)
    return next((n for n, name in enumerate(_NAMES) if any(map(name.fullmatch, spellings))), None)


def _numbers_messages(values: list[Any]) -> bool:
    if len(values) < 5:
        return False
    if all(_UUID.fullmatch(str(value)) for value in values):
        return True
    numbers = [int(text) for value in values if (text := str(value)[:30]).isdecimal()]
    return len(numbers) == len(values) and all(a < b for a, b in pairwise(numbers))


def _counts_rows(values: list[Any]) -> bool:
    return [str(value) for value in values] == [str(n + 1) for n in range(len(values))]


def _differ(records: Records, stamp: Sequence[str]) -> bool:
    """Whether each record has a stamp of its own."""
    columns = ([records.columns[path].get(row) for row in range(len(records))] for path in stamp)
    return len(set(zip(*columns, strict=True))) == len(records)


def _telling_apart(
    records: Records,
    stamp: Sequence[str],
    complete: dict[str, list[Any]],
    key: list[str],
    notes: list[Note],
) -> list[str]:
    """Where one key would have several readings at most stamps, the texts that tell those apart."""
    if not stamp:
        return []
    columns = [[records.columns[path].get(row) for row in range(len(records))] for path in stamp]
    columns += [[meta.topic for meta in records.metas], *(complete[path] for path in key)]
    texts = [
        path
        for path, values in complete.items()
        if (_rank(path) is not None or all(_is_word(value) for value in values))
        and 1 < len(set(values)) <= len(records) / 2
    ]

    def distinct(*more: list[Any]) -> int:
        return len(set(zip(*columns, *more, strict=True)))

    added: list[str] = []
    while texts and len(added) < _MOST_PARTS and (before := distinct()) < 0.75 * len(records):
        best = max(texts, key=lambda path: distinct(complete[path]))
        if distinct(complete[best]) < 1.4 * before:
            break
        added.append(best)
        columns.append(complete[best])
        text = f"{excerpt(best)} is in the key, as it tells apart readings with the same stamp."
        notes.append(unsure("key", text))
    return added


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and bool(re.search(r"[^\W\d_]", value))
