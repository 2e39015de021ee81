"""MQTT topic filters, with those of shared subscriptions: `$share/GROUP/FILTER`."""

from itertools import zip_longest

_SHARE = "$share"


def split_share(text: str) -> tuple[str | None, str]:
    """A shared subscription's group, or None; and the filter that topics are compared with."""
    first, _, rest = text.partition("/")
    if first != _SHARE:
        return None, text
    group, _, topics = rest.partition("/")
    return group, topics


def check_filter(text: str) -> None:
    """Raises ValueError, with the way out."""
    group, topics = split_share(text)
    if group is not None and (not group or not topics or "+" in group or "#" in group):
        raise ValueError(
            f"{text!r} is not a shared subscription; name a group and then a filter, "
            "as in $share/edges/trucks/#"
        )
    *levels, last = topics.split("/")
    wildcards = [level for level in (*levels, last) if "+" in level or "#" in level]
    if not topics or "#" in levels or any(len(level) > 1 for level in wildcards):
        raise ValueError(
            f"{text!r} is not an MQTT topic filter; '+' stands for one whole level and '#' "
            "for all the rest, as in trucks/+/gps or trucks/#"
        )


def distinct_filters(filters: list[str]) -> list[str]:
    """Without those that another covers, for which a broker may send each message twice."""
    unique = list(dict.fromkeys(filters))
    return [one for one in unique if not any(_covers(it, one) for it in unique if it != one)]


def _covers(wide: str, narrow: str) -> bool:
    (wide_group, wide), (group, narrow) = split_share(wide), split_share(narrow)
    if wide_group not in (None, group):  # A share brings only some of the messages.
        return False
    if narrow.startswith("$") and wide[0] in "+#":
        return False
    wide_levels, levels = wide.split("/"), narrow.split("/")
    if wide_levels[-1] == "#":
        wide_levels.pop()
        levels = levels[: len(wide_levels)]
    return len(levels) == len(wide_levels) and all(
        level != "#" and pattern in ("+", level)
        for pattern, level in zip(wide_levels, levels, strict=True)
    )


def intersection(one: str, other: str) -> str | None:
    """The filter for the topics that two filters both have, if there are any."""
    if "$" in (one[:1], other[:1]) and (one[:1] in "+#" or other[:1] in "+#"):
        return None
    levels: list[str] = []
    ones, others = one.split("/"), other.split("/")
    for place, (first, second) in enumerate(zip_longest(ones, others)):
        if "#" in (first, second):
            return "/".join(levels + (others if first == "#" else ones)[place:])
        if first is None or second is None or ("+" not in (first, second) and first != second):
            return None
        levels.append(second if first == "+" else first)
    return "/".join(levels)


def without_overlaps(filters: list[str]) -> list[str]:
    """Two that overlap, for which a broker may send a message twice, become one wider filter."""
    apart: list[str] = []
    for text in filters:
        while other := next((each for each in apart if intersection(each, text)), None):
            apart.remove(other)
            text = _covering(text, other)
        apart.append(text)
    return apart


def _covering(one: str, other: str) -> str:
    levels: list[str] = []
    for first, second in zip_longest(one.split("/"), other.split("/"), fillvalue="#"):
        if "#" in (first, second):
            return "/".join([*levels, "#"])
        levels.append(first if first == second else "+")
    return "/".join(levels)
