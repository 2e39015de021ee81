"""Plans an edit: asks the running installation what it would cost, and changes nothing."""

from collections.abc import Awaitable, Callable

from app.changes.edit import Edit
from app.changes.feeds import judge_feeds
from app.changes.mentions import judge_mentions
from app.changes.rules import judge_rules
from app.changes.schemas import judge_schemas
from app.changes.sinks import judge_sinks
from app.changes.sources import judge_sources
from app.changes.swaps import judge_swaps
from app.changes.topics import judge_topics
from app.project import Project

# Each adds its notes and refusals to the edit's changes.
_JUDGES: list[Callable[[Edit], Awaitable[None]]] = [
    judge_sources,
    judge_feeds,
    judge_schemas,
    judge_rules,
    judge_sinks,
    judge_mentions,
    judge_swaps,
    judge_topics,
]


async def plan_edit(project: Project) -> Edit:
    return await judge_edit(await Edit.of(project))


async def judge_edit(edit: Edit) -> Edit:
    for judge in _JUDGES:
        await judge(edit)
    return edit
