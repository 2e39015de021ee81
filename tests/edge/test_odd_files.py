"""A `file` source's odd names and mistaken paths."""

import logging
import os

import pytest

from edge.sources.folder import is_finished
from tests.edge.harness import running

QUICK = {"type": "file", "every": "10ms", "settle": "30ms"}


@pytest.mark.parametrize("name", ["Thumbs.db", "desktop.ini", "north/Desktop.ini"])
def test_explorers_own_files_are_read_only_if_named(name):
    assert not is_finished(name, "**/*")
    assert is_finished(name, name)
    assert is_finished(f"{name}.csv", "**/*")


async def test_a_missing_folder_with_a_dot_is_an_outage_if_written_as_a_folder(tmp_path, sshd):
    source = QUICK | sshd.section(f"{tmp_path}/site.north/")
    async with running(tmp_path, source, ready=False) as it:
        await it.reports("there is no such folder")
        (tmp_path / "site.north").mkdir()
        (tmp_path / "site.north/a.csv").write_bytes(b"1")
        assert await it.has(1) == [b"1"]


async def test_a_name_that_is_not_utf8_is_shown(tmp_path, sshd):
    (inbox := tmp_path / "in").mkdir()
    (inbox / os.fsdecode("Küche.csv".encode("cp1252"))).write_bytes(b"1")
    async with running(tmp_path, QUICK | sshd.section(inbox), ready=False) as it:
        assert r"K\xfcche.csv" in await it.reports("is not UTF-8")


async def test_a_name_like_a_versions_is_not_taken_for_another_file(tmp_path, bucket):
    bucket.put("in/a", b"1")
    bucket.fs.call_s3("put_object", Bucket=bucket.name, Key="in/a?versionId=7", Body=b"2")
    async with running(tmp_path, QUICK | bucket.section("in")) as it:
        await it.has(2)
    refused = {message.topic: message.refused for message in it.messages}
    assert not refused["a"]
    assert "rename it" in refused["a?versionId=7"]


async def test_a_path_that_matches_nothing_is_logged_once(tmp_path, bucket, caplog):
    caplog.set_level(logging.INFO, "headwater.edge")
    async with running(tmp_path, QUICK | bucket.section("in")) as it:
        bucket.put("in/a", b"1")
        await it.has(1)
    assert caplog.text.count("no file matches") == 1


async def test_a_bucket_within_the_endpoint_is_named_as_a_cause(tmp_path, bucket):
    source = QUICK | bucket.section("in")
    source["s3"]["endpoint"] += f"/{bucket.name}"
    async with running(tmp_path, source, ready=False) as it:
        assert "`endpoint`" in await it.reports("no bucket")
