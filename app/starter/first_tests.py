"""A rule test for each feed, made of a message that it read, for the user to add to."""

from collections.abc import Iterator
from typing import Any

from app.starter.plan import Plan
from app.starter.sample import quoted
from app.starter.text import comment, flow
from app.starter.trial import route
from feeds.feedset import FeedSet
from feeds.infer.drafts import Draft
from feeds.infer.records import NO_RECEIPT, RETAINED
from feeds.memory.unique import Seen
from feeds.messages import Message
from models.readings import Reading
from models.times import format_time

_LARGEST_MESSAGE = 4096
_MOST_READINGS = 10
_MOST_TRIED = 20
_MOST_FIELDS = 6


def tests_text(plan: Plan, feeds: FeedSet) -> str | None:
    """None if no message is small enough to quote."""
    cases = (next(_cases(draft, feeds), None) for draft in plan.feeds if not draft.has_secrets)
    lines = [line for case in cases for line in case or ()]
    heading = "What each feed made of one message. Add the alerts that you expect of your rules."
    return "\n".join([*comment(heading), "tests:", *lines, ""]) if lines else None


def _cases(draft: Draft, feeds: FeedSet) -> Iterator[list[str]]:
    for message in draft.messages[:_MOST_TRIED]:
        payload, meta = message
        if len(payload) > _LARGEST_MESSAGE:
            continue
        has_receipt = meta.received != NO_RECEIPT
        parts = list(route(feeds, draft.settings["from"][0], [message], Seen(), has_receipt))
        readings = [it for part in parts for it in part.readings if it.feed == draft.name]
        is_clean = not any(part.dead for part in parts) and not any(it.flags for it in readings)
        if is_clean and 0 < len(readings) <= _MOST_READINGS:
            yield [
                f"  - name: {draft.name} reads a message",
                *([f"    start: {format_time(meta.received)}"] if has_receipt else []),
                "    input:",
                f"      - {flow(_given(draft.name, message), has_variables=False)}",
                "    readings:",
                *(
                    f"      - {flow(_expected(it, has_receipt), has_variables=False)}"
                    for it in readings
                ),
            ]


def _given(feed: str, message: Message) -> dict[str, Any]:
    payload, meta = message
    attributes = {name: it for name, it in (meta.attributes or {}).items() if name != RETAINED}
    envelope = {"feed": feed, "topic": meta.topic, "attributes": attributes}
    given = {name: value for name, value in envelope.items() if value}
    return given | quoted(payload, "message")


def _expected(reading: Reading, has_receipt: bool) -> dict[str, Any]:
    expected: dict[str, Any] = {"feed": reading.feed, "key": reading.key}
    if has_receipt or reading.time != reading.meta.received:
        expected["time"] = format_time(reading.time)
    numbers = [(name, it) for name, it in reading.data.items() if isinstance(it, int | float)]
    return expected | ({"data": dict(numbers[:_MOST_FIELDS])} if numbers else {})
