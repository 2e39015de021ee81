"""A `file` source on an SFTP server and in a bucket."""

import os
import shutil
import subprocess

import pytest
from pydantic import ValidationError

from clients.remote import FileRefused, RemoteFiles, SftpFiles, Unreachable
from edge.sharing.places import AddressScope, place_of
from edge.sources.remote_folder import RemoteFolder
from models.readings import Meta
from tests.data.making import FORMATS, export
from tests.edge.harness import configure, running
from tests.support import eventually
from tests.support.needs import needs
from tests.support.routing import T0, Routing

QUICK = {"type": "file", "every": "10ms", "settle": "30ms"}


class OnSftp:
    def __init__(self, get):
        self.server, self.folder = get("sshd"), get("tmp_path") / "in"
        self.link = get("proxy")(self.server.port)
        self.folder.mkdir()

    def source(self, pattern="", **more):
        return QUICK | self.server.section(self.folder / pattern, self.link) | more

    def put(self, name, content):
        (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (whole := self.folder / ".whole").write_bytes(content)
        whole.replace(file)

    def names(self):
        found = (it for it in self.folder.rglob("*") if it.is_file())
        return sorted(str(it.relative_to(self.folder)) for it in found)


class InBucket:
    def __init__(self, get):
        self.bucket = get("bucket")
        self.link = get("proxy")(self.bucket.server.port)

    def source(self, pattern="", **more):
        return QUICK | self.bucket.section(f"in/{pattern}", self.link) | more

    def put(self, name, content):
        self.bucket.put(f"in/{name}", content)

    def names(self):
        return self.bucket.names("in")


@pytest.fixture(params=[OnSftp, InBucket])
def place(request):
    return request.param(request.getfixturevalue)


async def test_a_kept_file_is_read_once_and_then_only_what_it_gains(tmp_path, place):
    place.put("a #?%20.csv", b"id,t\na,1\n")
    for other in (".b.csv", "b.csv.filepart", "notes.txt", "deeper/c.csv"):
        place.put(other, b"no")
    async with running(tmp_path, place.source("*.csv*")) as first:
        await first.has(1)
    async with running(tmp_path, place.source("*.csv*")) as second:
        place.put("a #?%20.csv", b"id,t\na,1\nb,2\n")
        await second.has(1)
    assert [(it.topic, it.payload) for it in first.messages] == [("a #?%20.csv", b"id,t\na,1\n")]
    assert second.payloads == [b"b,2\n"]


@pytest.mark.parametrize(
    ("pattern", "read"), [("", "a"), ("a.csv", "a"), ("*/*.csv", "b"), ("**/*.csv", "abc")]
)
async def test_a_path_is_a_folder_a_file_or_a_pattern(tmp_path, place, pattern, read):
    for name in ("a.csv", "x/b.csv", "x/y/c.csv", ".hidden/d.csv"):
        place.put(name, name[-5].encode())
    async with running(tmp_path, place.source(pattern, after="delete")) as source:
        await eventually(lambda: len(place.names()) == 4 - len(read))
    assert b"".join(sorted(source.payloads)) == read.encode()


async def test_a_missing_folder_is_an_outage_and_a_missing_file_is_awaited(tmp_path, sshd):
    async with running(tmp_path, QUICK | sshd.section(tmp_path / "typo"), ready=False) as source:
        await source.reports("there is no such folder")
    async with running(tmp_path, QUICK | sshd.section(tmp_path / "today.csv")) as source:
        assert source.line.problem is None


async def test_moved_files_overwrite_nothing_and_are_not_read_again(tmp_path, place):
    async with running(tmp_path, place.source("**", after="move")) as source:
        for content in (b"1", b"2"):
            place.put("x/a.csv", content)
            await eventually(lambda: "x/a.csv" not in place.names())
    assert source.payloads == [b"1", b"2"]
    assert place.names() == ["done/x/a.1.csv", "done/x/a.csv"]


async def test_a_file_over_the_limit_is_refused_once_and_left(tmp_path, place):
    place.put("big", b"x" * 60_000)
    async with running(tmp_path, place.source(after="delete"), max_size="100kB") as source:
        for content in (b"1", b"2"):
            place.put("small", content)
            await eventually(lambda: place.names() == ["big"])
    assert ["over the limit" in it.refused for it in source.messages if it.refused] == [True]


@pytest.mark.filterwarnings("ignore:.*_prefetch_thread")  # paramiko's, which loses its link too.
async def test_a_link_lost_within_a_file_is_an_outage_and_no_dead_letter(
    tmp_path, place, monkeypatch
):
    def copy_some(*arguments, real=RemoteFolder._copy_some):
        if not cuts:
            cuts.append(place.link.cut())
        return real(*arguments)

    cuts, content = [], os.urandom(5 * 2**20)
    monkeypatch.setattr(RemoteFolder, "_copy_some", copy_some)
    place.put("a", content)
    async with running(tmp_path, place.source(after="delete"), ready=False) as source:
        assert "s3cret" not in await source.reports("cannot read")
        assert place.names() == ["a"]
        place.link.mend()
        await eventually(lambda: not place.names() and not source.line.problem)
    assert [(it.refused, it.payload == content) for it in source.messages] == [(None, True)]


async def test_a_file_that_changes_while_it_is_read_is_read_again(tmp_path, place, monkeypatch):
    def copy_some(*arguments, real=RemoteFolder._copy_some):
        count = real(*arguments)
        if not changes:
            changes.append(place.put("a", b"half, and the rest"))
        return count

    changes = []
    monkeypatch.setattr(RemoteFolder, "_copy_some", copy_some)
    place.put("a", b"half")
    async with running(tmp_path, place.source(after="delete")) as source:
        await eventually(lambda: not place.names())
    assert source.payloads == [b"half, and the rest"]


async def test_files_that_may_not_be_deleted_are_a_problem_and_are_read_once(
    tmp_path, bucket, monkeypatch
):
    def refuse(*_):
        raise FileRefused("Access Denied")

    def held():
        return [it.what for it in source.line.reporter.held()]

    bucket.put("in/a", b"a")
    async with running(tmp_path, QUICK | bucket.section("in") | {"after": "delete"}) as source:
        with monkeypatch.context() as patch:
            patch.setattr(RemoteFiles, "remove", refuse)
            bucket.put("in/b", b"b")
            assert "cannot delete stored files: Access Denied" in (await eventually(held))[0]
        await eventually(lambda: not bucket.names("in") and not held())
    assert sorted(source.payloads) == [b"a", b"b"]


async def test_a_whole_bucket_is_a_folder_and_a_folders_marker_is_no_file(tmp_path, bucket):
    async with running(tmp_path, QUICK | bucket.section("**") | {"after": "move"}) as source:
        bucket.fs.call_s3("put_object", Bucket=bucket.name, Key="x/", Body=b"")
        for name in ("a", "x/b"):
            bucket.put(name, name.encode())
        await eventually(lambda: bucket.names("done") == ["a", "x/b"])
    assert sorted(source.payloads) == [b"a", b"x/b"]


@pytest.mark.parametrize("format_", FORMATS)
async def test_an_export_is_loaded_whatever_its_size(tmp_path, place, format_):
    payloads = [os.urandom(4000) for _ in range(20)]
    routing = Routing("{sources: {s: {type: file, path: x}}}")
    place.put("saved", export(routing, format_, [(it, Meta("e", "s", T0, T0)) for it in payloads]))
    async with running(tmp_path, place.source(), max_size="100kB") as source:
        assert await source.has(20) == payloads


async def test_a_wrong_key_or_bucket_is_not_taken_for_an_empty_folder(tmp_path, bucket):
    right = QUICK | bucket.section("in/*.csv")
    wrong_key = {"s3": right["s3"] | {"secret_key": "s3cret-wrong"}}
    for wrong, said in (
        (wrong_key, "check the keys"),
        ({"path": "s3://typo/in"}, "no bucket typo"),
    ):
        async with running(tmp_path, right | wrong, ready=False) as source:
            assert "s3cret" not in await source.reports(said)


async def test_files_alike_in_size_and_time_are_not_taken_for_a_renamed_one(tmp_path, sshd):
    def put(name, content):
        (tmp_path / "new").write_bytes(content)
        os.utime(tmp_path / "new", (1e9, 1e9))
        (tmp_path / "new").replace(inbox / name)

    (inbox := tmp_path / "in").mkdir()
    put("a", b"1")
    async with running(tmp_path, QUICK | sshd.section(inbox)) as first:
        await first.has(1)
    (inbox / "a").unlink()
    put("b", b"2")
    async with running(tmp_path, QUICK | sshd.section(inbox)) as second:
        await second.has(1)
    assert first.payloads + second.payloads == [b"1", b"2"]


def listing(sshd, tmp_path, **access):
    section = sshd.section("/~/")
    section["sftp"] = {"key": str(sshd.key)} | access
    source = configure(tmp_path, QUICK | section).sources["s"]
    remote = SftpFiles(source.path, source.sftp)
    try:
        return [entry.name for entry in remote.entries(remote.root)]
    finally:
        remote.close()


def test_no_login_is_tried_until_the_host_key_is_known(sshd, tmp_path, monkeypatch):
    def line(key):
        return f"[127.0.0.1]:{sshd.port} {key.with_suffix('.pub').read_text()}"

    monkeypatch.setattr("clients.remote.host_keys._USUAL_FILES", [known := tmp_path / "known"])
    logins = sshd.child.output().count("Accepted")
    right, other = line(sshd.host_keys[1]), line(sshd.key)
    for text, said in (
        ("", "unknown"),
        (other, "not the known"),
        (f"{right}@revoked {right}", "unk"),
    ):
        known.write_text(text)
        with pytest.raises(Unreachable, match=f"host key .* is {said}") as raised:
            listing(sshd, tmp_path)
        assert sshd.fingerprint in str(raised.value)
    with pytest.raises(Unreachable, match="not the known one"):
        listing(sshd, tmp_path, host_key="SHA256:" + "A" * 43)
    assert sshd.child.output().count("Accepted") == logins

    known.write_text(f"# Ours\n@cert-authority * {other.partition(' ')[2]}{right}")
    subprocess.run([needs("ssh-keygen"), "-H", "-f", known], check=True, capture_output=True)
    assert "sshd_config" in listing(sshd, tmp_path, known_hosts="known")


def test_a_login_that_fails_says_why_and_shows_no_secret(sshd, tmp_path):
    locked = shutil.copy(sshd.key, tmp_path / "locked")
    lock = [needs("ssh-keygen"), "-p", "-a", "1", "-N", "s3cret", "-f", locked]
    subprocess.run(lock, check=True, capture_output=True)
    known = {"host_key": sshd.fingerprint}
    assert listing(sshd, tmp_path, key="locked", passphrase="s3cret", **known)
    for access, said in (
        ({"key": "locked", "passphrase": "s3cret!"}, "`passphrase` is not its"),
        ({"key": "missing"}, "cannot read the key"),
        ({"key": None, "password": "s3cret"}, "refuses the user"),
    ):
        with pytest.raises(Unreachable, match=said) as raised:
            listing(sshd, tmp_path, **access, **known)
        assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ({"path": "sftp://me:s3cret@host/in"}, "put its secrets under `sftp`"),
        ({"path": "sftp://me:s3cret/x@host/in"}, "write it like sftp://user@host"),
        ({"path": "s3://key:s3cret@bucket/in"}, "put its secrets under `s3`"),
        ({"path": "sftp://me@host/in"}, "add `sftp`"),
        ({"path": "ftp://host/in"}, "write a folder here"),
        ({"path": "in", "s3": {"region": "x"}}, "`s3` would do nothing"),
        ({"path": "s3://b/in", "s3": {"access_key": "a"}}, "give both"),
        ({"path": "s3://b/in", "tail": True}, "only local files are tailed"),
        ({"path": "s3://b/in", "after": "move", "move_to": "done"}, "must be where `path` is"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, source, said):
    with pytest.raises(ValidationError) as raised:
        configure(tmp_path, {"type": "file"} | source)
    message = raised.value.errors()[0]["msg"]
    assert said in message and "s3cret" not in message


def test_edges_on_different_machines_know_one_place_whatever_their_keys(tmp_path):
    def place(path, **more):
        source = configure(tmp_path, {"type": "file", "path": path} | more).sources["s"]
        return place_of("site", "s", source)

    one = place("sftp://me@files.example.com/in", sftp={"password": "a"}, after="move")
    assert one == place("sftp://me@files.example.com:22/in/", sftp={"key": "k"}, after="delete")
    assert (one.reach, one.can_hand_over) == (AddressScope.WORLD, True)
    amazon, own = place("s3://b/in"), place("s3://b/in", s3={"endpoint": "http://10.0.0.5:9000"})
    assert (amazon.reach, amazon.can_hand_over, own.reach) == (
        AddressScope.WORLD,
        False,
        AddressScope.SITE,
    )
    assert len({amazon.key, own.key, place("s3://c/in").key, place("s3://b/out").key}) == 4
