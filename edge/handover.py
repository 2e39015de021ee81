"""What an edge passes to itself when it restarts in place: its sockets, and a note.

A port that stays open refuses no device. New connections wait in the kernel's queue, and so do the
bytes of an open TCP connection, whose sender would never repeat them.
"""

import os
import socket
import tempfile
from collections.abc import Collection
from typing import NoReturn

from msgspec import Struct

from clients.edits import restart_in_place
from models.versioned import Codec

_VARIABLE = "HEADWATER_HANDOVER"  # The descriptor of a file that holds a _Parcel.


class KeptSocket(Struct):
    """A socket that outlives a restart, with what has been read of an unfinished message."""

    descriptor: int
    unfinished: bytes = b""
    is_skipping: bool = False

    def open(self) -> socket.socket:
        return socket.socket(fileno=self.descriptor)


class _Parcel(Struct):
    note: bytes = b""
    sockets: dict[str, list[KeptSocket]] = {}


_PARCEL: Codec[_Parcel] = Codec("handover", _Parcel)


class KeptSockets:
    """This process's kept sockets, by the name under which a listener asks for them."""

    def __init__(self) -> None:
        self.is_expected = False  # If the listeners stop now, it is for a restart.
        self._sockets: dict[str, list[KeptSocket]] = {}

    def receive(self) -> bytes:
        """Returns the note, which is empty unless this process has restarted in place."""
        if not (descriptor := os.environ.pop(_VARIABLE, None)):
            return b""
        with os.fdopen(int(descriptor), "rb") as file:
            parcel = _PARCEL.decode(file.read())
        self._sockets = parcel.sockets
        self._set_inheritable(False)
        return parcel.note

    def keep(self, name: str, kept: KeptSocket) -> None:
        """Its descriptor is duplicated, so the caller goes on to close its own."""
        kept.descriptor = os.dup(kept.descriptor)
        self._sockets.setdefault(name, []).append(kept)

    def take(self, name: str) -> list[KeptSocket]:
        return self._sockets.pop(name, [])

    def close_all_but(self, names: Collection[str]) -> None:
        for name in self._sockets.keys() - names:
            for kept in self.take(name):
                os.close(kept.descriptor)

    def restart(self, note: bytes) -> NoReturn:
        with os.fdopen(_anonymous_file(), "wb") as file:
            file.write(_PARCEL.encode(_Parcel(note, self._sockets)))
            file.seek(0)
            os.set_inheritable(file.fileno(), True)
            os.environ[_VARIABLE] = str(file.fileno())
            self._set_inheritable(True)
            restart_in_place()

    def _set_inheritable(self, is_inheritable: bool) -> None:
        for kept in (each for named in self._sockets.values() for each in named):
            os.set_inheritable(kept.descriptor, is_inheritable)


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):  # Linux's needs no disk, which may be full or read-only.
        return os.memfd_create("handover")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


handover = KeptSockets()
