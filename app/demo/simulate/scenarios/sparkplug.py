"""A bakery's two lines, each with an oven. One overheats, and the other's gateway drops off."""

from collections.abc import Iterator
from typing import Any

from app.demo.simulate.script import Message, Moment, Publish, Scenario
from models.extras import require

_BACKLOG = 530
_EVERY = 5
_SESSION, _OUTAGE = 600, 60  # Of line 2, in seconds. Its first outage begins just after the start.
_INT64, _FLOAT, _BOOLEAN = 4, 9, 11
_TEMP, _DOOR = 1, 2  # Aliases.


def messages(now: Moment) -> Iterator[Message]:
    if not now.every(_EVERY):
        return
    running = now.second + _BACKLOG
    yield from _line(now, "line-1", 0, running)
    session, connected = divmod(running, _SESSION)
    if connected < _SESSION - _OUTAGE:
        yield from _line(now, "line-2", session, connected)
    elif connected == _SESSION - _OUTAGE:  # The broker sends the will that the gateway left.
        yield _publish("NDEATH/line-2", now.at(now.second - connected), None, _bd_seq(session))


def _line(now: Moment, node: str, session: int, connected: int) -> Iterator[Publish]:
    # As the backlog ends, a SCADA host asks every node for a rebirth.
    since_birth = now.second if 0 <= now.second < connected else connected
    heat = 45 * now.swell(-400, 200, every=1800) * (node == "line-1")
    temp: dict[str, Any] = {"alias": _TEMP, "float_value": round(220 + heat + now.noise(1), 1)}
    door: dict[str, Any] = {"alias": _DOOR, "boolean_value": _is_open(now)}
    if not since_birth:
        yield _publish(f"NBIRTH/{node}", now, 0, _bd_seq(session))
        temp |= {"name": "Zone 1/Temperature", "datatype": _FLOAT}
        door |= {"name": "Door Open", "datatype": _BOOLEAN}
        yield _publish(f"DBIRTH/{node}/oven", now, 1, temp, door)
    else:
        changed = [door] if _is_open(now) != _is_open(now.at(now.second - _EVERY)) else []
        yield _publish(f"DDATA/{node}/oven", now, (1 + since_birth // _EVERY) % 256, temp, *changed)


def _is_open(now: Moment) -> bool:
    return now.during(-500, -485, every=240)


def _bd_seq(session: int) -> dict[str, Any]:
    return {"name": "bdSeq", "datatype": _INT64, "long_value": session % 256}


def _publish(topic: str, now: Moment, seq: int | None, *metrics: dict[str, Any]) -> Publish:
    require("google.protobuf", "sparkplug")
    from feeds.formats.sparkplug.payload import Payload

    payload = Payload(timestamp=now.epoch * 1000, seq=seq, metrics=metrics)
    return Publish(f"spBv1.0/bakery/{topic}", payload.SerializeToString())


SCENARIO = Scenario(messages, backlog=_BACKLOG)
