"""The dead letters of some messages, put in the order of what caused them."""

from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import NamedTuple

from models.outputs import Dead, stable_id
from models.readings import Meta

# A redriven message carries this attribute when only one feed had failed on it.
ONLY_FEED = "headwater.only_feed"

MESSAGE_ID = ("offset", "index")  # The parts of the envelope that tell a batch's messages apart.
MessageId = tuple[int, int]
_message_id = attrgetter(*MESSAGE_ID)


@dataclass(slots=True, eq=False)
class File:
    """A message, or a file within one. Redriving all of it would repeat the readings it gave."""

    content: bytes
    rows: int = 0
    failed: set[int] = field(default_factory=set)  # The places of those rows.
    posted_whole: dict[str, Dead] = field(default_factory=dict)  # By the feed that failed.

    def mark_letters(self) -> None:
        for letter in self.posted_whole.values():
            letter.partial = self.rows > len(self.failed)


class _Posted(NamedTuple):
    """A letter that has no id yet."""

    place: int
    letter: Dead
    failed: str | None
    meta: Meta
    message: int


class Letters:
    """Collects dead letters. A letter's id tells it from the others of its message by its turn."""

    def __init__(self, feeds: list[str]) -> None:
        """`feeds` are all that there are, in the order in which they run."""
        self._feeds = feeds
        self.messages: set[int] = set()  # Those that have had a letter.
        self._posted: list[_Posted] = []
        self._message = self._turn = -1

    def __len__(self) -> int:
        return len(self._posted)

    def post(
        self, message: int, place: int, reason: str, payload: bytes, meta: Meta, feed: str | None
    ) -> Dead:
        """`feed` is given if only that one failed."""
        attributes = dict(meta.attributes or {})
        letter = Dead(
            source=meta.source,
            reason=reason,
            payload=payload,
            feed=self._next_redrive(attributes.pop(ONLY_FEED, None), feed),
            edge=meta.edge,
            received=meta.received,
            topic=meta.topic,
            peer=meta.peer,
            attributes=attributes or None,
            tags=meta.tags,
        )
        self.messages.add(message)
        self._posted.append(_Posted(place, letter, feed, meta, message))
        return letter

    def reasons(self) -> dict[MessageId, str]:
        """Of each message's last letter, among those that are yet to be taken."""
        in_order = sorted(self._posted, key=itemgetter(0))
        return {_message_id(each.meta): each.letter.reason for each in in_order}

    def take(self) -> list[Dead]:
        posted, self._posted = sorted(self._posted, key=itemgetter(0)), []
        for _, letter, failed, meta, message in posted:
            self._message, self._turn = message, self._turn + 1 if message == self._message else 0
            place = meta.edge, meta.partition, meta.offset, meta.index, self._turn
            letter.id = stable_id(letter.source, place, failed, letter.payload)
        return [each.letter for each in posted]

    def _next_redrive(self, redriven_for: str | None, failed: str | None) -> str | None:
        """A redriven message that fails on its way to its feed is still for that feed alone."""
        order = self._feeds
        if redriven_for in order and (
            not failed or order.index(failed) < order.index(redriven_for)
        ):
            return redriven_for
        return failed
