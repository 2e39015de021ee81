"""The examples: each is a file in config/ and a scenario of the same name."""

import importlib

from app.demo.simulate.script import Scenario
from models.faults import UserError, suggest

EXAMPLES = {
    "trucking": "Trucks over MQTT, with their weather and traffic; trailers over TCP.",
    "cold-chain": "A supermarket chain's fridges, power cuts and daily reports.",
    "lorawan": "Frost probes and a tank, through two LoRaWAN servers.",
    "sparkplug": "Ovens behind Sparkplug B gateways, with births and deaths.",
    "beacons": "Bluetooth beacons: which room is each one in?",
    "owntracks": "Phones that enter and leave zones.",
    "gps": "Onion Omega2 trackers that lose their fix.",
    "weather": "NOAA, METAR and travel advisories, polled.",
    "sms-tower": "SMS traffic at a radio tower, per network.",
    "breakout-garden": "A Raspberry Pi that sends on only its alarms, and pictures of visitors.",
    "sense-hat": "A Sense HAT, archived as NiFi FlowFiles.",
    "wso2": "A round trip through a WSO2 receiver.",
    "sql-changes": "Changed rows, routed, geocoded and upserted.",
    "scoring": "Pumps scored by a model that was trained on their history.",
    "plugin": "The same pumps, scored by a plugin with a Faust agent.",
    "system": "Rules that watch Headwater itself.",
}
# Every example expects each of these on loopback, at this port.
# The edges that an example's own ships through, the nearest first. Each has a usual port.
RELAYS = {"breakout-garden": ("router", "cloud")}

USUAL_PORTS = {
    "web": 6066,
    "kafka": 9092,
    "router": 9443,
    "cloud": 9444,
    "mqtt": 1883,
    "tcp": 5005,
    "http": 9179,
    "services": 8099,
}
# For a command's help; \b keeps click from wrapping it.
LISTING = "\b\nExamples:\n" + "\n".join(f"  {name:16} {what}" for name, what in EXAMPLES.items())


def load_scenario(name: str) -> Scenario:
    if name not in EXAMPLES:
        raise UserError(f"there is no example named {name!r}; {suggest(name, EXAMPLES)}")
    module = importlib.import_module(f"app.demo.simulate.scenarios.{name.replace('-', '_')}")
    scenario: Scenario = module.SCENARIO
    return scenario
