"""Two phones shuttle between a depot and a market, one over HTTP and one over MQTT."""

from collections.abc import Iterator

from app.demo.simulate.midwest import along
from app.demo.simulate.script import Message, Moment, Post, Publish, Scenario, to_json

_ROAD = [(38.6400, -90.2500), (38.6380, -90.2380), (38.6310, -90.2330), (38.6290, -90.2200)]
_FROM_VAN = {"Content-Type": "application/json", "X-Limit-U": "courier", "X-Limit-D": "van"}


def messages(now: Moment) -> Iterator[Message]:
    if now.every(5):
        yield Post("/pub", _fix(now, "cv", 0.025 * (now.second + 300), battery=81), _FROM_VAN)
        bike = _fix(now, "cb", 1.5 + 0.012 * (now.second + 300), battery=12)
        yield Publish("owntracks/courier/bike", bike, retain=True)


def _fix(now: Moment, label: str, travelled_km: float, battery: int) -> str:
    latitude, longitude = along(_ROAD, travelled_km)
    # Now and then a fix comes from a cell tower, and is kilometres out.
    coarse = now.second % 65 == 30
    return to_json(
        _type="location",
        tid=label,
        tst=now.epoch,
        lat=round(latitude + (0.02 if coarse else 0), 6),
        lon=round(longitude, 6),
        acc=3000 if coarse else round(10 + now.noise(5)),
        vel=round(30 + now.noise(8)),
        batt=battery,
        bs=1,
        conn="m",
        t="t",
    )


SCENARIO = Scenario(messages, backlog=300)
