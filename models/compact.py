"""A reading's data as a Struct. It is stored exactly as the dict is, and costs half as much.

Only generated code reads one, and none leaves the stage that made it.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

# Generated source writes every text with repr. Match this first, to pass over what is in one.
TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


def attribute(number: int) -> str:
    return f"field_{number}"


def compact_type(fields: Sequence[str]) -> Any:
    """None if a name has a quote or a control character, which msgspec refuses."""
    names = {attribute(number): field for number, field in enumerate(fields)}
    try:
        return msgspec.defstruct("Data", [(n, Any, None) for n in names], rename=names, gc=False)
    except ValueError:
        return None


def as_dict(data: Any) -> dict[str, Any]:
    if isinstance(data, dict):
        return data
    return dict(zip(data.__struct_encode_fields__, msgspec.structs.astuple(data), strict=True))
