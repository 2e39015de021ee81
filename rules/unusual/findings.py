"""A signal beside its limits, in the value's own unit, and the same in words."""

from math import log10

from msgspec import Struct

from models.times import format_duration
from rules.digits import rounded_among
from rules.unusual.signals import (
    DAILY,
    JUMP,
    LEVEL,
    MEAN,
    MOVE,
    ROUGHNESS,
    STILLNESS,
    VALUE,
    WEEKLY,
    Signal,
)

# What `value` is, for each signal.
MEASURES = {
    VALUE: "reading",
    JUMP: "reading",
    MEAN: "mean of some hours",
    MOVE: "recent mean",
    LEVEL: "level over a day",
    ROUGHNESS: "reading",
    STILLNESS: "reading",
    DAILY: "hourly mean",
    WEEKLY: "hourly mean",
}


class Finding(Struct, array_like=True, gc=False):
    """What one signal shows, and the band that was expected of it.

    A flat line or noise can lie inside the band, which is then that of a single reading.
    """

    signal: Signal
    value: float
    expected: float
    low: float
    high: float
    # For ROUGHNESS, it and the limit that it passed. For STILLNESS, how long it has lasted. For a
    # rhythm, how many hours ago it was left.
    detail: tuple[float, ...] = ()

    @property
    def values(self) -> dict[str, float]:
        return {"value": self.value, "expected": self.expected, "low": self.low, "high": self.high}

    def number(self, number: float) -> str:
        """With enough digits to be told from the ends of the band."""
        width, size = self.high - self.low, max(abs(self.low), abs(self.high))
        digits = 3 + int(min(log10(size / width), 8) + 0.5) if size > width > 0 else 3
        apart = (self.low, self.high) if number == self.value else (self.value,)
        return f"{rounded_among(number, apart, digits) if width else number:.15g}"

    @property
    def band(self) -> str:
        low, high = self.number(self.low), self.number(self.high)
        return low if low == high else f"{low} to {high}"


def in_words(finding: Finding) -> str:
    """What was odd, to follow the value's name: "spiked to 12.3, where 2.1 to 8.9 is normal"."""
    signal, value = finding.signal, finding.number(finding.value)
    is_high, normal = finding.value > finding.high, f"where {finding.band} is normal"
    way = "up" if is_high else "down"
    if signal is VALUE:
        return f"{'spiked' if is_high else 'dropped'} to {value}, {normal}"
    if signal is JUMP:
        return f"{'spiked' if is_high else 'dropped'} to {value}, {normal} after its recent level"
    if signal is MEAN:
        return f"has shifted {way}: it has averaged {value} for hours, {normal}"
    if signal is MOVE:
        return f"has shifted {way} quickly, to a mean of {value}, {normal} after its recent level"
    if signal is LEVEL:
        return f"has drifted {way}: its level over the last day was {value}, {normal}"
    if signal is STILLNESS:
        return f"has gone flat: it has been exactly {value} for {_roughly(finding.detail[0])}"
    if signal is ROUGHNESS:
        roughness, limit = finding.detail
        how, most = ("noisy", "at most") if roughness > limit else ("nearly flat", "at least")
        moves = f"it moves by {roughness:.3g} from one reading to the next"
        return f"has gone {how}: {moves}, where {most} {limit:.3g} is normal"
    rhythm, period = ("daily", "day") if signal is DAILY else ("weekly", "week")
    hour = ("the last hour", "the hour before last", "an hour, two hours ago")[
        int(finding.detail[0])
    ]
    return (
        f"has left its {rhythm} rhythm: it averaged {value} in {hour}, "
        f"{normal} at that time of the {period}"
    )


def _roughly(duration: float) -> str:
    return format_duration(int(duration) // 60_000 * 60_000)
