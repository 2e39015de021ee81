"""Finds the readings within a message that holds many: the options `records` and `zip`."""

from collections.abc import Mapping, Sequence
from typing import Any

from feeds.infer.layouts import is_number, layouts_of
from feeds.infer.words import is_interval, is_start, is_time_name, last_words, looks_like_an_id

_MAX_DEPTH = 4
_MOST = 500  # Objects that are looked at, at each depth.
_WRAPPERS = frozenset({"data", "readings", "records", "rows", "items", "results", "measurements"})
_WRAPPERS |= {"values", "samples", "events", "devices", "sensors", "metrics", "feeds", "payload"}
_IDS = frozenset({"id", "name", "mac", "device", "sensor", "serial"})

_RECEIVERS = frozenset({"rx", "gateways", "gws", "hotspots", "receivers", "lrr", "duplicates"})

Object = Mapping[str, Any]


def find_nesting(objects: Sequence[Object]) -> dict[str, Any]:
    """The format's options. There are none if each object is one reading."""
    steps: list[str] = []
    for _ in range(_MAX_DEPTH):
        if not (found := _step_down(objects[:_MOST], steps, _MAX_DEPTH)):
            break
        steps, objects = found
    options: dict[str, Any] = {"records": ".".join(steps)} if steps else {}
    return options | ({"zip": lists} if (lists := _parallel_lists(objects[:_MOST])) else {})


def find_rows(objects: Sequence[Object]) -> tuple[str, list[str]] | None:
    """A list of rows that start with a stamp. With it, the names of the cells and those around."""
    for name, rows in objects[0].items() if objects else ():
        if name.isidentifier() and isinstance(rows, list):
            is_table = all(isinstance(row, list) and 1 < len(row) <= _MOST for row in rows)
            if is_table and _are_stamps("time", [row[0] for row in rows]):
                around = [each for each in objects[0] if each != name and each.isidentifier()]
                return name, [*map(str, range(len(rows[0]))), *around]
    return None


def _step_down(
    objects: Sequence[Object], steps: list[str], depth: int
) -> tuple[list[str], list[Object]] | None:
    if not objects or not depth:
        return None
    if _names_devices(objects):
        name = "{part}" if "{device}" in steps else "{device}"
        name = "{time}" if _are_stamps("time", list(objects[0])) else name
        if name not in steps:
            return [*steps, name], _items([it for each in objects for it in each.values()])
    for name in (name for name in objects[0] if name.replace("-", "_").isidentifier()):
        values: list[Any] = [each.get(name) for each in objects]
        if all(isinstance(value, list) for value in values):
            items = _items(values)
            if len(items) == sum(map(len, values)) and _are_readings(name, items, objects):
                return [*steps, name], items
        # A wrapper's list is the readings only if nothing around it is measured.
        is_wrapper = all(isinstance(value, Mapping) for value in values)
        found = _step_down(values, [*steps, name], depth - 1) if is_wrapper else None
        if found and not _measures(objects, but=name):
            return found
    return None


def _items(values: Sequence[Any]) -> list[Object]:
    flat = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in flat if isinstance(item, Mapping)]


def _names_devices(objects: Sequence[Object]) -> bool:
    """Whether the members are alike, and their names are those of devices."""
    members = [(name, value) for each in objects for name, value in each.items()]
    if not members or not all(_items([value]) or value == [] for _, value in members):
        return False
    names, items = {name for name, _ in members}, _items([value for _, value in members])
    if not items or not _WRAPPERS.isdisjoint(name.lower() for name in names):
        return False
    if not frozenset.intersection(*map(frozenset, items)):
        return False
    if all(isinstance(value, list) for _, value in members):
        return _has_stamp(items[0]) or all(map(looks_like_an_id, names))
    return len(names) > 1 and (all(map(looks_like_an_id, names)) or all(map(_has_stamp, items)))


def _are_readings(name: str, items: list[Object], around: Sequence[Object]) -> bool:
    """A list of the gateways that heard one reading is not."""
    if not items or (_RECEIVERS.intersection(last_words(name)) and _has_signal(items[0])):
        return False
    is_wrapper = name.lower() in _WRAPPERS
    if _measures(around, but=name) and not is_wrapper:
        return False
    is_named = any(_IDS.intersection(last_words(field)) for field in items[0])
    return _has_stamp(items[0]) or is_named or (is_wrapper and not _has_stamp(around[0]))


def _has_signal(item: Object) -> bool:
    return any({"rssi", "snr"}.intersection(last_words(field)) for field in item)


def _measures(objects: Sequence[Object], but: str) -> bool:
    """Whether anything else in them holds a fraction, as few counts and ids do."""

    def has_fraction(value: Any, depth: int) -> bool:
        if isinstance(value, Mapping) and depth:
            return any(
                has_fraction(it, depth - 1) for n, it in value.items() if not is_time_name(n)
            )
        return isinstance(value, float)

    rests = ({name: it for name, it in each.items() if name != but} for each in objects)
    return any(has_fraction(rest, _MAX_DEPTH) for rest in rests)


def _has_stamp(item: Object) -> bool:
    return any(_are_stamps(name, [value]) for name, value in item.items())


def _are_stamps(name: str, values: list[Any]) -> bool:
    if not values or any(isinstance(value, Mapping | list) or value is None for value in values):
        return False
    return (is_time_name(name) or is_start(name) or not is_number(values[0])) and bool(
        layouts_of(values)
    )


def _parallel_lists(objects: Sequence[Object]) -> list[str]:
    """A list of stamps, and the lists that are always as long."""
    lists = [dict(_plain_lists(each, "", 2)) for each in objects]
    for stamps, values in lists[0].items() if lists else ():
        if _are_stamps(stamps, values):
            alike = [
                path
                for path in lists[0]
                if all(len(each.get(path, ())) == len(each.get(stamps, ())) for each in lists)
            ]
            if len(alike) > 1:
                return alike
    return _evenly_spaced(objects[0], lists[0]) if lists else []


def _evenly_spaced(item: Object, lists: dict[str, list[Any]]) -> list[str]:
    """Values with a start and an interval. A short list may be a position, or three axes."""
    starts = [name for name, value in item.items() if _are_stamps(name, [value])]
    size = max(map(len, lists.values()), default=0)
    if not starts or not any(is_interval(name) and is_number(it) for name, it in item.items()):
        return []
    is_series = size > 4 or (size > 0 and is_start(starts[0]))
    return [path for path, values in lists.items() if is_series and len(values) == size]


def _plain_lists(item: Object, prefix: str, depth: int) -> list[tuple[str, list[Any]]]:
    found = []
    for name, value in item.items():
        if not name.replace("-", "_").isidentifier():
            continue
        if isinstance(value, list) and not any(isinstance(it, Mapping | list) for it in value):
            found.append((prefix + name, value))
        elif isinstance(value, Mapping) and depth:
            found += _plain_lists(value, f"{prefix}{name}.", depth - 1)
    return found
