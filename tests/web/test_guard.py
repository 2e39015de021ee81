import base64

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from app.dashboard.api.guard import guard, safe_headers
from app.dashboard.api.server import check_web
from models.config import Config
from models.config.system import Web

PUBLIC = {"listen": "0.0.0.0:6066", "token": "s3cret"}
BEARER = {"Authorization": "Bearer s3cret"}
PAGE = {"Headwater-Page": "1"}


async def status_of(settings, headers, path="/api/status"):
    async def ok(request):
        return web.Response()

    app = web.Application(middlewares=[guard(Web.model_validate(settings))])
    app.router.add_get("/{path:.*}", ok)
    async with TestClient(TestServer(app, host="127.0.0.1")) as client:
        return (await client.get(path, headers=headers)).status


def basic(credentials):
    return {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "LOCALHOST:8000"}, 200),
        ({"Host": "[::1]:6066"}, 200),
        ({"Host": "localhost:6066", "Origin": "http://localhost:6066"}, 200),
        ({"Host": "example.com"}, 403),
        ({"Host": "127.0.0.1.example.com"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:6066", "Origin": "http://localhost:3000"}, 403),
    ],
)
async def test_on_loopback_only_its_own_names_and_pages_get_in(headers, status):
    assert await status_of({}, headers) == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        (BEARER, 200),
        (basic("anyone:s3cret"), 200),
        (basic("s3cret:"), 401),
        ({"Authorization": "Bearer s3cre"}, 401),
        ({"Authorization": "Basic é"}, 401),
        (BEARER | {"Host": "192.0.2.1:6066"}, 200),
        (BEARER | {"Host": "example.com"}, 403),
    ],
)
async def test_beyond_loopback_the_token_is_needed(headers, status):
    assert await status_of(PUBLIC, headers) == status


async def test_only_the_health_checks_need_no_token():
    paths = ("/healthz", "/readyz", "/metrics", "/", "/registry/subjects")
    assert [await status_of(PUBLIC, {}, path) for path in paths] == [200, 200, 401, 401, 401]


@pytest.mark.parametrize("host", ["ops.example.com", "127.0.0.1:6066"])
async def test_a_named_proxy_gets_in_whichever_host_it_passes_on(host):
    headers = {"Host": host, "Origin": "https://ops.example.com"}
    assert await status_of({"hosts": "ops.example.com"}, headers) == 200


@pytest.mark.parametrize(
    ("host", "origin", "more", "status"),
    [
        ("127.0.0.1:6066", "http://localhost:8080", PAGE, 200),
        ("localhost", "http://localhost:8080", PAGE, 200),
        ("ops.example.com", "http://ops.example.com:8080", PAGE, 200),
        # Another port's page cannot send the header, and a browser may say where it is from.
        ("ops.example.com", "http://ops.example.com:8080", {}, 403),
        ("127.0.0.1:6066", "https://ops.example.com:8080", {"Sec-Fetch-Site": "same-site"}, 403),
        # A name that was pointed at the proxy is its page's own origin, but is not ours.
        ("127.0.0.1:6066", "http://example.com", PAGE | {"Sec-Fetch-Site": "same-origin"}, 403),
        ("example.com", "http://example.com", PAGE, 403),
        ("127.0.0.1:6066", "null", PAGE, 403),
    ],
)
async def test_only_our_own_page_gets_in_when_a_proxy_changes_the_host(host, origin, more, status):
    headers = {"Host": host, "Origin": origin} | more
    assert await status_of({"hosts": "ops.example.com"}, headers) == status


async def test_the_files_load_for_any_origin_but_for_no_other_host_and_not_without_the_token():
    foreign, file = {"Origin": "http://example.com"}, "/static/main.js"
    assert await status_of({}, foreign, file) == 200
    assert await status_of({}, foreign | {"Host": "example.com"}, file) == 403
    assert await status_of(PUBLIC, foreign, file) == 401


@pytest.mark.parametrize(
    ("settings", "faults"),
    [({}, 0), (PUBLIC, 0), (PUBLIC | {"token": ""}, 1), ({"listen": "[::]:1"}, 1)],
)
def test_listening_beyond_loopback_without_a_token_is_a_fault(settings, faults):
    assert len(check_web(Config.model_validate({"web": settings}))) == faults


def test_the_page_may_load_images_from_the_tile_server_alone():
    tiles = Web(tiles="https://tiles.example.com/{z}/{x}/{y}.png?key=1")
    assert (
        "img-src 'self' https://tiles.example.com;"
        in safe_headers(tiles)["Content-Security-Policy"]
    )
    assert "img-src 'self';" in safe_headers(Web())["Content-Security-Policy"]


@pytest.mark.parametrize("url", ["https://{s}.example.com/{z}/{x}/{y}.png", "https://example.com/"])
def test_a_tile_url_that_the_map_could_not_use_is_refused(url):
    with pytest.raises(ValueError, match="name one host"):
        Web(tiles=url)
