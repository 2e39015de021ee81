"""One real broker with a cap, OAUTHBEARER and ACLs. All its tests are here, so as to share it."""

import asyncio
import json
import random
import shlex
import textwrap
import time
import urllib.request
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from aiokafka import TopicPartition
from aiokafka.errors import MessageSizeTooLargeError
from confluent_kafka import TopicPartition as Place
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from agents.runtime.failures import describe
from agents.runtime.task import Task
from app.demo.local.ports import LOOPBACK, free_port
from clients.kafka import KafkaUnavailable, connected, ensure_topics, new_producer
from clients.kafka.outbox import Destinations
from clients.kafka.parts import HEAD_HEADER, PART_BYTES
from clients.kafka.reader import open_reader
from models.config import Config
from models.faults import UserError
from models.outputs import Dead, from_json, to_json
from models.topics import Topics
from tests.rented.cluster import ADMINISTRATOR, CAP, Rented
from tests.rented.provider import SECRET
from tests.support import wait_for
from tests.support.brokers import kafka_tool
from tests.support.processes import get_json, json_lines, write_yaml
from tests.support.topics import (
    admin_client,
    create_topic,
    produce,
    read_json,
    read_topic,
    settings_of,
)
from tests.support.waiting import TIMEOUT_S

MIB = 2**20


@pytest.fixture(scope="module")
def rented(tmp_path_factory):
    cluster = Rented(tmp_path_factory.mktemp("rented"))
    try:
        cluster.broker.wait_ready()
        yield cluster
    finally:
        cluster.close()


def config_for(rented, user=ADMINISTRATOR, **auth):
    kafka = rented.kafka(user, **auth) | {"partitions": 1}
    return Config.model_validate({"name": f"t{uuid.uuid4().hex[:8]}", "kafka": kafka})


def noise(size):
    return random.randbytes(size)


def set_on(rented, topic, settings):
    entries = [
        ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        for name, value in settings.items()
    ]
    admin = admin_client(rented.address)
    asked = ConfigResource("topic", topic, incremental_configs=entries)
    admin.incremental_alter_configs([asked])[asked].result()


async def read_all(config, topic, start=0):
    async with open_reader(config.kafka) as reader:
        [tp] = await reader.partitions(topic)
        await reader.settle([tp])
        chunks = reader.read({tp: start}, await reader.ends([tp]))
        return [record async for _, chunk in chunks for record in chunk]


class Pieces(dict):
    """A share that stores whatever it is given."""

    def restore(self, pieces):
        self.restored = dict(pieces)

    def changes(self):
        return [self.popitem() for _ in range(len(self))]


async def opened_task(config):
    topics, destinations = Topics(config), Destinations()
    await destinations.add(config.kafka, [topics.rule_state, topics.dead, topics.parts])
    state = TopicPartition(topics.rule_state.name, 0)
    task = Task(config.kafka, config.name, state, destinations, Counter(), topics.problems.name)
    await task.fence()
    async with open_reader(config.kafka) as reader:
        await task.restore(reader)
    return task, task.share("t", lambda _: Pieces())


async def test_large_records_of_several_writers_are_read_whole_from_any_offset(rented):
    config = config_for(rented)
    await ensure_topics(config.kafka, [topic := Topics(config).readings])
    sizes = (5 * MIB, 10, CAP - 100, CAP, 3 * PART_BYTES, 3 * PART_BYTES + 1)
    values = {f"k{size}".encode(): noise(size) for size in sizes}

    async def write(key):
        as_an_edge = {"enable_idempotence": False, "compression_type": "zstd"}
        options = as_an_edge if len(values[key]) == CAP else {}
        async with connected(new_producer(config.kafka, **options), config.kafka) as producer:
            await producer.send_and_wait(topic.name, values[key], key, 0, headers=[("own", key)])

    await asyncio.gather(*map(write, values))

    found = await read_all(config, topic.name)
    assert {it.key: it.value for it in found} == values
    assert [it.headers for it in found] == [[("own", it.key)] for it in found]
    for start in (found[-1].offset, found[-1].offset - 1, found[2].offset):
        later = await read_all(config, topic.name, start)
        assert [it.value for it in later] == [it.value for it in found if it.offset >= start]


