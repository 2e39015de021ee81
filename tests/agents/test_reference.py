import asyncio

import pytest

from agents.route.reference import ReferenceData
from feeds.router import Router
from models.times import to_datetime
from tests.support import eventually
from tests.support.routing import T0, Routing
from tests.support.topics import produce

LIMITS = "id,max,since\na,{},2026-01-01\n"


class Worker(Routing):
    def __init__(self, folder, name, servers, max_type="float"):
        folder.mkdir()
        self.file = folder / "limits.csv"
        text = f"""
            name: {name}
            kafka: {{servers: "{servers}"}}
            lookups:
              limits:
                {{file: limits.csv, key: id, fields: {{max: {max_type}, since: time}}, every: 50ms}}
            feeds:
              outside: {{from: posts, key: id, time: ts, fields: {{id: str, temp: float}}}}
              fridge:
                from: line
                fields: {{id: str}}
                enrich: {{limit: {{lookup: limits, by: id}}, air: {{latest: outside, by: id}}}}
        """
        super().__init__(text, folder)
        self.data = ReferenceData(self.config, self.feeds, {"limits"})
        self.router = Router(self.feeds, self.data.references)

    @property
    def problems(self):
        return [(problem.cause, problem.at_once) for problem in self.data.reporter.held()]

    def sees(self, step, field):
        return (self.one({"id": "a"}).data[step] or {}).get(field)


@pytest.fixture
async def start(tmp_path, name, kafka):
    tasks = []

    def start_worker(limit=None, servers=kafka, **options):
        worker = Worker(tmp_path / f"worker{len(tasks)}", name, servers, **options)
        if limit is not None:
            worker.file.write_text(LIMITS.format(limit))
        worker.loaded = asyncio.create_task(worker.data.load())

        async def follow():
            await worker.loaded
            await worker.data.follow()

        tasks.append(asyncio.create_task(follow()))
        return worker

    yield start_worker
    for task in tasks:
        task.cancel()
    ended = await asyncio.gather(*tasks, return_exceptions=True)
    assert all(isinstance(end, asyncio.CancelledError) for end in ended)


async def test_a_worker_with_no_copy_of_a_lookup_waits_for_anothers_and_follows_it(start):
    without = start()
    await eventually(lambda: "limits.csv: No such file" in (without.data.problem or ""))
    assert not without.loaded.done()

    owner = start(4)
    await asyncio.gather(owner.loaded, without.loaded)
    assert (without.sees("limit", "max"), without.sees("limit", "since")) == (4, to_datetime(T0))
    assert without.data.lookup_keys("limits") == owner.data.lookup_keys("limits")
    assert (without.data.lookup_keys("limits")[1], without.data.problem) == (["a"], None)

    owner.file.write_text(LIMITS.format(5))
    await eventually(lambda: owner.sees("limit", "max") == without.sees("limit", "max") == 5)


async def test_workers_whose_files_differ_agree_on_the_last_one_loaded(start):
    await (first := start(4)).loaded
    await (second := start(6)).loaded
    await eventually(lambda: first.sees("limit", "max") == second.sees("limit", "max") == 6)


async def test_a_worker_that_starts_with_a_stale_file_reverts_nobody(start, tmp_path, name, kafka):
    stale = Worker(tmp_path / "stale", name, kafka)
    stale.file.write_text(LIMITS.format(4))
    await (owner := start(5)).loaded
    await stale.data.load()
    await (witness := start()).loaded
    assert [each.sees("limit", "max") for each in (stale, owner, witness)] == [5, 5, 5]
    assert stale.problems == [("ignored", False)]

    following = asyncio.create_task(stale.data.follow())
    stale.file.write_text(LIMITS.format(6))
    await eventually(lambda: stale.sees("limit", "max") == owner.sees("limit", "max") == 6)
    await eventually(lambda: not stale.problems)
    following.cancel()
    await asyncio.wait([following])


async def test_a_worker_may_go_back_to_an_older_file_of_its_own(tmp_path, name, kafka):
    worker = Worker(tmp_path / "only", name, kafka)
    for limit in (4, 5):
        worker.file.with_name(f"{limit}.csv").write_text(LIMITS.format(limit))
    for limit in (5, 4):
        worker.file.unlink(missing_ok=True)
        worker.file.symlink_to(f"{limit}.csv")
        await (data := ReferenceData(worker.config, worker.feeds, {"limits"})).load()
        assert data.references.lookups["limits"].rows["a"]["max"] == limit


async def test_a_copy_made_under_another_config_is_not_used(start):
    await start(4).loaded
    edited = start(max_type="str")
    await eventually(lambda: edited.data.problem)
    assert not edited.loaded.done()


async def test_a_late_worker_has_the_reference_readings_before_it_routes(start, kafka, name):
    await (early := start(4)).loaded
    sent = [{"id": "a", "temp": 1, "ts": T0 - 1000}, {"id": "a", "temp": 99, "ts": T0 + 10**9}]
    records = [early.data.record(each) for each in early.send(*sent, source="posts").readings]
    assert records[0][0] != records[1][0], "compaction would keep only the wrong clock's"
    produce(kafka, f"{name}.reference", [(records[0][0], b"not ours"), *records])

    await (late := start(4)).loaded
    assert late.sees("air", "temp") == 1


async def test_changes_made_during_an_outage_arrive_after_it(start, kafka, name, kafka_link):
    await (cut_off := start(4, kafka_link.address)).loaded
    await (other := start(4)).loaded
    kafka_link.cut()
    cut_off.file.write_text(LIMITS.format(7))
    reading = other.one({"id": "a", "temp": 2, "ts": T0}, source="posts")
    produce(kafka, f"{name}.reference", [other.data.record(reading)])
    await asyncio.sleep(1)  # For the change to be noticed while Kafka is away.
    kafka_link.mend()
    await eventually(lambda: other.sees("limit", "max") == cut_off.sees("limit", "max") == 7)
    await eventually(lambda: cut_off.sees("air", "temp") == 2)


async def test_a_lookup_too_large_to_share_is_reported_and_stops_no_worker(start, monkeypatch):
    monkeypatch.setattr("agents.route.reference.MAX_RECORD_BYTES", 2**16 + 2000)
    await start(4).loaded
    large = start(5)
    large.file.write_text(LIMITS.format(5) + "".join(f"k{n},{n},\n" for n in range(3000)))
    await eventually(lambda: large.problems == [("too_large", True)])
    assert large.sees("limit", "max") == 4
    large.file.write_text(LIMITS.format(6))
    await eventually(lambda: large.sees("limit", "max") == 6 and not large.problems)
