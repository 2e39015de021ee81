"""Answers the two questions: why did this alert fire, and why did this rule not?"""

import asyncio
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from app.analysis.explain.conditions import seen_by
from app.analysis.explain.exhibits import exhibit
from app.analysis.explain.explanation import Explanation, RuleVersion
from app.analysis.explain.fired import Firing
from app.analysis.explain.gathering import Budget, gather, reach, starts
from app.analysis.explain.incidents import Incident, incidents_around
from app.analysis.explain.indexed import Index
from app.analysis.explain.quiet import Quiet
from app.analysis.explain.tracer import AlertTracer, MomentTracer
from app.changes.deployments import config_then, in_force
from app.history.identified import identified, read_aliases
from app.history.versions import definition, with_rules
from app.output.progress import Progress
from app.output.yaml_text import definition_text
from app.project import Project
from models.faults import ConfigError, UserError, suggest
from models.history import Deployment, Parts
from models.identities import Identities
from models.problems import BUILT_IN_RULES
from models.times import format_time, now_ms

_NEARBY_READINGS = 20
_TOO_MANY = "there are too many readings to go through here; `headwater explain` has no such limit"


class Inquiry:
    """Explains an alert, or the lack of one, by running the rule of that time over history."""

    def __init__(
        self, project: Project, budget: Budget, progress: Progress, index: Index | None = None
    ) -> None:
        self._index = index
        self.project, self.budget, self.progress = project, budget, progress
        self._deployments: list[Deployment] | None = None

    async def why(self, incident: Incident) -> tuple[Explanation, AlertTracer | None]:
        alert, deployments = incident.raised, await self._history()
        name, key = self.project.rules.identities.current("rule", alert["rule"]), alert["key"]
        alert["rule"] = name
        explanation = Explanation(
            summary=alert["message"],
            fired=True,
            key=key,
            rule=RuleVersion(name, None),
            alert=alert,
            resolved=incident.resolved,
        )
        tracer = None
        if built_in := BUILT_IN_RULES.get(name):
            explanation.summary = f"{name} is built in: {built_in.meaning} ({alert['message']})."
        elif alert["state"] == "resolved":
            self.progress.note("only its resolution is still at hand, so it cannot be run again")
        else:
            ran = _ran_at(deployments, incident.written)
            if then := await rule_then(
                self.project, explanation.rule, ran, explanation.notes.append
            ):
                tracer = await self._trace_alert(then, incident)
                self._tell_alert(explanation, tracer, incident)
        if incident.resolved and (reason := incident.resolved.get("reason")):
            self.progress.note(f"no reading resolved it; the reason was: {reason}")
        return self._with_notes(explanation), tracer

    async def why_not(self, name: str, key: str, at: int) -> tuple[Explanation, MomentTracer]:
        moment = format_time(at)
        deployments = await self._history()
        explanation, tracer = await self._look_at(name, key, at, _ran_at(deployments, at))
        # A backlog is judged by the rule that runs when it arrives.
        if (ran := _ran_at(deployments, max(at, tracer.written))) != _ran_at(deployments, at):
            explanation, tracer = await self._look_at(name, key, at, ran)
        reasons = Quiet(explanation, tracer).reasons()
        before, after = await (
            self._index.incidents_around(name, key, at)
            if self._index
            else incidents_around(self.project.config, name, key, at, self.progress)
        )
        if self.budget.is_spent:
            self.progress.note(_TOO_MANY)
        if before and _covers(before, tracer):
            explanation, _ = await self.why(before)
            explanation.at = moment
            explanation.summary = (
                f"It did fire, as alert {before.raised['id']}. {explanation.summary}"
            )
        else:
            explanation.summary = (
                f"{name} had not fired for {key} at {moment}: {'; '.join(reasons)}."
            )
            self._note_neighbours(before, after, tracer)
        return self._with_notes(explanation), tracer

    async def _history(self) -> list[Deployment]:
        if self._deployments is None:
            [self.project], self._deployments = await identified(self.project)
        return self._deployments

    async def _look_at(
        self, name: str, key: str, at: int, ran: Deployment | None
    ) -> tuple[Explanation, MomentTracer]:
        version = RuleVersion(name, None)
        explanation = Explanation(
            summary="", fired=False, key=key, rule=version, at=format_time(at)
        )
        if then := await rule_then(self.project, explanation.rule, ran, explanation.notes.append):
            return explanation, await self._trace_moment(then, name, key, at)
        if version.definition:
            raise UserError(explanation.notes[-1])
        raise UserError(f"there is no rule {name!r}; {suggest(name, self.project.config.rules)}")

    def _with_notes(self, explanation: Explanation) -> Explanation:
        explanation.notes = list(dict.fromkeys([*explanation.notes, *self.progress.notes]))
        for note in explanation.notes:
            self.progress.note(note)
        return explanation

    async def _trace_alert(self, then: Project, incident: Incident) -> AlertTracer:
        lookback = incident.time - incident.since + reach(then) + self.budget.margin
        new = partial(AlertTracer, then, incident, self.budget.readings)
        if self._index and (found := await self._index.trace_alert(new, lookback, self.budget)):
            return found
        for start in starts(incident.written, lookback):
            tracer = new()
            more = await gather(tracer, start, incident.last_written, self.budget, self.progress)
            if tracer.raised or not more:
                break
        return tracer

    async def _trace_moment(self, then: Project, name: str, key: str, at: int) -> MomentTracer:
        rule = then.config.rules[name]
        needed = 2 + ((rule.window and rule.window.last) or 0)
        lookback = 2 * reach(then) + (rule.silent_for or 0) + self.budget.margin
        new, budget = partial(MomentTracer, then, name, key, at, self.budget.readings), self.budget
        if self._index and (
            found := await self._index.trace_moment(new, lookback, needed, budget, self.progress)
        ):
            return found
        for start in starts(min(at, now_ms()), lookback):
            tracer = new()
            more = await gather(tracer, start, None, self.budget, self.progress)
            if tracer.count >= needed or not more:
                break
        return tracer

    def _tell_alert(
        self, explanation: Explanation, tracer: AlertTracer, incident: Incident
    ) -> None:
        explanation.reproduced = tracer.raised is not None
        if tracer.raised:
            Firing(explanation, tracer).tell()
            return
        self.progress.note(
            _TOO_MANY
            if self.budget.is_spent
            else "the stored readings do not give this alert again, as when its rule was edited or "
            "added after it began; those shown are the last before it"
        )
        nearby = [each for each in seen_by(tracer) if each.reading.time <= incident.time]
        exhibit(explanation, tracer, nearby[-_NEARBY_READINGS:], {})

    def _note_neighbours(
        self, before: Incident | None, after: Incident | None, tracer: MomentTracer
    ) -> None:
        for words, incident in (("last fired", before), ("next fired", after)):
            if incident:
                alert = incident.raised
                self.progress.note(f"it {words} at {alert['time']}, as alert {alert['id']}")
        if tracer.state and tracer.state.open:
            self.progress.note(
                "Kafka has no such alert: the workers are behind, or ran another rule"
            )


