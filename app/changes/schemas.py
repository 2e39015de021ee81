"""What an edit does to the feeds' public topics, and whether their schemas would be refused."""

from agents.route.registry import refused_schemas
from app.changes.edit import Edit
from clients.kafka.reader import open_reader
from models.config.sources import KafkaSource
from models.topics import Topics


async def judge_schemas(edit: Edit) -> None:
    changes = {change.name: change for change in edit.of_kind("feed") if change.after}
    try:
        with edit.project.loaded.document.locating():
            refused = await refused_schemas(edit.config, edit.project.feeds)
    except ConnectionError as error:
        refused = {}
        for change in (it for it in changes.values() if it.verdict != "kept"):
            change.notes.append(f"its schema could not be checked: {error}")
    for feed, why in refused.items():
        changes[feed].refusals.append(why)
    await _judge_moved_topics(edit)


async def _judge_moved_topics(edit: Edit) -> None:
    config, topics = edit.config, Topics(edit.config)
    for change in edit.of_kind("feed"):
        if not change.was or config.feeds[change.name].topic is not None:
            continue
        old, new = map(topics.default_for_feed, (change.was, change.name))
        async with open_reader(config.kafka) as reader:
            if not await reader.partitions(old):
                continue
        keep = f"give the feed `topic: {old}` to keep the old one"
        change.notes.append(f"its topic becomes {new}, so consumers of {old} must move; or {keep}")
        for name, source in config.sources.items():
            if isinstance(source, KafkaSource) and source.topic == old:
                change.refusals.append(f"the source {name} reads {old}, which would dry up; {keep}")
