"""Trucks that keep sending, whatever breaks, and an account of all that they sent."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tests.chaos.site import DRIVERS, EDGES
from tests.support import fleet

_MOST_TRUCKS = 4_000 * DRIVERS  # Any more would be stamped over 30 days ago.
_BURST, _PAUSE_S = 20, 0.1


class Traffic:
    """A driver keeps to one edge. With each reading of driver 0 come two for the ledger."""

    def __init__(self, mosquitto, seed):
        self.trucks = []
        self.garbage = []
        self.messages = Counter()  # By edge.
        self.strangers = 0  # Readings that the feed's `where` drops.
        self.turn = threading.Lock()  # Whoever holds it knows that every message is acknowledged.
        self._mosquitto = mosquitto
        self._coming = fleet.drive(_MOST_TRUCKS, DRIVERS, seed)
        self._stopping = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._sending = self._thread.submit(self._send)

    def next_time(self):
        """The stamp of the readings that the drivers are now sending."""
        if self._sending.done():
            self._sending.result()
        return self._coming[len(self.trucks)].time

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.shutdown()
        self._sending.result()

    def _send(self):
        while not self._stopping.wait(_PAUSE_S) or len(self.trucks) % DRIVERS:
            burst = self._coming[len(self.trucks) : len(self.trucks) + _BURST]
            with self.turn:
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
