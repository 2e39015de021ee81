"""config/trucking.yaml, with an edge and `faust -A app worker`, on input of the test's choosing."""

import base64
import socket
import sys
import time
from datetime import UTC, datetime
from functools import partial
from operator import itemgetter

import pytest
from ruamel.yaml import YAML

from app.demo.local.example import copy_example
from app.demo.simulate.midwest import noaa_zip
from app.demo.simulate.scenarios.trucking import SCENARIO
from app.demo.simulate.script import Moment, Publish, ScriptLine
from tests.examples import noaa_oracle
from tests.examples.running import matching, read_avro
from tests.support import free_port, sample, wait_for
from tests.support.apicurio import apicurio  # noqa: F401
from tests.support.processes import json_lines, write_yaml
from tests.support.topics import read_json, read_topic

WHEN_THE_ARCHIVE_WAS_MADE = int(datetime(2011, 3, 9, 3, 15, tzinfo=UTC).timestamp()) * 1000


class Trucking:
    """The example, with this test's addresses, and its name before each topic."""

    def __init__(self, processes, kafka, name, web, mosquitto):
        self.processes, self.kafka, self.name, self.web = processes, kafka, name, web
        self.tcp, self.weather_port = free_port(), free_port()
        moved = {9092: kafka, 6066: web, 1883: mosquitto.address}
        moved |= {5005: f"127.0.0.1:{self.tcp}", 8099: f"127.0.0.1:{self.weather_port}"}
        self.file = copy_example("trucking", processes.folder, moved)
        text = self.file.read_text().replace("topic: trucking_", f"topic: {name}.trucking_")
        self.config = YAML(typ="safe").load(text) | {"name": name}

    def start(self, weather):
        """Returns once the weather is in."""
        (self.processes.folder / "all_xml.zip").write_bytes(weather)
        serve = (sys.executable, "-um", "http.server", "-b", "127.0.0.1", self.weather_port)
        self.processes.spawn(*serve).wait_for_output("Serving")
        write_yaml(self.file, self.config)
        worker = self.processes.faust_worker(self.file)
        self.processes.edge(self.file).wait_for_output("is ready")
        worker.wait_ready(self.web)
        read_topic(self.kafka, f"{self.name}.feed.stations", at_least=1)

    def avro(self, topic, at_least):
        registry = self.config.get("registry", {"url": f"http://{self.web}/registry"})["url"]
        return read_avro(self.kafka, registry, f"{self.name}.{topic}", at_least)


@pytest.fixture
def trucking(processes, kafka, name, web, mosquitto):
    return Trucking(processes, kafka, name, web, mosquitto)


def drive_the_sample_routes():
    for driver, file in enumerate(sorted(sample("trucking/routes").glob("*.route")), 1):
        route, route_name, *points = filter(None, file.read_text().splitlines())
        for step, point in enumerate(points):
            latitude, longitude = map(float, point.split())
            yield {
                "eventTime": WHEN_THE_ARCHIVE_WAS_MADE + 1000 * step,
                "truckId": 50 + driver,
                "driverId": driver,
                "driverName": f"Driver {driver}",
                "routeId": int(route),
                "routeName": route_name,
                "latitude": latitude,
                "longitude": longitude,
                "speed": 55 + step % 10,
                "eventType": "Normal",
            }


def as_text(record):
    return "|".join(map(str, record.values()))


