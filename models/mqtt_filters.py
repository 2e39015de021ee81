"""MQTT topic filters, with those of shared subscriptions: `$share/GROUP/FILTER`."""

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
