"""Meters report well. Then new firmware sends only garbage, and then nothing at all."""

from collections.abc import Iterator

from app.demo.simulate.script import Message, Moment, Scenario, ScriptLine, to_json


def messages(now: Moment) -> Iterator[Message]:
    if now.during(20, 100, every=180):
        return
    for number in range(1, 11):
        if now.during(5, 20, every=180):
            yield ScriptLine(f"ERR 0x{now.random.getrandbits(16):04x} watchdog reset")
        else:
            watts = round(900 + 300 * now.wave(60, number))
            yield ScriptLine(to_json(id=f"meter-{number}", ts=now.epoch, watts=watts))


SCENARIO = Scenario(messages)
