"""Answers in strict JSON, and the status that each refusal gets."""

from collections.abc import Mapping

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from app.dashboard.store.errors import BadRequest, Loading, NotFound, NotReady
from clients.kafka import OUTAGE
from models.versioned import NewerFormat

PAGE_HEADER = "Headwater-Page"  # The dashboard's own requests have it.


def answer(body: object, status: int = 200, headers: Mapping[str, str] = {}) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body),
        status=status,
        content_type="application/json",
        headers={"Cache-Control": "no-store", **headers},
    )


def refusal(status: int, problem: str, headers: Mapping[str, str] = {}) -> web.Response:
    return answer({"error": problem.encode(errors="replace").decode()}, status, headers)


@web.middleware
async def refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not request.path.startswith("/api/"):
        return await handler(request)
    try:
        return await handler(request)
    except BadRequest as error:
        return refusal(400, str(error))
    except NotFound as error:
        return refusal(404, str(error))
    except web.HTTPClientError as error:
        return refusal(error.status, f"{error.reason.lower()}; see /api/openapi.json")
    except Loading as error:
        return answer({"error": str(error), "progress": error.progress}, 503, {"Retry-After": "1"})
    except (NotReady, NewerFormat, *OUTAGE) as error:
        return refusal(503, str(error) or "Kafka did not answer", {"Retry-After": "2"})