@pytest.mark.parametrize("registry", ["built-in", "apicurio"])
def test_real_routes_get_the_weather_of_the_right_station(trucking, mosquitto, registry, request):
    archive = sample("noaa/all_xml_2011-03-09.zip")
    feeds = trucking.config["feeds"]
    feeds["truck"]["max_behind"] = feeds["traffic"]["max_behind"] = False
    feeds["chosen"] = {"from": "truck", "select": ["driverId", "eventTime", "sky"]}
    if registry == "apicurio":
        trucking.config["registry"] = {"url": request.getfixturevalue("apicurio")}
    trucking.start(archive.read_bytes())

    trucks = list(drive_the_sample_routes())
    traffic = [
        {"eventTime": truck["eventTime"], "routeId": truck["routeId"], "congestionLevel": n % 101}
        for n, truck in enumerate(trucks)
    ]
    mixed = [as_text(record) for pair in zip(traffic, trucks, strict=True) for record in pair]
    mosquitto.publish("trucks/all", *mixed)

    find = partial(noaa_oracle.nearest, noaa_oracle.read_stations(archive))
    stations = [find((t["latitude"], t["longitude"]), t["eventTime"]) for t in trucks]
    expected = [t | noaa_oracle.flags(station) for t, station in zip(trucks, stations, strict=True)]
    assert len({station["station_id"] for station in stations if station}) > 40
    assert {truck["rainy"] for truck in expected} == {0, 1}

    def in_order(topic, key):
        pairs = trucking.avro(topic, len(trucks))
        assert [k for k, _ in pairs] == [str(record[key]) for _, record in pairs]
        return sorted((record for _, record in pairs), key=itemgetter(key, "eventTime"))

    chosen = [record["sky"] for record in in_order("feed.chosen", "driverId")]
    assert [sky and sky["station_id"] for sky in chosen] == [
        s and s["station_id"] for s in stations
    ]
    assert in_order("trucking_data_truck_enriched", "driverId") == expected
    by_route = sorted(traffic, key=itemgetter("routeId", "eventTime"))
    assert in_order("trucking_data_traffic", "routeId") == by_route


def test_eval_and_the_live_pipeline_agree(trucking, mosquitto, processes, tmp_path):
    # Nine minutes that end with a window, so that the live run soon closes its last one.
    start = int(time.time()) // 180 * 180 - 180
    weather = noaa_zip(Moment(start, -360), {})
    sent = [m for second in range(-360, 180) for m in SCENARIO.messages(Moment(start, second))]
    published = [message.payload for message in sent if isinstance(message, Publish)]
    inputs = {
        "truck": "\n".join(text for text in published if text.count("|") > 2),
        "traffic": "\n".join(text for text in published if text.count("|") == 2),
        "trailer": "".join(
            f"{message.text}\n" for message in sent if isinstance(message, ScriptLine)
        ),
    }
    trucking.start(weather)
    mosquitto.publish("trucks/all", *published)
    with socket.create_connection(("127.0.0.1", trucking.tcp)) as sensor:
        sensor.sendall(inputs["trailer"].encode())

    for feed, text in inputs.items():
        (tmp_path / feed).write_text(text)
    files = (f"{feed}={feed}" for feed in inputs)
    done = processes.run("eval", "stations=all_xml.zip", *files, config=trucking.file)
    assert done.returncode == 0, done.stderr
    offline = json_lines(done.stdout)
    alerts = matching(offline, type="alert")
    assert {a["rule"] for a in alerts} == {"too_fast", "speeding", "reckless", "trailer_warm"}
    assert len(matching(offline, type="window", rule="speeding")) == 14 * 3

    def comparable(outputs):
        """How late an alert was is all that may differ."""
        alike = [output | {"delay_ms": 0} for output in outputs]
        return sorted(alike, key=lambda output: (output["id"], output.get("state", "")))

    for kind in ("window", "alert"):
        expected = matching(offline, type=kind)
        live = read_json(trucking.kafka, f"{trucking.name}.{kind}s", at_least=len(expected))
        assert comparable(live) == comparable(expected)


def test_garbage_between_two_good_messages_is_one_dead_letter(trucking, mosquitto, follow):
    now = Moment(int(time.time()), 0)
    trucking.start(noaa_zip(now, {}))
    good = [f"{now.epoch * 1000 + n}|1|7|Driver 7|2|Ring|38.6|-90.2|6{n}|Normal" for n in (1, 2)]
    garbage = b"\xff\xfe not | a truck"
    mosquitto.publish("trucks/1", good[0], garbage, good[1])

    assert [t["speed"] for _, t in trucking.avro("trucking_data_truck_enriched", 2)] == [61, 62]
    (dead,) = wait_for(follow(f"{trucking.name}.dead").json)
    assert (dead["source"], dead["topic"]) == ("trucks", "trucks/1")
    assert base64.b64decode(dead["payload"]) == garbage
    assert "10 fields" in dead["reason"]
