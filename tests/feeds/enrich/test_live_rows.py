"""`latest` that names a window rule, under real workers and over their history."""

import json
import time

from tests.examples.running import read_avro
from tests.support import free_port, wait_for
from tests.support.processes import json_lines
from tests.support.topics import produce, read_topic

START = (int(time.time()) // 3600 - 1) * 3600
SITES = [f"site{number}" for number in range(6)]


def test_every_worker_has_each_sites_row_through_a_kill_and_a_replay_agrees(
    write_config, processes, follow, kafka, name, web
):
    fields = {"id": "str", "site": "str", "temp": "float"}
    feed = {"from": "in", "format": "json", "key": "id", "time": "ts", "fields": fields}
    feed["enrich"] = {"peers": {"latest": "mean", "by": "site", "select": ["temp", "end"]}}
    mean = {"by": "site", "window": {"tumbling": "5m"}, "compute": {"temp": "mean(temp)"}}
    rules = {"mean": mean, "unlike": {"when": "temp > peers.temp + 10"}}
    config = write_config(
        {
            "sources": {"in": {"type": "kafka", "topic": f"{name}.in"}},
            "feeds": {"fridge": feed},
            "rules": {rule: {"from": "fridge"} | settings for rule, settings in rules.items()},
            "worker": {"session_timeout": "6s"},
            "web": {"listen": "${WEB:-" + web + "}"},
        }
    )

    def send(second, fridge, above):
        sent = (
            {"id": f"{site}-{fridge}", "site": site, "ts": START + second, "temp": number + above}
            for number, site in enumerate(SITES)
        )
        produce(kafka, f"{name}.in", [(each["id"], json.dumps(each)) for each in sent])

    def unlike(alerts):
        of_rule = (it for it in alerts if it["type"] == "alert" and it["rule"] == "unlike")
        return {it["key"]: it["values"]["peers"]["temp"] for it in of_rule}

    other_web = f"127.0.0.1:{free_port()}"
    first, second = processes.worker(config), processes.worker(config, {"WEB": other_web})
    first.wait_ready(web), second.wait_ready(other_web)
    alerts = follow(f"{name}.alerts")
    send(0, "a", 0), send(300, "a", 0)
    read_topic(kafka, f"{name}.reference", at_least=len(SITES))
    first.kill(), second.kill()
    processes.worker(config).wait_ready(web)
    send(310, "b", 20)

    expected = {f"{site}-b": number for number, site in enumerate(SITES)}
    wait_for(lambda: unlike(alerts.json()) == expected)
    records = read_avro(kafka, f"http://{web}/registry", f"{name}.feed.fridge", 3 * len(SITES))
    peers = dict(records)["site3-b"]["peers"]
    assert (peers["temp"], peers["end"].timestamp()) == (3.0, START + 300)
    for options in ([], ["--from-raw"]):
        replayed = processes.run("replay", "--rule", "unlike", *options, config=config)
        assert unlike(json_lines(replayed.stdout)) == expected
