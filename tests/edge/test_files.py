import errno
import os
import shutil
import threading
import traceback

import pytest

from edge.sources import drop, folder, tail
from models.faults import UserError
from tests.edge.harness import running
from tests.support import eventually
from tests.support.routing import T0, Routing


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "in [box]").mkdir()
    return tmp_path / "in [box]"


def files(path, **more):
    return {"type": "file", "path": str(path), "every": "10ms", "settle": "30ms", **more}


@pytest.fixture(params=["disk", "sftp"])
def anywhere(request):
    """As `files`, for what holds on a server too."""
    if request.param == "disk":
        return files
    sshd = request.getfixturevalue("sshd")

    def on_the_server(path, **more):
        moved = {"move_to": sshd.url(more["move_to"])} if "move_to" in more else {}
        return files(path, **more) | sshd.section(path) | moved

    return on_the_server


def append(file, data):
    with file.open("ab") as stream:
        stream.write(data)


async def test_a_kept_file_is_read_once_whatever_happens_to_it(tmp_path, inbox, anywhere):
    (inbox / "a.csv").write_bytes(b"id\na\n")
    for unfinished in (".b.csv", "b.csv.part", "notes.txt"):
        (inbox / unfinished).write_bytes(b"no")
    async with running(tmp_path, anywhere(inbox / "*.csv*")) as source:
        await source.has(1)
    assert [(each.topic, each.payload) for each in source.messages] == [("a.csv", b"id\na\n")]
    async with running(tmp_path, anywhere(inbox / "*.csv*")) as source:
        for number, change in enumerate(
            [
                lambda: os.utime(inbox / "a.csv", (1e9, 1e9)),
                lambda: (inbox / "a.csv").rename(inbox / "z.csv"),
            ]
        ):
            change()
            (inbox / f"{number}.csv").write_bytes(b"%d" % number)
            await source.until(b"%d" % number)
    assert source.payloads == [b"0", b"1"]


async def test_a_kept_file_that_grows_gives_its_new_rows_and_one_rewritten_is_new(
    tmp_path, inbox, anywhere
):
    file = inbox / "a.csv"
    file.write_bytes(b"\xef\xbb\xbfid,t\r\na,1\r\n")
    async with running(tmp_path, anywhere(inbox)) as source:
        await source.has(1)
        append(file, b"b,2\r\n")
        await source.has(2)
        file.write_bytes(b"id,t\r\nc,3\r\nd,4\r\ne,5\r\nf,6\r\n")
        assert (await source.has(3))[1:] == [b"b,2\r\n", file.read_bytes()]
    assert source.messages[1].attributes == {"file.header": "id,t"}


async def test_a_kept_file_that_was_refused_for_a_while_repeats_no_row(tmp_path, inbox, anywhere):
    file = inbox / "a.csv"
    file.write_bytes(b"id,t\na,1\n")
    async with running(tmp_path, anywhere(inbox)) as source:
        await source.has(1)
        os.truncate(file, 40 * 2**20)
        await source.has(2)
        file.write_bytes(b"id,t\na,1\nb,2\n")
        assert (await source.has(3))[2] == b"b,2\n"
    assert source.messages[1].refused


async def test_a_file_is_not_read_while_its_writer_has_it_open(tmp_path, inbox):
    async with running(tmp_path, files(inbox)) as source:
        with (inbox / "slow.csv").open("wb", buffering=0) as slow:
            slow.write(b"a,1")
            (inbox / "quick.csv").write_bytes(b"quick")
            assert await source.has(1) == [b"quick"]
            slow.write(b"23\n")
        assert await source.has(2) == [b"quick", b"a,123\n"]


@pytest.mark.parametrize("after", ["move", "delete"])
async def test_stored_files_are_cleared_away_and_a_name_may_come_again(tmp_path, inbox, after):
    file = inbox / os.fsdecode(b"caf\xe9.csv")
    async with running(tmp_path, files(inbox / "**/*.csv", after=after)) as source:
        for count in (1, 2):
            file.write_bytes(b"same")
            await eventually(lambda: not file.exists())
            assert source.store.count("received") == count
    assert source.payloads == [b"same", b"same"]
    assert len(list(inbox.glob("done/*"))) == (2 if after == "move" else 0)


async def test_a_file_over_the_limit_is_refused_once_and_never_deleted(tmp_path, inbox, anywhere):
    (inbox / "big").write_bytes(b"x" * 60_000)
    for run in (b"1", b"2"):
        async with running(tmp_path, anywhere(inbox, after="delete"), max_size="100kB") as source:
            (inbox / "small").write_bytes(run)
            await source.until(run)
        refusals = [each.refused for each in source.messages if each.refused]
        assert len(refusals) == (run == b"1")
    async with running(tmp_path, anywhere(inbox, after="delete")) as source:
        assert await source.has(1) == [b"x" * 60_000]


