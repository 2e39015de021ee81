import asyncio
import socket
import ssl
import struct
from contextlib import ExitStack

import pytest

from models.faults import UserError
from tests.edge.certificates import self_signed
from tests.edge.harness import running, send
from tests.support import eventually, free_port


@pytest.fixture
def port():
    return free_port()


def tcp(port, **more):
    return {"type": "tcp", "listen": port, **more}


def connect(port):
    return socket.create_connection(("127.0.0.1", port))


async def test_f20_joined_and_split_writes_and_a_last_line_with_no_end(tmp_path, port):
    async with running(tmp_path, tcp(port)) as source:
        with connect(port) as sender:
            sender.sendall(b'{"id":"a"}\n{"id":')
            await source.has(1)
            sender.sendall(b'"b"}\r\n{"id":"c"}')
        assert await source.has(3) == [b'{"id":"a"}', b'{"id":"b"}', b'{"id":"c"}']
        assert source.messages[0].peer == "127.0.0.1"


async def test_with_no_delimiter_a_connection_is_one_message(tmp_path, port):
    image = bytes(range(256)) * 3000
    async with running(tmp_path, tcp(port, delimiter=False)) as source:
        await asyncio.to_thread(send, port, image)
        assert await source.has(1) == [image]


async def test_an_endless_line_is_one_refusal_and_its_neighbours_are_unharmed(tmp_path, port):
    async with running(tmp_path, tcp(port)) as source:
        await asyncio.to_thread(send, port, b"before\n" + b"x" * 20_000_000 + b"\nafter\n")
        assert await source.has(3) == [b"before", b"x" * 1000, b"after"]
        assert "raise sources.s.max_size" in source.messages[1].refused


async def test_half_a_line_from_a_broken_connection_is_no_reading(tmp_path, port):
    async with running(tmp_path, tcp(port)) as source:
        with connect(port) as sender:
            sender.sendall(b"a,1\nb,12")
            await source.has(1)
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        await source.has(2)
        assert "only the start" in source.messages[1].refused


async def test_a_thousand_idle_connections_block_nobody(tmp_path, port):
    async with running(tmp_path, tcp(port)) as source:
        with ExitStack() as stack:
            idle = [
                stack.enter_context(await asyncio.to_thread(connect, port)) for _ in range(1000)
            ]
            send(port, b"new\n")
            await source.has(1)
            idle[0].sendall(b"old\n")
            assert await source.has(2) == [b"new", b"old"]


async def test_past_the_limit_the_longest_idle_connection_makes_way(tmp_path, port, monkeypatch):
    monkeypatch.setattr("edge.sources.tcp.connection_limit", lambda: 2)
    async with running(tmp_path, tcp(port)) as source:
        with connect(port) as busy, connect(port) as idle:
            idle.sendall(b"1\n")
            await source.has(1)
            busy.sendall(b"2\n")
            await source.has(2)
            send(port, b"3\n")
            await source.has(3)
            busy.sendall(b"4\n")
            assert await source.has(4) == [b"1", b"2", b"3", b"4"]
            assert await asyncio.to_thread(idle.recv, 1) == b""


async def test_many_unfinished_lines_cannot_fill_the_memory(tmp_path, port):
    async with running(tmp_path, tcp(port)) as source:
        with ExitStack() as stack:
            for _ in range(12):
                await asyncio.to_thread(stack.enter_context(connect(port)).sendall, b"x" * 10**6)
            await source.has(3)
            assert all("unfinished at once" in message.refused for message in source.messages)


async def test_fast_senders_are_held_back_and_lose_nothing(tmp_path, port):
    streams = [[b"%d %d" % (sender, n) for n in range(20_000)] for sender in range(3)]
    async with running(tmp_path, tcp(port), max_size="4MB") as source:
        await asyncio.gather(*(asyncio.to_thread(send, port, b"\n".join(s)) for s in streams))
        payloads = await source.has(60_000)
    for sender, stream in enumerate(streams):
        assert [each for each in payloads if each.startswith(b"%d " % sender)] == stream


async def test_what_has_arrived_is_stored_at_a_stop(tmp_path, port):
    async with running(tmp_path, tcp(port)) as source:
        send(port, b"last\n")
    assert source.payloads == [b"last"]


async def test_http_is_told_apart_from_lines(tmp_path, port, caplog):
    async with running(tmp_path, tcp(port)) as source:
        send(port, b'POST / HTTP/1.1\r\nHost: x\r\n\r\n{"id":"a"}\n')
        await eventually(lambda: "source of type http" in caplog.text)
    assert source.messages == []
    (told,) = source.line.reporter.take_noted()
    assert (told.rule, told.count, told.examples) == ("dead_letters", 1, ("127.0.0.1",))


async def test_tls(tmp_path, port):
    tls = self_signed(tmp_path)
    async with running(tmp_path, tcp(port, tls=tls)) as source:
        trusting = ssl.create_default_context(cafile=tls["cert"])
        _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=trusting)
        writer.write(b"a\n" * 50_000 + b"b")
        await source.has(50_000)
        writer.close()
        assert await source.has(50_001) == [b"a"] * 50_000 + [b"b"]


async def test_a_taken_port_is_named(tmp_path, port):
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(UserError, match="already in use"),
    ):
        async with running(tmp_path, tcp(port)):
            pass
