"""Explanations for the API."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence

from app.analysis.explain.explanation import Explanation
from app.analysis.explain.gathering import Budget
from app.analysis.explain.incidents import Incident, Shown
from app.analysis.explain.indexed import Index
from app.analysis.explain.inquiry import Inquiry
from app.dashboard.store.errors import NotReady
from app.output.progress import Progress
from app.project import Project
from models.faults import UserError

READING_S = 8
_PATIENCE_S = 25  # With the wait for a turn.
_MARGIN_MS = 60_000
_MOST_READINGS = 2_000
_REMEMBERED = 50


class Explainer:
    """Works out the API's explanations, one at a time and within a budget.

    It remembers the last few.
    """

    def __init__(self, project: Project, index: Index | None = None) -> None:
        self._project, self._index = project, index
        self._turn = asyncio.Lock()
        self._known: dict[tuple[str, str], Explanation] = {}

    async def explain(self, history: Sequence[Shown]) -> Explanation:
        """`history` is an alert's records, oldest first, each with when it was `written`."""
        name = history[-1]["id"], history[-1]["state"]
        if name not in self._known:
            found = await self._inquire(lambda inquiry: inquiry.why(Incident.of(history)))
            self._known = dict(list(self._known.items())[1 - _REMEMBERED :]) | {name: found}
        return self._known[name]

    async def why_not(self, rule: str, key: str, at: int) -> Explanation:
        return await self._inquire(lambda inquiry: inquiry.why_not(rule, key, at))

    async def _inquire(
        self, ask: Callable[[Inquiry], Awaitable[tuple[Explanation, object]]]
    ) -> Explanation:
        try:
            async with asyncio.timeout(_PATIENCE_S), self._turn:
                budget = Budget(_MARGIN_MS, _MOST_READINGS, time.monotonic() + READING_S)
                inquiry = Inquiry(self._project, budget, Progress(quiet=True), self._index)
                return (await ask(inquiry))[0]
        except UserError as error:
            raise NotReady(str(error)) from None
        except TimeoutError:
            raise NotReady("this worker is busy with other explanations") from None
