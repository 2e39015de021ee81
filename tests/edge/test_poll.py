import asyncio
import gzip
import subprocess
import sys
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from edge.sources.poll import file_name
from tests.edge.harness import running
from tests.support import eventually


@asynccontextmanager
async def site(answer):
    requests = []

    async def handle(request):
        requests.append(request)
        return await answer(request, len(requests))

    async with RawTestServer(handle) as server:
        yield str(server.make_url("")), requests


def poll(url, **more):
    return {"type": "poll", "url": url, "every": "20ms", **more}


async def test_an_unchanged_file_is_not_fetched_again_even_after_a_restart(tmp_path):
    version = '"1"'

    async def answer(request, _):
        if request.headers.get("If-None-Match") == version:
            return web.Response(status=304)
        return web.Response(text=version, headers={"ETag": version})

    async with site(answer) as (url, requests):
        async with running(tmp_path, poll(f"{url}/all_xml.zip?key=hunter2")) as source:
            await eventually(lambda: len(requests) > 3)
        assert [(each.payload, each.topic) for each in source.messages] == [(b'"1"', "all_xml.zip")]
        async with running(tmp_path, poll(f"{url}/all_xml.zip?key=hunter2")) as source:
            version = '"2"'
            assert await source.has(1) == [b'"2"']


async def test_failures_back_off_and_never_quote_the_url(tmp_path, caplog):
    times = []

    async def answer(request, number):
        times.append(time.monotonic())
        if number == 1:
            return web.Response(status=429, headers={"Retry-After": "1"})
        return web.Response(status=500 if number < 6 else 200, text="ok")

    async with (
        site(answer) as (url, _),
        running(tmp_path, poll(f"{url}/hunter2?key=hunter2")) as source,
    ):
        await source.has(1)
    assert times[1] - times[0] >= 0.99
    assert times[5] - times[4] >= 0.25
    assert caplog.text.count("status 500") == 1
    assert "hunter2" not in caplog.text + repr(source.messages)


async def test_a_stalled_or_oversize_answer_is_given_up(tmp_path):
    async def answer(request, number):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"x" * (60_000 if request.path == "/big" else 1))
        await asyncio.sleep(0 if request.path == "/big" else 60)
        return response

    async with site(answer) as (url, _):
        async with running(tmp_path, poll(url, timeout="100ms"), ready=False) as source:
            await source.reports("in time")
        assert source.messages == []
        async with running(tmp_path, poll(f"{url}/big"), ready=False, max_size="100kB") as source:
            await source.reports("raise edge.spool.max_size")
        assert source.messages == []


async def test_half_an_answer_is_no_message_and_a_compressed_one_is_unpacked(tmp_path):
    async def answer(request, number):
        if number > 1:
            return web.Response(
                body=gzip.compress(b"temp,19"), headers={"Content-Encoding": "gzip"}
            )
        response = web.StreamResponse(headers={"Content-Length": "7"})
        await response.prepare(request)
        await response.write(b"temp,1")
        request.transport.close()
        return response

    async with site(answer) as (url, _), running(tmp_path, poll(url)) as source:
        assert set(await source.has(1)) == {b"temp,19"}


def test_polling_and_lookups_load_no_aiohttp():
    check = "import sys, edge.filtering, edge.sources.poll; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


async def test_a_redirect_takes_our_secrets_only_to_the_same_origin(tmp_path):
    async def content(request, _):
        return web.Response(text="moved")

    async with site(content) as (elsewhere, strangers):

        async def redirect(request, _):
            target = "/second" if request.path == "/" else elsewhere
            return web.Response(status=302, headers={"Location": target})

        async with site(redirect) as (url, ours):
            source = poll(url.replace("://", "://ann:pw@"), headers={"X-Api-Key": "hunter2"})
            async with running(tmp_path, source) as source:
                assert (await source.has(1))[0] == b"moved"
    assert all(it.headers["X-Api-Key"] and it.headers["Authorization"] for it in ours)
    assert not any({"X-Api-Key", "Authorization"} & set(it.headers) for it in strangers)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/data/metars.cache.csv.gz?k=1", "metars.cache.csv.gz"),
        ("/TAsTWs.xml", "TAsTWs.xml"),
        ("/hooks/hunter2", None),
        ("/feed/9f86d081884c.json", None),
        ("/", None),
    ],
)
def test_the_topic_is_a_file_name_and_never_a_token(path, name):
    assert file_name(URL(f"https://example.org{path}")) == name
