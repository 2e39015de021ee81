"""Devices that keep sending from a thread of their own, until their `with` block ends."""

import threading
from concurrent.futures import ThreadPoolExecutor


class Sender:
    """A subclass gives `_send`, and calls this constructor last, since it starts the thread."""

    def __init__(self):
        self.turn = threading.Lock()  # Whoever holds it knows that every message is acknowledged.
        self._stopping = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._sending = self._thread.submit(self._send)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.shutdown()
        self._sending.result()

    def _raise_any_failure(self):
        if self._sending.done():
            self._sending.result()
