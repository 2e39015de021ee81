"""`replay --replace`, against real workers, tables and folders."""

import os
from collections import Counter
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition

from app.history.replace.replacer import Replacer
from clients.remote import S3Files
from models.times import format_time, now_ms
from tests.history.depot import headwater
from tests.history.replace.meters import (
    FAULTY,
    HOUR,
    MENDED,
    Meters,
    at,
    every_half_hour,
    hourly,
    stretch,
)
from tests.support import wait_for
from tests.support.topics import admin_client

SQLITE = "sqlite:///meters.db"


@pytest.fixture
def meters(write_config, kafka, name, tmp_path):
    return Meters(write_config, kafka, name, tmp_path)


def table(url, source="meter", **more):
    return {"type": "sql", "from": source, "url": url} | more


def folder(format_, path, source="meter", **more):
    usual = {"type": "files", "from": source, "format": format_, "path": path, "max_age": "200ms"}
    return usual | more


def scaled(readings, by):
    return [(key, time, wh / by) for key, time, wh in readings]


def in_each(names, records):
    return dict.fromkeys(names, records)


def wait_until_held(meters, wanted):
    for name, records in wanted.items():

        def is_exact(name=name, records=records):
            assert meters.records(name) == records, name
            return True

        wait_for(is_exact, f"the sink {name}")


def test_a_mended_feed_corrects_its_stretch_of_every_kind_of_sink(
    meters, processes, postgres, mysql, bucket, web
):
    meters.bucket = bucket
    of_readings = {"pg": table(postgres), "my": table(mysql), "lite": table(SQLITE)}
    of_readings["s3"] = folder("parquet", "s3") | bucket.section("s3")
    of_readings |= {it: folder(it, it) for it in ("jsonl", "csv", "parquet", "orc", "flowfile")}
    of_readings["raw"] = folder("raw", "raw", content="text")
    of_rows = {
        "pg_rows": table(postgres, "hourly", upsert="id"),
        "my_rows": table(mysql, "hourly", upsert="id"),
        "lite_rows": table(SQLITE, "hourly"),
        "csv_rows": folder("csv", "rows", "hourly"),
    }
    owing = {"slow": folder("jsonl", "slow", max_age="1h")}
    meters.sinks = of_readings | of_rows | owing

    def with_text(feed):
        fields = feed["fields"] | {"ts": "int"}
        return {"fields": fields, "set": feed["set"] | {"text": "id+' '+str(ts)+' '+str(kwh)"}}

    worker = processes.worker(meters.configure(with_text(FAULTY)))
    worker.wait_ready(web)
    sent = every_half_hour(0, 8) + every_half_hour(1, 8, ["late"])
    meters.send(sent)
    wrong = scaled(sent, 100)
    wait_until_held(meters, in_each(of_readings, Counter(wrong)))
    wait_until_held(meters, in_each(of_rows, hourly(wrong)))
    worker.kill()
    meters.send(unrouted := every_half_hour(2, 8, ["unrouted"]))

    meters.configure(with_text(MENDED))
    right = scaled(sent + unrouted, 1000)
    inside = [it for it in right if at(2.5) <= it[1] < at(5.5)]
    outside = [it for it in wrong if not at(2.5) <= it[1] < at(5.5)]
    rows_inside = Counter(it for it in hourly(right) if at(2) < it[1] <= at(6))
    rows_outside = Counter(it for it in hourly(wrong) if not at(2) < it[1] <= at(6))
    wanted = in_each(of_readings, Counter(inside + outside)) | {"slow": Counter(inside)}
    wanted |= in_each(of_rows, rows_inside + rows_outside)
    for name, records in wanted.items():
        each_key = 4 if name in of_rows else 6
        for keys_held in (4 * (name != "slow"), 5):
            [said] = meters.replace(name, "--from-raw", *stretch(2.5, 5.5)).objects
            assert (said["removed"], said["written"]) == (keys_held * each_key, 5 * each_key), name
            assert (said["left"], meters.records(name)) == (0, records), name

    meters.sinks["slow"]["max_age"] = "200ms"
    meters.configure(with_text(MENDED))
    worker.start().wait_ready(web)
    meters.send(newer := every_half_hour(3, 8, ["newer"]))
    rest = [it for it in scaled(unrouted, 1000) if it not in inside] + scaled(newer, 1000)
    rows = hourly(scaled(unrouted + newer, 1000)) | rows_inside | rows_outside
    wait_until_held(meters, in_each(of_readings | owing, Counter(inside + outside + rest)))
    wait_until_held(meters, in_each(of_rows, rows))


