"""A compressor weakens and fails, a door is left open, and one shop loses its power.

The salads are kept too warm, the freezers defrost at their hours, and one fridge has no probe.
"""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

from app.demo.simulate.script import Message, Moment, Publish, Scenario, ScriptLine, to_json

SET_POINTS = {
    "high-street": {
        "high-dairy-1": 2.5,
        "high-dairy-2": 2.5,
        "high-meat": 1.5,
        "high-salads": 6.5,
        "high-freezer": -21.0,
    },
    "harbour": {"harbour-dairy": 2.5, "harbour-fish": 1.5, "harbour-freezer": -21.0},
    "gare": {"gare-dairy": 2.5},
}
_BACKLOG = 9600
_EVERY = 14_400  # Seconds after which each incident comes round again.
_LEAK, _FAILURE, _MENDED = -7800, -1500, 300
_CUT, _RESTORED = -20, 600
_KW_PER_FRIDGE = 0.9
_LONDON = ZoneInfo("Europe/London")


def messages(now: Moment) -> Iterator[Message]:
    for shop, fridges in SET_POINTS.items():
        if shop == "harbour" and now.during(_CUT, _RESTORED, _EVERY):
            continue
        if now.every(300):
            kwh = len(fridges) * _KW_PER_FRIDGE * (now.epoch % 10**8) / 3600
            yield Publish(f"meters/{shop}", to_json(ts=now.epoch, kwh=round(kwh, 2)))
        for number, (fridge, set_point) in enumerate(fridges.items()):
            is_open = _is_open(now, fridge)
            # Like a real contact sensor, it reports only changes.
            if now.second == -_BACKLOG or is_open != _is_open(now.at(now.second - 1), fridge):
                contact = to_json(ts=now.time.isoformat(), contact=not is_open)
                yield Publish(f"doors/{fridge}", contact)
            if now.every(20):
                temp = set_point + 0.3 * now.wave(300, number) + now.noise(0.1)
                temp += _warming(now, shop, fridge)
                yield ScriptLine(to_json(id=fridge, ts=now.epoch, temp=round(temp, 1)))


def _is_open(now: Moment, fridge: str) -> bool:
    if fridge == "high-dairy-2":
        return now.during(-200, 100, every=900)
    return fridge == "high-meat" and now.during(-800, -785, every=120)


def _warming(now: Moment, shop: str, fridge: str) -> float:
    if fridge == "high-dairy-1":
        return _ramp(now, _LEAK, _MENDED, 3.4) + _ramp(now, _FAILURE, _MENDED, 6)
    if fridge.endswith("freezer"):
        local = now.time.astimezone(_LONDON)
        return max(12 - abs(local.minute - 12), 0) if local.hour in (2, 14) else 0
    if shop == "harbour":
        return _ramp(now, _CUT, _RESTORED, 4)
    return 0.8 * now.swell(-200, 300, every=900) if fridge == "high-dairy-2" else 0


def _ramp(now: Moment, begin: int, end: int, peak: float) -> float:
    """Rises steadily while nothing cools, and falls back in ten minutes."""
    since = (now.second - begin) % _EVERY if now.second >= begin else 0
    return max(peak * min(since / (end - begin), 1 - (since - (end - begin)) / 600), 0)


SCENARIO = Scenario(messages, backlog=_BACKLOG, has_chat=True)
