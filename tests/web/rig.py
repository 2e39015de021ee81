"""A small fleet of vans, with real workers and a real edge."""

import json
import socket
import urllib.request
import uuid
from contextlib import contextmanager
from urllib.parse import quote

from models.times import now_ms
from tests.support import free_port, wait_for
from tests.support.processes import Processes, current_reply, write_yaml
from tests.support.topics import delete_topics

MARKUP = "<img src=x onerror=alert(1)>"
MINUTE = 60_000

CONFIG = """
worker: {session_timeout: "${SESSION:-6s}"}
edge: {id: depot, heartbeat: 500ms}
sources:
  vans: {type: tcp, listen: "${TCP:-127.0.0.1:1}"}
lookups:
  limits:
    {file: limits.csv, key: id, fields: {max: float, site: str}, default: {max: 8, site: north}}
  yards: {geojson: yards.geojson}
feeds:
  van:
    from: vans
    key: id
    time: ts
    fields: {id: str, temp: float, lat: float, lon: float}
    enrich:
      limit: {lookup: limits, by: id}
      yard: {geofence: yards, at: [lat, lon]}
    edge_filter: id is None or id != 'test'
    where: temp > -100
rules:
  too_warm:
    from: van
    when: temp > limit.max
    clear: temp < limit.max - 1
    severity: critical
    message: "{key} is at {temp} C"
    labels: {site: limit.site}
  hourly: {from: van, window: {tumbling: 1h}, compute: {mean_temp: mean(temp), n: count()}}
  lately: {from: van, window: {last: 2}, compute: {top: max(temp)}, when: top > 30}
  site_hot: {from: van, by: limit.site, when: temp > 40}
"""


def write_project(folder, defaults):
    (folder / "limits.csv").write_text("id,max,site\nv1,5,south\n")
    ring = [[-1, 51], [-1, 51.05], [-0.9, 51.05], [-1, 51]]
    yard = {"type": "Polygon", "coordinates": [ring]}
    features = [{"type": "Feature", "properties": {"name": "yard"}, "geometry": yard}]
    zones = {"type": "FeatureCollection", "features": features}
    (folder / "yards.geojson").write_text(json.dumps(zones))
    return write_yaml(folder / "headwater.yaml", CONFIG, defaults)


def van(key, temp, ts=None, lat=51.0, lon=-1.0):
    return json.dumps({"id": key, "temp": temp, "ts": ts or now_ms(), "lat": lat, "lon": lon})


def path(*names):
    return "/api/" + "/".join(quote(name, safe="") for name in names)


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def call(web, target, method="GET", body=None, headers=None):
    """The status and the JSON, whatever the status."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(f"http://{web}{target}", data, headers or {}, method=method)
    with current_reply(request) as reply:
        return reply.status, json.loads(reply.read(), parse_constant=_refuse_constant)


def get(web, target):
    """The JSON, once the worker is ready to give it."""
    status, body = wait_for(lambda: (found := call(web, target))[0] != 503 and found, target)
    assert status == 200, body
    return body


def walk(web, target):
    """The items of every page."""
    page = get(web, target)
    items = page["items"]
    while page["next"]:
        page = get(web, f"{target}&cursor={page['next']}")
        items += page["items"]
    return items


class Rig:
    def __init__(self, processes, config):
        self.processes, self.config = processes, config
        self.tcp_port = free_port()
        self.workers = {}

    def start(self, workers=1, session="6s", **edge_env):
        webs = [f"127.0.0.1:{free_port()}" for _ in range(workers)]
        for web in webs:
            self.workers[web] = self.processes.worker(self.config, {"WEB": web, "SESSION": session})
        self.edge = self.processes.edge(
            self.config, {"TCP": f"127.0.0.1:{self.tcp_port}"} | edge_env
        )
        self.edge.wait_for_output("is ready")
        for web in webs:
            self.workers[web].wait_ready(web)
        self.web = webs[0]
        return self

    def send(self, *lines):
        with socket.create_connection(("127.0.0.1", self.tcp_port)) as link:
            link.sendall("".join(f"{line}\n" for line in lines).encode())
            link.shutdown(socket.SHUT_WR)
            link.recv(1)  # The edge closes it once it has read everything.

    def run(self, *arguments):
        return self.processes.run(*arguments, config=self.config)


@contextmanager
def new_rig(kafka, folder, partitions=2, **sections):
    name = f"t{uuid.uuid4().hex[:10]}"
    defaults = {
        "name": name,
        "kafka": {"servers": f"${{KAFKA:-{kafka}}}", "partitions": partitions},
        "web": {"listen": "${WEB:-127.0.0.1:1}"},
    }
    try:
        with Processes(folder) as processes:
            yield Rig(processes, write_project(folder, defaults | sections))
    finally:
        delete_topics(kafka, name)
