"""Puts the dashboard, the API and the health checks on a worker's web server."""

from typing import TYPE_CHECKING

from app.dashboard.api.probe import Probe
from models.config import Config
from models.faults import Fault

if TYPE_CHECKING:
    from aiohttp import web

    from app.project import Project


def check_web(config: Config) -> list[Fault]:
    listen, token = config.web.listen, config.web.token
    if listen.is_loopback or (token and token.get_secret_value()):
        return []
    problem = f"anybody who can reach {listen} could read your data and mute your alerts"
    return [Fault(("web", "listen"), problem, "set web.token, or listen on 127.0.0.1")]


def mount(web_app: "web.Application", project: "Project", probe: Probe) -> None:
    from app.dashboard.api import answers, guard, health, metrics, registry
    from app.dashboard.api import pages as dashboard
    from app.dashboard.api.proxy import ViewsProcess

    config, views = project.config, ViewsProcess(project, lambda: not probe.unready())
    headers = guard.safe_headers(config.web)

    async def add_headers(request: "web.Request", response: "web.StreamResponse") -> None:
        response.headers.update(headers)

    web_app.middlewares.extend([guard.guard(config.web), answers.refusals])
    web_app.on_response_prepare.append(add_headers)
    web_app.on_startup.append(views.start)
    web_app.on_cleanup.append(views.close)
    web_app.add_routes([*health.routes(probe), *metrics.routes(config, probe)])
    web_app.add_routes([*views.routes(), *dashboard.routes(), *registry.routes(config)])
