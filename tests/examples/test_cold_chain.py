"""config/cold-chain.yaml's escalation, on a night that lasts all day and minutes cut to seconds."""

import json
import shutil
import socket
import time
from contextlib import closing

from app.demo.local.example import EXAMPLES_FOLDER
from tests.sinks.receiver import Receiver
from tests.support import free_port, wait_for
from tests.support.topics import read_json


def report(port, temps, seconds_ago):
    stamps = (int(time.time()) - ago for ago in seconds_ago)
    readings = ({"id": key, "ts": ts, "temp": temp} for ts in stamps for key, temp in temps.items())
    with socket.create_connection(("127.0.0.1", port)) as probes:
        probes.sendall("".join(f"{json.dumps(each)}\n" for each in readings).encode())


def test_at_night_a_critical_alert_is_paged_until_it_is_acknowledged(
    processes, kafka, name, web, mosquitto
):
    shutil.copytree(EXAMPLES_FOLDER / "cold-chain", processes.folder / "cold-chain")
    config, port = processes.folder / "cold-chain.yaml", free_port()
    example = (EXAMPLES_FOLDER / config.name).read_text()
    config.write_text(example.replace("name: cold-chain", f"name: {name}"))

    with closing(Receiver()) as receiver:
        env = {"KAFKA": kafka, "WEB": web, "MQTT_URL": mosquitto.url}
        env |= {"TCP_LISTEN": f"127.0.0.1:{port}", "NIGHT_HOURS": "00:00-24:00"}
        env |= {f"{to}_URL": f"json://{receiver.address}/{to}" for to in ("CHAT", "PAGER")}
        env |= {"PAGE_AFTER": "3s", "PAGE_REPEAT": "2s"}

        def pages(state, key):
            title = f"[{state}] too_warm: {key} (critical)"
            return [each for each in receiver.accepted("/PAGER") if each.json["title"] == title]

        worker = processes.worker(config, env)
        processes.edge(config, env).wait_for_output("is ready")
        worker.wait_ready(web)
        sent_at = time.monotonic()
        report(port, {"dairy-1": 20, "dairy-2": 20}, seconds_ago=(400, 50))

        assert wait_for(lambda: pages("FIRING", "dairy-1"))[0].time >= sent_at + 3
        alerts = read_json(kafka, f"{name}.alerts")
        incident = next(a["id"] for a in alerts if (a["rule"], a["key"]) == ("too_warm", "dairy-1"))
        wait_for(lambda: any(incident in it.json["message"] for it in receiver.accepted("/CHAT")))
        assert processes.run("alerts", "ack", incident, config=config, env=env).returncode == 0

        def dairy_1_reminders_once_dairy_2_has(more):
            enough = len(pages("STILL FIRING", "dairy-2")) + more
            wait_for(lambda: len(pages("STILL FIRING", "dairy-2")) >= enough)
            return len(pages("STILL FIRING", "dairy-1"))

        assert dairy_1_reminders_once_dairy_2_has(1) == dairy_1_reminders_once_dairy_2_has(2)
        report(port, {"dairy-2": 1}, seconds_ago=(0,))
        wait_for(lambda: pages("RESOLVED", "dairy-2"))
        assert all("too_warm" in each.json["title"] for each in receiver.accepted("/PAGER"))
