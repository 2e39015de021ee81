"""A compressor fails behind a shut door, another door is left open, and one probe is missing."""

from collections.abc import Iterator

from app.demo.simulate.script import Message, Moment, Publish, Scenario, ScriptLine, to_json

SET_POINTS = {"dairy-1": 3.0, "dairy-2": 3.0, "freezer-1": -21.0, "vaccines-1": 4.5}
_BACKLOG = 900


def messages(now: Moment) -> Iterator[Message]:
    for number, (fridge, set_point) in enumerate(SET_POINTS.items()):
        is_open = _is_open(now, fridge)
        # Like a real contact sensor, it reports only changes.
        if now.second == -_BACKLOG or is_open != _is_open(now.at(now.second - 1), fridge):
            yield Publish(f"doors/{fridge}", to_json(ts=now.time.isoformat(), contact=not is_open))
        if now.every(10):
            temp = set_point + 0.6 * now.wave(300, number) + now.noise(0.1) + _warming(now, fridge)
            yield ScriptLine(to_json(id=fridge, ts=now.epoch, temp=round(temp, 1)))


def _is_open(now: Moment, fridge: str) -> bool:
    if fridge == "dairy-2":
        return now.during(-200, 100, every=900)
    return fridge == "dairy-1" and now.during(-800, -785, every=120)


def _warming(now: Moment, fridge: str) -> float:
    if fridge == "vaccines-1":
        return 8 * now.swell(-700, 300, every=1800)
    return 2.5 * now.swell(-200, 300, every=900) if fridge == "dairy-2" else 0


SCENARIO = Scenario(messages, backlog=_BACKLOG, has_chat=True)
