"""A worker through restarts, rebalances, edits, outages and an operator's mistakes."""

import pytest
from confluent_kafka import Producer, TopicPartition

from clients.kafka import partition_of
from models.outputs import from_json
from models.problems import Problem
from models.raw import SHIPMENT, Message, Shipment
from models.readings import WATERMARK, Meta, Reading, Watermark
from models.status import WORKER_STATUS, WorkerStatus
from models.times import now_ms
from tests.support import free_port, wait_for
from tests.support.brokers import kafka_tool
from tests.support.fleet import epoch_ms
from tests.support.packs import packed
from tests.support.processes import is_ready
from tests.support.topics import admin_client, create_topic, produce, read_json, read_topic
from tests.support.workers import working_tasks

TOO_WARM = {"from": "fridge", "when": "temp > 8", "for": "60s"}
QUICK = {"heartbeat": "500ms"}


def test_f8_the_last_window_closes_with_no_further_reading(
    fridges, send, processes, kafka, name, web
):
    rule = {"from": "fridge", "window": {"tumbling": "6s"}, "compute": {"mean": "mean(temp)"}}
    processes.worker(fridges(edge=QUICK, rules={"means": rule})).wait_ready(web)

    send(("a", 5, 4.0))

    [row] = read_json(kafka, f"{name}.windows", at_least=1)
    assert (row["key"], row["revision"], row["values"]) == ("a", 0, {"mean": 4.0})


def test_f10_another_worker_closes_the_window_of_a_killed_one(
    fridges, send, processes, follow, kafka, name, web
):
    rule = {"from": "fridge", "window": {"tumbling": "10s"}, "compute": {"mean": "mean(temp)"}}
    worker = {"id": "${ID}", "session_timeout": "6s"}
    config = fridges(edge=QUICK, worker=worker, rules={"means": rule})
    first = processes.worker(config, env={"ID": "first"}).wait_ready(web)
    send(("a", 1, 4.0))
    read_topic(kafka, f"{name}.devices", at_least=1)  # Committed with the window's state.

    first.kill()
    processes.worker(config, env={"ID": "second"})

    [row] = read_json(kafka, f"{name}.windows", at_least=1)
    assert (row["key"], row["revision"], row["values"]) == ("a", 0, {"mean": 4.0})


def test_f11_an_incident_outlasts_a_kill_a_bad_edit_and_a_good_one(
    fridges, send, start, processes, follow, name, web
):
    worker = processes.worker(fridges(rules={"too_warm": TOO_WARM})).wait_ready(web)
    alerts = follow(f"{name}.alerts")
    send(("a", 0, 9), ("a", 60, 9), ("a", 61, 9))
    wait_for(alerts.json)

    worker.restart().wait_ready(web)
    fridges(rules={"too_warm": TOO_WARM | {"when": "tmp > 8"}})
    worker.wait_for_output("did you mean 'temp'")
    assert "the old one runs on" in worker.output()
    assert is_ready(web)
    wait_for(lambda: len(alerts.json()) == 2)
    refused = alerts.json()[1]
    assert (refused["rule"], refused["severity"]) == ("config_refused", "warning")
    assert "did you mean 'temp'" in refused["message"]
    fridges(rules={"too_warm": TOO_WARM | {"message": "{key} is at {temp}"}})
    wait_for(lambda: worker.output().count("is ready") == 2)
    send(("a", 130, 9), ("a", 140, 4))

    wait_for(lambda: len(alerts.json()) >= 4)
    assert [a["state"] for a in alerts.json() if a["id"] == refused["id"]] == ["firing", "resolved"]
    firing, resolved = (alert for alert in alerts.json() if alert["id"] != refused["id"])
    assert (firing["state"], epoch_ms(firing["time"])) == ("firing", (start + 60) * 1000)
    assert (resolved["state"], epoch_ms(resolved["time"])) == ("resolved", (start + 140) * 1000)
    assert resolved["id"] == firing["id"]
    assert "reason" not in resolved

    send(("a", 200, 9), ("a", 261, 9))
    wait_for(lambda: len(alerts.json()) >= 5)
    assert alerts.json()[4]["message"].startswith("a is at 9")
    fridges()
    wait_for(lambda: len(alerts.json()) >= 6)
    assert alerts.json()[5]["state"] == "resolved"
    assert alerts.json()[5]["reason"]


