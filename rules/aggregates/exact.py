"""Sums with no rounding, so that order, removal and restores cannot change a result.

Every float is a whole number of units of 2**-1074. Sums of those are plain integers, and a
result is rounded once, by the last division.
"""

import math

from models.expressions.runtime import INT_RANGE

UNIT_BITS = 1074


class Units(int):
    """An exact sum, as a whole number of units.

    It is too long for MessagePack, so its type marks it to be packed.
    """

    __slots__ = ()

    def pack(self) -> bytes:
        zeros = (self & -self).bit_length() - 1 if self else 0
        odd = self >> zeros
        return zeros.to_bytes(2) + odd.to_bytes(odd.bit_length() // 8 + 1, signed=True)

    @classmethod
    def unpack(cls, packed: memoryview) -> "Units":
        return cls(int.from_bytes(packed[2:], signed=True) << int.from_bytes(packed[:2]))


def units(value: float) -> int:
    numerator, denominator = value.as_integer_ratio()
    return numerator << (UNIT_BITS + 1 - denominator.bit_length())


def plus(total: int, value: float) -> Units:
    return Units(total + units(value))


def plus_square(total: int, value: float) -> Units:
    """The total is in units squared."""
    numerator, denominator = value.as_integer_ratio()
    return Units(total + (numerator**2 << 2 * (UNIT_BITS + 1 - denominator.bit_length())))


def total(whole: int, units: int) -> int:
    return (whole << UNIT_BITS) + units


def whole(total: int) -> int | None:
    return value if (value := total >> UNIT_BITS) in INT_RANGE else None


def mean(total: int, count: int) -> float | None:
    try:
        return total / (count << UNIT_BITS)
    except ArithmeticError:
        return None


def stddev(total: int, squares: int, count: int) -> float | None:
    if count < 2:
        return None
    variance = (count * squares - total * total) // (count * (count - 1))
    # Scaled down first, since a variance can be past the range of a float when its root is not.
    halved = max(variance.bit_length() // 2 - 64, 0)
    try:
        return math.ldexp(math.sqrt(variance >> 2 * halved), halved - UNIT_BITS)
    except OverflowError:
        return None
