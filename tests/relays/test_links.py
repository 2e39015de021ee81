"""The way from an edge to its relay: TLS, nginx, proxies, and things that answer in its place."""

import asyncio
import random

import pytest

from clients.proxies import basic_login, proxy_for
from edge.web import HttpResponse, serving
from models.config.base import Address
from models.faults import UserError
from models.raw import MAX_PAYLOAD_BYTES
from tests.edge.certificates import self_signed
from tests.support import eventually, free_port
from tests.support.nginx import Nginx
from tests.support.tunnels import tunnels


def numbers(start, stop, size=1):
    return [(b"%d " % number).ljust(size, b"x") for number in range(start, stop)]


async def test_the_largest_message_passes_nginx_with_tls_and_a_second_relay(network, tmp_path):
    tls, image = self_signed(tmp_path), random.Random(1).randbytes(MAX_PAYLOAD_BYTES)
    north = await network.relay("north", await network.relay("hq"), auth={"token": "t"})
    location = f"location /fleet/in/ {{ proxy_pass {north.url}/; }}"
    with Nginx(tmp_path, location, "keepalive_requests 25;", tls=tls) as nginx:
        url = f"{nginx.url}/fleet/in"
        shop = await network.edge("shop", url, token="t", tls={"ca": tls["cert"]})
        await shop.put(b"before", image, b"after")
        assert await network.kafka.has("shop", 3) == [b"before", image, b"after"]
        assert all('"POST /fleet/in/shipments HTTP/1.1" 200' in it for it in nginx.requests())
    assert {tuple(it.relays) for it in network.kafka.edges["shop"].shipments} == {("north", "hq")}


async def test_a_connection_that_nginx_closes_is_no_trouble(network, tmp_path, caplog):
    hq = await network.relay("hq")
    for setting in ("keepalive_timeout 50ms;", "keepalive_timeout 0;"):
        with Nginx(tmp_path, f"location / {{ proxy_pass {hq.url}; }}", setting) as nginx:
            shop = await network.edge("shop", nginx.url)
            for payload in numbers(0, 3):
                await shop.put(payload)
                await asyncio.sleep(0.1)
            await shop.is_empty()
            await shop.stop()
    assert await network.kafka.has("shop", 6) == numbers(0, 3) * 2
    assert "uplink" not in caplog.text


async def test_a_relay_that_is_down_behind_nginx_costs_nothing(network, tmp_path):
    hq = await network.relay("hq")
    with Nginx(tmp_path, f"location / {{ proxy_pass {hq.url}; }}") as nginx:
        shop = await network.edge("shop", nginx.url)
        await hq.stop()
        await shop.put(*(sent := numbers(0, 500, 1000)))
        await shop.says("answers 502")
        await hq.start()
        assert await network.kafka.has("shop", 500) == sent


async def test_batches_are_pipelined_and_a_cut_keeps_their_order(network, proxy):
    link = proxy((hq := await network.relay("hq")).port)
    shop = await network.edge("shop", f"http://{link.address}")
    await eventually(lambda: not shop.service.uplink.trouble.problem)
    link.stall(replies_only=True)
    taken = hq.lines["in"].messages
    await shop.put(*(sent := numbers(0, 2000, 1000)))
    await eventually(lambda: hq.lines["in"].messages >= taken + 3, "batches with no receipt")
    assert shop.store.count("delivered") == 0
    link.cut()
    await shop.says("cannot reach")
    link.mend()
    assert await network.kafka.has("shop", 2000) == sent
    await shop.is_empty()
    received = network.kafka.edges["shop"]
    assert (received.count("delivered"), received.repeats > 0) == (2000, True)
    assert link.bytes_up < 2000 * 1000 / 10


@pytest.mark.parametrize("answer", ["page", "nothing", "echo", "redirect"])
async def test_only_a_receipt_acknowledges(network, answer):
    async def portal(request):
        body = b"".join([chunk async for chunk in request.chunks()])
        bodies = {"page": b"<html>Log in</html>" * 10_000, "echo": body}
        return HttpResponse(302 if answer == "redirect" else 200, bodies.get(answer, b""))

    port = free_port()
    async with serving(portal, Address("127.0.0.1", port), ""):
        shop = await network.edge("shop", f"http://127.0.0.1:{port}")
        await shop.put(b"kept")
        assert "captive portal" in await shop.says("with no receipt from a relay")
    await network.relay("hq", port=port)
    assert await network.kafka.has("shop", 1) == [b"kept"]


async def test_an_untrusted_certificate_is_named(network, tmp_path):
    hq = await network.relay("hq", tls=self_signed(tmp_path))
    shop = await network.edge("shop", f"https://127.0.0.1:{hq.port}")
    assert "edge.uplink.tls.ca" in await shop.says("is not trusted")


async def test_https_proxy_is_used_with_its_login(network, tmp_path, monkeypatch):
    hq = await network.relay("hq", tls=(tls := self_signed(tmp_path)))
    url, trust = f"https://127.0.0.1:{hq.port}", {"ca": tls["cert"]}
    async with tunnels(hq.port, basic_login("me", "p@ss")) as (address, asked):
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@{address}")
        shop = await network.edge("shop", url, tls=trust)
        await shop.put(b"kept")
        assert "hunter2" not in await shop.says("check its login in HTTPS_PROXY")
        await shop.stop()
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{address}")
        await shop.start()
        assert await network.kafka.has("shop", 1) == [b"kept"]
        assert asked[-1].startswith(f"CONNECT 127.0.0.1:{hq.port} ")
        await shop.stop()


@pytest.mark.parametrize(
    ("host", "exempt", "is_direct"),
    [
        ("relay.example", "", False),
        ("relay.example", "other.example, .example", True),
        ("relay.example", "*", True),
        ("relay.example", "relay.example:1", False),
        ("10.1.2.3", "localhost,10.0.0.0/8", True),
    ],
)
def test_no_proxy_exempts_names_and_ranges(monkeypatch, host, exempt, is_direct):
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", exempt)
    proxy = proxy_for(Address(host, 9443))
    assert (proxy and proxy.address) == (None if is_direct else ("proxy.example", 3128))


def test_a_proxy_of_another_kind_is_refused(monkeypatch):
    monkeypatch.setenv("https_proxy", "socks5://proxy.example")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(UserError, match="HTTPS_PROXY is not an HTTP proxy"):
        proxy_for(Address("relay.example", 443))
