"""Requests the `watchdog` URL while Headwater can still tell somebody of a problem."""

import asyncio
from collections.abc import Iterable

from yarl import URL

from clients.tls import tls_context
from clients.web_get import Getter, NoReply
from models.config import Config
from models.config.sinks import NotifySink
from models.problems import SINK_FAILING, STAGE_STUCK, Problem, Reporter

_SCOPE = "watchdog"
_TIMEOUT_MS = 10_000
_RETRY_S = 5
_MOST_BYTES = 2**16


class Watchdog:
    """A dead man's switch: it requests an outside URL for as long as alerting works.

    Only the health task says that all is well, so the requests stop when that task does.
    """

    def __init__(self, config: Config, reporter: Reporter) -> None:
        self._settings = config.watchdog
        self._reporter = reporter
        self._pagers = _pagers(config)
        self._is_well = asyncio.Event()
        tls = self._settings and self._settings.tls
        self._getter = Getter({}, tls_context(tls) if tls else None, _TIMEOUT_MS, _MOST_BYTES)

    def consider(self, problems: Iterable[Problem]) -> None:
        """Take all that the workers report now."""
        if not any(map(self._silences_us, problems)):
            self._is_well.set()

    async def run(self) -> None:
        while settings := self._settings:
            self._is_well.clear()
            try:
                async with asyncio.timeout(_RETRY_S):
                    await self._is_well.wait()
            except TimeoutError:
                self._reporter.hold(_SCOPE, [])  # The health task may be another worker's now.
                continue
            failure = await self._request(URL(settings.url.get_secret_value()))
            self._reporter.hold(_SCOPE, [_unreachable(failure)] if failure else [])
            every_s = settings.every / 1000
            await asyncio.sleep(min(every_s, _RETRY_S) if failure else every_s)

    def _silences_us(self, problem: Problem) -> bool:
        """A pager's problem that has a `cause` is one target's, and the others are still paged."""
        is_pager = problem.rule == SINK_FAILING and problem.labels.get("sink") in self._pagers
        return problem.rule == STAGE_STUCK or (is_pager and not problem.cause)

    async def _request(self, url: URL) -> str | None:
        """Why it failed, if it did."""
        try:
            reply = await self._getter.follow(url)
        except NoReply as error:
            return str(error)
        return None if reply.status < 300 else f"it answers {reply.status}"


def _pagers(config: Config) -> set[str]:
    """The notify sinks or, with none, the sinks that take every alert."""
    sinks = config.worker_sinks.items()
    notifying = {name for name, sink in sinks if isinstance(sink, NotifySink)}
    return notifying or {name for name, sink in sinks if "alerts" in sink.from_}


def _unreachable(failure: str) -> Problem:
    return Problem(
        rule=SINK_FAILING,
        key="watchdog",
        cause="watchdog",
        what=f"the watchdog cannot be told that all is well: {failure}",
        remedy="check the `watchdog` URL",
    )
