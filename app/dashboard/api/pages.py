"""The dashboard's files. They are all that it loads, apart from tiles if the config names any."""

import mimetypes
from importlib.resources import files
from pathlib import Path

from aiohttp import web

_STATIC = Path(__file__).parent.with_name("static")
_CHART_LIBRARY = "django/static/chartkick/Chart.bundle.js"


def routes() -> list[web.RouteDef]:
    served = {f"/static/{f.relative_to(_STATIC).as_posix()}": f for f in _STATIC.rglob("*.*")}
    served["/"] = _STATIC / "index.html"
    served["/static/chart.bundle.js"] = Path(str(files("chartkick") / _CHART_LIBRARY))
    types = mimetypes.MimeTypes()  # Python's own: a system's table may be wrong about scripts.

    async def serve(request: web.Request) -> web.FileResponse:
        file = served[request.path]
        # An upgrade must reach an open browser, so each file is checked against its ETag.
        headers = {"Cache-Control": "no-cache", "Content-Type": types.guess_type(file)[0] or ""}
        return web.FileResponse(file, headers=headers)

    return [web.get(path, serve) for path in served]
