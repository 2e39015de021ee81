"""A `files` sink in a bucket, where nothing can be renamed or locked."""

import asyncio
import io
import os
import time

import pyarrow.parquet
import pytest

from agents.sinks.files.hive import default_location, hive_ddl, type_warnings
from agents.sinks.files.naming import LOCK
from agents.sinks.files.stores import FolderBusy, leases, store_of
from app.changes.sink_stores import inspect_store
from clients.remote import S3Files
from models.faults import UserError
from tests.sinks.making import SHAPE, T0, reading
from tests.support import eventually, wait_for

STAGED = ".headwater/log1-0001-1/dt=2026-01-01/part-log1-0001-1.jsonl.part"
PUBLISHED = "dt=2026-01-01/part-log1-0001-1.jsonl"


@pytest.fixture
def sink(rig, bucket):
    def make(shape=SHAPE, link=None, **more):
        section = {"type": "files"} | bucket.section("out", link) | more
        return rig(section, shapes={"fridge": shape})

    return make


async def staged(made, name="log1-0001-1"):
    await made.sink.write(made.events([reading(1)]))
    await made.sink.stage(name)
    return made.sink


async def test_nothing_shows_until_it_is_published_and_two_workers_may_do_that(sink, bucket):
    made = sink(format="raw", content="id")
    await made.sink.write(made.events([reading(n) for n in range(20)]))
    await made.sink.stage("log1-0001-1")
    assert all(name.startswith(".headwater/") for name in bucket.names("out"))
    assert not (await inspect_store(made.plan)).has_records
    await asyncio.gather(*(sink().sink.publish("log1-0001-1") for _ in range(2)))
    assert [name.split("/")[0] for name in bucket.names("out")] == ["dt=2026-01-01"] * 20
    assert (await inspect_store(made.plan)).has_records


async def test_a_deposed_worker_adds_nothing_whatever_it_was_about_to_do(sink, bucket, monkeypatch):
    deposed = await staged(sink())

    def copy_late(*arguments, real=S3Files.copy):
        monkeypatch.undo()
        asyncio.run(sink().sink.publish("log1-0001-1"))
        bucket.fs.rm_file(f"{bucket.name}/out/{PUBLISHED}")  # Its owner has taken it away.
        real(*arguments)

    monkeypatch.setattr(S3Files, "copy", copy_late)
    await deposed.publish("log1-0001-1")
    assert bucket.names("out") == []
    await staged(sink(), "log1-0001-2")
    await staged(sink(), "log1-0002-1")
    await sink().sink.discard(lambda name: name.startswith("log1-0001"))
    assert [name.split("/")[1] for name in bucket.names("out")] == ["log1-0002-1"]


@pytest.mark.parametrize("kept", [b"kept", b""])
async def test_a_replacement_reaches_a_file_that_a_late_worker_has_published(sink, bucket, kept):
    worker = await staged(made := sink())
    bucket.put("out/copy", kept)
    await worker.publish("log1-0001-1")
    store_of(made.plan.sink).put_in_place("copy", STAGED)
    assert {it: bucket.get(f"out/{it}") for it in bucket.names("out")} == (
        {PUBLISHED: kept} if kept else {}
    )


async def test_a_replacement_cannot_begin_while_a_workers_copy_is_under_way(sink, monkeypatch):
    worker = await staged(made := sink())
    command, refusals = store_of(made.plan.sink), []

    def copy(*arguments, real=S3Files.copy):
        with pytest.raises(FolderBusy) as raised, command.locked(LOCK, alone=True):
            pass
        refusals.append(raised.value)
        with store_of(made.plan.sink).locked(LOCK, alone=False):  # Another worker goes on.
            real(*arguments)

    monkeypatch.setattr(S3Files, "copy", copy)
    with command.locked(LOCK, alone=True), pytest.raises(FolderBusy):
        await worker.publish("log1-0001-1")
    await worker.publish("log1-0001-1")
    assert len(refusals) == 1


@pytest.mark.parametrize("was_published", [False, True])
async def test_the_next_worker_ends_a_killed_ones_claim(sink, bucket, monkeypatch, was_published):
    killed = await staged(sink())
    with monkeypatch.context() as patch:
        patch.setattr(leases.Lease, "release", lambda _: None)
        if not was_published:
            patch.setattr(S3Files, "move", lambda *_: None)
        await killed.publish("log1-0001-1")
    assert bucket.names(f"out/{LOCK}.leases")
    await sink().sink.publish("log1-0001-1")
    assert bucket.names("out") == [PUBLISHED]


async def test_a_sinks_keys_may_be_good_for_its_folder_alone(sink, bucket):
    made = sink(s3=bucket.keys_for("out", "Get", "Put", "Delete"))
    await (await staged(made)).publish("log1-0001-1")
    assert bucket.names("out") == [PUBLISHED]
    assert (await inspect_store(made.plan)).has_records


async def test_a_lost_link_or_bucket_is_never_taken_for_files_already_published(
    sink, bucket, proxy
):
    worker = await staged(sink(link=(link := proxy(bucket.server.port))))
    link.cut()
    with pytest.raises(UserError, match=f'connect.*{link.port}"$'):
        await worker.publish("log1-0001-1")
    with pytest.raises(UserError, match="no bucket typo"):
        await sink(path="s3://typo/out").sink.publish("log1-0001-1")
    link.mend()
    await worker.publish("log1-0001-1")
    assert bucket.names("out") == [PUBLISHED]


async def test_a_file_of_several_parts_appears_whole_or_not_at_all(sink, bucket):
    made = sink({"photo": "bytes"}, format="parquet")
    photos = [os.urandom(2**20) for _ in range(10)]
    await made.send([reading(n, photo=photo) for n, photo in enumerate(photos)])
    [name] = bucket.names("out")
    assert (
        pyarrow.parquet.read_table(io.BytesIO(bucket.get(f"out/{name}")))["photo"].to_pylist()
        == photos
    )
    with pytest.raises(UserError), store_of(made.plan.sink).writing("half") as file:
        file.write(b"".join(photos))
        raise OSError("the spool cannot be read")
    assert bucket.names("out") == [name]
    assert not bucket.fs.list_multipart_uploads(bucket.name)


async def test_the_lock_is_kept_while_its_holder_lives_and_runs_out_after(sink, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_S", 1.5)
    made = sink()
    command, worker = store_of(made.plan.sink), await staged(made)
    command.touch(LOCK)

    def is_free():
        try:
            with store_of(made.plan.sink).locked(LOCK, alone=False):
                return True
        except FolderBusy:
            return False

    with command.locked(LOCK, alone=True):
        ends = time.monotonic() + 2
        await eventually(lambda: is_free() or time.monotonic() > ends)
        with pytest.raises(FolderBusy):
            await worker.is_outdated()
        command._leases[0]._ended.set()  # As if its process were paused.
        wait_for(is_free)
        command.database("log", newest=True)
        with pytest.raises(UserError, match="could not be renewed"):
            command.save_database("log")
    assert not command.exists("log")


@pytest.mark.parametrize("format_", ["parquet", "orc"])
async def test_the_ddl_reads_the_types_that_the_bucket_has(sink, bucket, format_):
    await sink(format=format_).send([reading(1, time=T0)])
    plan = sink(SHAPE | {"n": "float"}, format=format_).plan
    [warning] = type_warnings(plan, plan.sink)
    assert f"BIGINT in 1 of the files, up to s3://{bucket.name}/out/dt=" in warning
    ddl = hive_ddl(plan, plan.sink, "t", default_location(plan.sink))
    assert f"LOCATION 's3a://{bucket.name}/out/'" in ddl
