"""A sink's backlog and its owed messages, with a list in place of Kafka."""

from collections import Counter
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition

from agents.runtime.task import Batch
from agents.sinks import backlog, owed
from agents.sinks.delivery import SinkDelivery, SinkParts
from agents.sinks.progress import SinkProgress
from agents.sinks.resending import Resender
from agents.sinks.starting import SinkStart
from clients.kafka.outbox import Destination
from models.notices import Redrive
from models.outputs import Dead, from_json
from models.problems import Reporter
from models.redriven import RedrivenIds
from tests.sinks.making import T0, alert, reading
from tests.support import eventually
from tests.support.packs import packed


class Partition:
    """A task and its history."""

    partition, problem = 0, None

    def __init__(self, made):
        self.tp = TopicPartition(made.topics.readings.name, 0)
        self.log, self.dead, self.held, self.positions = [], [], None, {self.tp: 0}
        self.destinations = {made.topics.dead.name: Destination(1, 2**20)}
        self.reporter, self.counts = Reporter(), Counter()
        self.progress = SinkProgress(self, "out", made.topics, SinkStart(self, made.intake))
        self.delivery = SinkDelivery(
            self.progress, SinkParts(made.intake, made.retrier, self, ""), made.sink
        )

    async def take(self, *readings):
        record = SimpleNamespace(offset=len(self.log), timestamp=T0, value=packed(readings))
        new = [record] if readings else []
        self.log += new
        await self.delivery.take(Batch(self, *self.tp, new, caught_up=True))
        self.positions[self.tp] = len(self.log)

    async def is_done(self):
        await self.take()
        return self.held is None

    def share(self, table, factory):
        return factory(self)

    def resume_from(self, topic, partition, offset):
        self.held = offset

    def send(self, topic, key, value):
        self.dead.append(from_json(value))

    def count(self, name, amount=1):
        self.counts[name] += amount

    async def commit(self):
        pass

    async def bounds(self, tp):
        return 0, len(self.log)

    async def records(self, tp, start, end):
        for record in self.log[start:end]:
            yield [record]


@pytest.mark.parametrize("mended", [True, False])
async def test_what_does_not_fit_in_memory_is_probed_with_and_read_again(
    rig, receiver, monkeypatch, mended
):
    monkeypatch.setattr(backlog, "MOST_EVENTS", 5)
    receiver.answer = lambda request: 400 if request.json["key"] == "bad" else 200
    task = Partition(rig({"type": "http", "url": receiver.url}))
    for n in range(0, 40, 2):
        await task.take(reading(n, "bad"), reading(n + 1, "bad"))
    assert (task.held, task.dead) == (0, [])
    if mended:
        receiver.answer = lambda _: 200
    await task.take(reading(40, "good"), reading(41, "good"))
    await eventually(task.is_done)
    stored = [request.json["data"]["n"] for request in receiver.accepted()]
    assert (stored, len(task.dead)) == ((list(range(42)), 0) if mended else ([40, 41], 40))


async def test_a_target_that_refuses_one_message_or_all_keeps_a_bounded_queue(
    rig, receiver, monkeypatch
):
    monkeypatch.setattr(owed, "_LONGEST_PAUSE_S", 0.01)
    monkeypatch.setattr("agents.sinks.resending.MOST_MESSAGES", 2)
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.request_rate_per_sec", 0)
    url = f"json://{receiver.address}/good, json://{receiver.address}/picky"
    made = rig({"type": "notify", "from": "alerts", "url": url})
    task = Partition(made)
    resender = Resender(made.sink, made.retrier, task.progress)
    receiver.answer = lambda r: 422 if r.path == "/picky" and b"bad" in r.body else 200

    async def notify(key):
        await made.sink.write(made.events([alert(id=key, key=key)]), resender.owed)
        await resender.resend()
        task.progress.release()

    for key in ("bad1", "bad2", "bad3"):
        await notify(key)
    [problem] = made.retrier.reporter.held()
    assert problem.cause and (problem.count, len(task.dead)) == (2, 1)

    async def is_empty():
        await resender.resend()
        task.progress.release()
        return not made.retrier.reporter.held()

    await notify("fine")
    await eventually(is_empty)
    assert [len(receiver.accepted(path)) for path in ("/good", "/picky")] == [4, 1]

    receiver.answer = lambda _: 200
    for letter in task.dead:
        record = SimpleNamespace(offset=0, timestamp=T0)
        await made.sink.write([made.intake.redriven(letter, "redrives", record, "log1")])
    assert [len(receiver.accepted(path)) for path in ("/good", "/picky")] == [4, 4]


@pytest.mark.parametrize("edit", ["corrected", "moved up"])
async def test_what_waits_for_a_target_outlasts_an_edit_of_the_url(rig, receiver, edit):
    port = receiver.address.partition(":")[2]
    good, other = f"json://{receiver.address}/good", f"form://{receiver.address}/other"
    before = rig({"type": "notify", "from": "alerts", "url": f"{good}, {other}"})
    waiting = owed.OwedMessages()
    receiver.answer = lambda request: 503 if request.path == "/other" else 200
    await before.sink.write(before.events([alert()]), waiting)

    receiver.answer = lambda _: 200
    url = other if edit == "moved up" else f"form://localhost:{port}/other"
    after = rig({"type": "notify", "from": "alerts", "url": url})
    task = Partition(after)
    resender = Resender(after.sink, after.retrier, task.progress)
    resender.owed.restore(dict(waiting.changes()))
    await resender.resend()
    task.progress.release()

    assert len(task.dead) == (edit == "corrected")
    for letter in task.dead:
        record = SimpleNamespace(offset=0, timestamp=T0)
        await after.sink.write([after.intake.redriven(letter, "redrives", record, "log1")])
    assert len(receiver.accepted("/other")) == 1


def test_an_id_is_remembered_for_as_long_as_its_letter_can_be_redriven():
    def request(id_, written, oldest):
        return Redrive(Dead(id=id_, source="s", reason="", payload=b""), written, oldest)

    ids = RedrivenIds()
    ids.restore({b'"old"': b"\x01100"})
    assert not ids.take(request("old", 90, 90), now=200)
    assert ids.take(request("ahead", 900, 90), now=200)
    assert ids.take(request("new", 150, 150), now=300)
    assert ids.changes() == [(b'"old"', None)]
    assert not ids.take(request("old", 90, 90), now=400)
    assert not ids.take(request("ahead", 900, 900), now=950)
