"""What the long runs found, each in a few seconds."""

import asyncio
import gc
import logging
import weakref

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import IllegalOperation, ProducerFenced

from agents.route.edge_problems import EdgeProblems
from agents.runtime.failures import NOT_THE_RECORDS_FAULT, describe
from agents.runtime.memory import Sweeper
from agents.runtime.placement import placement
from clients.kafka import client_options, connected, existing_topics
from clients.kafka.fetcher import Fetcher
from clients.logs import _is_litter
from feeds.intake.parts import PartialMessages
from feeds.intake.route_status import RouteStatus
from models.config import Config
from models.config.system import Kafka
from models.problems import Reporter
from models.raw import EdgeHealth, Heartbeat, Shipment, SourceBeat
from tests.support import eventually, fleet, wait_for
from tests.support.topics import create_topic, produce


@pytest.fixture
def no_collections():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


async def test_a_fetch_is_freed_without_a_collection(kafka, name, no_collections):
    settings, tp = Kafka(servers=kafka), TopicPartition(name, 0)
    create_topic(kafka, name, 1)
    fetcher = Fetcher(settings, lambda: 0)
    async with connected(fetcher.consumer, settings):
        await fetcher.assign([tp])
        fetcher.open(tp, 0, lambda: None)
        fetching = asyncio.create_task(fetcher.run())
        for _ in range(10):
            produce(kafka, name, [b"reading"])
            await eventually(lambda: fetcher.take(tp))
        fetching.cancel()
    assert sum(type(it) is PartitionRecords for it in gc.get_objects()) <= 1


def test_a_sweep_frees_old_keys_and_the_state_of_an_ended_task(no_collections):
    class State:
        pass

    state = State()
    state.cycle, alive = state, weakref.ref(state)
    gc.collect()  # It is old now.
    del state
    placement(8)["a visitor"]
    sweeper = Sweeper()
    sweeper.sweep()
    assert (len(placement(8)), bool(alive())) == (0, True)
    sweeper.note_ended_task()
    sweeper.sweep()
    assert not alive()


async def test_a_silent_bootstrap_server_holds_no_client_up(kafka, proxy):
    silent = proxy(kafka)
    silent.stall()
    while not silent.connections:  # The servers are tried in a random order.
        await existing_topics(Kafka(servers=f"{silent.address},{kafka}"))


async def test_a_client_pauses_between_attempts_to_connect(kafka_link, name, caplog):
    settings = Kafka(servers=kafka_link.address)
    async with connected(AIOKafkaConsumer(**client_options(settings)), settings) as consumer:
        kafka_link.cut()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(2):
                await consumer.end_offsets([TopicPartition(name, 0)])
    assert 0 < caplog.text.count("Unable connect") < 20


@pytest.mark.parametrize(
    ("message", "error", "hidden"),
    [
        ("Unclosed AIOKafkaConnection", None, True),
        ("Future exception was never retrieved", ProducerFenced(), True),
        ("Task exception was never retrieved: <Task coro at aiokafka/conn.py>", OSError(), True),
        ("Task exception was never retrieved: <Task coro at site.py>", ProducerFenced(), False),
        ("Future exception was never retrieved", KeyError(), False),
    ],
)
def test_only_a_discarded_kafka_clients_leavings_are_kept_out_of_the_log(message, error, hidden):
    raised = error and (type(error), error, None)
    record = logging.makeLogRecord({"name": "asyncio", "msg": message, "exc_info": raised})
    assert _is_litter(record) == hidden


def test_a_restore_is_whole_although_a_broker_tells_of_an_old_end(
    kafka, processes, write_config, follow, tmp_path, name, web
):
    (tmp_path / "stale.py").write_text(
        "from clients.kafka.reader import Reader\nReader.ends = Reader.starts\n"
    )
    trucks = fleet.drive(3_000)
    config = write_config(
        {
            "plugins": ["stale.py"],
            "sources": {"trucks": {"type": "kafka", "topic": f"{name}.in"}},
            "feeds": {"truck": fleet.truck_feed(tmp_path, "trucks")},
            "rules": fleet.RULES,
        }
    )
    records = [(str(truck.driver), truck.line) for truck in trucks]
    worker = processes.worker(config).wait_ready(web)
    results = fleet.Results(follow, name)
    produce(kafka, f"{name}.in", records[:1_500])
    wait_for(lambda: results.has_at_least(fleet.expected(trucks[:1_500])))

    worker.restart()
    produce(kafka, f"{name}.in", records[1_500:])

    wait_for(lambda: results.has_at_least(fleet.expected(trucks)))
    assert results.differences(fleet.expected(trucks)) == {}


@pytest.mark.parametrize("step_ms", [0, 40 * 86_400_000, -40 * 86_400_000])
def test_a_step_of_an_edges_clock_neither_hastens_nor_delays_source_down(step_ms):
    status, reporter, now = RouteStatus(0, PartialMessages()), Reporter(), 1_800_000_000_000
    edges = EdgeProblems(Config.model_validate({"edge": {"silent_after": "60s"}}), reporter)
    for second in range(120):
        time = now + second * 1000 + (step_ms if second >= 5 else 0)
        beat = Heartbeat(time, 1000, {"trucks": SourceBeat(0, "no connection")}, EdgeHealth())
        shipment = Shipment("north", 1, second, [beat], time, True, {}, {})
        list(status.open(shipment, 0, second, time, edges))
        if reporter.held():
            break
    assert 58 <= second <= 61


def test_a_producer_fenced_between_two_sends_is_no_fault_of_the_program():
    refusal = IllegalOperation("Can't send messages while not in transaction")
    assert isinstance(refusal, NOT_THE_RECORDS_FAULT)
    assert describe(refusal) == describe(ProducerFenced())