async def test_the_spool_is_never_taken_for_input(tmp_path):
    (tmp_path / "a").write_bytes(b"a")
    async with running(tmp_path, files(tmp_path, after="delete")) as source:
        await eventually(lambda: not (tmp_path / "a").exists())
    assert source.payloads == [b"a"]


async def test_a_folder_that_goes_away_and_returns_repeats_nothing(tmp_path):
    (inbox := tmp_path / "share").mkdir()
    (inbox / "a").write_bytes(b"a")
    async with running(tmp_path, files(inbox / "*")) as source:
        await source.has(1)
        inbox.rename(tmp_path / "away")
        await source.reports("cannot read the folder")
        (tmp_path / "away").rename(inbox)
        (inbox / "b").write_bytes(b"b")
        assert await source.until(b"b") == [b"a", b"b"]


async def test_a_tail_sends_whole_lines_and_resumes_where_it_was(tmp_path, inbox):
    log = inbox / "log.csv"
    log.write_bytes(b"id,t\r\na,1\r\nb,2")
    async with running(tmp_path, files(log, tail=True)) as source:
        await source.has(2)
    assert source.payloads == [b"id,t", b"a,1"]
    append(log, b"3\n" + b"x" * 3_000_000 + b"\nc,4\n")
    async with running(tmp_path, files(log, tail=True)) as source:
        assert await source.has(3) == [b"b,23", b"x" * 1000, b"c,4"]
    assert [bool(each.refused) for each in source.messages] == [False, True, False]
    last = source.messages[-1]
    assert (last.topic, last.attributes) == ("log.csv", {"file.header": "id,t"})


def rename(log):
    log.rename(log.with_suffix(".log.1"))


def copy_and_truncate(log):
    shutil.copy(log, log.with_suffix(".log.1"))
    os.truncate(log, 0)


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate])
@pytest.mark.parametrize("stopped", [False, True])
async def test_a_tail_follows_rotation_running_or_stopped(tmp_path, inbox, rotate, stopped):
    def write_across_a_rotation():
        append(log, b"two\n")
        rotate(log)
        append(log, b"three, which is longer than all before\n")

    log = inbox / "app.log"
    log.write_bytes(b"one\n")
    async with running(tmp_path, files(log, tail=True)) as first:
        await first.has(1)
        if not stopped:
            write_across_a_rotation()
            await first.has(3)
    if stopped:
        write_across_a_rotation()
    async with running(tmp_path, files(log, tail=True)) as second:
        append(log, b"four\n")
        await second.until(b"four")
    lines = [each.split(b",")[0] for each in first.payloads + second.payloads]
    assert lines == [b"one", b"two", b"three", b"four"]


async def test_a_tail_finishes_a_deleted_file_and_goes_on_in_a_longer_copy(tmp_path, inbox):
    log = inbox / "app.log"
    log.write_bytes(b"one\n")
    async with running(tmp_path, files(log, tail=True)) as source:
        await source.has(1)
        (inbox / "copy").write_bytes(b"one\ntwo\n")
        (inbox / "copy").replace(log)
        await source.has(2)
        append(log, b"three")
        log.unlink()
        assert await source.has(3) == [b"one", b"two", b"three"]


class Mount:
    """Stands between the sources and the file system, as a network share does."""

    def __init__(self, monkeypatch):
        self.answers = threading.Event()
        self.answers.set()
        self.called_on_the_loop = set()
        for name in ("stat", "fstat", "open", "pread", "close", "scandir", "mkdir", "rename"):
            monkeypatch.setattr(os, name, self._slowed(getattr(os, name)))

    def _slowed(self, function):
        def call(*arguments, **options):
            callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
            if {drop.__file__, folder.__file__, tail.__file__} & set(callers):
                if threading.current_thread() is threading.main_thread():
                    self.called_on_the_loop.add(function.__name__)
                else:
                    self.answers.wait()
            return function(*arguments, **options)

        return call


