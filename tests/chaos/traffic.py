"""Trucks that keep sending, whatever breaks, and an account of all that they sent."""

from collections import Counter
from dataclasses import replace

from tests.chaos.sender import Sender
from tests.chaos.site import DRIVERS, EDGES
from tests.support import fleet

_MOST_TRUCKS = 4_000 * DRIVERS  # Any more would be stamped over 30 days ago.
_BURST, _PAUSE_S = 20, 0.1


class Traffic(Sender):
    """A driver keeps to one edge. With each reading of driver 0 come two for the ledger."""

    def __init__(self, mosquitto, seed):
        self.trucks = []
        self.begun = 0  # With the burst that is going out, which may arrive before it is confirmed.
        self.garbage = []
        self.messages = Counter()  # By edge.
        self.strangers = 0  # Readings that the feed's `where` drops.
        self._mosquitto = mosquitto
        self._coming = fleet.drive(_MOST_TRUCKS, DRIVERS, seed)
        super().__init__()

    def next_time(self):
        """The stamp of the readings that the drivers are now sending."""
        self._raise_any_failure()
        return self._coming[len(self.trucks)].time

    def _send(self):
        while not self._stopping.wait(_PAUSE_S) or len(self.trucks) % DRIVERS:
            burst = self._coming[len(self.trucks) : len(self.trucks) + _BURST]
            with self.turn:
                self.begun += len(burst)
                for number, edge in enumerate(EDGES):
                    self._publish(edge, burst[number :: len(EDGES)])
                self.trucks += burst

    def _publish(self, edge, trucks):
        lines = [truck.line for truck in trucks]
        if trucks[0].driver == 0:
            self.garbage.append(f"garbage {len(self.garbage)}")
            self.strangers += 1
            lines += [self.garbage[-1], replace(trucks[0], driver=DRIVERS).line]
        self._mosquitto.publish(edge, *lines)
        self.messages[edge] += len(lines)