def test_a_worker_keeps_its_tasks_when_another_comes_and_goes(
    fridges, send, processes, follow, kafka, name, web
):
    config = fridges(worker={"id": "${ID}"}, web={"listen": "${WEB}"})
    debug = {"HEADWATER_LOG_LEVEL": "debug"}
    stayer = processes.worker(config, env={"ID": "stays", "WEB": web} | debug).wait_ready(web)
    reports = follow(f"{name}.workers")
    comer = processes.worker(config, env={"ID": "comes", "WEB": f"127.0.0.1:{free_port()}"})
    wait_for(lambda: len(working_tasks(reports, "comes")) == 2)
    moved = working_tasks(reports, "comes")

    assert comer.stop() == 0
    wait_for(lambda: stayer.output().count(" is restored") == 7)  # One is the health task.

    for stage in ("route", "rules"):
        for number in range(2):
            restores = stayer.output().count(f"{stage} task {number} is restored")
            assert restores == 1 + ((stage, number) in moved)


def test_workers_with_different_configs_never_run_together(
    fridges, write_config, processes, follow, name, web, tmp_path
):
    config = fridges(worker={"id": "old"})
    old_config = config.rename(tmp_path / "old.yaml")
    old = processes.worker(old_config).wait_ready(web)
    other_web = f"127.0.0.1:{free_port()}"
    new_config = fridges(worker={"id": "new"}, web={"listen": other_web}, rules={"r": TOO_WARM})

    new = processes.worker(new_config).wait_for_output("workers with another config")

    assert not is_ready(other_web)
    old.stop()
    new.wait_ready(other_web)


def test_an_outage_neither_ends_the_worker_nor_loses_a_reading(
    fridges, send, processes, kafka_link, kafka, name, web
):
    config = fridges(kafka={"servers": kafka_link.address, "partitions": 2})
    kafka_link.cut()
    worker = processes.worker(config).wait_for_output("nothing listens there")
    kafka_link.mend()
    worker.wait_ready(web)
    send(("a", 0, 1))
    read_topic(kafka, f"{name}.feed.fridge", at_least=1)

    kafka_link.cut()
    send(("a", 1, 2))
    wait_for(lambda: not is_ready(web))
    kafka_link.mend()

    worker.wait_ready(web)
    send(("a", 2, 3))
    assert len(read_topic(kafka, f"{name}.feed.fridge", at_least=3)) == 3


def test_rewinding_the_groups_with_kafkas_tool_counts_nothing_twice(
    fridges, send, processes, kafka, name, web
):
    rule = {"from": "fridge", "window": {"tumbling": "1h"}, "compute": {"readings": "count()"}}
    worker = processes.worker(fridges(rules={"hourly": rule})).wait_ready(web)
    send(("a", 0, 1), ("a", 1, 1))
    read_topic(kafka, f"{name}.devices", at_least=1)
    assert worker.stop() == 0

    groups = ["--group", f"{name}-route", "--group", f"{name}-rules"]
    reset = ["--reset-offsets", "--to-earliest", "--all-topics", "--execute"]
    kafka_tool("consumer.group.ConsumerGroupCommand", "--bootstrap-server", kafka, *groups, *reset)
    worker.start().wait_ready(web)
    send(("a", 3600, 1))

    [row] = read_json(kafka, f"{name}.windows", at_least=1)
    assert row["values"] == {"readings": 2}
    assert len(read_topic(kafka, f"{name}.feed.fridge")) == 3
    assert "headwater replay" in worker.output()


