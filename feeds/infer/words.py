"""What the names of fields and the levels of topics usually mean."""

import keyword
import re
from collections.abc import Container

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


TIMES = _set("time timestamp timestamps times ts tst t stamp date datetime epoch at dt utc unix")
TIMES |= _set("when zeit datum uhrzeit zeitstempel fecha hora heure")
MEASURES = _set(
    "temp temps temperature temperatures hum humidity pressure lux light illuminance co2 voc power "
    "energy voltage volts current amps watts battery batt rssi signal level flow speed motion door "
    "contact occupancy moisture uptime relay switch weight distance rain wind pm frequency rpm"
)
# The kinds of message that one device sends, and the collections that devices are in.
KINDS = _set(
    "telemetry data status state event events up uplink sensor reading readings measurement "
    "measurements metrics value values json info attributes heartbeat health log logs alarm alarms "
    "alert alerts availability lwt online location position gps report rpc update tele stat gateway"
)
COLLECTIONS = _set("sensors devices device nodes node things machines meters trackers gps")
SECRETS = _set("password passwd pass pwd secret token apikey psk credentials")
SECRETS |= _set("passkey passphrase passcode accesskey secretkey privatekey authkey authorization")
SECRETS |= _set("auth jwt bearer cookie appkey appskey nwkskey networkkey writekey credential")


def words(name: str) -> list[str]:
    """`lastSeen_at` is last, seen, at."""
    return [word.lower() for word in _WORD.findall(name[:200])]


def last_words(path: str) -> list[str]:
    """Of a path's last step."""
    return words(path.rpartition(".")[2]) or words(path)


def is_time_name(path: str) -> bool:
    named = last_words(path)
    return not TIMES.isdisjoint(named) or any("time" in it or "stamp" in it for it in named)


def is_interval(path: str) -> bool:
    return not _set("interval period step").isdisjoint(last_words(path))


def is_start(path: str) -> bool:
    return last_words(path) in (["start"], ["start", "time"], ["first"], ["t", "0"])


def is_secret(path: str) -> bool:
    named = last_words(path)
    return not SECRETS.isdisjoint([*named[-1:], "".join(named[-2:])])


def is_one_of(vocabulary: frozenset[str], level: str) -> bool:
    """Whether it has only such words, perhaps numbered, as `temp1` has."""
    named = [word for word in words(level) if not word.isdigit()]
    return level.lower() in vocabulary or (bool(named) and vocabulary.issuperset(named))


def looks_like_an_id(text: str) -> bool:
    """Such as pump-1 or 00aa00bb, and not v1 or zigbee2mqtt."""
    if re.fullmatch(r"[vV]\d+(\.\d+)*|[a-z]+2[a-z]{3,}", text):
        return False
    return bool(re.search(r"\d", text))


def identifier(text: str, taken: Container[str] = (), fallback: str = "field") -> str:
    """A name that an expression and an Avro schema can use, and that is not taken."""
    name = re.sub(r"\W+", "_", text[:100], flags=re.ASCII).strip("_") or fallback
    if name[0].isdigit():
        name = f"{fallback}_{name}"
    if keyword.iskeyword(name) or name in ("meta", "prev", "key", "true", "false", "null"):
        name += "_"
    numbered, number = name, 1
    while numbered in taken:
        numbered = f"{name}_{(number := number + 1)}"
    return numbered
