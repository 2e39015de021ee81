"""A 32-bit float as the decimal that its sender had."""

from functools import lru_cache
from struct import Struct

_pack = Struct("f").pack


@lru_cache(maxsize=2**14)
def as_written(number: float) -> float:
    """The shortest with the same 32 bits. Else 8.1 is 8.10000038, and so over a limit of 8.1."""
    bits = _pack(number)
    for layout in ("%.6g", "%.7g", "%.8g"):
        if _pack(short := float(layout % number)) == bits:
            return short + 0.0  # The cache cannot tell -0.0 from 0.0.
    return float(f"{number:.9g}")
