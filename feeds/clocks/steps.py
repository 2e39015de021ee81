"""Finds the devices whose clocks have stepped back, and shifts their readings to the present.

    received   10:00   10:01   10:02   10:03   10:04   ...   12:00
    stamp      10:00   04:01   04:02   04:03   04:04   ...   12:00
                       held    held    decided shifted       agrees again
    time       10:00   10:01   10:02   10:03   10:04   ...   12:00

A message that is late for its key is a suspect, and is held. Three whose stamps keep pace with
their receipt show a step. Any other message of the key, or the lack of one, lets the suspects go
as they are. So each reading leaves once, in its key's order, and only times of receipt decide how.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from feeds.clocks.feed_clocks import FeedClocks
from feeds.clocks.held import HELD
from feeds.clocks.neighbours import causes_in
from feeds.feedset import FeedSet
from models.outputs import Dead
from models.packs import Pack
from models.readings import Reading
from models.shares import Changes


class ClockSteps:
    """The clocks of one partition's keys: a Share. Each method returns what goes on."""

    def __init__(self, feedset: FeedSet, many_partitions: bool = False) -> None:
        """With `many_partitions`, a key has a clock in each of them, as it has in the workers."""
        # A derived feed shares the fate of the one that it reads, and looks again if it has a key.
        self._feeds = {
            name: FeedClocks(feedset, name, many_partitions)
            for name, plan in feedset.plans.items()
            if (plan.decoder and plan.decoder.time) or (plan.key and _is_stamped(feedset, name))
        }
        self._identities = feedset.identities
        self._orphans: dict[bytes, bytes] = {}  # The pieces of feeds that the config has lost.
        self._deleted: list[bytes] = []

    def take(self, pack: Pack) -> Pack:
        """What a heartbeat lets go comes just before it. A message's readings must be adjacent."""
        causes = None
        for clocks in self._feeds.values():
            if edits := clocks.edits(pack, causes):
                causes = causes or causes_in(pack)
                pack, old_places = pack.spliced(edits)
                causes = {place: causes[old] for place, old in old_places.items()}
        return pack

    def overdue(self, now: int, grace: int) -> Pack:
        """What has waited for `grace` longer, since its edge has gone and sends no heartbeat."""
        held = (piece for name, piece in sorted(self._orphans.items()) if b"/held/" in name)
        readings = [self._identities.reading(HELD.decode(piece).reading) for piece in held]
        self._deleted += self._orphans
        self._orphans = {}
        return self._let_go(readings, lambda clocks: clocks.overdue(now, grace))

    def finish(self) -> Pack:
        """All that is held, at the end of the input."""
        return self._let_go([], FeedClocks.finish)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        by_feed: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)
        for name, piece in pieces.items():
            by_feed[name.partition(b"/")[0].decode()][name] = piece
        by_id = {clocks.id: clocks for clocks in self._feeds.values()}
        for feed, own in by_feed.items():
            if feed in by_id:
                by_id[feed].restore(own)
            else:
                self._orphans |= own

    def changes(self) -> Changes:
        changes: Changes = [(name, None) for name in self._deleted]
        self._deleted = []
        return changes + [each for clocks in self._feeds.values() for each in clocks.changes()]

    def _let_go(self, first: list[Reading], of: Callable[[FeedClocks], list[Reading]]) -> Pack:
        pack = Pack.of(first)
        for clocks in self._feeds.values():
            pack = Pack.of([*pack.spliced(clocks.edits(pack, None))[0], *of(clocks)])
        return pack


def with_clocks_mended(
    feedset: FeedSet, items: Iterable[Reading | Dead]
) -> Iterator[Reading | Dead]:
    """For a whole input that is in order of receipt, and small. The readings stay in that order."""
    given, steps = list(items), ClockSteps(feedset)
    yield from (item for item in given if isinstance(item, Dead))
    pack = Pack.of(item for item in given if isinstance(item, Reading))
    readings = steps.take(pack).readings() + steps.finish().readings()
    yield from sorted(readings, key=lambda reading: reading.meta.received)


def _is_stamped(feedset: FeedSet, feed: str) -> bool:
    decoders = (feedset.plans[name].decoder for name in feedset.lineage(feed)[0])
    return any(decoder and decoder.time for decoder in decoders)
