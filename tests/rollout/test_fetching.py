"""Polls of real web servers: what is fetched, what never is, and what it costs."""

import functools
import os
import socket
import threading
from contextlib import ExitStack, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import onnx
import pytest
from pydantic import SecretStr
from yarl import URL

from app.edge.assembly import assemble
from clients.tls import tls_context
from clients.web_get import Getter, NoReply
from edge.rollout.pacing import PollPace
from edge.rollout.server import Access
from edge.rollout.versions import RolloutState
from edge.rollout.web_origin import WebOrigin, config_url
from models.config.base import Tls
from models.config.loader import Role, load_document
from models.faults import UserError
from tests.edge.certificates import self_signed
from tests.rollout.site import publish
from tests.support import wait_for
from tests.support.nginx import Nginx
from tests.support.onnx_models import dense

PLAIN = "sources: {s: {type: tcp, listen: 5005}}\n"
FILTERING = (
    PLAIN
    + """
edge: {spool: {path: here.db}}
lookups:
  limits: {file: "%s", key: id}
  contacts: {file: contacts.csv, key: id}
feeds:
  few: {from: s, enrich: {l: {lookup: limits, by: id}}, edge_filter: temp > l.max}
"""
)
PACKET_BYTES = 52  # IP and TCP, with timestamps.


