"""The addresses that a `notify` sink's lookup has had, in a file that only its worker can read.

With it, a resolution reaches whoever was told of the incident, through a change of the row and a
restart, though Kafka holds no address.
"""

import logging
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from models.times import DAY_MS

_log = logging.getLogger("headwater")

FOLDER = Path(".headwater", "addresses")
_KEPT_MS = 90 * DAY_MS


def remember(file: Path, listed: Collection[str] | None, now: int) -> list[str]:
    """Note that the lookup has these now, unless that is unknown. Gives all that it lately had."""
    before: dict[str, int | None] = {}  # When each left the lookup.
    with suppress(OSError, ValueError):  # Without them, each row's present address is told.
        before = msgspec.json.decode(file.read_bytes(), type=dict[str, int | None])
    if listed is None:
        return list(before)
    left = {address: time or now for address, time in before.items()}
    known = {it: time for it, time in left.items() if now - time < _KEPT_MS} | dict.fromkeys(listed)
    try:
        if known != before:
            _replace(file, msgspec.json.encode(known))
    except OSError as error:
        _log.warning(
            "cannot write %s (%s), so after a restart a row's former address gets no resolutions",
            *(file.absolute(), error.strerror),
        )
    return list(known)


def _replace(file: Path, content: bytes) -> None:
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        (new := Path(folder, "new")).touch(0o600)
        new.write_bytes(content)
        new.replace(file)
