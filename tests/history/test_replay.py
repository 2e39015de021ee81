import json
import random
import re
import socket
import time

import pytest

from models.packs import Pack
from models.readings import Beat, Meta, Reading
from models.times import format_time, now_ms
from rules.arrivals import Arrivals
from tests.history.depot import MARKUP, headwater, tally, without_delay
from tests.support import free_port, wait_for
from tests.support.topics import TopicReader, create_topic, produce, read_json


def of_rules(outputs, *rules):
    return [each for each in outputs if each.get("rule") in rules]


def test_a_replay_gives_what_the_worker_gave_for_every_kind_of_rule(depot):
    result = depot.run("replay")
    assert len({alert["rule"] for alert in depot.alerts}) == 18
    assert tally(result.objects) == tally(depot.outputs)
    assert "may differ" not in result.err
    readings = len(depot.run("tail", "readings", "--no-follow").objects)
    assert re.search(rf"read {readings:,} readings in .*/s", result.err)
    assert depot.run("tail", "system", "--no-follow").objects


def test_from_the_middle_it_warms_its_state_or_says_what_may_differ(depot):
    halfway, later = format_time(depot.halfway), tally(depot.outputs) - tally(depot.early)
    assert tally(depot.run("replay", "--from", halfway).objects) == later

    first = depot.run("replay", "--to", halfway)
    assert tally(first.objects) == tally(depot.early)
    offsets = re.search(r"follows is --from (\S+)", first.err)[1]
    assert tally(depot.run("replay", "--from", offsets, "--warm", "1h").objects) == later

    cold = depot.run("replay", "--from", halfway, "--warm", "0")
    assert tally(cold.objects) != later
    assert re.search(r"may differ from the live run: .*windows[^;]*tumbling", cold.err)


def test_from_raw_gives_the_same_and_follows_a_mended_feed(depot):
    # A forwarded alert comes a moment later in a worker, which only its delay shows.
    again = depot.run("replay", "--from-raw")
    assert re.search("answer as they do today.*: limits", again.err)
    assert tally(without_delay(again.objects)) == tally(without_delay(depot.outputs))

    mended = depot.edited("mended.yaml", ("default: {max: 8,", "default: {max: 9,"))
    stored, raw = (
        {
            each["key"]
            for each in headwater(mended, "replay", "--rule", "too_warm", *more).objects
            if each["type"] == "alert"
        }
        for more in ([], ["--from-raw"])
    )
    assert (stored, raw) == ({"a", MARKUP}, {"a"})


def test_from_raw_prints_dead_letters_and_fails(depot):
    broken = depot.edited("broken.yaml", ("match: door, key: id,", "match: door, key: meta.peer,"))
    result = headwater(broken, "replay", "--from-raw", "--rule", "ajar", status=1)
    assert [each["type"] for each in result.objects] == ["dead"] * 4


def test_rules_whose_copies_were_never_stored_still_see_every_reading(depot):
    """Each is a live rule's twin, keyed by another spelling of the same key.

    The copies for `via` serve whatever names the gateway.
    """
    twins = depot.edited(
        "twins.yaml",
        ("by: limit.site, window", "by: str(limit.site), window"),
        ("by: labels.site", "by: str(labels.site)"),
        ("via: gateway", "via: str(gateway)"),
    )
    rules = ("dark", "site_alarm", "site_heat")
    result = headwater(twins, "replay", *(f"--rule={rule}" for rule in rules))
    assert f"regrouped in their order of arrival: {', '.join(rules[1:])}" in result.err
    assert tally(without_delay(result.objects)) == tally(
        without_delay(of_rules(depot.outputs, *rules))
    )


