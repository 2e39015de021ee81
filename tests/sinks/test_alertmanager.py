"""The `alertmanager` sink, against a real Alertmanager."""

from contextlib import suppress

import httpx
import pytest

from app.demo.local.ports import LOOPBACK, free_port
from models.times import now_ms
from tests.sinks.making import alert
from tests.support import wait_for
from tests.support.needs import needs


class Alertmanager:
    """It keeps alerts only in memory, so a restart empties it."""

    def __init__(self, processes, folder):
        self.url = f"http://{(address := f'{LOOPBACK}:{free_port()}')}"
        config = folder / "alertmanager.yml"
        config.write_text("{route: {receiver: none}, receivers: [{name: none}]}")
        self.process = processes.spawn(
            needs("prometheus-alertmanager"),
            f"--config.file={config}",
            f"--storage.path={folder / 'alertmanager'}",
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
            label="alertmanager",
        )
        wait_for(lambda: self.alerts() is not None)

    def alerts(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/api/v2/alerts").json()

    def open(self):
        return sorted((it["labels"]["key"], it["labels"]["severity"]) for it in self.alerts() or ())


@pytest.fixture
def alertmanager(processes, tmp_path):
    return Alertmanager(processes, tmp_path)


async def test_any_label_and_any_clock_is_accepted(rig, alertmanager):
    sink = rig({"type": "alertmanager", "from": "alerts", "url": f"{alertmanager.url}/"})
    labels = {"shop-name": "Café", "shop_name": 1, "2nd": True, "key": "k", "__x": 1.5, "no": None}
    ahead = {"since": now_ms() + 10**8, "time": now_ms() + 10**8, "labels": labels}
    assert await sink.send([alert(**ahead)]) == []
    [shown] = alertmanager.alerts()
    assert shown["labels"] == {"alertname": "warm", "key": "a", "severity": "critical"} | {
        "shop_name": "1",
        "exported_shop_name": "Café",
        "exported_2nd": "true",
        "exported_key": "k",
        "exported___x": "1.5",
    }
    assert shown["annotations"] == {"summary": "a is warm", "id": "a1", "temp": "9.5"}
    assert await sink.send([alert("resolved", **ahead)]) == []
    assert alertmanager.alerts() == []


def test_alerts_fire_rise_stay_open_and_resolve(configure, send, processes, alertmanager):
    rising = {"warning": True, "critical": "temp > 12"}
    sink = {"type": "alertmanager", "from": "warm", "url": alertmanager.url, "resend": "1s"}
    rules = {"warm": {"from": "fridge", "when": "temp > 8", "severity": rising}}
    worker = processes.worker(configure({"am": sink | {"where": "state == 'firing'"}}, rules=rules))
    send(a=9, b=9, c=9)
    send(b=13)
    wait_for(lambda: alertmanager.open() == [("a", "warning"), ("b", "critical"), ("c", "warning")])
    ends = max(it["endsAt"] for it in alertmanager.alerts())
    wait_for(lambda: min(it["endsAt"] for it in alertmanager.alerts()) > ends)

    worker.kill()
    alertmanager.process.restart()
    send(c=1)
    worker.start()
    wait_for(lambda: alertmanager.open() == [("a", "warning"), ("b", "critical")])
    send(a=1, b=1)
    wait_for(lambda: alertmanager.alerts() == [])
