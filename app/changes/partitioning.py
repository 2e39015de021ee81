"""Reads the partition counts that an installation has had."""

from app.changes.deployments import read_deployments
from clients.kafka.reader import open_reader
from models.config import Config
from models.layout import Partitioning, boundaries
from models.topics import Topics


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
