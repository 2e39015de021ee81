"""A `file` source on an SFTP server and in a bucket."""

import errno
import os
import shutil
import subprocess
import time
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from clients.remote import FileRefused, S3Files, SftpFiles, Unreachable
from edge.sharing.places import AddressScope, place_of
from edge.sources.remote_folder import RemoteFolder
from models.readings import Meta
from tests.data.making import FORMATS, export
from tests.edge.harness import configure, running
from tests.support import eventually
from tests.support.file_servers import ACCESS_KEY, SECRET_KEY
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
            patch.setattr(S3Files, "remove", refuse)
            bucket.put("in/b", b"b")
            assert "cannot delete stored files: Access Denied" in (await eventually(held))[0]
        await eventually(lambda: not bucket.names("in") and not held())
    assert sorted(source.payloads) == [b"a", b"b"]


def count_looks(monkeypatch):
    """Gives a list that grows with each listing of a folder."""

    def files(folder, real=RemoteFolder.files):
        found = real(folder)
        looks.append(found)
        return found

    looks = []
    monkeypatch.setattr(RemoteFolder, "files", files)
    return looks


async def test_keys_may_be_good_for_one_folder_and_a_file_that_stays_is_copied_once(
    tmp_path, bucket, monkeypatch
):
    section = bucket.section("in") | {"s3": bucket.keys_for("in", "Get", "Put"), "after": "move"}
    looks = count_looks(monkeypatch)
    async with running(tmp_path, QUICK | section) as source:
        bucket.put("in/a", b"a")
        assert "cannot move" in (await eventually(source.line.reporter.held))[0].what
        looks.clear()
        await eventually(lambda: len(looks) > 3)
        assert bucket.names("in") == ["a", "done/a"]
        bucket.fs.rm_file(f"{bucket.name}/in/a")  # By hand, which ends the problem.
        await eventually(lambda: not source.line.reporter.held())
    assert source.payloads == [b"a"]


async def test_an_object_that_the_server_will_not_send_holds_up_no_other(
    tmp_path, bucket, monkeypatch
):
    def open_(fs, path, *arguments, **more):
        if path.endswith("/a"):  # As s3fs words the answer for one under a customer's key.
            raise OSError(errno.EINVAL, "Bad Request")
        return real(fs, path, *arguments, **more)

    real = type(bucket.fs)._open
    for name in "ab":
        bucket.put(f"in/{name}", name.encode())
    monkeypatch.setattr(type(bucket.fs), "_open", open_)
    async with running(tmp_path, QUICK | bucket.section("in")) as source:
        await source.until(b"b")
    assert [it.topic for it in source.messages if it.refused] == ["a"]


async def test_keys_that_appear_or_change_in_awss_file_need_no_restart(
    tmp_path, bucket, monkeypatch
):
    def save(secret):
        file.write_text(
            f"[default]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key={secret}"
        )

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    bucket.put("in/a", b"a")
    section = bucket.section("in") | {"s3": {"endpoint": bucket.server.endpoint}}
    async with running(tmp_path, QUICK | section, ready=False) as source:
        await source.reports("there are no keys")
        save("expired")
        await source.reports("check the keys")
        save(SECRET_KEY)
        await source.has(1)


async def test_an_outage_does_not_settle_an_upload_that_it_stalled(tmp_path, request, monkeypatch):
    def is_gone_a_minute_later():
        clock.now += 60
        return not place.names()

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, time=time.time)
    monkeypatch.setattr("edge.sources.drop.time", clock)
    place, looks = OnSftp(request.getfixturevalue), count_looks(monkeypatch)
    async with running(tmp_path, place.source(after="delete", settle="30s")) as source:
        place.put("a", b"half")
        await eventually(lambda: any(looks))
        place.link.cut()
        await source.reports("cannot read")
        assert not is_gone_a_minute_later()
        looks.clear()
        place.link.mend()
        await eventually(lambda: len(looks) > 1)
        place.put("a", b"half, and the rest")
        await eventually(is_gone_a_minute_later)
    assert source.payloads == [b"half, and the rest"]


async def test_a_password_logs_in_to_a_server_that_is_not_openssh(tmp_path, bucket):
    server = bucket.server
    bucket.put("in/a.csv", b"a")
    section = {
        "path": f"sftp://{ACCESS_KEY}@127.0.0.1:{server.sftp_port}/{bucket.name}/in/*.csv",
        "sftp": {"password": SECRET_KEY, "host_key": server.fingerprint},
    }
    async with running(tmp_path, QUICK | section) as source:
        assert await source.has(1) == [b"a"]


def test_a_listing_goes_on_past_its_first_page(tmp_path, bucket):
    for name in ("a", "ab", "b/c", "b/d", "e"):
        bucket.put(f"in/{name}", b"1")
    source = configure(tmp_path, QUICK | bucket.section("in")).sources["s"]
    remote = S3Files(source.path, source.s3)
    paged = remote._starting_with(f"{remote.root}/", Delimiter="/", MaxKeys=1)
    assert [it.name for it in paged] == ["a", "ab", "b", "e"]
    assert [it for it in "abcde" if remote.file(f"{remote.root}/{it}")] == ["a", "e"]
    assert [it for it in "abcde" if remote.is_folder(f"{remote.root}/{it}")] == ["b"]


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
    secure = bucket.server.endpoint.replace("http", "https")
    wrong_key = {"s3": right["s3"] | {"secret_key": "s3cret-wrong"}}
    for wrong, said in (
        (wrong_key, "check the keys"),
        ({"path": "s3://typo/in"}, "no bucket typo"),
        ({"s3": right["s3"] | {"endpoint": secure, "ca": "typo.pem"}}, "typo.pem"),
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
        ({"path": "s3://key:s3cret/x@bucket/in"}, "write it like s3://bucket"),
        ({"path": "s3://bucket/in?secret_key=s3cret"}, "put its secrets under `s3`"),
        (
            {"path": "sftp://me@host/~/in/**", "move_to": "sftp://me@host/home/me/in/done"}
            | {"sftp": {"key": "k"}, "after": "move"},
            "begin both in the same way",
        ),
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
