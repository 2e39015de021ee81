"""Two brokers of three are enough, whether the third refuses connections or says nothing."""

import asyncio
import signal
import time

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition

from clients.kafka import client_options, connected, new_producer
from clients.kafka.reader import open_reader
from models.config.system import Kafka
from tests.chaos.faults import kill_broker, pause_broker
from tests.chaos.outputs import Outputs
from tests.chaos.site import WORKERS
from tests.chaos.storm import Storm
from tests.chaos.traffic import Traffic
from tests.support.brokers import cluster
from tests.support.topics import create_topic
from tests.support.waiting import TIMEOUT_S


async def test_a_client_leaves_a_silent_broker_without_waiting_for_its_own_timeout(tmp_path):
    with cluster(tmp_path) as brokers:
        settings = Kafka(servers=",".join(broker.address for broker in brokers))
        create_topic(settings.servers, "spread", partitions=3)
        partitions = [TopicPartition("spread", number) for number in range(3)]
        consumer = AIOKafkaConsumer(**client_options(settings), request_timeout_ms=3_600_000)
        async with connected(consumer, settings), asyncio.timeout(TIMEOUT_S):
            ends = await consumer.end_offsets(partitions)
            leader = consumer._client.cluster.leader_for_partition(partitions[0])
            brokers[leader].child.process.send_signal(signal.SIGSTOP)

            assert await consumer.end_offsets(partitions) == ends


async def test_a_reader_goes_on_from_the_new_leaders(tmp_path):
    with cluster(tmp_path) as brokers:
        settings = Kafka(servers=",".join(broker.address for broker in brokers))
        create_topic(settings.servers, "spread", partitions=3)
        async with connected(producer := new_producer(settings), settings):
            for number in range(3):
                await producer.send_and_wait("spread", b"%d" % number, partition=number)
            leader = producer.client.cluster.leader_for_partition(TopicPartition("spread", 0))
        async with open_reader(settings) as reader, asyncio.timeout(TIMEOUT_S):
            partitions = await reader.partitions("spread")
            starts, ends = await reader.starts(partitions), await reader.ends(partitions)
            brokers[leader].child.process.send_signal(signal.SIGSTOP)

            read = {tp.partition: some[0].value async for tp, some in reader.read(starts, ends)}

            assert read == {0: b"0", 1: b"1", 2: b"2"}
            assert await reader.ends(partitions) == ends


@pytest.mark.chaos
def test_work_goes_on_and_a_worker_starts_while_a_broker_is_away(site, capsys):
    worker = site.workers[WORKERS[0]]
    with capsys.disabled(), Outputs(site) as outputs:
        with Traffic(site.mosquitto, seed=1) as traffic:
            storm = Storm(site, traffic, outputs)
            for number, lose in enumerate([pause_broker, kill_broker]):
                storm.wait_for_outputs(traffic.next_time())
                with lose(storm, number):
                    waits_s = storm.wait_for_outputs(traffic.next_time())
                    restarted = time.monotonic()
                    worker.process.restart().wait_ready(worker.web)
                    waits_s["a restart"] = round(time.monotonic() - restarted, 1)
                    print(f"\nSeconds to recover from {lose.__name__}:", waits_s)
        storm.wait_for_outputs(traffic.trucks[-1].time)
        assert outputs.differences(traffic) == {}
