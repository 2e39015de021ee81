"""A tower relays five texts a second, until one network floods it."""

from collections.abc import Iterator

from app.demo.simulate.script import Message, Moment, Publish, Scenario, to_json

NETWORKS = (2101, 2102, 2103)


def messages(now: Moment) -> Iterator[Message]:
    networks = now.random.choices(NETWORKS, weights=(5, 3, 2), k=5)
    if now.during(-70, 10, every=240):
        networks += [2103] * 8
    for position, network in enumerate(networks):
        text = to_json(
            SendDateTime=now.epoch * 1000 - 999 + 70 * position,
            SMSChannelId=now.random.randrange(260_000, 290_000),
            NetworkId=network,
            GatewayId=now.random.choice((41, 42)),
            SMSCount=now.random.choice((1, 2)),
        )
        yield Publish("/rpi/sensors/basetower1", text, qos=2)


SCENARIO = Scenario(messages, backlog=120)
