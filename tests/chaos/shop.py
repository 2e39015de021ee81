"""The site, with all that an operator adds to one: live devices, a lookup, code and a pager."""

from tests.chaos.fridges import FRIDGES, LIMIT
from tests.chaos.site import EDGES, Site
from tests.sinks.receiver import Receiver
from tests.support.servers import Mosquitto

AFTER_S = 5
SILENT_S = 40
LIMITS = "id,max\n" + "".join(f"{key},{LIMIT}\n" for key in FRIDGES)

PLUGIN = """
import asyncio
import time
from pathlib import Path

from app.plugin import app, function

FOLDER = Path(__file__).parent


@function
def calibrated(temp: float) -> float:
    try:
        (FOLDER / "slow-once").unlink()
        time.sleep(float((FOLDER / "slow-seconds").read_text()))
    except FileNotFoundError:
        if (FOLDER / "slow").exists():
            time.sleep(0.05)
    return temp


@app.agent(app.feed("fridge"))
async def audit(fridges):
    async for _ in fridges:
        while (FOLDER / "hang").exists():
            await asyncio.sleep(0.1)
"""


class Shop(Site):
    possible_alerts = Site.possible_alerts | {
        *("data_lost", "lookup_failing", "sink_failing", "spool_full", "stage_stuck", "wrong_clock")
    }

    def __init__(self, folder, *servers):
        self.fridge_broker = Mosquitto(folder / "fridge-broker")
        self.erp, self.pager = Receiver(), Receiver()
        (folder / "limits.csv").write_text(LIMITS)
        (folder / "shop.py").write_text(PLUGIN)
        super().__init__(folder, *servers)

    def start(self):
        self.fridge_broker.start()
        super().start()

    def close(self):
        super().close()
        self.fridge_broker.stop()
        self.erp.close()
        self.pager.close()

    def _config(self):
        config, source = super()._config(), {"type": "mqtt", "url": self.fridge_broker.url}
        sources = {
            f"{edge}-fridges": source | {"topics": [f"fridges/{edge}"], "edges": [edge]}
            for edge in EDGES
        }
        config["problems"] = {"after": f"{AFTER_S}s"}
        config["edge"]["spool"]["max_size"] = "8MB"
        config["plugins"] += ["shop.py"]
        config["sources"] |= sources
        config["lookups"] = {
            "limits": {"file": "limits.csv", "key": "id", "fields": {"max": "float"}}
        }
        config["feeds"]["fridge"] = {
            "from": list(sources),
            "key": "id",
            "time": "ts",
            "fields": {"id": "str", "n": "int", "temp": "float"},
            "enrich": {"limit": {"lookup": "limits", "by": "id"}},
            "set": {"temp": "calibrated(temp)"},
        }
        warm = [{"step": "warm", "when": "temp > limit.max"}]
        config["rules"] = config["rules"] | {
            "warm": {"from": "fridge", "pattern": warm, "within": "1s", "labels": {"n": "n"}},
            "tally": {"from": "fridge", "window": {"tumbling": "10s"}},
            "quiet": {"from": "fridge", "silent_for": f"{SILENT_S}s"},
        }
        config["sinks"] |= {
            "erp": {"type": "http", "from": "fridge", "url": self.erp.url, "batch": 50},
            "pager": {
                "type": "notify",
                "from": "alerts",
                "where": "rule not in ['too_fast', 'stats', 'streak', 'warm']",
                "url": f"json://{self.pager.address}/",
                "digest": {"over": 1000},
            },
        }
        return config
