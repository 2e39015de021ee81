"""Fetches what `http` steps need, before a batch is routed."""

import asyncio
import time
from collections import defaultdict
from typing import Any

from yarl import URL

from clients.activity import advance
from clients.retries import Trouble, retry_after_s
from clients.threads import until_done
from clients.tls import tls_context
from clients.web_get import Getter, NoReply, Reply
from feeds.enrich.references import References
from feeds.enrich.steps import EnrichStep
from feeds.enrich.web import WebRequest
from feeds.feedset import FeedSet
from feeds.formats import Row, Undecodable
from feeds.memory.unique import Seen
from feeds.router import AsFeed, Messages, Router
from models.problems import LOOKUP_FAILING, Problem, Reporter
from models.readings import NO_META
from models.times import now_ms

MAX_ANSWER_BYTES = 2**20
AT_ONCE = 8
# After this many failures in a row, a service is left alone for a while, so that routing goes on.
FAILURES_TO_REST = 5
REST_S = 30
LONGEST_REST_S = 3600
_LONGEST_WAIT_S = 5  # A Retry-After up to this long is waited out.
_FEWEST_UNANSWERED = 3
_NO_SUCH_THING = (204, 400, 404, 410, 422)


class WebAnswers:
    """Fills the caches of all `http` steps for a batch, so that routing need not wait."""

    def __init__(
        self, feedset: FeedSet, references: References, reporter: Reporter | None = None
    ) -> None:
        after_ms = feedset.config.problems.after
        self._services = {
            (feed, step.name): _Service(
                step, references, _Outage(feed, step.name, reporter or Reporter(), after_ms)
            )
            for feed, plan in feedset.plans.items()
            for step in plan.steps
            if step.config.http
        }

    async def prepare(
        self,
        router: Router,
        messages: Messages,
        as_feed: AsFeed = None,
        seen: Seen | None = None,
    ) -> None:
        now = now_ms()
        # One round for each step at most, since a URL may rest on an earlier step's answer.
        for _ in self._services:
            asked, requests = defaultdict(list), set[WebRequest]()
            for call in router.rehearse(messages, requests, now, as_feed, seen):
                await until_done(call)
            for request in requests:
                asked[self._services[request.feed, request.step]].append(request)
            if not asked:
                break
            await asyncio.gather(*(service.answer(each) for service, each in asked.items()))


class _Outage:
    """A run of requests that got no answer. It is a problem once the run itself has lasted.

    A service is asked only when readings need it, so one that failed and was not asked again may
    well have recovered.
    """

    def __init__(self, feed: str, step: str, reporter: Reporter, after_ms: int) -> None:
        self.trouble = Trouble(f"the web service of {feed}.{step}", "it answers again")
        self._feed, self._name = feed, f"{feed}.{step}"
        self._reporter = reporter
        self._after_ms = after_ms
        self._since = self._unanswered = 0
        self._expiry: asyncio.TimerHandle | None = None

    def count_unanswered(self) -> None:
        now = now_ms()
        self._since = self._since or now
        self._unanswered += 1
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(LONGEST_REST_S, self.end)
        if self._unanswered >= _FEWEST_UNANSWERED and now - self._since >= self._after_ms:
            problem = Problem(
                rule=LOOKUP_FAILING,
                key=self._name,
                what=f"the web service of {self._name} keeps failing: {self.trouble.problem}",
                remedy="check the service, and the step's `http` and `headers`",
                labels={"feed": self._feed, "lookup": self._name},
                count=self._unanswered,
                unit="request",
                since=self._since,
                at_once=True,
            )
            self._reporter.hold(f"service/{self._name}", [problem])

    def end(self) -> None:
        self._since = self._unanswered = 0
        self._reporter.hold(f"service/{self._name}", [])


class _Service:
    """The client of one `http` step, which paces its requests and rests after failures."""

    def __init__(self, step: EnrichStep, references: References, outage: _Outage) -> None:
        self._step, self._references, self._outage = step, references, outage
        tls = tls_context(step.config.tls) if step.config.tls else None
        self._getter = Getter(step.config.headers, tls, step.config.timeout, MAX_ANSWER_BYTES)
        self._asking: dict[WebRequest, asyncio.Event] = {}
        self._turn = asyncio.Lock()
        self._next_at = 0.0
        self._resting_until = 0.0
        self._failures = 0

    async def answer(self, requests: list[WebRequest]) -> None:
        waiting = iter(requests)

        async def work() -> None:
            for request in waiting:
                await self._answer_once(request)
                advance()

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))

    async def _answer_once(self, request: WebRequest) -> None:
        """Another task may be asking the same."""
        while other := self._asking.get(request):
            await other.wait()
        if not self._references.answers[request.feed, request.step].lacks(request.url, now_ms()):
            return
        self._asking[request] = asyncio.Event()
        try:
            value = await self._ask(request.url)
            self._references.answer(request, value, now_ms() + self._step.config.cache)
        except NoReply:
            self._outage.count_unanswered()
            self._references.answer(request, None, now_ms() + REST_S * 1000)
        finally:
            self._asking.pop(request).set()

    async def _ask(self, url: str) -> dict[str, Any] | None:
        reply = await self._get(url)
        if (wait := _retry_after(reply)) is not None and wait <= _LONGEST_WAIT_S:
            self._next_at = max(self._next_at, time.monotonic() + wait)
            reply = await self._get(url)
        if reply.status in _NO_SUCH_THING:
            value = None
        elif reply.status != 200:
            raise self._failure(f"it answers {reply.status}", _retry_after(reply))
        else:
            value = self._value_of(reply.body)
        self._outage.trouble.clear()
        self._outage.end()
        self._failures = 0
        return value

    async def _get(self, url: str) -> Reply:
        async with self._turn:
            while not self._is_resting and (wait := self._next_at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            if self._is_resting:
                raise NoReply
            self._next_at = time.monotonic() + 1 / self._step.config.rate
        try:
            return await self._getter.get(URL(url, encoded=True))
        except NoReply as error:
            raise self._failure(str(error)) from None
        except ValueError:
            raise self._failure("its URL is not valid") from None

    @property
    def _is_resting(self) -> bool:
        return time.monotonic() < self._resting_until

    def _value_of(self, body: bytes) -> dict[str, Any] | None:
        """Of a list, as geocoders give, the first."""
        assert self._step.decoder
        if len(body) > MAX_ANSWER_BYTES:
            raise self._failure(f"its answer is over {MAX_ANSWER_BYTES >> 20} MiB")
        try:
            rows = self._step.decoder.decode(body, NO_META)
        except Undecodable:
            raise self._failure("its answer is no JSON object") from None
        data = next((row.data for row in rows if isinstance(row, Row)), {})
        return data if any(value is not None for value in data.values()) else None

    def _failure(self, cause: str, rest: float | None = None) -> NoReply:
        self._failures += 1
        self._outage.trouble.set(f"{cause}, so readings go without its answers")
        if rest is not None or self._failures >= FAILURES_TO_REST:
            self._resting_until = time.monotonic() + min(rest or REST_S, LONGEST_REST_S)
        return NoReply(cause)


def _retry_after(reply: Reply) -> float | None:
    asked = retry_after_s(reply.headers.get("Retry-After")) if reply.status in (429, 503) else None
    return 1 if asked is None and reply.status == 429 else asked
