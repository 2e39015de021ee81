"""What an edit of `kafka.partitions` or `kafka.retention` does, or why it is refused."""

from dataclasses import dataclass

from app.changes.deployments import read_deployments
from app.changes.edit import Change, Edit
from app.changes.retention import plan_retention
from clients.kafka.layout import read_layout
from clients.kafka.reader import open_reader
from models.config import Config
from models.layout import Boundary, boundaries, changed_count
from models.topics import Topics


@dataclass(frozen=True, slots=True)
class Partitioning:
    """The partition counts that an installation has had, oldest first, and the points between."""

    counts: list[int]  # None if no worker has run.
    boundaries: list[Boundary]

    @property
    def count(self) -> int | None:
        return self.counts[-1] if self.counts else None

    def refusal(self, wanted: int) -> str | None:
        if self.count is None or wanted == self.count:
            return None
        has = f"the installation has {self.count} partitions"
        if wanted < self.count:
            return f"{has}, and Kafka cannot take any away; set it to {self.count}"
        return (
            f"{has}, and its keys would lose their state; run `headwater repartition {wanted}` "
            f"first, or set it to {self.count}"
        )


async def read_partitioning(config: Config) -> Partitioning:
    deployments = await read_deployments(config)
    found = boundaries(deployments)
    if counts := [each.partitions for each in deployments if each.partitions]:
        return Partitioning([counts[0], *(each.new for each in found)], found)
    # Format version 1 stored no count. Each task that has ever opened has written to its state.
    async with open_reader(config.kafka) as reader:
        ends = await reader.log_ends(await reader.partitions(Topics(config).rule_state.name))
    used = [tp.partition + 1 for tp, end in ends.items() if end]
    return Partitioning([max(used)] if used and deployments else [], [])


async def judge_topics(edit: Edit) -> None:
    config = edit.config
    partitions = Change("setting", "kafka.partitions", "edited")
    if refusal := await _partitions_refusal(config):
        partitions.refusals.append(refusal)
        edit.changes.append(partitions)
    if notes := (await plan_retention(config, edit.now)).notes():
        edit.changes.append(Change("setting", "kafka.retention", "edited", notes=notes))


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
