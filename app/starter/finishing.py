"""Tries a plan on its sample, adds the rules that the readings suggest, and checks the result."""

from dataclasses import dataclass
from pathlib import Path

from app.project import Project, compile_project
from app.starter.first_tests import tests_text
from app.starter.plan import Plan, PlanEntry
from app.starter.text import config_text
from app.starter.trial import SampleResults, try_out
from feeds.infer.drafts import Draft
from feeds.infer.notes import unsure
from feeds.infer.pace import silence_limit
from feeds.infer.words import identifier
from models.config.document import Document
from models.config.loader import Role, load_document
from models.times import format_duration

# The text is checked as it is written, whichever variables are set here.
_STAND_INS = {"MQTT_URL": "mqtt://127.0.0.1", "MQTT_USERNAME": "user", "MQTT_PASSWORD": "password"}


@dataclass(frozen=True, slots=True)
class Starter:
    """A config that compiles, its first tests, and what it made of the sample."""

    config: str
    tests: str | None
    trial: SampleResults


def finish(plan: Plan, file: Path, origin: str, listened_ms: int | None = None) -> Starter:
    """`origin` completes the sentence "Written by `headwater init`".

    `listened_ms` is given if the sample has all that came in that time.
    """
    feeds = _compiled(config_text(plan, origin), file).feeds
    trial = try_out(plan, feeds)
    for source in plan.sources:
        source.notes += trial.dead_letter_notes(source.name)
    for feed in plan.feeds:
        if "format" in feed.settings:
            feed.notes += trial.results[feed.name].notes()
        _add_rule(plan, feed, trial, listened_ms)
    text = config_text(plan, origin)
    _compiled(text, file)
    return Starter(text, tests_text(plan, feeds), trial)


def _compiled(text: str, file: Path) -> Project:
    return compile_project(
        load_document(Document.parse(text, file), Role.ALL, _STAND_INS), Role.ALL
    )


def _add_rule(plan: Plan, feed: Draft, trial: SampleResults, listened_ms: int | None) -> None:
    taken = {entry.name for section in plan.sections.values() for entry in section}
    if feed.tells_online:
        name = identifier(f"{feed.name.removesuffix('_availability')}_offline", taken)
        settings = {
            "from": feed.name,
            "when": "not online",
            "message": "{key} is offline",
        }
        plan.rules.append(PlanEntry(name, settings))
    if feed.usual_silence:
        result = trial.results[feed.name]
        limit, note = silence_limit(result.heard, feed.usual_silence, listened_ms)
        settings = {"from": feed.name, "silent_for": format_duration(limit)}
        plan.rules.append(
            rule := PlanEntry(identifier(f"{feed.name}_silent", taken), settings, [note])
        )
        if not note.unsure and (feed.has_mixed_paces or result.keys - result.heard.keys()):
            text = "Other devices, which were not heard live, may report far less often."
            rule.notes.append(unsure("silent_for", text))
        types = {it.settings["type"] for it in plan.sources if it.name in feed.settings["from"]}
        if "file" in types:
            text = (
                "An edge counts from when it read the last rows. If files come less often than "
                "their rows, make it longer."
            )
            rule.notes.append(unsure("silent_for", text))
