"""What counts as one source, and the claims of edges on different machines."""

import asyncio
import secrets
from contextlib import asynccontextmanager

import pytest

from agents.route.twin_edges import EpochTurns
from clients.cancelling import cancel
from edge.clock import Clock
from edge.line import SourcePort
from edge.sharing.fleet import FleetClaims
from edge.sharing.places import AddressScope, SharedPlace, place_of
from edge.sharing.turns import Turns
from edge.spool.queue import Spool
from edge.store import Store
from models.config import Config
from tests.edge.harness import configure
from tests.support import eventually


def place(tmp_path, **source):
    return place_of("fleet", "s", configure(tmp_path, source).sources["s"])


@pytest.mark.parametrize(
    ("url", "reach"),
    [
        ("postgresql://u@localhost/db", AddressScope.MACHINE),
        ("postgresql:///db?host=/run/postgresql", AddressScope.MACHINE),
        ("postgresql://%2Frun%2Fpostgresql/db", AddressScope.MACHINE),
        ("postgresql://[::1]/db", AddressScope.MACHINE),
        ("sqlite:///db", AddressScope.MACHINE),
        ("postgresql://192.168.1.10/db", AddressScope.SITE),
        ("postgresql://db/db", AddressScope.SITE),
        ("postgresql://till.local/db", AddressScope.SITE),
        ("postgresql://db.example.com/db", AddressScope.WORLD),
        ("postgresql://a.example.com:1,b.example.com:2/db", AddressScope.WORLD),
    ],
)
def test_how_far_an_address_means_one_thing(tmp_path, url, reach):
    assert place(tmp_path, type="sql", url=url, table="t", cursor="id").reach is reach


def test_what_makes_two_sources_the_same(tmp_path):
    def key(url, topics="t", **more):
        return place(tmp_path, type="mqtt", url=url, topics=topics, **more).key

    same = key("mqtt://localhost"), key("mqtt://127.0.0.1:1883/", client_id="x")
    others = key("mqtt://localhost:1"), key("mqtt://localhost", "u"), key("mqtt://u:p@localhost")
    assert (len(set(same)), len({*same, *others})) == (1, 4)
    assert place(tmp_path, type="mqtt", url="mqtt://h", topics="t", shared=False) is None
    assert place(tmp_path, type="tcp", listen=5005) is None


class Contender:
    """An edge's turns, on a machine of its own, with a source that does nothing."""

    def __init__(self, config, place):
        self.is_reading = False
        self.store = Store(Spool(config.name, config.edge), Clock())
        self.line = SourcePort("s", f"session-{config.edge.name}", self.store)
        run = secrets.randbits(52)
        self.claims = FleetClaims(config, [place], run)
        self.turns = Turns(config, self.store, self.line, place, self.claims, run)
        for claim in self.turns._machine:
            claim._address += config.edge.name

    async def listen(self):
        self.is_reading = True
        try:
            await asyncio.Future()
        finally:
            self.is_reading = False

    def says(self, text):
        return any(text in problem.message for problem in self.store.reporter.held())


@pytest.fixture
def contender(tmp_path, kafka, name, monkeypatch):
    monkeypatch.setattr("edge.sharing.fleet._FIRST_LOOK_S", 60)

    @asynccontextmanager
    async def run(edge, place, servers=kafka):
        tree = {
            "name": name,
            "kafka": {"servers": servers},
            "edge": {"id": edge, "spool": {"path": f"{edge}.db"}},
            "problems": {"after": "1ms"},
            "sources": {"s": {"type": "tcp", "listen": 0}},
        }
        it = Contender(Config.model_validate(tree, context={"folder": tmp_path}), place)
        jobs = it.store.run(), it.claims.run(), it.turns.run(it.listen)
        storing, *others = map(asyncio.create_task, jobs)
        try:
            yield it
        finally:
            await cancel(others)
            await it.store.flush()
            await cancel([storing])
            await it.store.close()

    return run


async def test_a_broker_is_handed_over_with_its_session(contender):
    broker = SharedPlace("broker", AddressScope.WORLD, can_hand_over=True)
    async with contender("b", SharedPlace("other", AddressScope.WORLD, True)) as bystander:
        await eventually(lambda: bystander.is_reading)
    async with asyncio.TaskGroup() as tasks:
        leave = asyncio.Event()

        async def first():
            async with contender("a", broker) as it:
                await eventually(lambda: it.is_reading)
                reads.set()
                await leave.wait()

        reads = asyncio.Event()
        tasks.create_task(first())
        await reads.wait()
        async with contender("b", broker) as second:
            await eventually(lambda: second.says("edge a reads it"))
            assert not second.is_reading
            leave.set()
            await eventually(lambda: second.is_reading)
            assert (second.line.identity, second.store.reporter.held()) == ("session-a", [])


async def test_a_table_stays_with_its_reader_through_restarts_and_outages(contender, kafka_link):
    table = SharedPlace("table", AddressScope.WORLD, can_hand_over=False)
    async with contender("a", table) as first:
        await eventually(lambda: first.is_reading)
        async with contender("b", table) as second:
            await eventually(lambda: second.turns._memory.stands_by_for)
    kafka_link.cut()
    async with contender("b", table, kafka_link.address) as second:
        await eventually(lambda: second.says("would read the same again"))
        async with contender("a", table, kafka_link.address) as first:
            await eventually(lambda: first.is_reading)
            assert not second.is_reading


async def test_of_two_that_started_offline_one_stands_down(contender, kafka_link):
    url = SharedPlace("url", AddressScope.WORLD, can_hand_over=True)
    kafka_link.cut()
    async with (
        contender("a", url, kafka_link.address) as one,
        contender("b", url, kafka_link.address) as other,
    ):
        await eventually(lambda: one.is_reading and other.is_reading)
        kafka_link.mend()
        await eventually(lambda: one.says("stands by") or other.says("stands by"))
        assert one.is_reading != other.is_reading


async def test_at_a_private_address_both_read_and_the_doubt_is_told(contender):
    lan = SharedPlace("lan", AddressScope.SITE, can_hand_over=True)
    async with contender("a", lan) as one, contender("b", lan) as other:
        await eventually(lambda: one.says("shared: false") or other.says("shared: false"))
        assert one.is_reading and other.is_reading


@pytest.mark.parametrize(
    ("epochs", "are_two"),
    [("1111222233334444", False), ("1112122222", False), ("12121212", True), ("1231231", True)],
)
def test_only_epochs_that_take_turns_are_two_edges(epochs, are_two):
    twins = EpochTurns(0)
    verdicts = [twins.take(int(epoch), n * 2500, 5000) for n, epoch in enumerate(epochs)]
    assert (True in verdicts) == are_two


async def test_a_renamed_source_takes_turns_with_an_edge_that_has_only_its_old_name(contender):
    renamed = SharedPlace("new", AddressScope.WORLD, can_hand_over=True, former_keys=("old",))
    async with contender("a", renamed) as first:
        await eventually(lambda: first.is_reading)
        for name in ("old", "new"):
            async with contender(name, SharedPlace(name, AddressScope.WORLD, True)) as other:
                await eventually(lambda: other.says("edge a reads it"))
                assert (first.is_reading, other.is_reading) == (True, False)
