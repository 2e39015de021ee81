"""Sinks that refuse, hang and forget, through real workers."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psycopg
import pytest
from confluent_kafka import TopicPartition

from tests.support import free_port, wait_for
from tests.support.needs import needs
from tests.support.processes import json_lines
from tests.support.topics import admin_client, produce

QUICK = {"problems": {"after": "2s"}}

PAGERDUTY_ON_LOOPBACK = """
from apprise.plugins import pagerduty

pagerduty.PAGERDUTY_API_LOOKUP["us"] = "{url}"
pagerduty.NotifyPagerDuty.request_rate_per_sec = 0
"""

HANGS_ONCE = """
import asyncio
from agents.sinks.files.folder import Folder
from app.plugin import sink
import threading

@sink("lines")
class Lines:
    def __init__(self, file):
        self.file, self.hung = open(file, "a", buffering=1), False

    async def write(self, events):
        if not self.hung:
            self.hung = True
            await asyncio.Event().wait()
        for event in events:
            print(event.key, file=self.file)

stage, hung = Folder._stage, []

def stage_on_a_dead_mount(*arguments):
    if not hung:
        hung.append(True)
        threading.Event().wait()
    stage(*arguments)

Folder._stage = stage_on_a_dead_mount
"""


@pytest.fixture
def sql(postgres):
    def run(statement):
        with psycopg.connect(postgres, autocommit=True) as connection:
            try:
                cursor = connection.execute(statement)
            except psycopg.errors.UndefinedTable:
                return []
            return [row[0] for row in cursor] if cursor.description else []

    return run


def keys(alerts):
    return sorted(alert["key"] for alert in alerts)


def expire(kafka, topic, before):
    admin = admin_client(kafka)
    for deletion in admin.delete_records([TopicPartition(topic, 0, before)]).values():
        deletion.result()


def redrive(processes, config, *options):
    [said] = json_lines(processes.run("dead", "redrive", *options, config=config).stdout)
    return said


def test_s5_a_wrong_key_and_a_missing_partition_lose_nothing_and_reach_the_other_sinks(
    configure, send, processes, receiver, postgres, sql, built_in, follow, name
):
    sql("CREATE TABLE t (time timestamptz, id text, temp float) PARTITION BY RANGE (time)")
    sinks = {
        "erp": {"type": "http", "from": "fridge", "url": f"{receiver.url}/erp"},
        "chat": {"type": "notify", "from": "warm", "url": f"json://{receiver.address}/chat"},
        "table": {"type": "sql", "from": "fridge", "url": postgres, "table": "t"},
        "ops": {
            "type": "http",
            "from": "alerts",
            "where": "labels.sink == 'erp'",
            "url": f"{receiver.url}/ops",
        },
    }
    receiver.answer = lambda request: 200 if "ops" in request.path else 400
    worker = processes.worker(configure(sinks, **QUICK))
    dead = follow(f"{name}.dead")
    send(a=9, b=9, c=1, d=1)
    send(a=1)
    wait_for(lambda: dead.json() or len(built_in("sink_failing")) == 3)
    assert dead.json() == []
    assert keys(built_in("sink_failing")) == ["chat", "erp", "table"]
    [told] = wait_for(lambda: receiver.accepted("/in/ops"))
    assert told.json["labels"] == {"sink": "erp"} and "400" in told.json["message"]

    worker.kill()
    sql("CREATE TABLE rest PARTITION OF t DEFAULT")
    receiver.answer = lambda _: 200
    worker.start()
    wait_for(lambda: len(built_in("sink_failing", "resolved")) == 3)
    wait_for(lambda: len(receiver.accepted("/chat")) == 3 and len(sql("SELECT id FROM t")) == 5)
    wait_for(lambda: len(receiver.accepted("/in/erp")) >= 5)
    readings = [(r.json["key"], r.json["data"]["temp"]) for r in receiver.accepted("/in/erp")]
    assert sorted(readings, key=lambda it: it[0]) == [
        ("a", 9),
        ("a", 1),
        ("b", 9),
        ("c", 1),
        ("d", 1),
    ]
    assert dead.json() == []


def test_s5_one_bad_device_blocks_nobody_and_its_letters_go_back_to_their_sink_alone_once(
    configure, send, processes, receiver, postgres, sql, built_in, follow, name, kafka
):
    sql("CREATE TABLE t (id text CONSTRAINT known CHECK (id <> 'bad'))")
    sinks = {
        "erp": {"type": "http", "from": "fridge", "url": f"{receiver.url}/erp"},
        "other": {"type": "http", "from": "fridge", "url": f"{receiver.url}/other"},
        "chat": {"type": "notify", "from": "warm", "url": f"json://{receiver.address}/chat"},
        "table": {"type": "sql", "from": "fridge", "url": postgres, "table": "t"},
    }
    receiver.answer = lambda r: 422 if b"bad" in r.body and "other" not in r.path else 200
    config, dead = configure(sinks), follow(f"{name}.dead")
    processes.worker(config)
    produce(
        kafka, f"{name}.in", [("bad", json.dumps({"id": "bad", "temp": 9 + n})) for n in range(25)]
    )
    wait_for(lambda: {r.path for r in receiver.requests if r.status == 422} == {"/in/erp", "/chat"})
    wait_for(lambda: len(receiver.accepted("/in/other")) == 25)
    good = iter(range(10**6))
    wait_for(lambda: len(dead.json()) == 51 or send(**{f"good{next(good)}": 9}))
    sent = next(good)
    wait_for(lambda: len(receiver.accepted("/in/erp")) == len(sql("SELECT id FROM t")) == sent)

    assert redrive(processes, config, "--source", "sink:chat", "--wait", "2m")["dead_again"] == 1
    receiver.answer = lambda _: 200
    sql("ALTER TABLE t DROP CONSTRAINT known")
    redrive(processes, config, "--wait", "0")
    said = redrive(processes, config, "--wait", "2m")
    assert (said["cannot_redrive"], said["dead_again"], said["queued"]) == (0, 0, 0)
    assert redrive(processes, config)["already_redriven"] == 52
    again = [r for r in receiver.accepted("/in/erp") if r.json["key"] == "bad"]
    assert [r.json["data"]["temp"] for r in again] == list(range(9, 34))
    refused = {r.body for r in receiver.requests if r.status == 422}
    assert all(r.body in refused for r in again)
    assert sql("SELECT temp FROM t WHERE id = 'bad' ORDER BY 1") == list(range(9, 34))
    assert sum(b"bad" in r.body for r in receiver.accepted("/chat")) == 1
    wait_for(lambda: len(receiver.accepted("/in/other")) >= 25 + sent)
    assert len(receiver.accepted("/in/other")) == 25 + sent
    wait_for(lambda: keys(built_in("dead_letters")) == ["erp", "table"])
    assert all(alert["labels"] == {"sink": alert["key"]} for alert in built_in("dead_letters"))


def test_s5_another_workers_success_shows_that_a_refusal_is_the_records_fault(
    configure, send, processes, receiver, follow, name, tmp_path
):
    receiver.answer = lambda request: 422 if request.json["key"] == "bad" else 200
    sinks = {"erp": {"type": "http", "from": "fridge", "url": receiver.url}}
    for number in (1, 2):
        web = f"127.0.0.1:{free_port()}"
        config = configure(sinks, web={"listen": web}).rename(tmp_path / f"{number}.yaml")
        processes.worker(config).wait_ready(web)
    send(bad=1)
    wait_for(lambda: receiver.requests)
    dead, readings = follow(f"{name}.dead"), follow(f"{name}.feed.fridge")
    wait_for(lambda: dead.json() or send(elsewhere=1))
    assert len({record.partition() for record in readings.records()}) == 2
    assert [letter["source"] for letter in dead.json()] == ["sink:erp"]


def test_s7_each_address_gets_each_mail_once_and_a_bad_one_is_reported(
    configure, send, processes, mail, built_in
):
    mail.unknown = {"gone@example.org"}
    url = mail.url("to=gone@example.org,ana@example.org")
    worker = processes.worker(
        configure({"mail": {"type": "notify", "from": "warm", "url": url}}, **QUICK)
    )
    expected = [f"[{state}] warm: a (warning)" for state in ("FIRING", "RESOLVED")]
    send(a=9)
    send(a=1)
    wait_for(lambda: len(mail.subjects("ana@example.org")) >= 2)
    assert mail.subjects("ana@example.org") == expected
    [failing] = wait_for(lambda: built_in("sink_failing"))
    assert "gone@example.org" in failing["message"] and "550" in failing["message"]

    assert worker.stop() == 0
    mail.unknown = set()
    worker.start()
    wait_for(lambda: built_in("sink_failing", "resolved"))
    wait_for(lambda: len(mail.subjects("gone@example.org")) >= 2)
    assert mail.subjects("gone@example.org") == mail.subjects("ana@example.org") == expected


def test_s8_a_hung_backend_plugin_or_folder_is_reported_timed_out_and_tried_again(
    configure, send, processes, postgres, sql, built_in, tmp_path
):
    (tmp_path / "hangs.py").write_text(HANGS_ONCE)
    lines, later = tmp_path / "lines.txt", {"from": "fridge", "where": "key != 'first'"}
    sinks = {
        "table": {"type": "sql", "from": "fridge", "url": postgres, "table": "t"},
        "own": {"type": "lines", "file": lines} | later,
        "folder": {"type": "files", "path": "out", "max_age": "100ms"} | later,
    }
    processes.worker(configure(sinks, plugins=["hangs.py"], **QUICK))
    send(first=1)
    wait_for(lambda: sql("SELECT id FROM t"))
    ours = "application_name = 'headwater' AND datname = current_database() AND state = 'idle'"
    [backend] = wait_for(lambda: sql(f"SELECT pid FROM pg_stat_activity WHERE {ours}"))
    os.kill(backend, signal.SIGSTOP)
    try:
        send(a=1, b=1, c=1, d=1)
        wait_for(lambda: keys(built_in("sink_failing", "resolved")) == sorted(sinks))
    finally:
        os.kill(backend, signal.SIGCONT)

    def archived():
        files = (tmp_path / "out").glob("dt=*/*.jsonl")
        return keys(line for file in files for line in json_lines(file.read_text()))

    wait_for(lambda: archived() == sorted(lines.read_text().split()) == list("abcd"))
    wait_for(lambda: sql("SELECT id FROM t ORDER BY 1") == [*"abcd", "first"])
    assert not {"sink-table", "sink-own"} & set(keys(built_in("stage_stuck")))


def test_s27_a_restored_database_is_refilled_and_what_kafka_lacks_is_reported(
    configure, send, processes, postgres, sql, built_in, follow, name, kafka
):
    programs = Path(needs("initdb")).resolve().parent
    sql("CREATE TABLE t (id text CHECK (id <> 'bad'))")
    sink = {"type": "sql", "from": "fridge", "url": postgres, "table": "t"}
    processes.worker(configure({"table": sink}, kafka={"partitions": 1}))

    def holds(*ids):
        wait_for(lambda: sql("SELECT id FROM t ORDER BY 1") == list(ids), f"the rows {ids}")

    def restore():
        subprocess.run([programs / "psql", "-1q", postgres], input=backup, check=True)

    send(a=1)
    holds("a")
    backup = subprocess.check_output([programs / "pg_dump", "--clean", postgres])
    send(b=1, bad=1)
    wait_for(lambda: len(follow(f"{name}.feed.fridge").records()) == 3)
    send(c=1)
    holds(*"abc")
    restore()
    holds(*"abc")
    restore()
    send(d=1)
    holds(*"abcd")
    assert len(follow(f"{name}.dead").json()) == 1 and not built_in("data_lost")

    [reached] = sql("SELECT record FROM headwater_positions")
    expire(kafka, f"{name}.readings", reached)
    restore()
    holds(*"ad")
    [lost] = wait_for(lambda: built_in("data_lost"))
    assert lost["labels"] == {"sink": "table"}


def test_s30_a_digest_and_an_incident_that_resolves_while_muted_are_closed(
    configure, send, processes, receiver, tmp_path
):
    (tmp_path / "loopback.py").write_text(PAGERDUTY_ON_LOOPBACK.format(url=receiver.url))
    sink = {"type": "notify", "from": "warm", "url": "pagerduty://routing@api"}
    sink["digest"] = {"over": 2, "every": "5s"}
    config = configure({"pager": sink}, plugins=["loopback.py"])
    processes.worker(config)
    fridges = [f"k{n:02}" for n in range(20)]

    def still_open():
        last = {r.json["dedup_key"]: r.json for r in receiver.requests}
        return [it["payload"]["summary"] for it in last.values() if "payload" in it]

    send(**dict.fromkeys(fridges, 9))
    wait_for(
        lambda: all(key in " ".join(r.body.decode() for r in receiver.requests) for key in fridges)
    )
    digested = next(
        key for key in fridges for text in still_open() if "DIGEST" in text and key in text
    )
    assert processes.run("alerts", "mute", "--rule", "warm", config=config).returncode == 0
    send(**{key: 1 for key in fridges if key != digested})
    wait_for(lambda: len(still_open()) == 1, "one incident to be left")
    send(**{digested: 1})
    wait_for(lambda: not still_open())


def test_s28_a_star_in_a_mutes_key_stands_for_any_text(
    configure, send, processes, receiver, built_in
):
    config = configure(
        {"chat": {"type": "notify", "from": "warm", "url": f"json://{receiver.address}"}}
    )
    for options in (["--key", "S03-*"], ["--key", "S04-1"]):
        assert processes.run("alerts", "mute", *options, config=config).returncode == 0
    processes.worker(config)
    send(**dict.fromkeys(["S03-1", "S03-2", "S04-1", "S04-2"], 9))
    wait_for(lambda: any("S04-2" in r.json["title"] for r in receiver.requests))
    wait_for(lambda: len(built_in("warm")) == 4)
    listed = json_lines(processes.run("alerts", config=config).stdout)
    assert keys(alert for alert in listed if alert["mute"]) == ["S03-1", "S03-2", "S04-1"]
    assert len(receiver.requests) == 1
    assert processes.run("alerts", "unmute", "--key", "S03-*", config=config).returncode == 0
    wait_for(lambda: len(receiver.requests) == 3)


def test_muting_all_that_waits_does_not_mend_a_pager(
    configure, send, processes, receiver, follow, name
):
    receiver.answer = lambda _: 503
    pager = {"type": "notify", "from": "alerts", "url": f"json://{receiver.address}"}
    config, alerts = configure({"pager": pager}, **QUICK), follow(f"{name}.alerts")

    def states():
        return [alert["state"] for alert in alerts.json() if alert["rule"] == "sink_failing"]

    def probes():
        return [r for r in receiver.requests if "cannot deliver" in r.body.decode()]

    processes.worker(config)
    send(a=9)
    wait_for(states)
    assert processes.run("alerts", "mute", "--for", "1h", config=config).returncode == 0
    wait_for(probes, "the sink to be tried with its own alert")
    assert states() == ["firing"]
    receiver.answer = lambda _: 200
    wait_for(lambda: states() == ["firing", "resolved"])
    assert receiver.accepted() == probes()[-1:]


def test_a_letter_of_a_files_sink_is_redriven_after_an_edit(
    configure, send, processes, follow, name, tmp_path
):
    sink = {"type": "files", "from": "warm", "path": "out", "format": "raw", "content": "reason"}
    worker = processes.worker(configure({"folder": sink}))
    send(a=9)
    wait_for(follow(f"{name}.dead").json)
    assert worker.stop() == 0
    config = configure({"folder": sink | {"content": "state"}})
    worker.start()
    said = redrive(processes, config, "--wait", "2m")
    assert (said["redriven"], said["queued"], said["dead_again"]) == (1, 0, 0)
    [file] = wait_for(lambda: list((tmp_path / "out").glob("dt=*/*")))
    assert file.read_text() == "firing"


def test_s32_a_redriven_id_is_forgotten_once_its_letter_has_left_kafka(
    configure, processes, follow, name, kafka, send
):
    config, dead = configure({}, kafka={"partitions": 1}), follow(f"{name}.dead")
    processes.worker(config)

    def remembered():
        rows = {r.key(): r.value() for r in follow(f"{name}.route-state").records()}
        return [key for key, value in rows.items() if key.startswith(b"redriven/") and value]

    for turn in (1, 2):
        produce(kafka, f"{name}.in", [("a", f"garbage {turn}")])
        wait_for(lambda: len(dead.records()) == 2 * turn - 1)  # noqa: B023
        assert redrive(processes, config, "--wait", "2m")["dead_again"] == 1
        wait_for(lambda: len(dead.records()) == 2 * turn)  # noqa: B023
        assert len(remembered()) == 1
        expire(kafka, f"{name}.dead", dead.records()[-1].offset() + 1)
