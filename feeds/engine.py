"""Messages in; readings with settled times, dead letters and problems out. Pure."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from feeds.clocks.steps import ClockSteps
from feeds.delivery.letters import MessageId
from feeds.memory.unique import Seen
from feeds.messages import Messages
from feeds.problems import FeedProblems
from feeds.router import AsFeed, Routed, Router
from models.blocks import Block
from models.packs import Pack


@dataclass(frozen=True, slots=True)
class RouteEngine:
    """The work of the route stage on one ordered stream of messages, live or from history."""

    router: Router
    seen: Seen
    clocks: ClockSteps
    problems: FeedProblems | None = None
    # Writes a block to its feed's topic, and says by place why any readings were refused.
    publish: Callable[[Block], Mapping[int, str]] = lambda block: {}

    def take(
        self, messages: Messages, now: int = 0, as_feed: AsFeed = None, redriven: bool = False
    ) -> Iterator[Routed]:
        """A feed's topic gets its readings as they came, and the parts hold them as settled."""
        reasons: dict[MessageId, str] = {}
        seen = self.seen.with_births(self.seen.births.draft()) if redriven else self.seen
        for routed in self.router.route(messages, seen, as_feed):
            for block in routed.pack.blocks:
                refused = self.publish(block)
                if self.problems:
                    self.problems.take_written(block, refused, now)
            if self.problems:
                self.problems.take_fields(routed, messages, now)
                reasons |= routed.reasons
            routed.pack = self.settle(routed.pack, now)
            yield routed
        if self.problems and not redriven:
            self.problems.take_messages(messages, reasons, now)

    def settle(self, pack: Pack, now: int = 0) -> Pack:
        """Holds back, lets go or shifts the readings of devices whose clocks may have stepped."""
        return self._watched(self.clocks.take(pack), now)

    def overdue(self, now: int, grace: int) -> Pack:
        return self._watched(self.clocks.overdue(now, grace), now)

    def _watched(self, pack: Pack, now: int) -> Pack:
        if self.problems:
            self.problems.take_readings(pack, now)
        return pack
