"""Feeds for topics that hold one bare value, and for those that say `online` or `offline`."""

import re
from collections.abc import Callable, Iterator, Sequence

from feeds.infer.description import key_expression, placed, short_form
from feeds.infer.drafts import Draft, lasting_spec
from feeds.infer.notes import unsure
from feeds.infer.records import Records, open_format
from feeds.infer.topics import TopicGroup
from feeds.infer.words import identifier
from feeds.messages import Message
from feeds.plans.matching import captured_names

MAX_JOINED = 40  # Quantities of one family. With more, each topic is a device.

_AVAILABILITY = re.compile(rb'(?i)\s*(\{\s*"(state|status)"\s*:\s*)?"?(online|offline)"?\s*\}?\s*')
_SAYS_NOTHING = ("sensor", "binary_sensor", "text_sensor", "state", "value")

Namer = Callable[[str], str]  # Makes a name that no other feed has.
Sampler = Callable[[TopicGroup], list[Message]]


def tells_availability(payload: bytes) -> bool:
    return len(payload) < 100 and bool(_AVAILABILITY.fullmatch(payload))


def availability_draft(name: str, group: TopicGroup, messages: list[Message]) -> Draft:
    """A will is no sign of life, so it is kept apart from the device's readings."""
    state = {"type": "str", "from": "value", "pattern": "(?i)online|offline|true|false"}
    settings = {
        "match": group.patterns,
        "format": "value",
        "key": key_expression(captured_names(group.patterns[0])),
        "fields": {"state": state},
        "set": {"online": "state.lower() in ['online', 'true']"},
    }
    return Draft(name, settings, messages, usual_silence=None, tells_online=True)


def family_drafts(
    stem: str, groups: Sequence[TopicGroup], name_feed: Namer, sample: Sampler
) -> Iterator[tuple[Draft, list[TopicGroup]]]:
    """A feed for each quantity, and one that joins them. Each comes with the groups it reads."""
    captured = captured_names(groups[0].patterns[0])
    if len(groups) > MAX_JOINED:
        messages = [message for group in groups for message in sample(group)]
        yield _by_topic(name_feed(stem), groups[0], messages), list(groups)
        return
    joined = Draft(name_feed(stem), {}) if len(groups) > 1 else None
    taken, parts = set(captured), []
    for group in groups:
        levels = group.quantity.split("/")
        telling = [level for level in levels if level not in _SAYS_NOTHING] or levels
        taken.add(field := identifier("_".join(telling), taken, "value"))
        feed = name_feed(field if field.startswith(stem) else f"{stem}_{field}")
        parts.append(part := _part(feed, field, group, sample(group), captured))
        if joined:
            part.usual_silence = None
        yield part, [group]
    if joined:
        joined.settings = {"from": [part.name for part in parts], "hold": True}
        text = "Joins each device's values: a reading has the last one from each of its topics."
        joined.tell("hold", text)
        yield joined, []


def _part(
    name: str, field: str, group: TopicGroup, messages: list[Message], key: list[str]
) -> Draft:
    records = Records.of(open_format("value"), messages)
    spec = lasting_spec(records, "value", field)
    settings = {
        "match": group.patterns,
        "format": "value",
        "key": key_expression(key),
        "fields": {field: short_form(placed(spec, field, "value"))},
    }
    examples = dict(zip([field], records.columns["value"].values(), strict=False))
    return Draft(name, settings, messages, examples=examples)


def _by_topic(name: str, group: TopicGroup, messages: list[Message]) -> Draft:
    assert group.family
    settings = {
        "match": [group.family.replace("\0", "{quantity...}")],
        "format": "value",
        "fields": {"text": {"type": "str", "from": "value"}},
        "set": {"number": "float(text)"},
    }
    text = (
        f"There are over {MAX_JOINED} kinds of value, so each topic is a key of its own. To join "
        "some by device, run this again with --topic for just those."
    )
    return Draft(name, settings, messages, [unsure("key", text)], usual_silence=None)
