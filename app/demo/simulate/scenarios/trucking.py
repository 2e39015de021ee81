"""Fourteen trucks on seven highways. Driver 11 speeds, 14 bolts, and 19 drifts in the fog."""

from collections.abc import Iterator

from app.demo.simulate.midwest import TOWNS, along, noaa_zip
from app.demo.simulate.script import Message, Moment, Publish, Scenario, ScriptLine, to_json

ROUTES = {
    1: ("Saint Louis", "Litchfield", "Springfield IL", "Bloomington", "Joliet", "Chicago"),
    2: ("Kansas City", "Columbia", "Wentzville", "Saint Louis"),
    3: ("Des Moines", "Iowa City", "Davenport", "La Salle", "Joliet", "Chicago"),
    4: ("Saint Louis", "Effingham", "Terre Haute", "Indianapolis"),
    5: ("Springfield MO", "Lebanon", "Rolla"),
    6: ("Chicago", "Kankakee", "Champaign", "Effingham"),
    7: ("Kansas City", "Lamoni", "Des Moines"),
}
DRIVERS = range(11, 25)
_KM_PER_SECOND = 0.5  # Far faster than life, so that the map is seen to move.
_SLIPS = ("Unsafe Follow Distance", "Unsafe Tail Distance", "Lane Departure")


def messages(now: Moment) -> Iterator[Message]:
    if now.every(10):
        for route in ROUTES:
            congestion = round(35 + 30 * now.wave(420, route) + now.noise(4))
            yield Publish(f"trucks/traffic/{route}", f"{now.epoch * 1000}|{route}|{congestion}")
    if now.every(2):
        yield from (_truck(now, driver) for driver in DRIVERS)
    if now.every(5):
        yield from (_trailer(now, number) for number in range(1, 5))


def _truck(now: Moment, driver: int) -> Publish:
    route, truck = (driver - 9) // 2, driver + 90
    towns = ROUTES[route]
    head_start = 173 * driver
    position = along([TOWNS[town] for town in towns], head_start + _KM_PER_SECOND * now.second)
    speed, event = _driving(now, driver)
    who = f"{truck}|{driver}|Driver {driver}"
    where = f"{route}|{towns[0]} to {towns[-1]}|{position[0]:.5f}|{position[1]:.5f}"
    return Publish(f"trucks/telemetry/{truck}", f"{now.epoch * 1000}|{who}|{where}|{speed}|{event}")


def _driving(now: Moment, driver: int) -> tuple[int, str]:
    cruise = 62 + 5 * now.wave(170, driver) + now.noise(2)
    if driver == 11 and now.during(-360, 120, every=900):
        return round(cruise + 22), "Speeding"
    if driver == 14 and now.during(-310, -260, every=150):
        return round(98 + now.noise(3)), "Speeding"
    if driver == 19 and now.during(-356, -352, every=180):
        return round(cruise), "Lane Departure"
    if driver == 19 and now.during(-348, -340, every=180):
        return round(cruise + 18), "Speeding"
    slipped = now.random.random() < 0.01
    return round(cruise), now.random.choice(_SLIPS) if slipped else "Normal"


def _trailer(now: Moment, number: int) -> ScriptLine:
    thaw = 9 * now.swell(-150, 210, every=600) if number == 3 else 0
    temp = 3 + 0.8 * now.wave(240, number) + now.noise(0.1) + thaw
    return ScriptLine(to_json(id=f"trailer-{number}", ts=now.epoch, temp=round(temp, 1)))


SCENARIO = Scenario(
    messages, backlog=360, pages={"/all_xml.zip": noaa_zip}, first_page="/all_xml.zip"
)
