import asyncio
from contextlib import suppress
from unittest.mock import Mock

from aiokafka.errors import CommitFailedError

from agents.runtime.membership import Membership
from models.config import Config
from tests.support import eventually
from tests.support.topics import create_topic


async def test_showing_offsets_during_a_rebalance_starts_no_other(kafka, name):
    create_topic(kafka, name, 2)
    config = Config.model_validate({"kafka": {"servers": kafka, "partitions": 2}})
    first, second = members = [Membership(config, name, id_, lambda: None) for id_ in "ab"]
    try:
        await asyncio.gather(*(member.join({name: 2}, ["same"]) for member in members))
        await eventually(lambda: len(first.tasks) == len(second.tasks) == 1)
        # Only the leader, which joined first, starts a rebalance by joining again.
        for member in members:
            await member.confirm()
            consumer = member._consumer
            starts_over = Mock(wraps=consumer._coordinator.reset_generation)
            consumer._coordinator.reset_generation = starts_over
            offsets = dict.fromkeys(consumer.assignment(), 0)
            consumer._coordinator.request_rejoin()
            while not consumer._subscription.reassignment_in_progress:
                await asyncio.sleep(0)
            for _ in range(20):  # Until its request to join is on its way.
                await asyncio.sleep(0)
            with suppress(CommitFailedError):
                await member.show_offsets(offsets)
            await member.confirm()
            assert not starts_over.called
    finally:
        for member in members:
            await member.close(leave=True)
