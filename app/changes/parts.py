"""A compiled config as the parts of a deployment, with the identities that they inherit. Pure."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from app.changes.matching import Matcher
from app.changes.sink_facts import sink_facts
from app.project import Project
from feeds.plans.plan import FeedPlan
from models.history import KINDS, Deployment, FeedPart, Kind, Part, Parts, RulePart
from models.identities import Identities, sections_of
from models.onnx_files import file_digest
from models.outputs import stable_id
from models.shapes import Shape
from rules.digests import digests_of, settings_of


class Succession:
    """Describes a config as the deployment that follows another, or as an installation's first."""

    def __init__(self, project: Project, running: Deployment | None, now: int) -> None:
        config, self._project, self._now = project.config, project, now
        self._running = running.parts if running and running.parts else Parts()
        removed = running.removed if running and running.removed else Parts()
        self._is_first = running is None
        self.number = running.number + 1 if running else 1
        self.parts, self.removed = Parts(), Parts()
        self.parts.upgraded = now if running and not running.number else self._running.upgraded
        self.matchers = {
            kind: Matcher(
                kind,
                {name: section.was for name, section in sections_of(config, kind).items()},
                self._running.of(kind) if running else None,
                removed.of(kind),
                number=self.number,
                now=now,
                retention=config.kafka.retention,
            )
            for kind in KINDS
        }
        for name, source in config.sources.items():
            self._add("source", name, Part(id=name, type=source.type), ())
        for name, plan in project.feeds.plans.items():
            self._add_feed(name, plan)
        for name in project.rules.plans:
            self._identify_rule(name)
        project.rules.identify(Identities(self.parts))
        for name in project.rules.plans:
            self._describe_rule(name)
        for name, sink in config.sinks.items():
            self._add("sink", name, Part(id=name, type=sink.type), sink.from_)
        project.identify(identities := Identities(self.parts))
        for name, part in self.parts.sink.items():
            before, since = self.before("sink", name), 0 if self._is_first else now
            part.facts = sink_facts(project, name, identities, before, since)
        for kind in KINDS:
            ids = {part.id for part in self.parts.of(kind).values()}
            gone = removed.of(kind) | self.matchers[kind].gone
            self.removed.of(kind).update({n: it for n, it in gone.items() if it.id not in ids})

    def before(self, kind: Kind, name: str) -> Any:
        """The running part that this one is, if any."""
        return self._running.of(kind).get(self.matchers[kind].origins.get(name, ""))

    def _add(self, kind: Kind, name: str, part: Part, inputs: Iterable[str]) -> None:
        # As written, since a worker lacks the variables of the edges.
        written = self._project.loaded.document.tree[f"{kind}s"][name]
        ids = self._ids(kind, inputs)
        rest = {key: it for key, it in written.items() if key not in ("was", "from")}
        rest = msgspec.to_builtins(msgspec.to_builtins(rest, str_keys=True), order="sorted")
        part = replace(part, inputs=ids, settings=stable_id(ids, rest))
        self.parts.of(kind)[name] = self.matchers[kind].identify(name, part)

    def _add_feed(self, name: str, plan: FeedPlan) -> None:
        key = plan.key or plan.format_key
        inherited = sorted({self.parts.feed[parent].keying for parent in plan.parents})
        if key is None and len(inherited) == 1:
            keying = inherited[0]
        else:
            builds_on = inherited if key is None or "key" in key.names else []
            keying = stable_id(key and "".join(key.text.split()), builds_on)
        self._add(
            "feed",
            name,
            FeedPart(id=name, keying=keying, shape=stable_id(plan.shape)),
            plan.config.from_,
        )
        part, old = self.parts.feed[name], self.before("feed", name)
        since = self._now if old else part.since
        part.fields = {it: (old.fields if old else {}).get(it, since) for it in _paths(plan.shape)}
        part.models = _model_digests(plan)
        if plan.hold:
            feed = plan.config
            shown = plan.shape.keys() - {*feed.set, *feed.enrich}
            part.held = {it: tag if it in shown else "" for it, tag in plan.hold.tags.items()}
            part.dropping = stable_id(feed.model_dump(mode="json", include={"where", "unique"}))

    def _identify_rule(self, name: str) -> None:
        plan = self._project.rules.plans[name]
        ids = self._ids("rule", plan.rule.from_)
        settings = stable_id(ids, settings_of(plan.rule))
        part = RulePart(id=name, type=plan.kind, inputs=ids, settings=settings)
        self.parts.rule[name] = self.matchers["rule"].identify(name, part)

    def _describe_rule(self, name: str) -> None:
        project = self._project
        part = digests_of(project.rules.plans[name], project.config, self.parts)
        old: RulePart | None = self.before("rule", name)
        if old is None:
            part.edited = 0 if self._is_first else self.number
            part.rekeyed = part.retyped = part.retaken = part.edited
        else:
            retyped = any(part.types.get(field, was) != was for field, was in old.types.items())
            part.rekeyed = old.rekeyed if old.keying.items() <= part.keying.items() else self.number
            part.retyped = self.number if retyped else old.retyped
            part.retaken = old.retaken if old.taking == part.taking else self.number
            # Only a rebuild can give a new `latest` step the rows that have been sent already.
            is_same = old.meaning == part.meaning and old.is_shared >= part.is_shared
            edited = old.edited if is_same else self.number
            # A rule that ran on would miss what a paused one makes for it meanwhile.
            feeding = (self.parts.rule[each].edited for each in project.rules.plans[name].upstream)
            part.edited = max(edited, part.rekeyed, part.retyped, *feeding)
        self.parts.rule[name] = part

    def _ids(self, kind: Kind, names: Iterable[str]) -> list[str]:
        parts = self.parts
        known: dict[str, Part] = {**parts.rule, **parts.feed}
        if kind == "feed":
            known = {**parts.feed, **parts.source}
        return sorted(known[name].id if name in known else name for name in names)


def _model_digests(plan: FeedPlan) -> dict[str, str]:
    steps = plan.config.enrich.items()
    return {name: stable_id(*map(file_digest, it.files())) for name, it in steps if it.model}


def _paths(shape: Shape) -> Iterator[str]:
    """Each field, and each member of those that are groups."""
    for name, type_ in shape.items():
        yield name
        if isinstance(type_, dict):
            yield from (f"{name}.{member}" for member in _paths(type_))
