"""Memory stays flat while keys come and go. SOAK_MINUTES sets the length."""

import json
import os
import random
import time
from itertools import count
from statistics import median

import paho.mqtt.client as mqtt
import psutil
import pytest

from tests.support import wait_for
from tests.support.processes import get_json, http_get

SECONDS = round(60 * float(os.environ.get("SOAK_MINUTES", "30")))
ARRIVALS_A_SECOND = 60
STAY_S = 5
BADGE_EVERY = 10
# A leak of 50 bytes a key, or 10 a message, would exceed this.
MOST_GROWTH_MIB = 2

VISIT = {"from": "visit", "forget_after": "20s"}
MEAN = {"mean": "mean(level)", "p90": "percentile(level, 90)"}
RULES = {
    "loud": VISIT | {"when": "level > 97", "for": "500ms"},
    "moved": VISIT | {"changed": "level > 98", "wait": "1s"},
    "tumbling": VISIT | {"window": {"tumbling": "10s"}, "compute": MEAN},
    "hopping": VISIT | {"window": {"hopping": "10s", "every": "5s"}},
    "session": VISIT | {"window": {"session": "3s"}},
    "sliding": VISIT | {"window": {"sliding": "3s"}, "compute": MEAN},
    "crowd": VISIT | {"by": "party", "window": {"tumbling": "10s"}},
    "surge": VISIT
    | {
        "pattern": [{"step": "low", "when": "level < 30"}, {"step": "high", "when": "level > 95"}],
        "within": "10s",
    },
    # A silent key has an open alert, which keeps it until it is retired.
    "gone": {"from": "badge", "silent_for": "10s"},
}
FIELDS = {"id": "str", "party": "str", "step": "int", "level": "int", "badge": "bool"}
FEEDS = {
    "visit": {
        "from": "gate",
        "format": "json",
        "key": "id",
        "fields": FIELDS,
        "unique": {"fields": ["id", "step"], "remember": 10_000},
    },
    "badge": {"from": "visit", "where": "badge"},
}


def visits(second, rng):
    """One message from each visitor who is here. The last is calm, so no alert stays open."""
    for step in range(min(STAY_S, second + 1)):
        first = (second - step) * ARRIVALS_A_SECOND
        for number in range(first, first + ARRIVALS_A_SECOND):
            yield {
                "id": f"visitor-{number}",
                "party": f"party-{number // 20}",
                "step": step,
                "level": rng.randrange(100) if step < STAY_S - 1 else 50,
                "badge": number % BADGE_EVERY == 0,
            }


def badges_of(seconds):
    numbers = range(seconds.start * ARRIVALS_A_SECOND, seconds.stop * ARRIVALS_A_SECOND)
    return [f"visitor-{number}" for number in numbers[::BADGE_EVERY]]


def by_sixths(samples):
    size = len(samples) // 6
    return [round(median(samples[n * size : (n + 1) * size]), 1) for n in range(6)]


@pytest.mark.chaos
@pytest.mark.timeout(SECONDS + 600)
def test_memory_stays_flat_while_keys_come_and_go(mosquitto, processes, write_config, web, capsys):
    source = {"type": "mqtt", "url": mosquitto.url, "topics": ["gate"]}
    config = write_config({"sources": {"gate": source}, "feeds": FEEDS, "rules": RULES})
    running = {
        "edge": processes.edge(config).wait_for_output("is ready"),
        "worker": processes.worker(config).wait_ready(web),
    }
    memory = {role: [] for role in running}
    rng, kept, repeats = random.Random(1), 0, 0
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.connect(mosquitto.host, mosquitto.port)
    client.loop_start()

    for second, due in zip(range(SECONDS), count(time.monotonic())):
        time.sleep(max(0, due - time.monotonic()))
        messages = list(visits(second, rng))
        again = rng.sample(messages, 10)
        for message in messages + again:
            client.publish("gate", json.dumps(message), qos=1)
        kept, repeats = kept + len(messages), repeats + len(again)
        for role, process in running.items():
            memory[role].append(psutil.Process(process.pid).memory_info().rss / 2**20)
        if second % 15 == 0:
            http_get(web, "/metrics")
        if second % 60 == 30 and second > 60:
            gone = badges_of(range(second - 90, second - 30))
            processes.headwater("retire", "--feed", "badge", *gone, config=config)

    ledger = {"decoded": kept + repeats, "kept": kept, "dropped": repeats, "dead": 0}
    wait_for(lambda: get_json(web, "/api/status")["feeds"]["visit"] == ledger, "the ledger")
    client.disconnect()
    client.loop_stop()
    counts = get_json(web, "/api/status")["counts"]
    sixths = {role: by_sixths(samples) for role, samples in memory.items()}
    with capsys.disabled():
        print(f"\n{SECONDS} s, {kept + repeats} messages, {SECONDS * ARRIVALS_A_SECOND} keys")
        print(f"Outputs: {counts}\nMedian resident MiB in each sixth of the run: {sixths}")

    at_work = {name.partition("/")[2] for name in counts}
    assert at_work >= RULES.keys() - {"sliding"}  # Its rows stay in its table.
    for role, (_, _, warm, *later) in sixths.items():
        assert max(later) - warm < MOST_GROWTH_MIB, role
