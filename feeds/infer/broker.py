"""Proposes the feeds for a broker's messages, and the subscriptions that bring them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from feeds.formats.base import BadRow, Undecodable
from feeds.infer.conventions import Conventions, fits, noise_in
from feeds.infer.description import listed
from feeds.infer.drafting import draft_feed
from feeds.infer.drafts import Draft
from feeds.infer.formats import GENERAL, TREES, formats_of, has_own_key, opened
from feeds.infer.notes import Hints, Note, unsure
from feeds.infer.records import read_records
from feeds.infer.topics import (
    AVAILABILITY,
    SampledTopic,
    TopicGroup,
    group_topics,
    literal,
    subscription,
)
from feeds.infer.values import availability_draft, family_drafts, tells_availability
from feeds.infer.words import identifier
from feeds.messages import Message
from feeds.plans.matching import MAX_TOPIC_LENGTH, captured_names
from models.mqtt_filters import intersection, without_overlaps

MAX_GROUPS = 100  # Feeds, or families of bare values.
_TOLD_BY = 30  # Of a topic's messages, how many its format is told by.


@dataclass(slots=True)
class BrokerProposal:
    """The feeds of one `mqtt` source."""

    drafts: list[Draft] = field(default_factory=list)
    filters: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


def is_wanted(topic: str, asked: Sequence[str]) -> bool:
    """Discovery, commands and the like are not, unless a filter asks for nothing else."""
    return not noise_in(topic) or _is_singled_out(topic, asked)


def _is_singled_out(topic: str, asked: Sequence[str]) -> bool:
    return any(noise_in(text) and intersection(text, topic) for text in asked)


def propose_for_broker(
    messages: Iterable[Message], asked: Sequence[str], hints: Hints, taken: Collection[str] = ()
) -> BrokerProposal:
    """`asked` are the filters that the messages were heard through, and `taken` are names."""
    return _Proposer(messages, asked, hints, taken).run()


class _Proposer:
    """The steps from a sample's topics to a proposal."""

    def __init__(
        self,
        messages: Iterable[Message],
        asked: Sequence[str],
        hints: Hints,
        taken: Collection[str],
    ) -> None:
        self._asked, self._hints = asked, hints
        self._heard: dict[str, list[tuple[int, Message]]] = {}
        for number, message in enumerate(messages):
            if (topic := message[1].topic) and len(topic) <= MAX_TOPIC_LENGTH:
                self._heard.setdefault(topic, []).append((number, message))
        self._conventions = Conventions(self._heard)
        self._proposal = BrokerProposal()
        self._names = {"system", "alerts", "broker", *taken}
        self._patterns: dict[str, str] = {}  # By topic: one that it fits, with others of its kind.
        self._read_by: dict[str, set[str]] = {}  # The topics of each feed.

    def run(self) -> BrokerProposal:
        families: dict[object, list[TopicGroup]] = {}
        for group in group_topics(self._topics()):
            families.setdefault(group.family or id(group), []).append(group)
            self._patterns |= {topic.name: group.patterns[0] for topic in group.topics}
        busiest = sorted(families.values(), key=lambda each: -sum(map(self._size, each)))
        if left := [
            topic.name for each in busiest[MAX_GROUPS:] for it in each for topic in it.topics
        ]:
            self._doubt(
                f"There are too many kinds of topic; choose with --topic. Left out: {listed(left)}."
            )
        for groups in sorted(busiest[:MAX_GROUPS], key=lambda each: each[0].patterns):
            for draft, read in self._drafts(groups):
                self._proposal.drafts.append(draft)
                self._read_by[draft.name] = {it.name for group in read for it in group.topics}
        self._subscribe()
        return self._proposal

    def _topics(self) -> Iterator[SampledTopic]:
        ignored: dict[str, list[str]] = {}
        for name, heard in sorted(self._heard.items()):
            if (noise := self._conventions.noise(name)) and not _is_singled_out(name, self._asked):
                self._patterns[name] = noise[0]
                ignored.setdefault(noise[1], []).append(name)
                continue
            messages = [message for _, message in heard[:: len(heard) // _TOLD_BY + 1]]
            convention = self._conventions.of(name)
            for format_ in _formats(name, messages):
                if convention and convention.ignored and format_ != "json":
                    ignored.setdefault("copies of Zigbee devices' values", []).append(name)
                else:
                    yield SampledTopic(name, format_, _field_names(format_, messages), convention)
        for what, topics in ignored.items():
            self._proposal.notes.append(
                Note("topics", f"Left out, as {what}: {listed(topics, 2)}.")
            )

    def _size(self, group: TopicGroup) -> int:
        return sum(len(self._heard[topic.name]) for topic in group.topics)

    def _sample(self, group: TopicGroup) -> list[Message]:
        heard = (each for topic in group.topics for each in self._heard[topic.name])
        return [message for _, message in sorted(heard, key=lambda each: each[0])]

    def _name(self, wanted: str) -> str:
        self._names.add(name := identifier(wanted.lower()[:40], self._names, "feed"))
        return name

    def _drafts(self, groups: list[TopicGroup]) -> Iterator[tuple[Draft, list[TopicGroup]]]:
        group = groups[0]
        if group.format == "value":
            yield from family_drafts(_stem(group), groups, self._name, self._sample)
        elif group.format == AVAILABILITY:
            name = self._name(f"{_stem(group)}_availability")
            yield availability_draft(name, group, self._sample(group)), groups
        else:
            try:
                yield self._draft(group), groups
            except Undecodable as error:
                topics = listed([topic.name for topic in group.topics])
                self._doubt(f"Left out, as unreadable: {topics} ({error.reason}).")

    def _draft(self, group: TopicGroup) -> Draft:
        patterns, convention = group.patterns, group.convention
        if has_own_key(group.format):
            patterns = [subscription(each) if "{" in each else each for each in patterns]
        last = [word for word in group.words[-1:] if re.search("[a-zA-Z]{2}", word)]
        name = "_".join(dict.fromkeys([_stem(group), *last]))
        if group.format not in GENERAL and not convention:
            name = group.format
        draft = draft_feed("", group.format, self._sample(group), self._hints, patterns, convention)
        draft.name = self._name(name)
        ignored = [f"!{pattern}" for pattern in convention.ignored] if convention else []
        draft.settings["match"] = [*ignored, *patterns]
        return draft

    def _subscribe(self) -> None:
        """To no more than the feeds take. What comes all the same is ignored by name."""
        matching = [draft for draft in self._proposal.drafts if "match" in draft.settings]
        wanted = [
            narrowed
            for draft in matching
            for pattern in draft.settings["match"]
            for asked in self._asked
            if not pattern.startswith("!")
            and (narrowed := intersection(subscription(pattern), asked))
        ]
        filters = self._proposal.filters = sorted(without_overlaps(wanted))
        brought = [topic for topic in self._heard if any(intersection(it, topic) for it in filters)]
        unread = set(brought).difference(*self._read_by.values())
        for draft in matching:
            own, patterns = self._read_by[draft.name], draft.settings["match"]
            taking = [pattern for pattern in patterns if not pattern.startswith("!")]
            ignored = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
            for topic in brought:
                is_stray = topic not in own and any(fits(pattern, topic) for pattern in taking)
                if not is_stray and not (topic in unread and draft is matching[-1]):
                    continue
                unread.discard(topic)
                if not any(fits(pattern, topic) for pattern in ignored):
                    ignored.append(self._pattern_without(topic, own))
            draft.settings["match"] = [*(f"!{pattern}" for pattern in ignored), *taking]

    def _pattern_without(self, topic: str, own: set[str]) -> str:
        """One that fits the topic, and others of its kind, but none of a feed's own."""
        pattern = self._patterns.get(topic) or literal(topic)
        for name in captured_names(pattern):
            pattern = pattern.replace(f"{{{name}}}", "+").replace(f"{{{name}...}}", "**")
        is_safe = fits(pattern, topic) and not any(fits(pattern, each) for each in own)
        return pattern if is_safe else literal(topic)

    def _doubt(self, text: str) -> None:
        self._proposal.notes.append(unsure("topics", text))


def _formats(topic: str, messages: list[Message]) -> list[str]:
    """A general format takes so much that a topic can have only one: that of most messages."""
    filled = [payload for payload, _ in messages if payload.strip()]
    is_flag = topic.endswith("/online") and {*filled} <= {b"true", b"false"}
    if filled and (is_flag or all(map(tells_availability, filled))):
        return [AVAILABILITY]
    counts = Counter(name for message in messages for name in formats_of(*message, False))
    if known := [name for name in counts if name not in GENERAL]:
        return known
    if counts["text"] or counts["raw"]:  # Whose messages may be short, or happen to fit.
        counts["raw" if counts["raw"] else "text"] += counts.pop("value", 0)
    return [name for name, _ in counts.most_common(1)]


def _field_names(format_: str, messages: list[Message]) -> frozenset[str]:
    if format_ not in (*TREES, "form", "xml"):
        return frozenset()
    records = (record for record, _ in islice(read_records(opened(format_), messages), _TOLD_BY))
    return frozenset(name for it in records if not isinstance(it, BadRow) for name in it)


def _stem(group: TopicGroup) -> str:
    """What to call a group's feed, or the start of that."""
    if group.convention:
        return group.convention.name
    words = group.words[:-1] if group.format == AVAILABILITY else group.words
    named = [word for word in words if identifier(word, (), "_") == word and len(word) > 2]
    return next(iter(named), "device")
