"""Orders to forget a device, left as files beside the spool for the edge's own rules to find."""

import secrets
from contextlib import suppress
from pathlib import Path

import msgspec

from edge.spool.database import beside
from models.faults import UserError
from models.readings import Retire


def leave_order(spool: Path, order: Retire) -> None:
    """The edge deletes its file once it has obeyed."""
    file = beside(spool, f"-retire-{secrets.token_hex(6)}.json")
    try:
        draft = file.with_suffix(".tmp")
        draft.write_bytes(msgspec.json.encode(order))
        draft.rename(file)
    except OSError as error:
        raise UserError(
            f"cannot write beside the spool {spool}: {error.strerror}; "
            "run this on the edge, as the owner of its spool"
        ) from None


def orders(spool: Path) -> dict[Path, Retire]:
    found, start = {}, f"{spool.name}-retire-"
    with suppress(OSError):
        for file in spool.parent.iterdir():
            if file.name.startswith(start) and file.suffix == ".json":
                with suppress(OSError, ValueError):
                    found[file] = msgspec.json.decode(file.read_bytes(), type=Retire)
    return found