def test_what_a_running_worker_writes_meanwhile_is_neither_lost_nor_doubled(
    meters, processes, postgres, mysql, bucket, web, monkeypatch
):
    meters.bucket = bucket
    meters.sinks = {
        "my": table(mysql),
        "s3": folder("jsonl", "s3") | bucket.section("s3"),
        "pg": table(postgres),
        "rows": table(SQLITE, "hourly"),
        "files": folder("jsonl", "files"),
        "slow": folder("parquet", "slow", max_age="1h"),
    }
    worker = processes.worker(meters.configure(MENDED)).wait_ready(web)
    sent, check = [], Replacer._check_neighbours

    def send_and_wait():
        sent.extend(more := every_half_hour(0, 4, [f"key-{len(sent)}"]))
        meters.send(more)
        right = scaled(sent, 1000)
        wait_until_held(meters, in_each(("pg", "my", "files", "s3"), Counter(right)))
        wait_until_held(meters, {"rows": hourly(right)})

    async def meanwhile(*arguments):
        send_and_wait()
        await check(*arguments)

    send_and_wait()
    monkeypatch.setattr("app.history.replace.table._BYTES_AT_ONCE", 1)  # Many writes in one commit.
    monkeypatch.setattr(Replacer, "_check_neighbours", meanwhile)
    for options in ((), ("--from-raw",)):
        for name in meters.sinks:
            meters.replace(name, *options, *stretch(1, 3))
            assert set(meters.records(name).values()) == {1}
    send_and_wait()
    meters.sinks["slow"]["max_age"] = "200ms"
    worker.stop()
    meters.configure(MENDED)
    worker.start()
    wait_until_held(meters, {"slow": Counter(scaled(sent, 1000))})


def test_moved_stamps_and_redriven_letters_appear_once(meters, processes, web):
    meters.sinks = {"lite": table(SQLITE), "files": folder("parquet", "files")}
    worker = processes.worker(meters.configure(MENDED)).wait_ready(web)
    sent = every_half_hour(0, 4)
    objects = [{"id": key, "ts": time, "utc": time - HOUR, "wh": wh} for key, time, wh in sent]
    meters.send_objects([*objects, {"meter": "unread", "utc": at(1), "wh": 1000}])
    wait_until_held(meters, in_each(meters.sinks, Counter(scaled(sent, 1000))))
    worker.stop()

    fields = MENDED["fields"] | {"meter": "str"}
    both = {"fields": fields, "set": MENDED["set"] | {"name": "coalesce(id, meter)"}, "key": "name"}
    meters.configure(both | {"time": "utc"})
    right = Counter((key, time - HOUR, wh / 1000) for key, time, wh in sent)
    right["unread", at(1), 1.0] = 1
    for name in meters.sinks:
        warning = meters.replace(name, "--from-raw", *stretch(1, 2)).err
        assert "move 12 readings across an end" in warning
        assert f"--from {stretch(0, 0)[1]}" in warning
        assert "across" not in meters.replace(name, "--from-raw", *stretch(-1, 4)).err
        assert meters.records(name) == right

    # Kafka never held the moved readings, and yet they are known for the sink's own.
    meters.configure(both | {"time": "ts"})
    for name in meters.sinks:
        meters.replace(name, *stretch(-1, 4))
        assert meters.records(name) == Counter(scaled(sent, 1000))

    meters.configure(both | {"time": "utc"})
    for name in meters.sinks:
        meters.replace(name, "--from-raw", *stretch(-1, 4))
    worker.start().wait_ready(web)
    assert headwater(meters.config, "dead", "redrive").objects[0]["redriven"] == 1
    meters.send_objects([{"id": "unread", "utc": at(2), "wh": 2000}])
    right["unread", at(2), 2.0] = 1
    wait_until_held(meters, in_each(meters.sinks, right))