async def test_state_in_parts_outlasts_compaction_and_leaves_none_behind(rented):
    config, kept = config_for(rented), noise(3 * MIB)
    task, pieces = await opened_task(config)
    pieces.update(dict.fromkeys((b"kept", b"shrunk", b"deleted"), noise(5 * MIB)))
    await task.commit()
    pieces[b"kept"] = kept
    await task.commit()
    await task.close()
    task, pieces = await opened_task(config)
    pieces.update({b"shrunk": b"small", b"deleted": None})
    await task.commit()
    state = Topics(config).rule_state.name
    set_on(rented, state, {"segment.ms": 100, "min.cleanable.dirty.ratio": 0})

    async with asyncio.timeout(TIMEOUT_S):
        while sum(len(it.value() or b"") for it in read_topic(rented.address, state)) > 4 * MIB:
            await task.commit()  # Only a write ends a segment.
            await asyncio.sleep(0.3)

    await task.close()
    task, pieces = await opened_task(config)
    await task.close()
    assert pieces.restored == {b"kept": kept, b"shrunk": b"small"}


async def test_a_public_topic_stays_json_and_our_readers_get_the_whole_while_it_is_kept(rented):
    config = config_for(rented)
    dead, parts = Topics(config).dead.name, Topics(config).parts.name
    letters = [Dead(source="s", reason="r", payload=noise(3 * MIB), id=str(n)) for n in range(4)]
    task, _ = await opened_task(config)
    for letter in letters:
        task.send(dead, b"s", to_json(letter))
    await task.commit()
    await task.close()

    assert [from_json(it.value) for it in await read_all(config, dead)] == letters
    theirs = read_topic(rented.address, dead, at_least=4)
    assert [dict(it.headers()).keys() for it in theirs] == [{HEAD_HEADER}] * 4
    cut = [from_json(it.value()) for it in theirs]
    assert [(it.id, it.partial) for it in cut] == [(it.id, True) for it in letters]

    admin = admin_client(rented.address)
    [deletion] = admin.delete_records([Place(parts, 0, 1)]).values()
    deletion.result()
    assert [from_json(it.value) for it in await read_all(config, dead)] == [cut[0], *letters[1:]]


