"""Three Omega2 trackers. One is fast, one loses its fix in a tunnel, one starts without any."""

from collections.abc import Iterator

from app.demo.simulate.midwest import TOWNS, along
from app.demo.simulate.script import Message, Moment, Publish, Scenario, to_json

_ROAD = [TOWNS[town] for town in ("Wentzville", "Saint Louis", "Festus", "Cape Girardeau")]


def messages(now: Moment) -> Iterator[Message]:
    fast = 35 if now.during(3, 40, every=90) else 0
    yield Publish("gps/van-1", _fix(now, 20, 92 + fast + now.noise(3)))
    age = (now.second - 2) % 120 if now.during(2, 45, every=120) else 0
    yield Publish("gps/van-2", _fix(now.at(now.second - age), 70, 78, age))
    yield Publish("gps/van-3", _fix(now, 150, 64) if now.second >= 5 else to_json(signal=False))


def _fix(now: Moment, head_start_km: float, speed: float, age: int = 0) -> str:
    latitude, longitude = along(_ROAD, head_start_km + 0.2 * now.second)
    return to_json(
        age=age,
        latitude=f"{latitude:.6f}",
        longitude=f"{longitude:.6f}",
        elevation=f"{150 + 20 * now.wave(90):.1f}",
        course="",
        speed=f"{speed:.3f}",
    )


SCENARIO = Scenario(messages)
