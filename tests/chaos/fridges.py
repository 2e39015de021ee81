"""Fridges with real clocks, which operators' trouble can reach, and an account of all they sent."""

import json
import time
from dataclasses import dataclass

from tests.chaos.sender import Sender
from tests.chaos.site import EDGES

ROAMERS = tuple(f"van-{number}" for number in range(4))
DRIFTERS = ("cold-1", "cold-2")
FRIDGES = (*ROAMERS, *DRIFTERS, "ballast")
LIMIT = 8
_PAUSE_S = 0.5
_BALLAST_BYTES = 100_000


@dataclass(frozen=True)
class Sent:
    key: str
    n: int
    edge: str
    at: float
    stepped: bool

    @property
    def temp(self):
        return 25 if self.n % 4 == 3 else 4


class Fridges(Sender):
    """Each sends twice a second, through the edge that `edges` names for it."""

    def __init__(self, mosquitto):
        self.sent = []
        self.edges = {key: EDGES[number % len(EDGES)] for number, key in enumerate(FRIDGES)}
        self.clocks = dict.fromkeys(FRIDGES, 0)  # Seconds ahead.
        self.ballast = 0  # Large messages in each round of sending.
        self._mosquitto = mosquitto
        self._counts = dict.fromkeys(FRIDGES, 0)
        super().__init__()

    def newest(self):
        """Each fridge's last message."""
        self._raise_any_failure()
        return {sent.key: sent for sent in self.sent}.values()

    def _send(self):
        while not self._stopping.wait(_PAUSE_S):
            with self.turn:
                keys = [*FRIDGES, *["ballast"] * self.ballast]
                messages = [self._next(key) for key in keys]
                for edge in EDGES:
                    payloads = [payload for sent, payload in messages if sent.edge == edge]
                    if payloads:
                        self._mosquitto.publish(f"fridges/{edge}", *payloads)
                self.sent += [sent for sent, _ in messages]

    def _next(self, key):
        self._counts[key] += 1
        clock = self.clocks[key]
        sent = Sent(key, self._counts[key], self.edges[key], time.time(), bool(clock))
        fields = {"id": key, "n": sent.n, "ts": sent.at + clock, "temp": sent.temp}
        padding = {"padding": "x" * _BALLAST_BYTES} if key == "ballast" and self.ballast else {}
        return sent, json.dumps(fields | padding)
