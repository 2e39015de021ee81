"""Fills a comparison from Kafka or from files."""

from collections.abc import Collection, Sequence, Sized
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from app.analysis.backtest.comparison import CHANGES, Comparison
from app.analysis.backtest.pairing import Side
from app.analysis.backtest.proposal import Proposal
from app.analysis.evaluate import evaluate
from app.analysis.files import InputFile
from app.history.ranges import Passage
from app.history.rerun import Rerun
from app.history.trials import Trial
from app.history.versions import with_rules
from app.output.progress import Progress
from app.project import Project
from models.outputs import Dead
from models.problems import BUILT_IN_RULES
from models.readings import Reading
from models.times import now_ms

NOISIEST_KEYS = 5
_OUTPUTS_AT_ONCE = 5_000


@dataclass(frozen=True, slots=True)
class Files:
    """The input of a backtest that reads files in place of Kafka."""

    by_feed: Sequence[tuple[str, InputFile]]
    now: int | None
    until: int | None


class Backtest:
    """Runs the current and the proposed rules over the same input, into a `Comparison`."""

    def __init__(
        self, proposal: Proposal, rules: Collection[str], comparison: Comparison, progress: Progress
    ) -> None:
        self.proposal, self.comparison, self._progress = proposal, comparison, progress
        unchanged = {name for name in rules if proposal.status[name] == "unchanged"}
        self._rules = sorted((n for n in proposal.status if n in rules), key=unchanged.__contains__)
        self._shared = set() if proposal.changed_inputs else unchanged
        current, new = proposal.current, proposal.new
        self._trials = [
            Trial(current, _alerting(current).intersection(rules), with_rows=False),
            Trial(new, _alerting(new).intersection(rules) - self._shared, with_rows=False),
        ]

    async def over_history(self, passage: Passage) -> None:
        if changed := self.proposal.changed_inputs:
            self._progress.note(
                f"the new config changes {', '.join(changed)}, which stored readings cannot "
                "reflect; so both configs decode and enrich the raw messages again"
            )
            passage = replace(passage, from_raw=True)
        self._progress.unit = "messages" if passage.from_raw else "readings"
        async with aclosing(Rerun(self._trials, passage, self._progress).outcomes()) as outcomes:
            async for number, results in outcomes:
                self.comparison.add(Side(number), results, self._shared)
        self.comparison.settle()

    def over_files(self, files: Files) -> None:
        received = now_ms()
        for side, trial in zip(Side, self._trials, strict=False):
            if trial.rules:
                self._progress.expect(2 * self._progress.count)  # Only now is their number known.
                self._evaluate(side, trial, files, received)
        self.comparison.settle()

    def summaries(self) -> list[dict[str, Any]]:
        counts, kinds = self.comparison.counts, ("current", "new", *CHANGES, "reworded")
        built_in = [r for r in BUILT_IN_RULES if counts[r, "current"] or counts[r, "new"]]
        return [
            {"type": "summary", "rule": rule, "status": self.proposal.status.get(rule, "built-in")}
            | {kind: counts[rule, kind] for kind in kinds}
            | {"noisiest": [n._asdict() for n in self.comparison.noisiest(rule, NOISIEST_KEYS)]}
            for rule in (*self._rules, *built_in)
        ]

    def _evaluate(self, side: Side, trial: Trial, files: Files, received: int) -> None:
        outputs = evaluate(
            with_rules(trial.project, trial.project.config, trial.rules),
            [(feed, file) for feed, file in files.by_feed if feed in trial.project.config.feeds],
            now=files.now,
            until=files.until,
            received=received,
            rows_of=trial.rows_of,
            on_routed=self._count,
        )
        wanted = (o for o in outputs if isinstance(o, Dead | Reading) or trial.wants(o))
        while batch := list(islice(wanted, _OUTPUTS_AT_ONCE)):
            self.comparison.add(side, batch, self._shared)

    def _count(self, readings: Sized) -> None:
        self._progress.count += len(readings)
        self._progress.advance(len(readings))


def _alerting(project: Project) -> set[str]:
    """A rule that only makes rows is run only if it feeds one of these."""
    return {name for name, rule in project.config.rules.items() if rule.when or not rule.window}
