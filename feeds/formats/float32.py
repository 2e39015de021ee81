"""A 32-bit float as the decimal that its sender had."""

import re
from functools import lru_cache
from struct import Struct
from typing import Any

_pack = Struct("f").pack
_BIG_ENDIAN = Struct(">f")
_LARGEST = 3.4e38


@lru_cache(maxsize=2**14)
def as_written(number: float) -> float:
    """The shortest with the same 32 bits. Else 8.1 is 8.10000038, and so over a limit of 8.1."""
    bits = _pack(number)
    for layout in ("%.6g", "%.7g", "%.8g"):
        if _pack(short := float(layout % number)) == bits:
            return short + 0.0  # The cache cannot tell -0.0 from 0.0.
    return float(f"{number:.9g}")


def narrowed(item: Any, sent: bytes, marker: int) -> Any:
    """A parsed tree, with the floats that were sent in 32 bits as written. It changes the tree.

    The libraries do not say which those were, but each follows `marker` in the bytes.
    """
    if marker not in sent:
        return item
    short = set(re.findall(rb"(?s)\x%02x(?=(....))" % marker, sent))
    waiting = [item]
    while waiting:
        holder = waiting.pop()
        for at, value in holder.items() if type(holder) is dict else enumerate(holder):
            if type(value) is dict or type(value) is list:
                waiting.append(value)
            elif type(value) is float and abs(value) < _LARGEST:
                bits = _BIG_ENDIAN.pack(value)
                if bits in short and _BIG_ENDIAN.unpack(bits)[0] == value:
                    holder[at] = as_written(value)
    return item
