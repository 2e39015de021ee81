"""Whether devices send only the fields that have changed."""

from collections.abc import Collection, Sequence

from feeds.infer.records import Records
from feeds.infer.words import last_words, words

# What happens once, and must not be told again with each later reading.
_EVENTS = frozenset({"action", "click", "button", "event", "events", "error", "errors", "message"})
# What comes with every message, whatever that is about.
_ENVELOPE = frozenset({"seq", "rssi", "snr", "linkquality", "lqi", "uptime", "id", "count", "cnt"})


def is_event(path: str) -> bool:
    return not _EVENTS.isdisjoint(words(path))


def sends_only_changes(records: Records, key: Sequence[str], stamp: Collection[str]) -> bool:
    """Whether most of the devices that were heard again left out all that they measure, in turn.

    A field that comes now and then beside steady ones, such as an alarm, is no sign of that.
    """
    by_device: dict[tuple[object, ...], list[int]] = {}
    for row, meta in enumerate(records.metas):
        device = meta.topic, *(records.columns[path].get(row) for path in key)
        by_device.setdefault(device, []).append(row)
    heard_again = [rows for rows in by_device.values() if len(rows) > 1]
    partial = sum(_is_partial(records, rows, stamp) for rows in heard_again)
    return partial > 0 and 2 * partial >= len(heard_again)


def _is_partial(records: Records, rows: list[int], stamp: Collection[str]) -> bool:
    shapes = {records.sent[row] for row in rows}
    always = frozenset.intersection(*shapes)
    sometimes = {path for path in frozenset.union(*shapes) - always if not is_event(path)}
    steady = [
        path
        for path in always.difference(stamp)
        if _ENVELOPE.isdisjoint(last_words(path))
        and any(isinstance(records.columns[path].get(row), int | float) for row in rows)
    ]
    return len(sometimes) > 1 and not steady
