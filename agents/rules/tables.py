"""The keys under which the views find each key's short state in NAME.rule-state."""

from rules import pieces

_RULES_TABLE = b"rules/"
KEY_STATES_PREFIX = _RULES_TABLE + pieces.KEY_PREFIX


def state_prefix(table: str) -> bytes:
    return _RULES_TABLE + pieces.key_prefix(table)


def owner_of_state(stored_key: bytes) -> str:
    return pieces.split_key(stored_key.removeprefix(_RULES_TABLE))[1]