def test_input_that_retention_removed_unread_raises_data_lost(
    fridges, send, processes, kafka, name, web
):
    worker = processes.worker(fridges()).wait_ready(web)
    worker.stop()
    send(("a", 0, 1), ("a", 1, 1), ("a", 2, 1))
    admin = admin_client(kafka)
    for deletion in admin.delete_records(
        [TopicPartition(f"{name}.in", partition_of(b"a", 2), 2)]
    ).values():
        deletion.result()

    worker.start()

    [alert] = read_json(kafka, f"{name}.alerts", at_least=1)
    assert (alert["rule"], alert["severity"], alert["values"]["records"]) == (
        "data_lost",
        "critical",
        2,
    )
    assert len(read_topic(kafka, f"{name}.feed.fridge", at_least=1)) == 1


def test_another_partition_count_refuses_to_start(fridges, processes, kafka, name):
    create_topic(kafka, f"{name}.readings", partitions=3)

    worker = processes.worker(fridges())

    assert worker.wait() == 2
    assert "set kafka.partitions to 3" in worker.output()
    assert "Traceback" not in worker.output()


def test_a_record_that_its_topic_refuses_is_a_dead_letter_and_still_alerts(
    fridges, send, processes, kafka, name, web
):
    create_topic(kafka, f"{name}.feed.fridge", settings={"max.message.bytes": "2000"})
    processes.worker(fridges(rules={"warm": {"from": "fridge", "when": "temp > 8"}})).wait_ready(
        web
    )

    send(("a", 0, 1), ("b" * 999, 0, 9), ("a", 1, 1))

    [letter] = read_json(kafka, f"{name}.dead", at_least=1)
    assert "max.message.bytes" in letter["reason"]
    assert len(read_topic(kafka, f"{name}.feed.fridge", at_least=2)) == 2
    assert [alert["key"] for alert in read_json(kafka, f"{name}.alerts", at_least=1)] == ["b" * 999]


@pytest.mark.chaos
def test_two_workers_with_one_id_are_told_by_the_status(fridges, processes):
    config = fridges(worker={"id": "twin"}, web={"listen": "${WEB:-1}"}, problems={"after": "2s"})
    for _ in range(2):
        processes.worker(config, env={"WEB": f"127.0.0.1:{free_port()}"})

    wait_for(lambda: "one worker.id" in processes.run("status", config=config).stdout)


def test_a_pack_that_breaks_the_rules_stage_is_data_lost(with_plugin, send, processes, told, web):
    bug = """
        from agents.rules.stage import Rules

        take = Rules._take

        async def take_or_fail(self, batch):
            if batch.records:
                raise RuntimeError("a bug of ours")
            await take(self, batch)

        Rules._take = take_or_fail
    """
    processes.worker(with_plugin(bug)).wait_ready(web)

    send(("a", 0, 1))

    alert = told("data_lost")
    assert alert["key"] == "agent:rules"
    assert "a bug of ours" in alert["message"]


def test_a_held_pack_that_breaks_the_rules_stage_takes_no_other_with_it(
    fridges, processes, told, kafka, name, web
):
    rules = {"warm": {"from": "fridge", "when": "temp > 8"}}
    sources = {"fridges": {"type": "tcp", "listen": f"127.0.0.1:{free_port()}"}}
    processes.worker(fridges(rules=rules, sources=sources)).wait_ready(web)
    now = now_ms()
    warm = Reading("fridge", "a", now, {"id": "a", "temp": 9.0}, Meta("e", "fridges", now, now))
    broken, producer = packed([warm])[:-3], Producer({"bootstrap.servers": kafka})
    # The broken one is ahead of raw partition 3, and so waits for that one's next pack.
    for raw, age, pack in [(3, 60, packed([])), (2, 30, broken), (3, 30, packed([warm]))]:
        watermark = WATERMARK.encode(Watermark(raw, 4, now - age * 1000, now, 0))
        producer.produce(f"{name}.readings", pack, watermark, partition=0)
    producer.flush()

    assert told("data_lost")["values"]["count"] == 1
    assert told("warm")["key"] == "a"
    [letter] = read_topic(kafka, f"{name}.dead", at_least=1)
    assert from_json(letter.value()).payload == broken


