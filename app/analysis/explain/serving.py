"""Explanations inside a worker, whose own work comes first."""

import asyncio
import time
from collections.abc import Sequence

from app.analysis.explain.explanation import Explanation
from app.analysis.explain.gathering import Budget
from app.analysis.explain.incidents import Incident, Shown
from app.analysis.explain.inquiry import Inquiry
from app.dashboard.store.errors import NotReady
from app.output.progress import Progress
from app.project import Project
from models.faults import UserError
from models.times import parse_time

READING_S = 8
_PATIENCE_S = 25  # With the wait for a turn.
_MARGIN_MS = 60_000
_MOST_READINGS = 2_000
_REMEMBERED = 50


class Explainer:
    """Works out the API's explanations, one at a time and within a budget.

    It remembers the last few.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._turn = asyncio.Lock()
        self._known: dict[tuple[str, str], Explanation] = {}

    async def explain(self, history: Sequence[Shown]) -> Explanation:
        """`history` is an alert's records, oldest first, each with when it was `written`."""
        name = history[-1]["id"], history[-1]["state"]
        if name in self._known:
            return self._known[name]
        try:
            async with asyncio.timeout(_PATIENCE_S), self._turn:
                explanation = self._known.get(name) or await self._work_out(history)
                self._known = dict(list(self._known.items())[1 - _REMEMBERED :]) | {
                    name: explanation
                }
        except UserError as error:
            raise NotReady(str(error)) from None
        except TimeoutError:
            raise NotReady("this worker is busy with other explanations") from None
        return explanation

    async def _work_out(self, history: Sequence[Shown]) -> Explanation:
        records = [
            ({k: v for k, v in shown.items() if k != "written"}, parse_time(shown["written"]))
            for shown in history
        ]
        incident = Incident(*records[0], records[0][1])
        incident.add(*records[-1])
        budget = Budget(_MARGIN_MS, _MOST_READINGS, time.monotonic() + READING_S)
        explanation, _ = await Inquiry(self._project, budget, Progress(quiet=True)).why(incident)
        return explanation
