"""The dashboard's files. They are all that it loads, apart from tiles if the config names any."""

import base64
import hashlib
import mimetypes
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from aiohttp import hdrs, web

_STATIC = Path(__file__).parent.with_name("static")
_INDEX = _STATIC / "index.html"
_LIBRARIES = {
    "chart.bundle.js": ("chartkick", "django/static/chartkick/Chart.bundle.js"),
    "leaflet.js": ("js_lib_leaflet", "static/js_lib_leaflet/leaflet.js"),
    "leaflet.css": ("js_lib_leaflet", "static/js_lib_leaflet/leaflet.css"),
}
_NO_PAGE = """There is no page at this address. The dashboard is at /.

A proxy that serves it under a path must take that path off. In nginx, end both with a slash:

    location /headwater/ { proxy_pass http://127.0.0.1:6066/; }
"""


def routes() -> list[web.RouteDef]:
    served = {f"/static/{f.relative_to(_STATIC).as_posix()}": f for f in _STATIC.rglob("*.*")}
    served["/"] = _INDEX
    for name, (package, path) in _LIBRARIES.items():
        served[f"/static/{name}"] = Path(str(files(package) / path))
    types = mimetypes.MimeTypes()  # Python's own: a system's table may be wrong about scripts.

    async def serve(request: web.Request) -> web.FileResponse:
        file = served[request.path]
        # An upgrade must reach an open browser, so each file is checked against its ETag.
        headers = {"Cache-Control": "no-cache", "Content-Type": types.guess_type(file)[0] or ""}
        return web.FileResponse(file, headers=headers)

    return [
        *(web.get(path, serve) for path in served),
        web.post("/may-write", _may_write),
        web.route(hdrs.METH_ANY, r"/{doubled:/[\s\S]*}", _with_one_slash),
        web.get("/{unknown:(?!api/|registry/).+}", _no_page),
    ]


def is_file(request: web.Request) -> bool:
    return request.method == hdrs.METH_GET and request.path.lstrip("/").startswith("static/")


def inline_script_hash() -> str:
    """What lets the page's one inline script run under the content security policy."""
    script = _INDEX.read_bytes().partition(b"<script>")[2].partition(b"</script>")[0]
    return f"sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}"


async def _may_write(request: web.Request) -> web.Response:
    """Changes nothing. The page learns at once whether the guard would refuse its writes."""
    return web.json_response({})


async def _no_page(request: web.Request) -> web.Response:
    return web.Response(status=404, text=_NO_PAGE)


async def _with_one_slash(request: web.Request) -> web.StreamResponse:
    """nginx doubles the first slash if only its `proxy_pass`, and not `location`, ends in one."""
    single = request.clone(rel_url="/" + request.raw_path.lstrip("/"))
    found = await request.app.router.resolve(single)
    single.match_info.clear()
    single.match_info.update(found)
    handler: Any = found.handler
    for middleware in reversed(request.app.middlewares):
        handler = partial(middleware, handler=handler)
    response: web.StreamResponse = await handler(single)
    return response