def test_a_worker_whose_clock_is_behind_has_its_problems_told(
    fridges, processes, follow, kafka, name, web
):
    processes.worker(fridges()).wait_ready(web)
    alerts, producer = follow(f"{name}.alerts"), Producer({"bootstrap.servers": kafka})
    problem = Problem(rule="sink_failing", key="erp", what="it fails", remedy="mend", at_once=True)

    def report_and_look():
        time = now_ms() - 60_000
        status = WorkerStatus("slow", time, 0, "", "", None, 0, [], {}, [problem])
        producer.produce(f"{name}.workers", WORKER_STATUS.encode(status), "slow", timestamp=time)
        producer.flush()
        return alerts.json()

    assert [alert["rule"] for alert in wait_for(report_and_look)] == ["sink_failing"]


def test_a_task_that_commits_between_its_restarts_is_stage_stuck(with_plugin, processes, told):
    bug = """
        from agents.rules.stage import Rules

        async def commit_and_fail(self, batch):
            await batch.task.commit()
            raise RuntimeError("a bug of ours")

        Rules._take = commit_and_fail
    """
    processes.worker(with_plugin(bug, problems={"after": "2s"}))

    alert = told("stage_stuck")
    assert "the rules stage keeps restarting: RuntimeError: a bug of ours" in alert["message"]


@pytest.mark.chaos
def test_an_outage_of_kafka_is_not_stage_stuck_afterwards(
    fridges, send, processes, kafka_link, kafka, name, web
):
    config = fridges(
        kafka={"servers": kafka_link.address, "partitions": 2},
        rules={"quiet": {"from": "fridge", "silent_for": "25s"}},
        problems={"after": "2s"},
    )
    worker = processes.worker(config).wait_ready(web)
    kafka_link.cut()
    send(("a", 0, 1))
    worker.wait_for_output("this worker's reports")

    kafka_link.mend()

    assert [alert["rule"] for alert in read_json(kafka, f"{name}.alerts", at_least=1)] == ["quiet"]


def test_an_edit_of_a_file_that_a_proto_imports_is_taken_up(
    write_config, processes, follow, kafka, name, web, tmp_path
):
    (tmp_path / "r.proto").write_text(
        'syntax = "proto3"; import "p.proto"; message Report { Probe probe = 1; }'
    )
    (probe := tmp_path / "p.proto").write_text('syntax = "proto3"; message Probe { int32 t = 1; }')
    feed = {
        "from": "s",
        "format": {"protobuf": {"schema": "r.proto"}},
        "fields": {"t": {"type": "int", "from": "probe.t"}},
    }
    config = {
        "sources": {"s": {"type": "mqtt", "url": "mqtt://127.0.0.1:1", "topics": ["#"]}},
        "feeds": {"f": feed},
        "rules": {"cold": {"from": "f", "when": "t < 0"}},
    }
    worker = processes.worker(write_config(config)).wait_ready(web)
    probe.write_text(probe.read_text().replace("int32", "sint32"))
    wait_for(lambda: worker.output().count("is ready") == 2)

    minus_two = Message("s", now := now_ms(), 0, b"\x0a\x02\x08\x03", "t")
    shipment = Shipment("e", 1, 0, [minus_two], now, True, {}, {})
    produce(kafka, f"{name}.raw", [("e", SHIPMENT.encode(shipment))])
    assert wait_for(follow(f"{name}.alerts").json)[0]["values"] == {"t": -2}
