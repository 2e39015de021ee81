"""What an edit of `kafka.partitions` or `kafka.retention` does, or why it is refused."""

from app.changes.edit import Edit, PartChange
from app.changes.partitioning import read_partitioning
from app.changes.retention import plan_retention
from clients.kafka.layout import read_layout
from clients.kafka.reader import open_reader
from models.config import Config
from models.layout import changed_count
from models.topics import Topics


async def judge_topics(edit: Edit) -> None:
    config = edit.config
    partitions = PartChange("setting", "kafka.partitions", "edited")
    if refusal := await _partitions_refusal(config):
        partitions.refusals.append(refusal)
        edit.changes.append(partitions)
    if notes := (await plan_retention(config, edit.now)).notes():
        edit.changes.append(PartChange("setting", "kafka.retention", "edited", notes=notes))


async def _partitions_refusal(config: Config) -> str | None:
    if unfinished := (await read_layout(config)).repartition:
        return unfinished.notice
    partitioning, wanted = await read_partitioning(config), config.kafka.partitions
    if partitioning.count != wanted:
        return partitioning.refusal(wanted)
    async with open_reader(config.kafka) as reader:
        found = await reader.topics([t.name for t in Topics(config).own() if t.exact_partitions])
    wrong = ((name, it.partitions) for name, it in found.items() if it.partitions != wanted)
    return next((changed_count(name, count, wanted) for name, count in wrong), None)
