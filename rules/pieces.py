"""How state is cut into pieces, and what they are called.

key/TABLE/KEY                       a key's short state in every rule of one table
page/TABLE/RULE/STORE/NUMBER/KEY    part of its long state in one rule
line/NUMBER                         a line's listening time
"""

from typing import Any

from msgspec.msgpack import Ext

from models.versioned import Codec
from rules.aggregates.exact import Units
from rules.state import KeyState, Line

KEY_PREFIX = b"key/"
PAGE_PREFIX = b"page/"
LINE_PREFIX = b"line/"
GATEWAYS = " via"  # After the name of a rule's state, for that of its gateways.


def stored_as(name: str, type_: Any) -> Codec[Any]:
    return Codec(
        name,
        type_,
        enc_hook=lambda units: Ext(1, units.pack()),
        ext_hook=lambda _, packed: Units.unpack(packed),
    )


KEY_STATES: Codec[list[KeyState]] = stored_as("rule state", list[KeyState])
LINE: Codec[Line] = stored_as("line", Line)


def key_prefix(table: str) -> bytes:
    return KEY_PREFIX + f"{table}/".encode()


def page_prefix(table: str, rule: str, store: str) -> bytes:
    return PAGE_PREFIX + f"{table}/{rule}/{store}/".encode()


def split_key(piece_key: bytes) -> tuple[bytes, str]:
    """Its `key_prefix` and the key."""
    cut = piece_key.index(b"/", len(KEY_PREFIX)) + 1
    return piece_key[:cut], piece_key[cut:].decode()


def split_page(piece_key: bytes) -> tuple[bytes, int, str]:
    """Its `page_prefix`, the page's number and the key."""
    *prefix, number, key = piece_key.split(b"/", 5)
    return b"/".join(prefix) + b"/", int(number), key.decode()


def table_of(piece_key: bytes) -> str:
    return piece_key.split(b"/", 2)[1].decode()


def rule_id(state_name: str) -> str:
    return state_name.partition(" ")[0]


def is_gateway(state_name: str) -> bool:
    return state_name.endswith(GATEWAYS)


def page_owner(piece_key: bytes) -> tuple[str, str]:
    """The id of its rule, and its key."""
    _, _, rule, _, _, key = piece_key.decode().split("/", 5)
    return rule_id(rule), key


def owner(piece_key: bytes) -> str | None:
    """The key whose short state this is. Only such pieces hold open rows."""
    return split_key(piece_key)[1] if piece_key.startswith(KEY_PREFIX) else None
