"""`tail` through rotations that it did not see."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import zipfile

import pytest
import zstandard

from tests.edge.harness import running
from tests.edge.test_files import append, files
from tests.edge.test_mqtt_session import losses
from tests.support import eventually


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("app.log", content)
    return file.getvalue()


PACKERS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
PACKERS |= {".zst": zstandard.compress, ".zip": zipped, "": bytes}


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/app.log.1").write_bytes(b"from before our time\n")
    os.utime(tmp_path / "logs/app.log.1", (1, 1))
    return tmp_path / "logs/app.log"


def rotate(log, packed="", copy=False, keep=9):
    """As logrotate does it."""
    for old in sorted(log.parent.glob("app.log.*"), reverse=True):
        _, _, number, *ending = old.name.split(".")
        if int(number) >= keep:
            old.unlink()
        else:
            old.rename(log.with_name(".".join([log.name, str(int(number) + 1), *ending])))
    rotated = log.with_name("app.log.1")
    (shutil.copy if copy else os.rename)(log, rotated)
    log.write_bytes(b"")
    if packed:
        log.with_name(f"app.log.1{packed}").write_bytes(PACKERS[packed](rotated.read_bytes()))
        rotated.unlink()


async def the_rest(tmp_path, log, path=None):
    """The lines that an edge sends from its start, and the losses that it reports."""
    append(log, b"end\n")
    async with running(tmp_path, files(path or log, tail=True)) as source:
        await source.until(b"end")
        return source.payloads[:-1], [(lost.cause, lost.examples) for lost in losses(source)]


async def read_up_to(tmp_path, log, content, path=None):
    log.write_bytes(content)
    async with running(tmp_path, files(path or log, tail=True)) as source:
        await source.has(content.count(b"\n"))


@pytest.mark.parametrize("read", [b"one\n", b""])
@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("packed", PACKERS)
async def test_s18_every_line_of_several_rotations_is_read_in_order(
    tmp_path, log, packed, copy, read
):
    await read_up_to(tmp_path, log, read)
    for line in (b"two\n", b"three\n", b"", b"four\n"):
        append(log, line)
        rotate(log, packed, copy)
    assert await the_rest(tmp_path, log) == ([b"two", b"three", b"four"], [])
    assert await the_rest(tmp_path, log) == ([], [])


@pytest.mark.parametrize("packed", ["", ".gz"])
async def test_s18_a_file_that_was_rotated_away_is_data_lost(tmp_path, log, packed):
    await read_up_to(tmp_path, log, b"one\n")
    for line in (b"two\n", b"three\n", b"four\n"):
        append(log, line)
        rotate(log, packed, keep=2)
    assert await the_rest(tmp_path, log) == ([b"three", b"four"], [("tail_gone", ("app.log",))])


@pytest.mark.parametrize("name", ["app.log-2027010{}.gz", "app-2027-01-0{}.log.gz"])
async def test_dated_copies_are_read_and_another_log_is_not(tmp_path, log, name):
    lines = [b"%d" % number * 200 for number in range(5000)]
    await read_up_to(tmp_path, log, b"\n".join(lines[:200]) + b"\n")
    for day, some in ((2, lines[4000:]), (1, lines[:4000])):
        log.with_name(name.format(day)).write_bytes(gzip.compress(b"\n".join(some) + b"\n"))
    log.with_name("app-2.log").write_bytes(b"another program's\n")
    log.write_bytes(b"")
    assert await the_rest(tmp_path, log) == (lines[200:], [])


async def test_a_damaged_copy_gives_its_whole_lines_and_a_loss(tmp_path, log):
    await read_up_to(tmp_path, log, b"one\n")
    rotate(log)
    append(log, b"two\nthree\n")
    rotate(log)
    rotated = log.with_name("app.log.1")
    rotated.with_suffix(".1.gz").write_bytes(gzip.compress(rotated.read_bytes(), 0)[:-11])
    rotated.unlink()
    assert await the_rest(tmp_path, log) == ([b"two"], [("tail_damaged", ("app.log",))])


@pytest.mark.parametrize("pattern", ["app.log", "app.log*"])
@pytest.mark.parametrize("packed", ["", ".gz"])
async def test_rotations_between_two_looks_and_after_a_quiet_one(
    tmp_path, log, monkeypatch, packed, pattern
):
    log.with_name("app.log.1").unlink()
    monkeypatch.setattr("edge.sources.tail._LINGER_S", 0)
    log.write_bytes(b"one\n")
    async with running(tmp_path, files(log.with_name(pattern), tail=True, every="300ms")) as source:
        await source.has(1)
        for line in (b"two\n", b"three\n"):
            append(log, line)
            rotate(log, packed)
        await source.until(b"three")
        if pattern == "app.log":
            await eventually(lambda: len(source.line.cursors) == 2, "the older file to be let go")
    assert source.payloads == [b"one", b"two", b"three"]
    append(log, b"four\n")
    rotate(log, packed)
    assert await the_rest(tmp_path, log, log.with_name(pattern)) == ([b"four"], [])


async def test_an_old_file_that_is_cleared_away_is_no_loss(tmp_path, log):
    (old := log.with_name("old.log")).write_bytes(b"old\n")
    os.utime(old, (2, 2))
    log.write_bytes(b"one\n")
    async with running(tmp_path, files(log.with_name("*.log"), tail=True)) as source:
        await source.has(2)
    old.unlink()
    assert await the_rest(tmp_path, log, log.with_name("*.log")) == ([], [])


async def test_an_empty_file_is_filled_copied_and_emptied_between_two_looks(tmp_path, log):
    log.write_bytes(b"")
    os.utime(log, (2, 2))
    async with running(tmp_path, files(log, tail=True, every="300ms")) as source:
        await eventually(lambda: source.line.cursors)
        append(log, b"one\n")
        rotate(log, copy=True)
        append(log, b"two\n")
        assert await source.until(b"two") == [b"one", b"two"]
