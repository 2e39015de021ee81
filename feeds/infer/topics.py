"""Sorts a broker's topics into groups that one feed can read, each with a `match` pattern.

    plant/pump-1/telemetry  {"amps": 3}  ┐ plant/{device}/telemetry
    plant/pump-2/telemetry  {"amps": 4}  ┘
    home/hall/temp          21.5           home/{device}/temp  ┐ one family, whose values
    home/hall/humidity      40             home/{device}/hum…  ┘ are joined by device

A level names a device where a convention says so, where it looks like an id, or where topics with
the same fields differ in it.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from feeds.infer.conventions import Convention
from feeds.infer.words import COLLECTIONS, KINDS, MEASURES, identifier, is_one_of, looks_like_an_id

AVAILABILITY = "availability"  # In place of a format: `online` or `offline`, however it is sent.
_ANY = None  # A level that names a device, or its place.
_MOST_COMPARED = 50  # Groups that a topic's fields are compared with.

Template = tuple[str | None, ...]


@dataclass(frozen=True, slots=True)
class SampledTopic:
    """One topic that was heard, in one format."""

    name: str
    format: str
    fields: frozenset[str] = frozenset()
    convention: Convention | None = None


@dataclass(slots=True)
class TopicGroup:
    """The topics of one feed."""

    format: str
    patterns: list[str]
    topics: list[SampledTopic]
    words: list[str] = field(default_factory=list)  # Its fixed levels.
    family: str | None = None  # For bare values, the pattern of the levels that name the device.
    quantity: str = ""  # And the levels that say what the value is.

    @property
    def convention(self) -> Convention | None:
        return self.topics[0].convention


def group_topics(topics: Iterable[SampledTopic]) -> list[TopicGroup]:
    whole: dict[tuple[str, str], list[SampledTopic]] = {}
    bare, others = [], []
    for topic in topics:
        if topic.convention and topic.convention.is_whole:
            whole.setdefault((topic.convention.pattern, topic.format), []).append(topic)
        elif topic.format == "value":
            bare.append(topic)
        else:
            others.append(topic)
    groups = [TopicGroup(format_, [pattern], alike) for (pattern, format_), alike in whole.items()]
    return [*groups, *_by_fields(others), *_by_quantity(bare)]


def _template(topic: SampledTopic) -> Template:
    """With what is known of its levels from this topic alone."""
    levels = topic.name.split("/")
    if topic.convention:
        parts = topic.convention.pattern.split("/")
        named = {place for place, part in enumerate(parts) if part.startswith("{")}
        return tuple(_ANY if place in named else level for place, level in enumerate(levels))

    def names_device(place: int, level: str) -> bool:
        if _is_word(level) or not level or len(levels) == 1:
            return False
        if topic.format == AVAILABILITY and place == len(levels) - 2:
            return True
        if looks_like_an_id(level):
            return place > 0 or bool(re.search(r"[-_:]\w*\d|\d{3}|\d$", level))
        is_before_kind = 0 < place == len(levels) - 2 and _is_word(levels[-1])
        return is_before_kind or (place > 0 and is_one_of(COLLECTIONS, levels[place - 1]))

    return tuple(_ANY if names_device(*each) else each[1] for each in enumerate(levels))


def _is_word(level: str) -> bool:
    """One that is no device's name. With a number it may be, as `sensor1` is."""
    return not looks_like_an_id(level) and is_one_of(KINDS | MEASURES | COLLECTIONS, level)


def _by_fields(topics: list[SampledTopic]) -> list[TopicGroup]:
    same: dict[tuple[str, Template], list[SampledTopic]] = {}
    for topic in topics:
        same.setdefault((topic.format, _template(topic)), []).append(topic)
    alike: dict[object, list[tuple[set[str], list[Template], list[SampledTopic]]]] = {}
    for (format_, template), members in same.items():
        is_fixed = members[0].convention is not None
        frame = tuple(
            it if it is not _ANY and (is_fixed or _is_word(it)) else "" for it in template
        )
        # Where no word is shared, only the first level shows that two topics belong together.
        root = None if any(frame) or len(frame) == 1 else template[0]
        names = {name for topic in members for name in topic.fields}
        clusters = alike.setdefault((format_, frame, root), [])
        near = (each for each in clusters[:_MOST_COMPARED] if _overlap(each[0], names))
        if cluster := next(near, None):
            cluster[1].append(template)
            cluster[2].extend(members)
        else:
            clusters.append((names, [template], list(members)))
    found = [(_widest(each[1]), each[2]) for clusters in alike.values() for each in clusters]
    return [_group(template, members) for template, members in _absorbed(found)]


def _overlap(some: set[str], others: set[str]) -> bool:
    return 2 * len(some & others) >= len(some | others)


def _widest(templates: Sequence[Template]) -> Template:
    return tuple(it[0] if len(set(it)) == 1 else _ANY for it in zip(*templates, strict=True))