def test_others_records_are_left_alone_and_what_cannot_be_done_is_refused(
    meters, processes, postgres, web, kafka, name
):
    volts = {"from": "s", "match": "volts", "key": "id", "time": "ts"}
    meters.feeds["volts"] = volts | {
        "fields": {"id": "str", "volts": {"type": "int", "from": "wh"}}
    }
    meters.feeds["twin"] = volts | {"match": "twin"} | MENDED
    meters.sinks = {
        "pg": table(postgres),
        "pg_volts": table(postgres, "volts", table="pg"),
        "orc": folder("orc", "orc"),
        "orc_volts": folder("orc", "orc", "volts"),
        "jsonl": folder("jsonl", "jsonl"),
        "jsonl_twin": folder("jsonl", "jsonl", "twin"),
        "lite": table(SQLITE),
        "lite_twin": table(SQLITE, "twin", table="lite"),
        "pages": table(SQLITE, "alerts"),
        "hook": {"type": "http", "from": "alerts", "url": "http://127.0.0.1:1"},
    }
    worker = processes.worker(meters.configure(FAULTY)).wait_ready(web)
    sent = every_half_hour(0, 2)
    for topic in ("meter", "volts", "twin"):
        meters.send(sent, topic)
    wrong, right = Counter(scaled(sent, 100)), Counter(scaled(sent, 1000))
    wait_until_held(
        meters, {"pg": wrong, "orc": wrong, "jsonl": wrong + right, "lite": wrong + right}
    )
    wait_for(lambda: all(meters.records(it, "volts") == Counter(sent) for it in ("pg", "orc")))
    worker.stop()
    theirs = f"to_timestamp({at(0.1) / 1000})"
    meters.sql(postgres, f"INSERT INTO pg (key, time, kwh) VALUES ('a', {theirs}, 7)")
    (notes := meters.folder / "jsonl" / "notes.jsonl").write_text("not JSON\n")

    def refusal(sink, *options):
        return meters.replace(sink, *options, status=2).err

    meters.configure(MENDED)
    whole = ("--from-raw", *stretch(0, 2))
    assert meters.replace("pg", *whole).objects[0]["left"] == len(sent) + 1
    assert meters.replace("orc", *whole).objects[0]["left"] == len(sent)
    assert "notes.jsonl is not a file of this sink" in meters.replace("jsonl", *whole).err
    assert "'lite_twin' writes to the same place" in refusal("lite", *whole)
    assert "cannot take back" in refusal("hook", *whole)
    assert "takes nothing that can be replaced" in refusal("pages", *whole)
    assert "did you mean 'jsonl'" in refusal("jsnol", *whole)
    assert "records' own times" in refusal("pg", "--from", "0:5")
    assert "leave out --rule" in refusal("pg", *whole, "--key", "a")
    assert "Kafka holds none" in refusal("pg", *stretch(0.05, 0.15))
    meters.sql(postgres, "ALTER TABLE pg ADD CHECK (kwh < 10)")
    assert "refused a record, so nothing was changed" in refusal("pg", *stretch(0, 2))
    meters.configure(MENDED | {"format": "xml"})
    assert "make only 12 dead letters" in refusal("orc", "--from-raw", "--from", "start")

    meters.configure(MENDED)
    admin = admin_client(kafka)
    for topic, options in (("raw", whole), ("readings", whole[1:])):
        ends = [TopicPartition(f"{name}.{topic}", number, -1) for number in range(2)]
        for deletion in admin.delete_records(ends).values():
            deletion.result()
        assert "does not hold that stretch whole" in refusal("orc", *options)
    assert meters.records("pg") == right + Counter([("a", at(0.1), 7.0)])
    assert (meters.records("orc"), meters.records("lite")) == (right, wrong + right)
    assert (meters.records("jsonl"), notes.read_text()) == (right + right, "not JSON\n")
    assert all(meters.records(it, "volts") == Counter(sent) for it in ("pg", "orc"))


