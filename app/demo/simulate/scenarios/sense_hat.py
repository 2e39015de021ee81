"""A Sense HAT on a shelf, which is knocked over now and then."""

from collections.abc import Iterator

from app.demo.simulate.script import Message, Moment, Publish, Scenario, to_json


def messages(now: Moment) -> Iterator[Message]:
    fallen = now.during(4, 30, every=75)
    temp = round(31 + 1.5 * now.wave(300) + now.noise(0.1), 1)
    record = to_json(
        temp=temp,
        tempf=round(temp * 1.8 + 12, 2),  # The real sender's sum, which is 20 too low.
        cputemp="47",
        humidity=round(33 + now.noise(0.4), 1),
        pressure=round(1012 + now.wave(700), 1),
        pitch=now.noise(1) % 360,
        roll=((88 if fallen else 0) + now.noise(1)) % 360,
        yaw=131 + now.noise(1),
        x=-0.0,
        y=1.0 if fallen else 0.0,
        z=0.0 if fallen else 1.0,
    )
    yield Publish("sensor", f"[{record}]", qos=0, retain=True)


SCENARIO = Scenario(messages)
