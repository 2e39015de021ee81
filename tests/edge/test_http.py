import asyncio
import base64
import gzip
import http.client
import socket
import ssl
from contextlib import ExitStack, asynccontextmanager, closing

import aiohttp
import pytest

from tests.edge.certificates import self_signed
from tests.edge.harness import running
from tests.support import free_port


@asynccontextmanager
async def listening(folder, **settings):
    port = free_port()
    scheme = "https" if "tls" in settings else "http"
    async with (
        running(folder, {"type": "http", "listen": port, **settings}) as source,
        aiohttp.ClientSession(f"{scheme}://127.0.0.1:{port}") as web,
    ):
        source.port = port
        yield source, web


def basic(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


async def test_a_post_is_answered_only_once_it_is_stored(tmp_path):
    async with listening(tmp_path, reply="[]") as (source, web):
        for count, method in enumerate(("POST", "PUT"), 1):
            reply = await web.request(method, "/endpoints/room", data=b"x")
            assert (reply.status, await reply.json()) == (200, [])
            assert source.store.count("received") == count
        assert (await web.post("/", data=b"")).status == 200
        assert (await web.get("/")).status == 405
    assert [(each.topic, each.peer) for each in source.messages] == [
        ("/endpoints/room", "127.0.0.1")
    ] * 2


async def test_the_envelope_has_what_keep_lists_and_no_credentials(tmp_path):
    headers = {"X-Limit-D": "phone", "Cookie": "s=hunter2", "X-API-Key": "hunter2"}
    keep = ["http.header.X-Limit-*", "http.query.u", "http.user"]
    async with listening(tmp_path, keep=keep) as (source, web):
        path = "/pub?u=ann&access_token=hunter2&key=hunter2"
        await web.post(path, data=b"x", headers=headers | basic("ann", "hunter2"))
    (message,) = source.messages
    assert message.attributes.items() >= {
        "http.header.x-limit-d": "phone", "http.query.u": "ann", "http.user": "ann"
    }.items()  # fmt: skip
    assert "hunter2" not in repr(message)
    assert "http.header.authorization" not in message.attributes


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (basic("ann", "pä:ss"), 200),
        (basic("bob", "other"), 200),
        ({"Authorization": "Bearer t0ken"}, 200),
        (basic("ann", "other"), 401),
        (basic("eve", ""), 401),
        ({"Authorization": "Bearer pä:ss"}, 401),
        ({"Authorization": "Basic !"}, 401),
        ({}, 401),
    ],
)
async def test_who_may_send(tmp_path, headers, status):
    auth = {"username": "ann", "password": "pä:ss", "users": {"bob": "other"}, "token": "t0ken"}
    async with listening(tmp_path, auth=auth) as (source, web):
        assert (await web.post("/", data=b"x", headers=headers)).status == status
    assert len(source.messages) == (status == 200)


async def test_a_web_page_cannot_post_to_an_unguarded_source(tmp_path):
    async with listening(tmp_path) as (source, web):
        reply = await web.post("/", data=b"x", headers={"Origin": "https://example.org"})
        assert reply.status == 403
    assert source.messages == []


async def test_a_web_page_cannot_send_by_get_either_and_no_proxy_may_answer_one(tmp_path):
    async with listening(tmp_path, methods=["GET"], keep=["http.query.t"]) as (source, web):
        assert (await web.get("/?t=1", headers={"Sec-Fetch-Site": "cross-site"})).status == 403
        assert (await web.get("/?t=2")).headers["Cache-Control"] == "no-store"
        refused = await web.post("/?t=3")
        assert (refused.status, refused.headers["Allow"]) == (405, "GET, HEAD")
    assert source.payloads == [b'{"t":"2"}']


async def test_nifi_is_offered_flowfiles_and_its_gzip_goes_on_unopened(tmp_path):
    packed = gzip.compress(b"NiFiFF3")
    async with listening(tmp_path) as (source, web):
        offered = (await web.head("/contentListener")).headers
        assert "application/flowfile-v3" in offered["Accept"].split(",")
        assert offered["x-nifi-transfer-protocol-version"] == "3"
        gzipped = {"Content-Encoding": "gzip"}
        await web.post("/contentListener", data=packed, headers=gzipped, expect100=True)
    assert source.payloads == [packed]


async def test_a_body_over_the_limit_is_refused_whether_or_not_it_says_so(tmp_path):
    async def chunks():
        for _ in range(30):
            yield b"x" * 100

    async with listening(tmp_path, max_size="1kB") as (source, web):
        for body in (b"x" * 1001, chunks()):
            reply = await web.post("/", data=body)
            assert reply.status == 413
            assert "limit of 1,000 bytes" in await reply.text()
        assert (await web.post("/", data=b"x" * 1000)).status == 200
    assert source.payloads == [b"x" * 1000]


async def test_broken_and_idle_requests_harm_nobody(tmp_path, caplog):
    start = b"POST /%ff HTTP/1.1\r\nHost: x\r\nName: \xff\r\nContent-Length: "
    async with listening(tmp_path) as (source, web):
        address = "127.0.0.1", source.port
        with ExitStack() as idle:
            for _ in range(1000):
                idle.enter_context(await asyncio.to_thread(socket.create_connection, address))
            for request in (start + b"9\r\n\r\ncut", b"\0 hunter2\r\n\r\n"):
                with socket.create_connection(address) as sender:
                    sender.sendall(request)
            idle.enter_context(socket.create_connection(address)).sendall(start + b"3\r\n\r\nodd")
            await source.has(1)
            assert (await web.post("/", data=b"good")).status == 200
    assert source.payloads == [b"odd", b"good"]
    assert "hunter2" not in caplog.text
    assert "Traceback" not in caplog.text


async def test_tls(tmp_path):
    tls = self_signed(tmp_path)
    async with listening(tmp_path, tls=tls) as (source, web):
        await web.post("/", data=b"x", ssl=ssl.create_default_context(cafile=tls["cert"]))
    assert source.payloads == [b"x"]


async def test_requests_as_small_firmware_writes_them(tmp_path):
    old = b"POST /a HTTP/1.0\nContent-Length: 1\n\n1"
    pipelined = b"POST /b HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n\r\n2" * 2
    println = b"POST /c HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n\r\n3\r\n" * 2
    async with listening(tmp_path) as (source, _):
        for request, answers in ((old, 1), (pipelined, 2), (println, 2)):
            reader, writer = await asyncio.open_connection("127.0.0.1", source.port)
            writer.write(request)
            writer.write_eof()
            answered = await reader.read()
            assert (answered.count(b"HTTP/1.1 "), answered.count(b" 200 OK")) == (answers, answers)
            writer.close()
    assert source.payloads == [b"1", b"2", b"2", b"3", b"3"]


async def test_a_sender_that_writes_all_before_it_reads_still_sees_the_refusal(tmp_path):
    def post(port):
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/", b"x" * 40_000_000)
            return connection.getresponse().status

    async with listening(tmp_path) as (source, _):
        assert await asyncio.to_thread(post, source.port) == 413
