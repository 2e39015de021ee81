"""What the user has told the inference, and what it tells her."""

from dataclasses import dataclass
from typing import NamedTuple

from feeds.fields.stamps import DateOrder


@dataclass(frozen=True, slots=True)
class Hints:
    """What no sample need show."""

    zone: str | None = None  # Of stamps that name none.
    date_order: DateOrder | None = None
    own_zone: str | None = None  # This machine's, which is taken only if the receipts bear it out.


class Note(NamedTuple):
    """A sentence or two about one setting of a feed, such as `time`."""

    setting: str
    text: str
    unsure: bool = False


def unsure(setting: str, text: str) -> Note:
    return Note(setting, text, True)
