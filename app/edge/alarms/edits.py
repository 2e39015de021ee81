"""Carries an edge's stored state over to the config that it now runs. Pure.

Parts are matched as the workers match them, so a rule that is unchanged or only renamed keeps all
that it had. A worker rebuilds an edited rule from history, but an edge has only each key's last
reading:

| An edited rule | Does |
|---|---|
| `when`, with the same `where` and keys | Keeps its incidents, and judges the last readings anew |
| Any other `when`, or `silent_for` | Resolves its incidents, and starts from the last readings |
| Any other | Resolves its incidents, and starts empty |
"""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from app.changes.parts import Succession
from app.edge.alarms.judge import POSITION, READINGS, RULES, Position, open_alerts
from app.edge.alarms.memory import last_readings
from app.edge.alarms.tables import Tables
from app.project import Project
from models.history import DEPLOYMENT, Deployment
from models.outputs import Alert
from models.readings import Item, Reading
from rules.alerts import ended
from rules.engine import Engine, Output
from rules.saved import Saved

DEPLOYED = "deployment"


def take_up(project: Project, tables: Tables, now: int) -> list[Alert]:
    """Gives the project its identities. Returns what the edit, if any, has fired and resolved."""
    before = DEPLOYMENT.decode(tables[DEPLOYED][b""]) if tables[DEPLOYED] else None
    succession = Succession(project, before, now)
    deployment = Deployment(now, "", {}, {}, {}, succession.number, parts=succession.parts)
    tables.apply(DEPLOYED, [(b"", DEPLOYMENT.encode(deployment))])
    outputs = _Edit(project, tables, succession, now).apply() if before else []
    return [each for each in outputs if isinstance(each, Alert)]


class _Edit:
    """One edit's work on the rules' table."""

    def __init__(self, project: Project, tables: Tables, succession: Succession, now: int) -> None:
        self._project, self._rules, self._tables = project, project.rules, tables
        self._succession, self._now = succession, now
        self._position = Position.stored(tables)
        self._same_feeds = {
            part.id
            for name, part in succession.parts.feed.items()
            if (old := succession.before("feed", name))
            and (old.shape, old.keying) == (part.shape, part.keying)
        }

    def apply(self) -> list[Output]:
        plans, parts = self._rules.plans, self._succession.parts.rule
        edited = [name for name in plans if parts[name].edited == self._succession.number]
        outputs, alarmed = self._start_afresh([it for it in edited if not self._keeps_state(it)])
        readings = self._last_readings()
        standing = [it for it in readings if it.key in alarmed or not self._is_stale(it)]
        fed = [name for name in edited if plans[name].upstream]
        for kind, taken in (("when", standing), ("silent_for", readings)):
            if names := [name for name in edited if plans[name].kind == kind]:
                outputs += self._run({*names, *fed}, taken)
        return outputs

    def _keeps_state(self, name: str) -> bool:
        plan, part = self._rules.plans[name], self._succession.parts.rule[name]
        is_plain = plan.kind == "when" and not (plan.rule.by or plan.upstream)
        takes_the_same = self._succession.number not in (part.rekeyed, part.retyped)
        return is_plain and takes_the_same and self._same_feeds.issuperset(plan.input_ids)

    def _start_afresh(self, names: Collection[str]) -> tuple[list[Output], set[str]]:
        """Also ends what removed rules and sources have left. Gives the keys that are in alarm."""
        engine = self._tables.restored(RULES, Engine(self._rules, paused=names))
        open_before = [it.alarm.open for it in engine.paused.states if it.alarm and it.alarm.open]
        outputs: list[Output] = [ended(it, self._now, "rule edited") for it in open_before]
        engine.resume(dict.fromkeys(names, self._now), Saved())
        self._forget_unheard(engine)
        outputs += engine.take([])
        self._tables.apply(RULES, engine.changes())
        position, plans = self._position, self._rules.plans
        began = position.whole_from | {plans[name].id: self._now for name in names}
        position.whole_from = {it.id: began[it.id] for it in plans.values() if it.id in began}
        self._tables.apply(POSITION, position.changes())
        alarmed = {it.key for it in engine.states() if it.alarm and it.alarm.since is not None}
        return outputs, alarmed | {alert.key for alert in open_alerts(engine)}

    def _forget_unheard(self, engine: Engine) -> None:
        """The keys that a rule last heard through a source that this edge has given up."""
        for runner in (it for name in self._rules.plans for it in engine.runners_of(name)):
            for key, state in sorted(runner.states.items()):
                line = engine.lines.by_number[state.line]
                if line.edge and not self._is_own(line.source):
                    runner.retire(key, self._now)

    def _is_own(self, source: str) -> bool:
        config = self._project.config
        runs_on = getattr(config.sources.get(source), "runs_on", None)
        return bool(runs_on and runs_on(config.edge.name))

    def _last_readings(self) -> list[Reading]:
        """Those of a feed whose fields or keys have changed are forgotten."""
        stored, readings = self._tables.restored(READINGS, last_readings()), []
        for feed, key, reading in list(stored):
            reading = self._rules.identities.reading(reading)
            if feed in self._same_feeds and self._is_own(reading.meta.source):
                meta = replace(reading.meta, edge=self._position.edge, listened=0)
                readings.append(replace(reading, meta=meta))
            else:
                stored.forget(feed, key)
        self._tables.apply(READINGS, stored.changes())
        return readings

    def _is_stale(self, reading: Reading) -> bool:
        limit = self._rules.limits.get(reading.feed)
        return limit is not None and self._position.time - reading.meta.received > limit

    def _run(self, names: Collection[str], items: Iterable[Item]) -> list[Output]:
        others = self._rules.plans.keys() - names
        engine = self._tables.restored(RULES, Engine(self._rules, paused=others))
        outputs = engine.take(items)
        self._tables.apply(RULES, engine.changes())
        return outputs
