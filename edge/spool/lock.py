"""One process to a spool. The kernel lifts the lock when that process ends, however it ends."""

import fcntl
import time
from pathlib import Path
from typing import IO

from edge.spool.database import beside
from models.faults import UserError

_PATIENCE_S = 1  # `is_locked` holds the lock for a moment too.


def lock(path: Path, patience_s: float = _PATIENCE_S) -> IO[bytes]:
    """Held until the returned file is closed."""
    file = beside(path, ".lock").open("ab")
    deadline = time.monotonic() + patience_s
    while not _take(file, fcntl.LOCK_EX):
        if time.monotonic() > deadline:
            file.close()
            raise UserError(
                f"another edge is using the spool {path}; "
                "stop it, or give this one its own edge.spool.path"
            )
        time.sleep(0.05)
    return file


def is_locked(path: Path) -> bool:
    try:
        with beside(path, ".lock").open("rb") as file:
            return not _take(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _take(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
