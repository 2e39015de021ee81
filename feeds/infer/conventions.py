"""How well-known firmware and bridges lay out their topics, as `match` patterns."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from feeds.plans.matching import Matcher, matcher
from models.times import HOUR_MS

_COMMANDS = "commands to devices"
_DISCOVERY = "discovery messages"
_HOUSEKEEPING = "housekeeping"
# Topics that hold no readings, and what they do hold.
_NOISE = {
    "$*/#": "the broker's own topics",
    "**/$*/#": _DISCOVERY,
    "homeassistant/**/config": _DISCOVERY,
    "tasmota/discovery/#": _DISCOVERY,
    "esphome/discover/#": _DISCOVERY,
    "shellies/**/announce": _DISCOVERY,
    "homeassistant/status": _HOUSEKEEPING,
    "zigbee2mqtt*/bridge/#": _HOUSEKEEPING,
    "tele/+/INFO*": _HOUSEKEEPING,
    "stat/+/STATUS*": _HOUSEKEEPING,
    "stat/+/RESULT": _HOUSEKEEPING,
    "spBv1.0/STATE/#": _HOUSEKEEPING,
    "v3/+/devices/+/down/#": _HOUSEKEEPING,
    "**/debug/#": _HOUSEKEEPING,
    "**/config": _HOUSEKEEPING,
    "cmnd/#": _COMMANDS,
    "spBv1.0/+/?CMD/#": _COMMANDS,
    "**/set/#": _COMMANDS,
    "**/get/#": _COMMANDS,
    "**/cmd/#": _COMMANDS,
    "**/command/#": _COMMANDS,
    "+/rpc": _COMMANDS,
}
_ESPHOME = ("sensor", "binary_sensor", "text_sensor", "switch", "light", "number", "select", "fan")


@dataclass(frozen=True, slots=True)
class Convention:
    """Some topics of one maker's. The levels that are not in braces say what a message holds."""

    pattern: str
    name: str
    usual_silence: int = HOUR_MS  # A limit that suits the maker's default pace.
    holds: bool = False  # Whether a message has only what has changed.
    is_whole: bool = False  # Whether the pattern is one feed's, whatever its wildcards stand for.
    is_mixed: bool = False  # Whether it carries devices of any make, and so of any pace.
    ignored: tuple[str, ...] = ()

    def fits(self, topic: str) -> bool:
        return fits(self.pattern, topic)


_CONVENTIONS = (
    Convention("tele/{device}/+", "tasmota", 900_000),
    Convention("stat/{device}/+", "tasmota"),
    Convention("shellies/{device}/#", "shelly"),
    Convention("{device}/events/rpc", "shelly", holds=True),
    Convention("{device}/status/*:*", "shelly"),
    Convention("{device}/status/sys", "shelly"),
    Convention("homie/{device}/#", "homie"),
    *(Convention(f"{{device}}/{kind}/+/state", "esphome") for kind in _ESPHOME),
    Convention("rtl_433/events", "rtl_433", is_mixed=True),
    Convention("rtl_433/+/events", "rtl_433", is_whole=True, is_mixed=True),
    Convention("spBv1.0/#", "sparkplug", holds=True, is_whole=True),
    Convention("v3/+/devices/+/up", "ttn", 3 * HOUR_MS, is_whole=True),
    Convention("application/+/device/+/event/up", "chirpstack", 3 * HOUR_MS, is_whole=True),
    Convention("owntracks/+/+/#", "owntracks", 24 * HOUR_MS, is_whole=True),
    Convention("happy-bubbles/ble/#", "happy_bubbles", is_whole=True),
)
_BRIDGE = re.compile(r"([^/{}*?!][^/{}*?]*)/bridge/(state|info|devices|logging)")


@cache
def _matcher(pattern: str) -> Matcher:
    return matcher([pattern], "mqtt")


def fits(pattern: str, topic: str) -> bool:
    return _matcher(pattern)(topic) is not None


def noise_in(topic: str) -> str | None:
    """The pattern of the topics, if this is one, that hold no readings."""
    return next((pattern for pattern in _NOISE if fits(pattern, topic)), None)


class Conventions:
    """The naming conventions that the topics of one broker follow."""

    def __init__(self, topics: Collection[str]) -> None:
        bases = {found[1] for topic in topics if (found := _BRIDGE.fullmatch(topic))}
        bases |= {it.partition("/")[0] for it in topics if re.match(r"zigbee2mqtt\w*/", it)}
        self._known = [*(each for base in sorted(bases) for each in _zigbee(base)), *_CONVENTIONS]
        self._noise = {f"{base}/bridge/#": _HOUSEKEEPING for base in bases} | _NOISE
        if any(fits("rtl_433/**/events", topic) for topic in topics):
            self._noise |= {"rtl_433/**/devices/#": "copies of rtl_433's events"}
            self._noise |= {"rtl_433/**/states": _HOUSEKEEPING}
        for uplink, others in (
            ("v3/+/devices/+/up", "v3/+/devices/+/join"),
            (
                "application/+/device/+/event/up",
                "application/+/device/+/event/+",
            ),
        ):
            others_heard = (t for t in topics if fits(others, t) and not fits(uplink, t))
            kinds = {topic.rpartition("/")[2] for topic in others_heard}
            start = others.rpartition("/")[0]
            self._noise |= {f"{start}/{kind}": _HOUSEKEEPING for kind in kinds if kind.isalpha()}

    def of(self, topic: str) -> Convention | None:
        return next((each for each in self._known if each.fits(topic)), None)

    def noise(self, topic: str) -> tuple[str, str] | None:
        """A pattern that it fits, and what such topics hold."""
        return next((each for each in self._noise.items() if fits(each[0], topic)), None)


def _zigbee(base: str) -> list[Convention]:
    """A friendly name may have slashes. Battery devices may be quiet for a day."""
    others = ("bridge/#", "**/availability", "**/set/#", "**/get/#")
    return [
        Convention(f"{base}/{{device...}}/availability", "zigbee", is_whole=True),
        Convention(
            f"{base}/{{device...}}",
            "zigbee",
            25 * HOUR_MS,
            is_whole=True,
            is_mixed=True,
            ignored=tuple(f"{base}/{other}" for other in others),
        ),
    ]
