"""What a sink owes is counted in its own records, through a real worker."""

import json
import urllib.request

from tests.support import wait_for
from tests.support.topics import produce
from tests.web.rig import get


def test_each_sink_shows_the_records_that_it_owes(
    configure, send, processes, receiver, kafka, name, web
):
    def http(path, **more):
        return {"type": "http", "from": "fridge", "url": f"{receiver.url}/{path}"} | more

    sinks = {
        "down": http("down", batch=1000),
        "refusing": http("refusing", batch=1000, where="temp >= 0"),
        "few": http("down", where="temp > 8"),
        "page": {"type": "notify", "from": "warm", "url": f"json://{receiver.address}/down"},
        "rows": http("down", **{"from": "warm"}),
    }
    receiver.answer = lambda request: 503 if "down" in request.path else 400
    config = configure(sinks)
    processes.worker(config).wait_ready(web)

    def owes(**expected):
        found = get(web, "/api/status")["sinks"]
        assert found.keys() == sinks.keys()
        assert {n: found[n]["owed"] for n in expected if found[n]["exact"]} == expected, found
        return found

    send(a=9, b=9, c=-1)
    wait_for(lambda: owes(down=3, refusing=2, few=2, page=2, rows=2))
    for _ in range(3):
        cold = [(f"k{n % 50}", json.dumps({"id": f"k{n % 50}", "temp": 1})) for n in range(15_000)]
        produce(kafka, f"{name}.in", cold)
    send(d=9)
    wait_for(lambda: owes(down=45_004, refusing=45_003, few=3, page=3, rows=3))

    status = json.loads(processes.run("status", "--json", config=config).stdout)
    assert status["sinks"]["down"]["owed"] == 45_004 and status["sinks"]["down"]["oldest_ms"] > 0
    assert status["light"] != "ok"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{web}/metrics") as metrics:
        assert b'headwater_sink_owed_records{sink="few"} 3.0' in metrics.read()

    receiver.answer = lambda request: 400 if b'"b"' in request.body else 200
    wait_for(lambda: owes(refusing=0)["refusing"]["dead"] == 1)
    assert owes(refusing=0)["refusing"]["oldest_ms"] is None
