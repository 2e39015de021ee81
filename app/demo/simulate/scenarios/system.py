"""Meters report well. Then new firmware sends only garbage, and then nothing at all."""

from collections.abc import Iterator

from app.demo.simulate.script import Line, Message, Moment, Scenario, to_json


def messages(now: Moment) -> Iterator[Message]:
    if now.during(20, 100, every=180):
        return
    for number in range(1, 11):
        if now.during(5, 20, every=180):
            yield Line(f"ERR 0x{now.random.getrandbits(16):04x} watchdog reset")
        else:
            watts = round(900 + 300 * now.wave(60, number))
            yield Line(to_json(id=f"meter-{number}", ts=now.epoch, watts=watts))


SCENARIO = Scenario(messages)