@pytest.mark.parametrize("in_bucket", [False, True])
def test_a_kill_at_any_step_shows_no_record_twice_and_is_made_good(
    meters, processes, web, bucket, monkeypatch, in_bucket
):
    meters.bucket = bucket
    meters.sinks = {
        "files": folder("csv", "files") | (bucket.section("files") if in_bucket else {})
    }
    on_a_disk = (Path, "replace"), (os, "unlink"), (os, "rmdir")
    changes = ((S3Files, "copy"), (S3Files, "remove")) if in_bucket else on_a_disk
    worker = processes.worker(meters.configure(FAULTY)).wait_ready(web)
    meters.send(sent := every_half_hour(0, 8))
    wait_until_held(meters, {"files": Counter(scaled(sent, 100))})
    worker.stop()
    meters.configure(MENDED)

    class Killed(BaseException):
        pass

    def is_killed_at(step, *options):
        steps = iter(range(step))

        def mortal(action):
            def act(*arguments, **keywords):
                # Its lease would run out, which tests/sinks/test_bucket.py shows.
                if ".leases/" not in str(arguments) and next(steps, None) is None:
                    raise Killed  # And so does every later step, such as tidying up.
                return action(*arguments, **keywords)

            return act

        with monkeypatch.context() as patch:
            for owner, action in changes:
                patch.setattr(owner, action, mortal(getattr(owner, action)))
            try:
                meters.replace("files", *options, *stretch(1, 7))
            except Killed:
                return True
        return False

    step = 0
    while is_killed_at(step := step + 1, *["--from-raw"] * (step % 2)):
        assert max(Counter(it[:2] for it in meters.records("files").elements()).values()) == 1
    assert step > 8

    assert is_killed_at(1, "--from-raw")
    assert meters.records("files").total() < len(sent)
    worker.start()
    right = [(k, time, wh / (1000 if at(1) <= time < at(7) else 100)) for k, time, wh in sent]
    wait_until_held(meters, {"files": Counter(right)})
    wait_for(lambda: not list(meters.folder.glob("files/.headwater/*/")), "the staged files to go")
    wait_for(
        lambda: (
            not any("/replace" in f"/{it}" and "/" in it for it in bucket.names("files/.headwater"))
        )
    )


def test_held_values_from_before_what_kafka_has_are_found_again_or_else_it_refuses(
    meters, processes, web, kafka, name
):
    def feed(volts="float"):
        fields = {"id": "str", "wh": "int", "volts": volts}
        return {"hold": True, "fields": fields, "set": {"kwh": "wh / 1000"}}

    meters.sinks = {"lite": table(SQLITE)}
    worker = processes.worker(meters.configure(feed())).wait_ready(web)
    meters.send_objects([{"id": "a", "ts": (old := now_ms()), "volts": 230}])
    wait_for(lambda: meters.records("lite", "volts"))
    admin = admin_client(kafka)
    ends = [TopicPartition(f"{name}.raw", number, -1) for number in range(2)]
    for deletion in admin.delete_records(ends).values():
        deletion.result()
    first = now_ms() + 10_000
    meters.send([("a", first, 1), ("b", first, 1)])
    meters.send_objects([{"id": "a", "ts": first + 1000, "volts": 240}])
    meters.send([("a", first + 2000, 1)])
    volts = [(old, 230.0), (first, 230.0), (first + 1000, 240.0), (first + 2000, 240.0)]
    live = Counter(("a", *each) for each in volts)
    wait_for(lambda: meters.records("lite", "volts") == live)
    worker.stop()

    replaced = meters.replace("lite", "--from-raw", "--from", format_time(first))
    assert (replaced.objects[0]["written"], meters.records("lite", "volts")) == (4, live)

    meters.configure(feed({"type": "float", "scale": 2}))
    refusal = meters.replace("lite", "--from-raw", "--from", format_time(first), status=2).err
    assert "held `volts` for 'a'" in refusal and f"start after {format_time(first)}" in refusal
    assert meters.records("lite", "volts") == live
    meters.replace("lite", "--from-raw", "--from", format_time(first + 1))
    assert sorted(it[2] for it in meters.records("lite", "volts")) == [230, 230, 480, 480]
