"""How long a feed's devices may be silent, by how often they were heard."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import median_high
from typing import NamedTuple

from feeds.infer.description import listed
from feeds.infer.notes import Note, unsure
from models.times import DAY_MS, HOUR_MS, format_duration

_BURST_MS = 500  # Messages this close together are one report.
_MISSED = 3  # A device is silent after this many of its usual gaps.
_ROUND_LIMITS = [30_000, 45_000]
_ROUND_LIMITS += [minutes * 60_000 for minutes in (1, 2, 3, 5, 10, 15, 20, 30, 45)]
_ROUND_LIMITS += [hours * HOUR_MS for hours in (1, 2, 3, 4, 6, 9, 12, 18)]
_MANY_GAPS = 20  # Enough to go by, even if they are uneven.

Heard = Mapping[str, Mapping[str | None, Sequence[int]]]  # Times, by key and then by topic.


class _Pace(NamedTuple):
    """One device's gap between reports: its longest, apart from any outage."""

    is_unsure: bool
    is_uneven: bool
    gap: int
    gaps: int


def silence_limit(heard: Heard, usual_ms: int, listened_ms: int | None) -> tuple[int, Note]:
    """`usual_ms` is the guess for such devices, where the sample is too short to tell.

    `listened_ms` is for a sample that has all that came in that time.
    """
    paces = {
        key: _best(_pace(times, listened_ms or 0) for times in topics.values())
        for key, topics in heard.items()
    }
    times = [time for topics in heard.values() for each in topics.values() for time in each]
    listened_ms = listened_ms or max(times, default=0) - min(times, default=0)
    known = [pace for pace in paces.values() if pace]
    slowest = max((pace.gap for pace in known), default=0)
    # One that was heard just once is slower than the rest, unless the sample is that short.
    once = [key for key, pace in paces.items() if not pace and listened_ms > 2.5 * slowest]
    guess = max(usual_ms, _rounded(_MISSED * slowest))
    remedy = "Make it three times their real gap, or listen for longer."
    if not known or len(once) > len(paces) / 5:
        who = f"{listed(once)} reported only once" if known else "No device reported twice"
        return guess, unsure(
            "silent_for", f"{who}, so {format_duration(guess)} is a guess. {remedy}"
        )
    if uneven := [pace for pace in known if pace.is_uneven]:
        has_enough = all(pace.gaps >= _MANY_GAPS for pace in uneven)
        limit = _rounded(2 * _MISSED * slowest) if has_enough else guess
        return limit, unsure(
            "silent_for",
            f"The devices report unevenly, with gaps of up to {_about(slowest)}, so "
            f"{format_duration(limit)} is a guess. If they report only changes, remove this rule.",
        )
    limit, text = _rounded(_MISSED * slowest), f"The slowest device reports every {_about(slowest)}"
    if once:
        return limit, unsure("silent_for", f"{text}, but {listed(once)} reported only once.")
    if all(pace.is_unsure for pace in known):
        return limit, unsure("silent_for", f"{text}, to judge by just two reports. {remedy}")
    return limit, Note("silent_for", f"{text}. A slower one would need more.")


def _pace(times: Sequence[int], listened_ms: int) -> _Pace | None:
    reports: list[int] = []
    for time in sorted(times):
        if not reports or time - reports[-1] >= _BURST_MS:
            reports.append(time)
    if not (gaps := [later - earlier for earlier, later in pairwise(reports)]):
        return None
    if sum(gaps) + _MISSED * max(gaps) < listened_ms / 2:
        return None  # A flurry, in a silence that a rule fitted to it would have fired for.
    usual = median_high(gaps)
    steady = [gap for gap in gaps if usual / 2.2 <= gap <= usual * 2.2]
    is_uneven = len(steady) < 0.75 * len(gaps)
    return _Pace(len(gaps) == 1, is_uneven, max(gaps if is_uneven else steady), len(gaps))


def _best(paces: Iterable[_Pace | None]) -> _Pace | None:
    """Any of a device's topics is a sign of life, so its quickest steady one decides."""
    return min(filter(None, paces), default=None)


def _rounded(limit: float) -> int:
    """Up, unless it is only jitter that puts it past a round one."""
    limit *= 0.95
    return next((it for it in _ROUND_LIMITS if it >= limit), int(-(-limit // DAY_MS)) * DAY_MS)


def _about(gap: int) -> str:
    unit = 1000 if gap < 120_000 else 60_000 if gap < 3 * HOUR_MS else HOUR_MS
    return format_duration(max(1, round(gap / unit)) * unit)