async def rule_then(
    project: Project, version: RuleVersion, ran: Deployment | None, note: Callable[[str], None]
) -> Project | None:
    """The project with that rule alone, as the workers ran it. It fills in `version`."""
    name, config = version.name, project.config
    written = (project.loaded.document.tree.get("rules") or {}).get(name)
    today, identities = project.rules.identities, None
    name_then = next((n for n in today.names_of("rule", name) if ran and n in ran.rules), None)
    try:
        if ran and name_then:
            version.definition = definition_text(ran.rules[name_then])
            aliases = await read_aliases(project, ran.number)
            identities = Identities(_parts_then(today, ran), aliases)
            version.deployed = format_time(ran.time)
            config = await asyncio.to_thread(config_then, project, ran)
            version.edited_since = definition(config, name) != definition(project.config, name)
        elif written is None:
            note(f"no config that is still known has a rule {name!r}")
            return None
        else:
            version.definition = definition_text(written)
            if ran:
                note(f"the workers did not run {name} then; this is the config's")
        return await asyncio.to_thread(with_rules, project, config, [name], identities)
    except ConfigError as error:
        fault = error.faults[0]
        note(f"the rule as it was cannot run on today's feeds: {fault.problem}")
        return None


def _ran_at(deployments: list[Deployment], time: int) -> Deployment | None:
    return next(iter(in_force(deployments, time, time)), None)


def _parts_then(today: Identities, ran: Deployment) -> Parts:
    """Today's, but a rule that has since been removed, or made anew, has its id of then."""
    rules = dict(today.parts.rule)
    for name, part in ran.parts.rule.items() if ran.parts else ():
        if today.id_of("rule", name) != part.id:
            rules[name] = part
    return replace(today.parts, rule=rules)


def _covers(incident: Incident, tracer: MomentTracer) -> bool:
    """Whether it was open at the moment, or is what the last reading before that matched."""
    if incident.raised["state"] == "matched":
        times = [each.reading.time for each in tracer.taken]
        return incident.time >= max(times, default=tracer.at)
    return not incident.resolved or bool(incident.resolved["time"] > format_time(tracer.at))
