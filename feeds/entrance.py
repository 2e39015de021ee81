"""A feed as its source sees it, and the short way in for the usual message."""

from collections.abc import Callable
from typing import Any, NamedTuple

from feeds.code import Run
from feeds.formats import Decoder
from feeds.formats.base import Clean
from feeds.matching import Matcher, remembering
from feeds.pipeline import Capture


class Entrance(NamedTuple):
    """What a source needs to give a message to one feed: its `match`, decoder and pipeline."""

    feed: str
    match: Matcher | None
    decoder: Decoder
    capture: Capture
    run: Run
    run_clean: Run | None = None  # For what `decoder.clean` gives.


# The reader of one clean record, where that goes, and the values and flags that `match` captured.
ShortWay = tuple[Clean, Run, dict[str, Any], tuple[str, ...], Entrance]


class Entrances:
    """The feeds that a message is offered to."""

    def __init__(self, entrances: list[Entrance]) -> None:
        self.all = entrances
        # For a topic, the ways to try. Whichever reads the message, no other feed could have.
        self.short_ways: Callable[[str | None], list[ShortWay] | None]
        if any(entrance.match for entrance in entrances):
            self.short_ways = remembering(self._short_ways)
        else:
            always = self._short_ways("")
            self.short_ways = lambda topic: always

    def _short_ways(self, topic: str) -> list[ShortWay]:
        fitting = [
            (each, texts)
            for each in self.all
            if (texts := each.match(topic) if each.match else {}) is not None
        ]
        # Formats whose lines can share a file never take each other's.
        formats = (entrance.decoder.format for entrance, _ in fitting)
        kinds = {tuple(each.fields) for each in formats if each.one_per_line}
        if len(fitting) > max(len(kinds), 1):
            return []
        return [way for each, texts in fitting if (way := _short_way(each, texts))]


def _short_way(entrance: Entrance, texts: dict[str, str]) -> ShortWay | None:
    if not entrance.decoder.clean or not entrance.run_clean:
        return None
    captured: dict[str, Any] = {}
    flags = entrance.capture(captured, texts)
    return entrance.decoder.clean, entrance.run_clean, captured, flags, entrance
