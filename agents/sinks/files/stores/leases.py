"""A lock in a bucket, which needs nothing of the server but listings that are up to date.

Each claimant writes a file of its own and then lists the others, so of two at least one sees the
other, and gives way. The holder writes its file again and again. One that is old by the server's
clock is a dead holder's. A holder that has been late takes itself for dead before others would.
Those that share the lock give way only to one that wants it alone.
"""

import threading
import time
import uuid
from contextlib import suppress
from datetime import timedelta

from agents.sinks.files.stores.base import FolderBusy
from clients.remote import S3Files
from clients.threads import start_thread
from models.faults import UserError

LEASE_S = 30.0
_RENEWALS = 10  # In that time.
_TRUSTED_SHARE = 2 / 3
_SHARED = "shared-"


class Lease:
    """One claim to a lock, held as a context manager. Entering raises FolderBusy."""

    def __init__(self, remote: S3Files, folder: str, shared_for: str = "") -> None:
        """A shared claim is named for its work, so that whoever finishes that work ends it."""
        self._remote, self._folder, self._is_shared = remote, folder, bool(shared_for)
        self._path = f"{folder}/{_SHARED + shared_for if shared_for else uuid.uuid4().hex}"
        self._ended = threading.Event()
        self._trusted_until = 0.0  # By the wall clock, which goes on while a laptop sleeps.

    def can_be_shared(self) -> bool:
        return all(it.name.startswith(_SHARED) for it in self._remote.find(self._folder))

    def check(self) -> None:
        if time.time() > self._trusted_until:
            raise UserError("the bucket's lock could not be renewed in time; run this again")

    def release(self) -> None:
        with suppress(UserError):  # Then it runs out.
            self._remote.remove(self._path)

    def __enter__(self) -> None:
        try:
            self._trusted_until = self._write()
            if not self._is_shared:
                self._outlast_others()
            elif not self.can_be_shared():
                raise FolderBusy
        except BaseException:
            self.release()
            raise
        self._renewing = start_thread(self._renew)

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._renewing.result()
        self.release()

    def _outlast_others(self) -> None:
        written = {it.path: it.modified for it in self._remote.find(self._folder) if it.modified}
        if (now := written.pop(self._path, None)) is None:
            raise UserError("the server does not list what was just written, so it is not safe")
        for path, then in written.items():
            if now - then < timedelta(seconds=LEASE_S):
                raise FolderBusy
            self._remote.remove(path)

    def _renew(self) -> None:
        while not self._ended.wait(LEASE_S / _RENEWALS) and time.time() < self._trusted_until:
            with suppress(UserError):
                until = self._write()
                if time.time() < self._trusted_until:
                    self._trusted_until = until

    def _write(self) -> float:
        """Gives the time up to which nobody else can have taken it."""
        began = time.time()
        with self._remote.writing(self._path) as file:
            file.write(b"held")
        return began + LEASE_S * _TRUSTED_SHARE
