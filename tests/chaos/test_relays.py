"""Whichever hop of a chain of relays breaks, every output is exact and each ledger adds up."""

import json
import random
import time
from base64 import b64decode
from collections import Counter
from contextlib import closing
from datetime import datetime

import pytest

from tests.chaos.chain import (
    EDGE_SILENT_S,
    HOPS,
    SILENT_S,
    Chain,
    Devices,
    cut,
    fill,
    kill,
    lose_receipts,
    move,
    pause,
)
from tests.chaos.storm import SEEDS
from tests.support import wait_for
from tests.support.processes import json_lines

EVERY = [(fault, hop) for fault in (kill, pause, cut, lose_receipts, fill) for hop in HOPS]
BRIEF = [(kill, "hq"), (pause, "north"), (lose_receipts, "shop"), (fill, "north")]
FULL_LENGTH = [pytest.mark.chaos, pytest.mark.timeout(3600)]
MOVED = (move, "shop")


@pytest.fixture
def chain(processes, write_config, mosquitto, kafka_link, web):
    with closing(Chain(processes, write_config, mosquitto, kafka_link, web)) as running:
        yield running


def catch_up(chain, devices):
    for edge in ("shop", "van"):
        sent = devices.count(edge)
        wait_for(lambda: chain.ledger(edge)["taken"] >= sent, f"{edge}'s readings")  # noqa: B023


@pytest.mark.parametrize(
    ("faults", "seconds"),
    [
        pytest.param([*BRIEF, MOVED], [0.3], id="short"),
        pytest.param([*EVERY, MOVED] * 3, [0.3, 2, 3 * SILENT_S], id="full", marks=FULL_LENGTH),
    ],
)
def test_nothing_is_lost_doubled_or_falsely_told(chain, mosquitto, follow, name, faults, seconds):
    generator, alerts = random.Random(SEEDS[0]), follow(f"{name}.alerts")

    def fired(rule):
        return [it["key"] for it in alerts.json() if (it["rule"], it["state"]) == (rule, "firing")]

    with Devices(mosquitto) as devices:
        wait_for(lambda: len(chain.status()["edges"]) == 4, "every edge")
        with kill(chain, "north", devices):
            devices.alive.remove("fridge-2")
            wait_for(lambda: fired("edge_silent"), "the relay's alert")
            time.sleep(EDGE_SILENT_S + 3)  # The shop's own alert would be due by now.
            assert (fired("edge_silent"), fired("quiet")) == (["north"], [])
        for fault, hop in generator.sample(faults, len(faults)):
            catch_up(chain, devices)
            with fault(chain, hop, devices):
                time.sleep(generator.choice(seconds))
        catch_up(chain, devices)
        wait_for(lambda: chain.status()["ok"], "no open problem")
        assert fired("quiet") == ["fridge-2"]
    catch_up(chain, devices)

    via = {it["edge"]: it["via"] for it in chain.status()["edges"]}
    assert via == {"shop": ["north", "hq"], "north": ["hq"], "van": ["hq"], "hq": []}
    for edge in ("shop", "van"):
        counted = {fate: count for fate, count in chain.ledger(edge).items() if count}
        assert counted == dict.fromkeys(("received", "delivered", "taken"), devices.count(edge))
    assert {it["rule"] for it in alerts.json()} <= {"quiet", "edge_silent", "spool_full"}
    assert follow(f"{name}.late").records() == follow(f"{name}.dead").records() == []

    done = chain.processes.run(
        "tail", "fridge", "--from", "start", "--to", "0s", config=chain.config
    )
    readings = json_lines(done.stdout)
    assert Counter((it["key"], it["data"]["n"]) for it in readings) == Counter(list(devices.sent))
    for reading in readings:  # None was received before it was sent, whatever the relays' clocks.
        sent = devices.sent[reading["key"], reading["data"]["n"]]
        assert -1 < datetime.fromisoformat(reading["time"]).timestamp() - sent < 600
    saved = chain.processes.run("export", "--raw", config=chain.config)
    messages = (json.loads(b64decode(it["payload"])) for it in json_lines(saved.stdout))
    assert Counter((it["id"], it["n"]) for it in messages) == Counter(list(devices.sent))
    again = chain.processes.run("replay", "--from-raw", "--rule", "quiet", config=chain.config)
    live = next(it for it in alerts.json() if it["rule"] == "quiet")
    assert json_lines(again.stdout)[0]["id"] == live["id"]
    assert "Traceback" not in "".join(it.log.read_text() for it in chain.processes.started)


@pytest.mark.chaos
def test_a_relays_lost_spool_is_counted_exactly(chain, mosquitto, tmp_path):
    with Devices(mosquitto) as devices:
        wait_for(lambda: len(chain.status()["edges"]) == 4, "every edge")
        with cut(chain, "hq", devices):
            wait_for(lambda: chain.own_status("hq")["spool"]["relayed"] > 30, "a backlog")
            with kill(chain, "shop", devices), kill(chain, "hq", devices):
                for file in tmp_path.glob("hq.db*"):
                    file.unlink()

    def is_counted(edge):
        ledger = chain.ledger(edge)
        return ledger["expired"] and ledger["expired"] + ledger["taken"] == devices.count(edge)

    def told():
        lost = (it for it in chain.status()["alerts"] if it["rule"] == "data_lost")
        return {it["key"]: it["values"]["count"] for it in lost}

    wait_for(lambda: is_counted("shop") and is_counted("van"), "ledgers that add up")
    by_relay = {"north": "shop", "hq": "van"}
    wait_for(lambda: told() == {at: chain.ledger(it)["expired"] for at, it in by_relay.items()})
