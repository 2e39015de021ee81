"""The one installation that the tests of pages share. Each test has keys and a site of its own."""

import json
from contextlib import closing, contextmanager
from urllib.parse import urlencode

from ruamel.yaml import YAML

from models.times import now_ms
from tests.sinks.receiver import Receiver
from tests.support import wait_for
from tests.support.processes import write_yaml
from tests.web.rig import MARKUP, call, get, new_rig, path

PROXY_NAME = "ops.test"
SENSORS = [f"sensor_{n}" for n in range(14)]

CONFIG = """
worker: {session_timeout: "${SESSION:-6s}"}
edge: {id: depot, heartbeat: 500ms, tags: {town: Leeds}}
problems: {after: 3s}
sources:
  vans: {type: tcp, listen: "${TCP:-127.0.0.1:1}"}
lookups:
  yards: {geojson: yards.geojson}
feeds:
  van:
    from: vans
    key: id
    time: ts
    where: kind == 'van'
    fields:
      {id: str, kind: str, site: str, temp: float, gear: int, sim: int, lat: float, lon: float}
  moving: {from: van, where: gear > 0}
  door:
    from: vans
    key: id
    time: ts
    where: kind == 'door'
    fields: {id: str, kind: str, open: bool, SENSORS}
  meter:
    {from: vans, key: id, time: ts, where: kind == 'meter', fields: {id: str, kind: str, kw: float}}
  boiler:
    {from: vans, key: id, time: ts, where: kind == 'boiler', fields: {id: str, kind: str, c: float}}
rules:
  too_warm:
    from: van
    when: temp > 8
    clear: temp < 7
    severity: critical
    message: "{key} is at {temp} C"
    labels: {site: site}
  shifted: {from: van, changed: gear, severity: info}
  ajar: {from: door, when: open, message: "{key} is open"}
  hourly: {from: meter, window: {tumbling: 1h}, compute: {mean_kw: mean(kw), n: count()}}
  overload: {from: meter, when: kw > 500}
  surge: {from: meter, window: {sliding: 10m}, compute: {top: max(kw)}, when: top > 900}
  leap:
    from: meter
    pattern: [{step: low, when: kw == 63}, {not: kw < 40}, {step: high, when: kw > low.kw + 10}]
    within: 1m
  odd: {from: boiler, unusual: c}
sinks:
  erp: {type: http, from: door, where: "id == 'owed'", url: RECEIVER}
""".replace("SENSORS", ", ".join(f"{name}: float" for name in SENSORS))

_YARD = [[-1.02, 50.99], [-1.02, 51.02], [-0.96, 51.02], [-0.96, 50.99], [-1.02, 50.99]]
_ZONES = [
    ({"name": "North yard"}, {"type": "Polygon", "coordinates": [_YARD]}),
    ({"name": MARKUP, "radius": 400}, {"type": "Point", "coordinates": [-0.9, 51.04]}),
]


def reading(kind, key, ts=None, **fields):
    return json.dumps({"kind": kind, "id": key, "ts": ts or now_ms(), **fields})


def van(key, temp, ts=None, **fields):
    return reading("van", key, ts, temp=temp, **fields)


class Depot:
    def __init__(self, rig, receiver):
        self.rig, self.receiver, self.processes = rig, receiver, rig.processes
        self.send, self.worker, self.site = rig.send, rig.workers[rig.web], f"http://{rig.web}/"

    def alerts(self, count=1, **filters):
        """Those that match, newest first, once there are so many."""
        target = f"/api/alerts?{urlencode(filters | {'limit': 1000})}"
        wait_for(lambda: get(self.rig.web, target)["total"] == count, target)
        return get(self.rig.web, target)["items"]

    def readings(self, feed, key, count):
        """Waits until a device has so many."""
        target = path("readings", feed, key)
        wait_for(lambda: get(self.rig.web, target)["total"] == count, target)

    def post(self, endpoint, **body):
        status, answer = call(self.rig.web, f"/api/{endpoint}", "POST", body)
        assert status == 200, answer
        return answer

    def another_worker(self, **web):
        """With the same config, but for these settings of `web`."""
        tree = YAML(typ="safe").load(self.rig.config)
        config = write_yaml(self.rig.config.with_name("another.yaml"), tree | {"web": web})
        return self.processes.worker(config).wait_ready(web["listen"])

    def edit(self, old, new):
        text = self.rig.config.read_text()
        assert old in text
        self.rig.config.write_text(text.replace(old, new))


@contextmanager
def new_depot(kafka, folder):
    with new_rig(kafka, folder) as rig, closing(Receiver()) as receiver:
        features = [{"type": "Feature", "properties": p, "geometry": g} for p, g in _ZONES]
        zones = {"type": "FeatureCollection", "features": features}
        (folder / "yards.geojson").write_text(json.dumps(zones))
        defaults = {
            "name": YAML(typ="safe").load(rig.config)["name"],
            "kafka": {"servers": kafka, "partitions": 2},
            "web": {"listen": "${WEB:-127.0.0.1:1}", "hosts": PROXY_NAME},
        }
        write_yaml(rig.config, CONFIG.replace("RECEIVER", f'"{receiver.url}"'), defaults)
        yield Depot(rig.start(), receiver)