@pytest.mark.parametrize("seed", range(5))
def test_arrivals_puts_a_backlog_back_in_order_with_each_heartbeat_once(seed):
    rng, sent, spread = random.Random(seed), [], [[], [], []]
    for n in range(3_000):
        if rng.random() < 0.1:
            item, partitions = Beat("e", n, 5, {"s": 5}), spread
        else:
            item = Reading("f", "k", n, {}, Meta("e", "s", n, 9_000, 0, 0, n // 500, n % 500))
            partitions = [rng.choice(spread)]
        sent.append(item)
        for partition in partitions:
            partition.append(item)
    arrivals = Arrivals({"f"})
    found = [i for n, items in enumerate(spread) for i in arrivals.add(n, 9_000, Pack.of(items))]
    assert found + arrivals.flush() == sent


def test_it_writes_to_new_topics_and_never_to_live_ones(depot):
    new = f"{depot.name}-again"
    assert depot.run("replay", "--into", new).out == ""
    written = [read_json(depot.kafka, f"{new}.{topic}") for topic in ("alerts", "windows", "late")]
    assert tally(each for topic in written for each in topic) == tally(depot.outputs)

    create_topic(depot.kafka, f"{depot.name}-other.readings")
    for name, problem in [
        (new, "holds records already"),
        (depot.name, "is a live topic"),
        (f"{depot.name}-other", "another installation"),
        ("a b", "cannot start a topic's name"),
    ]:
        assert problem in depot.run("replay", "--into", name, status=2).err
    assert tally(depot.live("alerts", "windows", "late")) == tally(depot.outputs)


def test_from_raw_reads_a_kafka_source_and_closes_its_last_window(write_config, kafka, name):
    config = write_config(f"""
        edge: {{heartbeat: 100ms}}
        sources: {{old: {{type: kafka, topic: {name}.old}}}}
        feeds: {{fridge: {{from: old, key: meta.peer, time: ts, fields: {{n: int}}}}}}
        rules: {{total: {{from: fridge, window: {{tumbling: 200ms}}, compute: {{n: sum(n)}}}}}}
    """)
    create_topic(kafka, f"{name}.old")
    start = now_ms() // 1000 * 1000 - 1000
    readings = [json.dumps({"n": n, "ts": start + n * 100}) for n in range(4)]
    produce(kafka, f"{name}.old", [("a", each) for each in readings])

    def totals():
        return [row["values"]["n"] for row in headwater(config, "replay", "--from-raw").objects]

    wait_for(lambda: totals() == [1, 5])


def test_after_kills_an_outage_and_idle_devices_a_replay_is_the_live_run(
    write_config, processes, kafka, kafka_link, name, web
):
    port, rng = free_port(), random.Random(1)
    config = write_config(f"""
        kafka: {{servers: "${{KAFKA:-{kafka}}}"}}
        worker: {{session_timeout: 6s}}
        edge: {{id: depot, heartbeat: 200ms, silent_after: 1h}}
        sources: {{fridges: {{type: tcp, listen: "127.0.0.1:{port}"}}}}
        feeds:
          fridge: {{from: fridges, key: id, time: ts, fields: {{id: str, temp: int, site: str}}}}
        rules:
          warm: {{from: fridge, when: temp > 5, for: 300ms}}
          quiet: {{from: fridge, silent_for: 2s}}
          each: {{from: fridge, window: {{tumbling: 1s}}, compute: {{n: count(), top: max(temp)}}}}
          sites: {{from: fridge, by: site, window: {{tumbling: 1s}}, when: count > 20}}
          climb:
            from: fridge
            pattern: [{{step: low, when: temp < 3}}, {{step: high, when: temp > low.temp + 6}}]
            within: 1s
    """)
    worker = processes.worker(config)
    processes.edge(config, env={"KAFKA": kafka_link.address}).wait_for_output("is ready")
    worker.wait_ready(web)
    readers = [TopicReader(kafka, f"{name}.{topic}") for topic in ("alerts", "windows", "late")]

    def live():
        return [each for reader in readers for each in reader.json()]

    def is_quiet(key):
        states = [a["state"] for a in of_rules(live(), "quiet") if a["key"] == key]
        return states[-1:] == ["firing"]

    def send(keys, stamp=None):
        for key in keys:
            reading = {"id": key, "temp": rng.randrange(10), "site": f"s{ord(key) % 3}"}
            link.sendall(json.dumps(reading | {"ts": stamp or now_ms()}).encode() + b"\n")

    def report(rounds):
        for _ in range(rounds):
            send("abcdefgh")
            time.sleep(0.05)  # The devices' own pace.

    with socket.create_connection(("127.0.0.1", port)) as link, readers[0], readers[1], readers[2]:
        send("z", stamp := now_ms() // 1000 * 1000 - 900)
        report(20)
        worker.kill()
        report(10)
        worker.start()
        kafka_link.cut()
        report(20)
        kafka_link.mend()
        wait_for(lambda: is_quiet("z"))
        send("z", stamp + 1)
        send("a", stamp)
        report(10)
        worker.kill()
        worker.start()
        send("y")
        wait_for(
            lambda: (
                is_quiet("y")
                and any(each.get("revision") and each["key"] == "z" for each in live())
            )
        )
        worker.stop()
        outputs = live()

    assert {each["rule"] for each in outputs} == {"warm", "quiet", "each", "sites", "climb"}
    assert {each["type"] for each in outputs} == {"alert", "window", "late"}
    assert tally(headwater(config, "replay").objects) == tally(outputs)
    for more in ([], ["--from-raw"]):
        unchanged = headwater(config, "backtest", config, "--check", *more)
        assert unchanged.out == ""
        assert "No change" in unchanged.err
