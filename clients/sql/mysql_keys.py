"""Indexes in MySQL that tell any two values apart, whatever their length or collation. Pure.

An index holds at most 3,072 bytes of a row. So a unique one takes the start of each text, by which
queries find a row, and then a hidden column with a digest of the texts' whole bytes.
"""

import re
from collections.abc import Mapping

from clients.sql.mysql import base_type

# Replicas are slow without a primary key, and some servers refuse a table that has none.
ROW_ID = "headwater_row bigint NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"
TABLE_OPTIONS = "ENGINE = InnoDB ROW_FORMAT = DYNAMIC"

_PREFIX = 32


def is_string(type_: str) -> bool:
    return base_type(type_).endswith(("char", "text", "binary", "blob"))


def index_parts(types: Mapping[str, str]) -> list[str]:
    """`types` is by the columns' quoted names."""
    return [f"{name}{_prefix(type_)}" for name, type_ in types.items()]


def unique_key(name: str, types: Mapping[str, str]) -> list[str]:
    """The definitions of the index, and before it of its digest's column, if it needs one."""
    parts = index_parts(types)
    # How a CHAR's padding is read depends on the session.
    texts = [
        f"rtrim({column})" if base_type(type_) == "char" else column
        for column, type_ in types.items()
        if is_string(type_)
    ]
    if not texts:
        return [f"UNIQUE KEY {name} ({', '.join(parts)})"]
    digests = ", ".join(f"sha2({text}, 256)" for text in texts)
    whole = f"sha2(concat({digests}), 256)" if texts[1:] else digests
    return [
        f"{name} binary(32) AS (unhex({whole})) STORED INVISIBLE",
        f"UNIQUE KEY {name} ({', '.join([*parts, name])})",
    ]


def are_identical(one: str, other: str) -> str:
    """A condition on two values of one column's type, which no collation softens."""
    return f"CAST({one} AS BINARY) <=> CAST({other} AS BINARY)"


def _prefix(type_: str) -> str:
    length = re.search(r"\((\d+)\)", type_)
    return f"({_PREFIX})" * (is_string(type_) and not (length and int(length[1]) <= _PREFIX))