async def test_a_limit_that_is_lowered_under_a_task_is_learnt_from_the_refusal(rented):
    config, value = config_for(rented), noise(3 * MIB // 2)
    task, pieces = await opened_task(config)
    set_on(rented, state := Topics(config).rule_state.name, {"max.message.bytes": MIB + 12})

    with pytest.raises(MessageSizeTooLargeError, match=state):
        for _ in range(50):  # The broker takes a moment to apply it.
            pieces[b"k"] = value
            await task.commit()
    await task.close()

    assert task.destinations[state].batch_limit == MIB + 12


async def test_tuning_that_kafka_refuses_is_left_out_and_a_users_setting_is_not(rented):
    config = config_for(rented)
    ours, theirs = Topics(config).actions, Topics(config).public(f"{config.name}-theirs")

    await ensure_topics(config.kafka, [replace(ours, settings=ours.settings | {"segment.ms": "0"})])

    kept = {name: value for name, value in ours.settings.items() if name != "segment.ms"}
    assert kept.items() <= settings_of(rented.address, ours.name).items()
    with pytest.raises(UserError, match=r"theirs: .*segment\.ms"):
        await ensure_topics(config.kafka, [replace(theirs, settings={"segment.ms": "0"})])


async def test_connections_outlast_their_tokens_and_no_request_fails(rented, caplog):
    rented.provider.lives["brief"], config = 2, config_for(rented)
    await ensure_topics(config.kafka, [topic := Topics(config).actions])
    grant = f"--allow-principal=User:brief --topic={topic.name} --resource-pattern-type=literal"
    rented.carry_out([f"kafka-acls.sh {grant} --operation=All"])
    kafka, sent = config_for(rented, "brief").kafka, 0

    async with connected(new_producer(kafka), kafka) as producer, open_reader(kafka) as reader:
        until = time.monotonic() + 5
        while time.monotonic() < until:
            await producer.send_and_wait(topic.name, b"v", b"%d" % sent, 0)
            await reader.topics([topic.name])  # It is not tried again if the connection drops.
            sent += 1
            await asyncio.sleep(0.05)
        assert len(await reader.table(topic.name)) == sent

    assert 3 <= rented.provider.issued["brief"] <= 10
    assert "Got error produce response" not in caplog.text


@pytest.mark.parametrize(
    ("auth", "said"),
    [
        ({"client_secret": "wrong"}, r"answered 401 \(invalid_client: not \*\*\*\).*kafka.auth"),
        ({"audience": "other"}, "it refused the token .*invalid_token.*check kafka.auth"),
    ],
)
async def test_a_refused_login_says_who_refused_it(rented, auth, said):
    with pytest.raises(KafkaUnavailable, match=said):
        async with open_reader(config_for(rented, **auth).kafka):
            pass


async def test_a_provider_that_wants_the_login_in_the_form_gets_it_there(rented):
    rented.provider.by_form.add("formal")
    kafka = config_for(rented, "formal", extensions={"logicalCluster": "lkc-1"}).kafka
    for _ in range(2):
        async with open_reader(kafka) as reader:
            assert await reader.partitions() == []
    assert rented.provider.issued["formal"] == 1


async def test_each_missing_permission_is_named_with_the_command_that_lists_them(rented):
    config = config_for(rented, "stranger")
    topics, kafka = Topics(config), config.kafka
    state = topics.rule_state.name

    async def said(step):
        with pytest.raises(Exception) as raised:
            await step
        assert "`headwater topics`" in describe(raised.value)
        return describe(raised.value)

    def grant(operation, resource=f"--topic={config.name}"):
        pattern = "--resource-pattern-type=prefixed --allow-principal=User:stranger"
        rented.carry_out([f"kafka-acls.sh {resource} {pattern} --operation={operation}"])
        create_topic(rented.address, f"after-{uuid.uuid4()}", 1)  # The broker then has the ACL.

    assert f"may not create topics: {topics.dead.name}, " in await said(opened_task(config))
    await ensure_topics(config_for(rented).kafka, [topics.rule_state, topics.dead, topics.parts])
    assert f"Describe on the topic {state}" in await said(read_all(config, state))
    grant("Describe")
    assert f"DescribeConfigs on the topic {topics.dead.name}" in await said(opened_task(config))
    grant("DescribeConfigs")
    assert f"Write on the transactional id {config.name}-0" in await said(opened_task(config))
    async with open_reader(kafka) as reader:
        fetching = reader.fetch({TopicPartition(state, 0): 0})
        assert f"Read on the topic {state}" in await said(fetching)


PLUGIN = """
    from app.plugin import app

    sizes = app.topic("{name}-sizes")
    latest = app.Table("latest", default=str)

    @app.agent(app.feed("note"))
    async def keep(notes):
        async for key, note in notes.group_by(lambda it: it.id, name="id").items():
            await sizes.send(value=[len(latest[key]), len(note.text)])
            latest[key] = note.text
"""
CONFIG = """
    name: {name}
    plugins: [plugin.py]
    web: {{listen: "{web}"}}
    edge: {{id: shed, heartbeat: 500ms}}
    sources:
      camera: {{type: http, listen: "{camera}"}}
      notes: {{type: http, listen: "{notes}"}}
      theirs: {{type: kafka, topic: {name}-theirs}}
    lookups:
      limits: {{file: limits.csv, key: id, fields: {{max: float, about: str}}}}
    feeds:
      picture: {{from: camera, format: raw}}
      note: {{from: notes, key: {key}, topic: false, fields: {{id: str, absent: str, text: str}}}}
      fridge:
        from: theirs
        key: id
        fields: {{id: str, temp: float}}
        enrich: {{limit: {{lookup: limits, by: id}}}}
    rules:
      warm: {{from: fridge, when: temp > limit.max, topic: {name}-warm}}
      repeated: {{from: note, when: text == prev.text}}
    sinks:
      pictures:
        {{type: files, from: picture, path: pictures, format: raw, content: content}}
"""


def post(address, body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(urllib.request.Request(f"http://{address}/", body), timeout=60).close()


class Installation:
    """A config for each kind of user, and the addresses in it."""

    def __init__(self, rented, processes):
        self.rented, self.processes, self.folder = rented, processes, processes.folder
        self.name = f"shed{uuid.uuid4().hex[:6]}"
        self.places = {it: f"{LOOPBACK}:{free_port()}" for it in ("web", "camera", "notes")}
        (self.folder / "plugin.py").write_text(textwrap.dedent(PLUGIN).format(name=self.name))
        rows = (f"f{n},8,{noise(500).hex()}\n" for n in range(5_000))
        (self.folder / "limits.csv").write_text("id,max,about\n" + "".join(rows))

    def config(self, role, key="id", partitions=2):
        content = textwrap.dedent(CONFIG).format(name=self.name, key=key, **self.places)
        kafka = self.rented.kafka(f"{self.name}-{role}", client_secret="${SECRET}")
        kafka["partitions"] = partitions
        return write_yaml(self.folder / f"{role}.yaml", content, {"kafka": kafka})

    def start(self, role, **options):
        config = self.config(role, **options)
        return self.processes.headwater(role, config=config, env={"SECRET": SECRET})

    def run(self, *arguments, role="cli"):
        config = self.folder / f"{role}.yaml"
        done = self.processes.run(*arguments, config=config, env={"SECRET": SECRET})
        assert done.returncode == 0, done.stderr
        return done.stdout

    def outputs(self, topic, at_least):
        return read_json(self.rented.address, f"{self.name}{topic}", at_least)


def test_an_installation_runs_on_exactly_what_the_command_prints(rented, processes):
    it = Installation(rented, processes)
    name, web, config = it.name, it.places["web"], it.config("cli")
    rented.provider.lives |= {f"{name}-worker": 8, f"{name}-edge": 8}
    worker, edge = it.start("worker", key="absent"), it.start("edge")
    roles = (f"--for={role}" for role in ("worker", "edge", "cli", "repartition"))
    printed = processes.run("topics", "--commands", "--replay-into=again", *roles, config=config)
    lines = printed.stdout.replace(rented.servers, rented.address).splitlines()
    for process in (worker, edge):
        process.wait_for_output("`headwater topics`")

    tools = {"kafka-topics.sh": "TopicCommand", "kafka-acls.sh": "AclCommand"}
    real = {tool: next(line for line in lines if line.startswith(tool)) for tool in tools}
    with ThreadPoolExecutor(2) as java:
        list(java.map(lambda it: kafka_tool(tools[it], *shlex.split(real[it])[1:-1]), tools))
    late = [line for line in lines if f"--group={name}-rules" in line or "pictures-state" in line]
    rented.carry_out(line for line in lines if line not in (*real.values(), *late))
    worker.wait_for_output(f"lacks the permission Read on the group {name}-rules")
    worker.wait_for_output(f"may not create topics: {name}.sink-pictures-state")
    rented.carry_out(late)
    worker.wait_ready(web)

    picture, text = noise(32 * MIB), noise(3 * MIB // 2).hex()
    note = json.dumps({"id": "n", "text": text}, separators=",:").encode()
    post(it.places["notes"], note)
    post(it.places["camera"], picture)
    produce(rented.address, f"{name}-theirs", ['{"id": "f4999", "temp": 9}'])

    assert [alert["key"] for alert in it.outputs("-warm", 1)] == ["f4999"]
    wait_for(lambda: picture in (f.read_bytes() for f in it.folder.glob("pictures/dt=*/*.bin")))
    letters = {letter["source"]: letter for letter in it.outputs(".dead", 2)}
    assert "max.message.bytes" in letters[f"topic:{name}.feed.picture"]["reason"]
    assert letters["notes"]["partial"]
    assert (
        it.run("dead", "show", letters["notes"]["id"], "--raw", "--source=notes") == note.decode()
    )

    assert worker.stop() == 0
    assert "restarts from its last commit" not in worker.output()
    worker = it.start("worker").wait_ready(web)
    it.run("dead", "redrive", "--source=notes")
    assert it.outputs("-sizes", 1) == [[0, len(text)]]

    it.config("repartition")
    it.run("repartition", "3", role="repartition")
    it.config("cli", partitions=3)
    worker.wait_ready(web)
    post(it.places["notes"], note)

    assert sorted(it.outputs("-sizes", 2)) == [[0, len(text)], [len(text)] * 2]
    repeated = wait_for(lambda: [a for a in it.outputs(".alerts", 1) if a["rule"] == "repeated"])
    with ThreadPoolExecutor(2) as commands:
        acked, exported, _, _ = commands.map(
            lambda arguments: it.run(*arguments),
            [
                ("alerts", "ack", repeated[0]["id"]),
                ("export", "note"),
                ("replay", "--into=again"),
                ("plan",),
            ],
        )
    assert repeated[0]["id"] in acked
    shown = wait_for(lambda: get_json(web, "/api/readings/note/n")["items"])
    assert [each["data"]["text"] for each in shown] == [text] * 2
    assert [each["data"]["text"] for each in json_lines(exported)] == [text] * 2
    assert {a["rule"] for a in read_json(rented.address, "again.alerts")} >= {"warm", "repeated"}
    [saved] = it.folder.glob("pictures/dt=*/*.bin")
    saved.unlink()
    it.run("replay", "--replace=pictures", "--from=1h")
    assert [file.read_bytes() for file in it.folder.glob("pictures/dt=*/*.bin")] == [picture]
    assert rented.provider.issued[f"{name}-edge"] > 2
    assert "lost Kafka" not in edge.output()