def _absorbed(
    found: list[tuple[Template, list[SampledTopic]]],
) -> list[tuple[Template, list[SampledTopic]]]:
    """A device with other fields joins those beside it, as `sensors/door` does `sensors/+`."""
    kept: list[tuple[Template, list[SampledTopic]]] = []
    for template, members in sorted(found, key=lambda each: -each[0].count(_ANY)):
        for wide, its_members in (each for each in kept[:_MOST_COMPARED] if any(each[0])):
            is_alike = its_members[0].format == members[0].format and len(wide) == len(template)
            if is_alike and all(
                level == own
                or (level is _ANY and not _is_word(own or "") and not members[0].convention)
                for level, own in zip(wide, template, strict=True)
            ):
                its_members += members
                break
        else:
            kept.append((template, members))
    return kept


def _group(template: Template, members: list[SampledTopic]) -> TopicGroup:
    fixed = [level for level in template if level]
    if fixed or len(template) > 1:
        return TopicGroup(members[0].format, [_pattern(template)], members, fixed)
    # A pattern would take every topic of one level.
    return TopicGroup(members[0].format, [literal(topic.name) for topic in members], members)


def _by_quantity(topics: list[SampledTopic]) -> list[TopicGroup]:
    families: dict[object, list[tuple[Template, range, SampledTopic]]] = {}
    for topic in topics:
        template = _template(topic)
        span = _quantity_levels(topic, template)
        rest = (*template[: span.start], *template[span.stop :])
        root = rest[0] if len(rest) > 1 or topic.convention else None
        maker = topic.convention and topic.convention.name
        where = span.start, len(template) - span.stop
        families.setdefault((root, maker, where), []).append((template, span, topic))
    groups = []
    for members in families.values():
        start = members[0][1].start
        device = list(_widest([(*it[: span.start], *it[span.stop :]) for it, span, _ in members]))
        if device and _ANY not in device:
            device[-1] = _ANY
        by_quantity: dict[tuple[str, ...], list[SampledTopic]] = {}
        for _, span, topic in members:
            quantity = tuple(topic.name.split("/")[span.start : span.stop])
            by_quantity.setdefault(quantity, []).append(topic)
        family = _pattern((*device[:start], "\0", *device[start:])) if device else None
        for quantity, alike in by_quantity.items():
            pattern = _pattern((*device[:start], *quantity, *device[start:]))
            fixed = [level for level in device if level]
            groups.append(TopicGroup("value", [pattern], alike, fixed, family, "/".join(quantity)))
    return groups


def _quantity_levels(topic: SampledTopic, template: Template) -> range:
    """Which levels of a bare value's topic say what it is. The others name the device."""
    levels, size = topic.name.split("/"), len(template)
    if topic.convention:
        return range(template.index(_ANY) + 1 if _ANY in template else 0, size)
    # A small number after a word, as in relay/0, is a channel of the device.
    ids = [
        at
        for at, it in enumerate(levels[:-1])
        if looks_like_an_id(it) and not _is_channel(levels, at)
    ]
    if ids:
        return range(ids[-1] + 1, size)
    if size > 1 and re.search(r"[-:]\d|\d{4}", levels[-1]) and not is_one_of(MEASURES, levels[-1]):
        return range(size - 2, size - 1)  # probes/28-00000a1b
    measures = [at for at, level in enumerate(levels) if is_one_of(MEASURES, level)]
    if (
        measures
        and measures[0] == size - 2
        and not _is_word(levels[-1])
        and not _is_channel(levels, size - 1)
    ):
        return range(measures[0], size - 1)  # temp/kitchen
    if measures and (measures[0] or size == 1):
        return range(measures[0], size)
    is_suffix = size > 2 and levels[-1] in ("state", "value")
    return range(size - 1 - is_suffix, size)


def _is_channel(levels: Sequence[str], place: int) -> bool:
    is_small = levels[place].isdecimal() and len(levels[place]) == 1
    return is_small and place > 1 and not is_one_of(COLLECTIONS, levels[place - 1])


def _pattern(template: Template) -> str:
    places = [place for place, level in enumerate(template) if level is _ANY]
    names: dict[int, str] = {}
    for place, usual in zip(
        reversed(places), ("device", "site", *["level"] * len(places)), strict=False
    ):
        names[place] = identifier(usual, names.values())
    levels = (f"{{{names[at]}}}" if it is _ANY else literal(it) for at, it in enumerate(template))
    return "/".join(levels)


def literal(text: str) -> str:
    """A pattern for a sender's text. What a pattern cannot say becomes `?`."""
    return re.sub(r"[{}*?#]|^!|(?<![^/])\+(?![^/])", "?", text)


def subscription(pattern: str) -> str:
    """The narrowest topic filter that has all that a pattern takes."""
    levels: list[str] = []
    for level in pattern.split("/"):
        if level == "#" or "**" in level or "...}" in level:
            return "/".join([*levels, "#"])
        levels.append("+" if re.search(r"[{*?]", level) else level)
    return "/".join(levels)
