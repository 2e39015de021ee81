"""Half an hour of a cold store, with every kind of rule, and what a real worker made of it."""

import json
from collections import Counter
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from click.testing import CliRunner
from ruamel.yaml import YAML

from app.cli import main
from clients.kafka import partition_of
from models.raw import SHIPMENT, EdgeHealth, Heartbeat, Message, Shipment, SourceBeat
from models.readings import Beat, Meta, Reading
from models.times import format_time, now_ms
from tests.support import wait_for
from tests.support.processes import write_yaml
from tests.support.topics import TopicReader, produce

MARKUP = "<img src=x onerror=alert(1)>"
T0 = (now_ms() // 600_000 - 12) * 600_000
LENGTH_S = 1_800
BEAT_S = 5
LIMITS = "id,max,site\na,8,north\nb,8,north\nc,8,south\nd,8,south\nghost,8,south\n"
CONFIG = """
edge: {silent_after: 1h}
sources:
  fridges: {type: mqtt, url: "mqtt://127.0.0.1:1", topics: ["#"]}
lookups:
  limits:
    {file: limits.csv, key: id, fields: {max: float, site: str}, default: {max: 8, site: east}}
feeds:
  weather: {from: fridges, match: weather, key: site, time: ts, fields: {site: str, hot: bool}}
  door: {from: fridges, match: door, key: id, time: ts, fields: {id: str, open: bool}}
  marker: {from: fridges, match: marker, key: id, fields: {id: str}}
  fridge:
    from: fridges
    match: fridge
    key: id
    time: ts
    fields: {id: str, temp: float, mode: str, gateway: str}
    enrich:
      limit: {lookup: limits, by: id}
      sky: {latest: weather, by: limit.site}
rules:
  done: {from: marker, when: id is not None}
  too_warm:
    from: fridge
    when: temp > limit.max and sky.hot
    for: 2m
    clear: temp < limit.max - 1
    message: "{key} is at {temp} C"
    labels: {site: limit.site}
    track: {peak: max(temp)}
  jump: {from: fridge, where: "mode == 'cool'", when: temp - prev.temp > 3, cooldown: 1m}
  ordered: {from: fridge, when: temp > 9, wait: 2m}
  switched: {from: fridge, changed: mode}
  quiet: {from: fridge, silent_for: 3m, expect: limits}
  dark: {from: fridge, silent_for: 3m, via: gateway}
  tumbling: {from: fridge, window: {tumbling: 5m}, compute: {avg: mean(temp)}, when: avg > 8}
  hopping:
    {from: fridge, window: {hopping: 4m, every: 2m}, compute: {top: max(temp)}, when: top > 10}
  sliding: {from: fridge, window: {sliding: 2m}, compute: {low: min(temp)}, when: low > 8}
  lately: {from: fridge, window: {last: 4}, compute: {avg: mean(temp)}, when: avg > 9}
  visits: {from: door, window: {session: 1m}, compute: {n: count()}, when: n > 1}
  thaw:
    from: fridge
    pattern:
      - {step: cold, when: temp < 5}
      - {not: "mode == 'defrost'"}
      - {step: warm, when: temp > cold.temp + 4, times: 2}
    within: 2m
  ajar:
    from: door
    pattern: [{step: opened, when: open}, {not: not open}]
    within: 1m
  warm_and_open: {from: [fridge, door], when: fridge.temp > 8 and door.open}
  site_heat:
    {from: fridge, by: limit.site, window: {tumbling: 5m},
     compute: {n: count(temp > 8)}, when: n > 5}
  rising: {from: tumbling, when: avg - prev.avg > 2}
  site_alarm: {from: too_warm, by: labels.site, when: "state == 'firing'"}
"""


def at(seconds):
    return format_time(T0 + round(seconds * 1000))


def temperature(key, second):
    """`a` is warm for eight minutes, and MARKUP for four. `b` has one warm minute."""
    start, end, warm = {"a": (600, 1080, 10.5), "b": (300, 360, 9.5), MARKUP: (900, 1140, 8.5)}.get(
        key, (0, 0, 0)
    )
    return warm if start <= second < end else 4.0


def messages(second):
    """Pairs of topic and message. `c` and `d`, alone behind their gateway, pause together."""
    if second == 0:
        for site in ("north", "south", "east"):
            yield "weather", {"site": site, "hot": True, "ts": T0}
    for key in ("a", "b", "c", "d", MARKUP) if second % 30 == 0 else ():
        if not (key in "cd" and 600 < second < 1200) and not (key == "b" and second > 1320):
            mode = "defrost" if key == "b" and 900 <= second < 960 else "cool"
            fields = {"id": key, "mode": mode, "gateway": "g2" if key in "cd" else "g1"}
            yield "fridge", fields | {"temp": temperature(key, second), "ts": T0 + second * 1000}
    if second in (100, 120, 700, 1000):
        yield "door", {"id": "a", "open": second in (100, 700), "ts": T0 + second * 1000}
    if second == 1500:
        yield "fridge", {"id": "c", "temp": 20, "mode": "cool", "ts": T0 + 1_285_000}


def entries():
    for second in range(0, LENGTH_S + 1, BEAT_S):
        time = T0 + second * 1000
        yield Heartbeat(time, BEAT_S * 1000, {"fridges": SourceBeat(BEAT_S * 1000)}, EdgeHealth())
        for topic, message in messages(second):
            yield Message("fridges", time, 0, json.dumps(message).encode(), topic)


def reading(second, n, key="a"):
    time = T0 + second * 1000
    return Reading("f", key, time, {"id": key, "n": n}, Meta("e", "s", time, time))


def beat(second, listened_s):
    return Beat("e", T0 + second * 1000, 5000, {"s": listened_s * 1000})


def tally(objects):
    return Counter(json.dumps(each, sort_keys=True) for each in objects)


def without_delay(objects):
    return [{k: v for k, v in each.items() if k != "delay_ms"} for each in objects]


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


def headwater(config, *arguments, status=0, **options):
    """Runs a command in this process."""
    done = CliRunner().invoke(
        main, [*map(str, arguments), "-c", str(config)], catch_exceptions=False, **options
    )
    assert done.exit_code == status, done.stderr
    return Result(done.exit_code, done.stdout, done.stderr)


class Depot:
    def __init__(self, kafka, name, folder, web):
        self.kafka, self.name, self.folder, self.web = kafka, name, Path(folder), web
        (self.folder / "limits.csv").write_text(LIMITS)
        defaults = {"name": name, "kafka": {"servers": kafka, "partitions": 2}}
        self.config = write_yaml(
            self.folder / "depot.yaml", CONFIG, defaults | {"web": {"listen": web}}
        )
        self._sequence = 0
        self._markers = map("m{}".format, count())

    def ship(self, some):
        shipments = [
            Shipment("depot", 1, self._sequence + n, some[n : n + 40], now_ms(), True, {}, {})
            for n in range(0, len(some), 40)
        ]
        produce(self.kafka, f"{self.name}.raw", [("depot", SHIPMENT.encode(s)) for s in shipments])
        self._sequence += len(some)

    def settle(self):
        """Twice, since what one rule forwards to another is written behind the first markers."""
        with TopicReader(self.kafka, f"{self.name}.alerts") as alerts:
            for _ in range(2):
                keys = {
                    next(k for k in self._markers if partition_of(k.encode(), 2) == n)
                    for n in (0, 1)
                }
                self.ship(
                    [
                        Message("fridges", now_ms(), 0, b'{"id":"%b"}' % k.encode(), "marker")
                        for k in keys
                    ]
                )
                wait_for(lambda keys=keys: keys <= {alert["key"] for alert in alerts.json()})

    def live(self, *topics):
        found = []
        for topic in topics:
            with TopicReader(self.kafka, f"{self.name}.{topic}") as reader:
                found += reader.json()
        return found

    def alert(self, rule, key):
        return next(a for a in self.alerts if (a["rule"], a["key"]) == (rule, key))

    def run(self, *arguments, **options):
        return headwater(self.config, *arguments, **options)

    def edited(self, file, *replacements, **rules):
        """A copy of the config, with text replaced and with rules added or (for None) removed."""
        text = CONFIG
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        tree = YAML(typ="safe").load(text)
        tree["rules"] = {name: rule for name, rule in (tree["rules"] | rules).items() if rule}
        defaults = {"name": self.name, "kafka": {"servers": self.kafka, "partitions": 2}}
        return write_yaml(self.folder / file, tree, defaults)
