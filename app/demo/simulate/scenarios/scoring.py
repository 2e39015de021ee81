"""Four pumps. The bearing of one is failing: no value is high, but they no longer go together."""

from collections.abc import Iterator

from app.demo.simulate.script import Message, Moment, Scenario, ScriptLine, to_json


def messages(now: Moment) -> Iterator[Message]:
    if now.every(2):
        yield from (_pump(now, number) for number in range(1, 5))


def _pump(now: Moment, number: int) -> ScriptLine:
    load = 0.6 + 0.3 * now.wave(150, number)
    wear = now.swell(-100, 100, every=360) if number == 2 else 0
    reading = to_json(
        id=f"pump-{number}",
        ts=now.epoch,
        amps=round(20 * load + now.noise(0.2), 2),
        vibration=round(1 + 4 * load + 1.2 * wear + now.noise(0.1), 2),
        temp=round(40 + 25 * load + 6 * wear + now.noise(0.5), 1),
    )
    return ScriptLine(reading)


SCENARIO = Scenario(messages, backlog=180)