@pytest.mark.parametrize("options", [{"tail": True}, {"after": "move"}])
async def test_a_hung_mount_takes_down_only_its_source(tmp_path, inbox, monkeypatch, options):
    monkeypatch.setattr("edge.line.STALL_S", 0.2)
    mount = Mount(monkeypatch)
    (inbox / "a").write_bytes(b"a\n")
    try:
        async with running(tmp_path, files(inbox, **options)) as source:
            await source.has(1)
            mount.answers.clear()
            await source.reports("is not answering")
            await source.line.store([source.line.message(b"the spool goes on")])
            (inbox / "b").write_bytes(b"b\n")
            mount.answers.set()
            payloads = [payload.strip() for payload in await source.has(3)]
            await eventually(lambda: not source.line.problem)
            mount.answers.clear()  # Nor does it hold up a stop.
            await source.reports("is not answering")
    finally:
        mount.answers.set()
    assert payloads == [b"a", b"the spool goes on", b"b"]
    assert not mount.called_on_the_loop


async def test_a_tail_that_starts_before_its_share_is_mounted_repeats_nothing(tmp_path, inbox):
    log = inbox / "app.log"
    log.write_bytes(b"one\n")
    async with running(tmp_path, files(log, tail=True)) as source:
        await source.has(1)
    inbox.rename(tmp_path / "share")
    inbox.mkdir()
    async with running(tmp_path, files(log, tail=True)) as source:
        (tmp_path / "share").replace(inbox)
        append(log, b"two\n")
        assert await source.until(b"two") == [b"two"]


async def test_a_tail_outlives_a_stale_handle_and_loses_no_line(tmp_path, inbox, monkeypatch):
    def pread(file, size, offset, real=os.pread):
        if size == tail.HEAD_BYTES and not went_stale:  # The lines were read already.
            went_stale.append(os.pipe())
            os.dup2(went_stale[0][0], file)
            raise OSError(errno.ESTALE, "Stale file handle")
        return real(file, size, offset)

    log, went_stale = inbox / "app.log", []
    log.write_bytes(b"one\n")
    async with running(tmp_path, files(log, tail=True)) as source:
        await source.has(1)
        monkeypatch.setattr(os, "pread", pread)
        append(log, b"two\n")
        assert await source.has(2) == [b"one", b"two"]
    for end in went_stale[0]:
        os.close(end)


async def test_files_named_like_the_spool_are_still_input(tmp_path):
    (inbox := tmp_path / "spool.db-inbox").mkdir()
    (inbox / "a").write_bytes(b"a")
    async with running(tmp_path, files(inbox)) as source:
        assert await source.has(1) == [b"a"]


async def test_a_tailed_header_keeps_the_letters_of_windows_1252(tmp_path, inbox):
    (inbox / "a.csv").write_bytes("id;température\r\na;1\r\n".encode("cp1252"))
    async with running(tmp_path, files(inbox, tail=True)) as source:
        await source.has(2)
    assert source.messages[1].attributes == {"file.header": "id;température"}


async def test_moving_files_into_their_own_folder_is_refused(tmp_path, inbox, anywhere):
    with pytest.raises(UserError, match="move_to is the watched folder"):
        async with running(tmp_path, anywhere(inbox / "*.csv", after="move", move_to=str(inbox))):
            pass


async def test_files_may_be_moved_to_the_folder_above(tmp_path, inbox, anywhere):
    (inbox / "a.csv").write_bytes(b"a")
    async with running(tmp_path, anywhere(inbox, after="move", move_to=str(tmp_path))):
        await eventually((tmp_path / "a.csv").exists)


@pytest.mark.parametrize("tail", [False, True])
async def test_rows_are_read_under_the_last_head_that_a_growing_file_began(tmp_path, inbox, tail):
    feeds = {"f": {"from": "s", "format": "csv", "time": "at", "fields": {"temp": "float"}}}
    routing = Routing(str({"sources": {"s": {"type": "file", "path": "x"}}, "feeds": feeds}))
    pieces = [
        "Logger one\nAt (UTC+1),Temp,Hum\n2026-01-01 01:00,1,50\n",
        "2026-01-01 01:00,2,50\nLogger two\nAt (UTC+2),Hum,Temp\n,%,C\n2026-01-01 02:00,50,3\n",
        "2026-01-01 02:00,50,4\n",
    ]
    readings = []
    for piece in pieces:
        with (inbox / "a.csv").open("a") as file:
            file.write(piece)
        async with running(tmp_path, files(inbox, tail=tail), feeds=feeds) as source:
            await source.has(piece.count("\n") if tail else 1)
        sent = [
            routing.send(it.payload, source="s", attributes=it.attributes) for it in source.messages
        ]
        assert not any(each.dead for each in sent)
        readings += [(it.time, it.data["temp"]) for each in sent for it in each.readings]
    assert readings == [(T0, temp) for temp in (1, 2, 3, 4)]
