"""/healthz and /readyz."""

from aiohttp import web

from app.dashboard.api.probe import Probe


def routes(probe: Probe) -> list[web.RouteDef]:
    async def healthz(request: web.Request) -> web.Response:
        return _verdict(probe.unhealthy())

    async def readyz(request: web.Request) -> web.Response:
        return _verdict(probe.unready())

    return [web.get("/healthz", healthz), web.get("/readyz", readyz)]


def _verdict(problem: str | None) -> web.Response:
    return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")