class Site:
    """A folder that a server may serve, and a device that polls for it."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.root, self.device = folder / "www", folder / "device"
        self.tls = self_signed(folder)
        self.publish(PLAIN)

    def publish(self, content, name="site.yaml"):
        return publish(self.root / name, content)

    def nginx(self, *directives, secure=True):
        (folder := self.folder / str(len(list(self.folder.iterdir())))).mkdir()
        directives = f"root {self.root};", "ssl_protocols TLSv1.3;", *directives
        return self.stack.enter_context(Nginx(folder, *directives, tls=secure and self.tls))

    def python(self, handler=SimpleHTTPRequestHandler):
        handle = functools.partial(handler, directory=self.root)
        server = self.stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handle))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def origin(self, base, token=None, every_s=0.1, trusts=True):
        tls = tls_context(Tls(ca=self.tls["cert"])) if trusts else None
        access = Access(config_url(f"{base}/site.yaml"), token, tls)
        return WebOrigin(access, self.device, PollPace(every_s))


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(tmp_path, stack)


def asked_of(nginx):
    return {line.split()[6] for line in nginx.requests()}


def test_it_fetches_what_the_edge_uses_and_leaves_its_places_on_the_device(site):
    proto = "  pb: {from: s, format: {protobuf: {schema: pb/a.proto}}}\n"
    site.publish(FILTERING % "zones/a b#.csv" + proto + "plugins: [mine.py]\n")
    site.publish("id,max\na,8\n", "zones/a b#.csv")
    site.publish('import "b.proto"; import "google/protobuf/any.proto";', "pb/a.proto")
    site.publish("message B {}", "pb/b.proto")
    origin = site.origin((nginx := site.nginx()).url)
    config = load_document(origin.install(origin.look()), Role.EDGE).config
    assert asked_of(nginx) == {"/site.yaml", "/zones/a%20b%23.csv", "/pb/a.proto", "/pb/b.proto"}
    assert config.lookups["limits"].file.read_text() == "id,max\na,8\n"
    assert config.edge.spool.path == site.device / "here.db"
    assert config.plugins == [site.device / "mine.py"]


@pytest.mark.parametrize(
    ("path", "more", "problem"),
    [
        ("../secret.csv", "", "not a file in the config's folder"),
        ("a/../../secret.csv", "", "not a file in the config's folder"),
        ("plugin.py", "", "never fetched"),
        ("edge.KEY", "", "never fetched"),
        ("a.csv", "plugins: [config-copies/x/1/running/a.csv]", "install it on the device"),
        ("/var/lib/limits.csv", "", None),
        ("~/limits.csv", "", None),
    ],
)
def test_what_is_never_fetched(site, path, more, problem):
    site.publish(FILTERING % path + more)
    version = site.origin((nginx := site.nginx()).url).look()
    assert problem in version.problem if problem else not (version.problem or version.files)
    assert asked_of(nginx) == {"/site.yaml"}


def test_a_file_that_comes_late_is_a_new_version_and_a_web_page_or_a_giant_is_none(site):
    site.publish(FILTERING % "limits.csv")
    origin = site.origin(site.nginx().url)
    assert (early := origin.look()).files == {"limits.csv": ""}
    site.publish("id,max\n", "limits.csv")
    assert origin.look().fingerprint.startswith(f"{early.fingerprint}+")
    site.publish("\n<!DOCTYPE html><title>Log in</title>", "limits.csv")
    assert origin.look().problem == "in place of limits.csv, the server sent a web page"
    site.publish("<html>Log in</html>")
    assert "web page" in origin.look().problem
    assert origin.look() == origin.look()
    site.publish("#" * (4 * 2**20 + 1))
    assert origin.look().problem == "it is over 4 MiB"
    site.publish(PLAIN)
    assert origin.look().content == PLAIN.encode()


def test_the_token_goes_only_to_its_own_server_and_never_by_plain_http(site, caplog):
    other = site.nginx("if ($http_authorization) { return 400; }")
    plain = site.nginx(secure=False)
    nginx = site.nginx(
        'if ($http_authorization != "Bearer hunter2") { return 401; }',
        f"location /moved/ {{ return 302 {other.url}/site.yaml; }}",
        f"location /down/ {{ return 302 {plain.url}/site.yaml; }}",
        "location /loop/ { return 302 /loop/site.yaml; }",
    )
    assert site.origin(f"{nginx.url}/moved", "hunter2").look().content == PLAIN.encode()
    for origin, why in (
        (site.origin(f"{nginx.url}/down", "hunter2"), "not https"),
        (site.origin(f"{nginx.url}/loop", "hunter2"), "more than 5 times"),
        (site.origin(nginx.url, "wrong"), "401; check HEADWATER_CONFIG_TOKEN"),
        (site.origin(other.url, trusts=False), "not trusted"),
    ):
        assert (origin.look(), origin.outage) == (None, None)
        assert not any(origin.look() for _ in range(4))
        assert why in origin.outage
    assert not plain.requests() and "hunter2" not in caplog.text
    with pytest.raises(UserError, match="use https://"):
        config_url("http://config.example/site.yaml")


def behind_a_proxy(site, monkeypatch):
    """A server, and the heads of the requests for a tunnel to it."""
    nginx, heads = site.nginx(), []

    def copy(source, to):
        with suppress(OSError):
            while data := source.recv(65536):
                to.sendall(data)

    def tunnel():
        with listener.accept()[0] as client, socket.socket() as server:
            heads.append(client.recv(4096))
            server.connect(("127.0.0.1", nginx.port))
            client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=(server, client), daemon=True).start()
            copy(client, server)

    listener = site.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    threading.Thread(target=tunnel, daemon=True).start()
    for name in ("no_proxy", "NO_PROXY", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@127.0.0.1:{listener.getsockname()[1]}")
    return nginx, heads


async def test_lookups_and_polls_go_through_https_proxy_unless_exempt(site, monkeypatch):
    nginx, heads = behind_a_proxy(site, monkeypatch)
    url = URL(f"{nginx.url}/site.yaml")
    getter = Getter(
        {"X-Key": SecretStr("hunter2")}, tls_context(Tls(ca=site.tls["cert"])), 5000, 99
    )
    assert (await getter.get(url)).body == PLAIN.encode()
    assert heads[0].startswith(f"CONNECT {nginx.address}".encode())
    assert b"Basic bWU6cHc=" in heads[0] and b"hunter2" not in heads[0]

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@{address}")
        with pytest.raises(NoReply, match=f"through the proxy {address} of HTTPS_PROXY$"):
            await getter.get(url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
        assert (await getter.get(url)).body == PLAIN.encode()


def test_it_goes_through_https_proxy(site, monkeypatch):
    nginx, heads = behind_a_proxy(site, monkeypatch)
    assert site.origin(nginx.url, "hunter2").look().content == PLAIN.encode()
    assert heads[0].startswith(f"CONNECT {nginx.address}".encode())
    assert b"Basic bWU6cHc=" in heads[0] and b"hunter2" not in heads[0]


class _Bare(SimpleHTTPRequestHandler):
    def send_header(self, name, value):
        if name != "Last-Modified":
            super().send_header(name, value)


class _GetOnly(SimpleHTTPRequestHandler):
    def do_HEAD(self):
        self.send_error(501)


@pytest.mark.parametrize("handler", [SimpleHTTPRequestHandler, _Bare, _GetOnly])
def test_without_etags_it_sees_two_edits_in_one_second(site, handler):
    origin = site.origin(site.python(handler))
    assert origin.look() == origin.look() == origin.look()
    for port in ("5006", "5007"):
        (site.root / "site.yaml").write_text(PLAIN.replace("5005", port))
        assert port.encode() in origin.look().content


def test_without_etags_it_sees_an_older_file_that_is_put_back(site):
    origin = site.origin(site.python())
    origin.look()
    site.publish(older := PLAIN.replace("5005", "5006"))
    os.utime(site.root / "site.yaml", (10**9, 10**9))
    assert origin.look().content == older.encode()


def test_an_answer_that_is_cut_short_or_never_the_same_is_no_version(site):
    class Odd(SimpleHTTPRequestHandler):
        missing = 10

        def do_GET(self):
            body = f"{PLAIN}# {os.urandom(4).hex()}".encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body) + self.missing))
            self.end_headers()
            self.wfile.write(body)

    origin = site.origin(site.python(Odd))
    assert origin.look() is None
    Odd.missing = 0
    assert "differs at every request" in [origin.look() for _ in range(5)][-1].problem


def test_a_download_goes_on_from_where_its_link_dropped(site):
    class Dropping(SimpleHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.send_response(206 if start else 200)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(len(PLAIN) - start))
            self.send_header("Content-Range", f"bytes {start}-{len(PLAIN) - 1}/{len(PLAIN)}")
            self.end_headers()
            self.wfile.write(PLAIN[start : start + 10].encode())

    assert site.origin(site.python(Dropping)).look().content == PLAIN.encode()


@pytest.mark.parametrize(
    ("directives", "files", "packets", "longest_s"),
    [
        ([], 0, 3, 60),
        ([], 1, 6, 60),
        (["etag off;"], 0, 3, 60),
        (["keepalive_timeout 0;"], 0, 13, 150),
    ],
)
def test_idle_polls_cost_under_3_mb_a_day(site, proxy, directives, files, packets, longest_s):
    site.publish((FILTERING % "limits.csv" if files else PLAIN) + "# A long comment.\n" * 500)
    site.publish("id,max\n" * 1000, "limits.csv")
    link = proxy(site.nginx(*directives).port)
    origin = site.origin(f"https://{link.address}", "t" * 32, every_s=None)
    for _ in range(4):
        origin.look()
    wait_for(lambda: link.bytes_down > 9000)
    before = link.bytes_up + link.bytes_down
    for _ in range(10):
        origin._due.clear()
        origin.look()
    poll_bytes = (link.bytes_up + link.bytes_down - before) / 10 + packets * PACKET_BYTES
    waits = [origin.pause_s() for _ in range(1000)]
    print(f"{poll_bytes:.0f} bytes a poll, every {sum(waits) / 1000:.0f} s")
    assert poll_bytes * 86_400 * 1000 / sum(waits) < 3e6
    assert sum(waits) / 1000 < longest_s


def test_a_damaged_copy_is_not_started_from_and_is_fetched_again(site):
    site.publish(FILTERING % "limits.csv")
    site.publish("id,max\na,8\n", "limits.csv")
    origin = site.origin(url := site.nginx().url)
    origin.save(RolloutState(version := origin.look()))
    assert origin.state().good == version
    file = load_document(origin.install(version), Role.EDGE).config.lookups["limits"].file
    for damaged in (file, *site.device.glob(f"**/objects/{version.files['limits.csv']}")):
        damaged.write_text("id,m")
    del origin
    origin = site.origin(url)
    assert origin.state().is_stranded
    origin.install(origin.look())
    assert file.read_text() == "id,max\na,8\n"


def test_broken_edits_neither_fill_the_disk_nor_cost_a_file_twice(site):
    site.publish(FILTERING % "limits.csv")
    site.publish("id,max\na,8\n", "limits.csv")
    origin = site.origin((nginx := site.nginx()).url)
    origin.save(RolloutState(good := origin.look()))
    for broken in ("{", "<html>1", "<html>2", "<html>3"):
        site.publish(broken)
        assert origin.look() == origin.look() != good
    assert len(list(site.device.glob("**/objects/*"))) == 2
    site.publish(FILTERING % "limits.csv")
    assert origin.look() == good
    assert sum('/limits.csv HTTP/1.1" 200' in line for line in nginx.requests()) == 1


def test_a_model_comes_with_its_weights_and_labels_and_only_to_the_edges_that_run_it(site):
    config = """
    edge: {id: %s}
    sources: {s: {type: tcp, listen: 5005, edges: [gate]}}
    feeds:
      f:
        from: s
        fields: {a: float, b: float}
        enrich: {m: {model: m/m.onnx, input: [a, b], labels: m/l.txt, gives: logits}}
        edge_filter: m.label == 'odd'
    """
    site.publish("odd\n" + "\n".join(map(str, range(19))), "m/l.txt")
    apart = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 100}
    onnx.save(dense(["N", 2], [[1] * 20] * 2), site.root / "m/m.onnx", **apart)
    origin = site.origin(site.nginx().url)
    for edge, files in (("till", set()), ("gate", {"m/m.onnx", "m/l.txt", "m/weights.bin"})):
        site.publish(config % edge)
        version = origin.look()
        assert version.files.keys() == files
        assemble(load_document(origin.install(version), Role.EDGE))
