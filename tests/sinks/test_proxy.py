"""An `http` sink behind the proxy that HTTPS_PROXY names."""

from contextlib import closing

import pytest
from yarl import URL

from agents.sinks.interface import Unavailable
from clients.proxies import basic_login
from tests.edge.certificates import self_signed
from tests.sinks.making import reading
from tests.sinks.receiver import Receiver
from tests.support.tunnels import tunnels


@pytest.fixture
async def site(rig, tmp_path, monkeypatch):
    """Gives a sink, its receiver, the requests that the proxy has had, and its address."""
    for name in ("https_proxy", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with closing(Receiver(tls := self_signed(tmp_path))) as receiver:
        secrets = {"auth": {"token": "tokensecret"}, "headers": {"X-Key": "headersecret"}}
        sink = rig({"type": "http", "url": receiver.url, "tls": {"ca": tls["cert"]}} | secrets)
        async with tunnels(URL(receiver.url).port, basic_login("me", "p@ss")) as (address, asked):
            monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{address}")
            yield sink, receiver, asked, address
            await sink.sink.close()


async def test_neither_the_proxy_nor_the_receiver_sees_the_others_secrets(site):
    sink, receiver, asked, _ = site
    assert await sink.send([reading(1)]) == []
    [request], [connect] = receiver.requests, asked
    assert connect.startswith(f"CONNECT {receiver.address} ")
    assert "secret" not in connect
    assert request.headers["Authorization"] == "Bearer tokensecret"
    assert "Proxy-Authorization" not in request.headers


async def test_no_proxy_is_respected(site, monkeypatch):
    sink, receiver, asked, _ = site
    monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
    await sink.send([reading(1)])
    assert (len(receiver.requests), asked) == (1, [])


async def test_a_wrong_login_is_an_outage_that_names_the_proxy(site, monkeypatch):
    sink, _, _, address = site
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@{address}")
    with pytest.raises(Unavailable, match="proxy of HTTPS_PROXY: 407") as raised:
        await sink.sink.write(sink.events([reading(1)]))
    assert "hunter2" not in str(raised.value)
