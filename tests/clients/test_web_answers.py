import asyncio
import time

import pytest
from aiohttp import web

from clients import web_answers
from clients.web_answers import WebAnswers
from feeds.messages import Messages
from models.problems import Reporter
from tests.support.routing import Routing, message
from tests.support.serving import serving


class Geocoded(Routing):
    def __init__(self, url, options="rate: 1000"):
        super().__init__(f"""
            feeds:
              order:
                from: line
                fields: {{town: str, lat: float}}
                enrich:
                  place:
                    {{http: "{url}/find/{{town}}?key=s3cret", {options},
                     fields: {{lat: float, zone: {{type: str, from: address.zone}}}}}}
              zoned:
                from: order
                where: zone is not None
                enrich:
                  zone:
                    {{http: "{url}/zone?z={{place.zone}}&lat={{lat:.1f}}", fields: {{name: str}}}}
        """)
        self.reporter = Reporter()
        self.answers = WebAnswers(self.feeds, self.references, self.reporter)

    async def ask(self, *towns, **more):
        payloads = [{"town": town, **more} for town in towns]
        await self.answers.prepare(self.router, Messages.of(list(map(message, payloads))))
        return self.send(*payloads).readings


@pytest.fixture
async def service():
    """Answers with `service.reply(request)`, and lists the paths in `service.asked`."""

    async def handle(request):
        handle.asked.append(request.raw_path)
        return await handle.reply(request)

    async def found(request):
        return web.json_response([{"lat": "51.5", "address": {"zone": "z1"}, "name": "Inner"}, {}])

    handle.asked, handle.reply, handle.found = [], found, found
    async with serving(web.get("/{rest:.*}", handle)) as handle.url:
        yield handle


async def test_an_answer_is_typed_and_asked_for_once(service):
    routing = Geocoded(service.url)
    batches = await asyncio.gather(routing.ask("Bath", "Bath"), routing.ask("Bath"))
    batches.append(await routing.ask("Bath"))
    for reading in (reading for batch in batches for reading in batch):
        assert (reading.data["place"], reading.flags) == ({"lat": 51.5, "zone": "z1"}, ())
    assert service.asked == ["/find/Bath?key=s3cret"]


async def test_one_answer_leads_to_the_next(service):
    _, zoned = await Geocoded(service.url).ask("Bath", lat=51.38)
    assert zoned.data["zone"] == {"name": "Inner"}
    assert service.asked[1:] == ["/zone?z=z1&lat=51.4"]


async def test_a_devices_text_stays_one_piece_of_the_url(service):
    readings = await Geocoded(service.url).ask("../a b?x=1&y#ü", "..", None, "x" * 5000)
    assert service.asked == ["/find/..%2Fa%20b%3Fx%3D1%26y%23%C3%BC?key=s3cret"]
    unasked = ("missing:place", "unasked:place")
    assert [reading.flags for reading in readings] == [(), *[unasked] * 3]


async def test_an_expired_answer_is_asked_for_again(service):
    routing = Geocoded(service.url, "cache: 1ms")
    await routing.ask("Bath")
    await asyncio.sleep(0.01)
    assert (await routing.ask("Bath"))[0].data["place"]
    assert len(service.asked) == 2


async def test_the_rate_is_kept(service):
    started = time.monotonic()
    await Geocoded(service.url, "rate: 20").ask(*"abcdef")
    assert len(service.asked) == 6 and time.monotonic() - started >= 0.249


@pytest.mark.parametrize(
    "options",
    [
        {"status": 404},
        {"text": "[]"},
        {"status": 500},
        {"text": "<html>"},
        {"status": 302, "headers": {"Location": "/elsewhere"}},
        {"text": '{"lat": 1}' + " " * 2**21},
        None,
    ],
    ids=["unknown", "empty", "error", "not json", "redirect", "huge", "slow"],
)
async def test_a_failure_gives_none_and_a_flag(service, options, caplog):
    async def reply(request):
        return web.Response(**options) if options else await asyncio.sleep(60)

    service.reply = reply
    (reading,) = await Geocoded(service.url, "timeout: 10s" if options else "timeout: 50ms").ask(
        "a"
    )
    assert (reading.data["place"], reading.flags) == (None, ("missing:place",))
    assert len(service.asked) <= 1 and "s3cret" not in caplog.text


async def test_a_failing_service_is_left_alone_for_a_while(service, monkeypatch):
    monkeypatch.setattr(web_answers, "REST_S", 1)

    async def fail(request):
        return web.Response(status=503)

    service.reply = fail
    routing = Geocoded(service.url)
    assert len(await routing.ask(*map(str, range(500)))) == 500
    assert len(service.asked) < 50
    service.reply = service.found
    await asyncio.sleep(1.1)
    assert (await routing.ask("0"))[0].data["place"]


async def test_a_short_retry_after_is_waited_out(service):
    async def busy(request):
        service.reply = service.found
        return web.Response(status=429, headers={"Retry-After": "1"})

    service.reply, started = busy, time.monotonic()
    assert (await Geocoded(service.url).ask("Bath"))[0].data["place"]
    assert time.monotonic() - started >= 0.99


async def test_a_service_that_keeps_failing_is_a_problem_until_it_answers(service, monkeypatch):
    async def refuse(request):
        return web.Response(status=403)

    now = [10**12]
    monkeypatch.setattr(web_answers, "now_ms", lambda: now[0])
    routing, service.reply = Geocoded(service.url), refuse
    await routing.ask("Bath", "Wells", "Ely")
    assert routing.reporter.held() == []
    now[0] += 60_000
    await routing.ask("York")
    (problem,) = routing.reporter.held()
    assert (problem.rule, problem.key, problem.count) == ("lookup_failing", "order.place", 4)
    assert "403" in problem.message and "s3cret" not in problem.message
    service.reply = service.found
    await routing.ask("Ripon")
    assert routing.reporter.held() == []
