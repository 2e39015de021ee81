"""What a relay turns away. Both sides say why, and the sender keeps it."""

import asyncio
import http.client
import tracemalloc
from contextlib import closing

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from edge.parcels import Parcel
from edge.relay_protocol import MAX_RELAYS, RelayBatch, decode_receipt, encode_batch
from edge.room import FillLimit
from edge.sources.relay_sessions import RelaySession
from models.raw import SHIPMENT, Hop, Message, Shipment
from tests.support import eventually, free_port

USERS = {"users": {"shop-1": "one", "shop-2": "two", "north": "far"}}


async def tells(node, text):
    def found():
        problems = [*node.service.problems.recent(), *node.service.problems.held()]
        events = [
            it for beat in node.kafka.edges[node.config.edge.name].beats for it in beat.events
        ]
        node.service.heartbeats.beat()
        return next((it for it in (*problems, *events) if text in it.message), None)

    return await eventually(found, text)


@pytest.mark.parametrize(
    ("auth", "login", "why"),
    [
        ({"token": "one"}, {"token": "hunter2"}, "token or password is wrong"),
        (USERS, {}, "token or password is wrong"),
        (USERS, {"token": "two"}, "or is another edge's"),
        (USERS, {"username": "shop-2", "password": "two"}, "may not speak as the edge 'shop-1'"),
    ],
)
async def test_a_wrong_login_loses_nothing(network, caplog, auth, login, why):
    hq = await network.relay("hq", auth=auth)
    shop = await network.edge("shop-1", hq, **login)
    await shop.put(b"kept")
    await shop.says(why)
    assert (await tells(hq, why)).examples == ("'shop-1' at 127.0.0.1",)
    assert ("shop-1" not in network.kafka.edges, "hunter2" in caplog.text) == (True, False)
    await shop.stop()
    await network.edge("shop-1", hq, token="one")
    assert await network.kafka.has("shop-1", 1) == [b"kept"]


async def test_a_relay_speaks_only_for_its_own_edges_and_the_others_go_on(network):
    hq = await network.relay("hq", auth=USERS, speaks_for={"north": "shop-*"})
    north = await network.relay("north", hq, password="far")
    van, shop = await network.edge("van", north), await network.edge("shop-9", north)
    await van.put(b"held")
    await van.is_empty()
    await shop.put(b"passed")
    assert await network.kafka.has("shop-9", 1) == [b"passed"]
    assert (await tells(north, "add it to sources.in.speaks_for")).examples == ("van",)
    assert "van" not in network.kafka.edges
    await hq.stop()
    await network.relay("hq", port=hq.port, auth=USERS, speaks_for={"north": "*"})
    assert await network.kafka.has("van", 1) == [b"held"]


@pytest.mark.parametrize("length", [1, 2, 3])
async def test_a_loop_is_refused_and_loses_nothing(network, length):
    ports = [free_port() for _ in range(length)]
    urls = [f"http://127.0.0.1:{port}" for port in ports[1:] + ports[:1]]
    relays = [await network.relay(f"r{n}", urls[n], port=ports[n]) for n in range(length)]
    for relay in relays:
        await relay.put(b"kept")
    for relay in relays:
        await relay.says("would relay to itself" if length == 1 else "the relays form a loop")
    await relays[0].stop()
    await network.relay("r0", port=ports[0])

    def has_come(edge):
        entries = (it for each in network.kafka.edges[edge].shipments for it in each.entries)
        return any(isinstance(it, Message) for it in entries)

    await eventually(lambda: all(has_come(f"r{n}") for n in range(length)), "every relay's message")


def parcel(payload=b"m", edge="shop-1", sequence=0):
    shipment = Shipment(edge, 1, sequence, [Message("s", 0, 0, payload)], 0, True, {}, {})
    return Parcel(edge, SHIPMENT.encode(shipment))


def batch(*parcels, number=1):
    return encode_batch(RelayBatch(1, number, 0, 0, list(parcels)))


async def post(relay, body):
    def exchange():
        with closing(http.client.HTTPConnection("127.0.0.1", relay.port)) as connection:
            connection.request(
                "POST", "/", body, {"x-edge": "shop-1", "Authorization": "Bearer one"}
            )
            answer = connection.getresponse()
            return answer.status, decode_receipt(answer.read()).refusal

    return await asyncio.to_thread(exchange)


async def test_damaged_oversized_and_forged_shipments_are_refused(network):
    hq, good = await network.relay("hq", auth=USERS), batch(parcel(bytes(range(99))))
    bomb = batch(parcel(bytes(50 * 2**20)))
    cases = [
        (good[:-20] + b"?" + good[-19:], 400, "was damaged on its way"),
        (good[:-1], 400, "was damaged on its way"),
        (good + good[2:], 400, "was damaged on its way"),
        (b"", 400, "not a batch"),
        (b'{"temp": 4}', 400, "not a batch"),
        (batch(Parcel("shop-1", parcel().shipment[:-1])), 400, "damaged shipment"),
        (batch(Parcel("shop-1", b"\x02later")), 400, "upgrade the relay"),
        (batch(replace(parcel(edge="shop-2"), edge="shop-1")), 400, "not of the edge"),
        (batch(replace(parcel(), via=[Hop("shop-1", 2**62)])), 400, "impossible times"),
        (encode_batch(RelayBatch(1, 1, 0, 2**64 - 1, [parcel()])), 400, "an impossible time"),
        (batch(parcel(), parcel(edge="shop-2")), 403, "may not speak as the edge 'shop-2'"),
        (batch(replace(parcel(), via=[Hop("north", 0)])), 403, "another relay has forwarded"),
        (batch(parcel(bytes(700_000))), 413, "over the limit of 655,360"),
        (bytes(2**20 + 1), 413, "over the limit of 1,048,576"),
        (iter([bytes(2**19)] * 3), 413, "over the limit of 1,048,576"),
        (bomb, 413, "over the limit of 1,048,576"),
    ]
    tracemalloc.start()
    answers = [await post(hq, body) for body, _, _ in cases]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    for (status, refusal), (_, expected, why) in zip(answers, cases, strict=True):
        assert (status, why in refusal) == (expected, True), refusal
    assert (peak < 10 * 2**20, hq.lines["in"].refused) == (True, len(cases))
    await tells(hq, "over the limit")
    assert await post(hq, good) == (200, None)
    assert await network.kafka.has("shop-1", 1) == [bytes(range(99))]


async def test_a_batch_never_overtakes_one_that_failed(network):
    hq = await network.relay("hq")
    first, second = (batch(parcel(b"%d" % n, sequence=n), number=n + 1) for n in range(2))
    assert [(await post(hq, it))[0] for it in (second, first, second)] == [409, 200, 200]
    assert await network.kafka.has("shop-1", 2) == [b"0", b"1"]


def test_a_stall_on_the_way_counts_as_time_held():
    session, sent = RelaySession(), [(1, 0, 0), (2, 1, 1000), (3, 1, 2000), (4, 3, 31_000)]
    batches = [RelayBatch(1, number, acknowledged, time, []) for number, acknowledged, time in sent]
    arrivals = [500, 30_500, 30_500, 31_500]
    assert list(map(session.delay, batches, arrivals)) == [0, 29_000, 28_000, 0]


async def test_one_senders_backlog_leaves_room_for_another_and_does_not_delay_it(network):
    network.kafka.up = False
    hq = await network.relay("hq", size="2MB")
    busy, quiet = await network.edge("busy", hq), await network.edge("quiet", hq)
    await busy.put(*(sent := [(b"%d" % number).ljust(1000) for number in range(3000)]))
    await busy.says("no room for more of ours")
    assert (await tells(hq, "has no room")).examples == ("busy",)
    assert 500_000 < hq.store.spool.lanes.by_sender["busy"] < 800_000
    await quiet.put(b"live")
    await quiet.is_empty()

    order, take = [], network.kafka.send
    network.kafka.send = lambda parcels: order.extend(it.edge for it in parcels) or take(parcels)
    network.kafka.up = True
    assert await network.kafka.has("busy", 3000) == sent
    assert network.kafka.edges["quiet"].payloads == [b"live"]
    assert order[: order.index("quiet")].count("busy") <= 2


async def test_an_edge_goes_on_telling_of_an_earlier_run_that_a_relay_could_lose(network, tmp_path):
    network.kafka.up = False
    shop = await network.edge("shop", hq := await network.relay("hq"))
    await shop.put(b"lost", b"too")
    await shop.is_empty()
    await shop.stop()
    await (await shop.start()).put(b"lost")
    await shop.is_empty()
    await hq.stop()
    for file in tmp_path.glob("hq.db*"):
        file.unlink()
    await shop.put(b"kept")
    await shop.says("cannot reach")
    network.kafka.up = True
    await hq.start()
    assert await network.kafka.has("shop", 1) == [b"kept"]
    assert network.kafka.edges["shop"].count("delivered") == 4


async def test_each_change_of_relay_counts_as_a_move(network):
    shop = await network.edge("shop", first := await network.relay("first"))
    await shop.put(b"0")
    await network.kafka.has("shop", 1)
    await first.stop()
    await network.relay("second", port=first.port)
    await eventually(lambda: shop.service.heartbeats.beat() or paths(network)[-1] == "1>second:0")
    await shop.stop()
    await (await network.edge("shop")).put(b"1")
    await network.kafka.has("shop", 2)
    assert (paths(network)[0], paths(network)[-1]) == ("0>first:0", "2")


def paths(network):
    return [shipment.path for shipment in network.kafka.edges["shop"].shipments]


async def test_a_relays_own_backlog_shuts_no_edge_out(network, monkeypatch):
    monkeypatch.setattr("edge.store.Store.is_draining", True)  # Slowly.
    network.kafka.up = False
    hq = await network.relay("hq", size="1MB")
    while hq.lines["s"].fits(10_000):
        await hq.put(bytes(9_000))
    assert not hq.store.fits(0, FillLimit.RELAYED)
    shop = await network.edge("shop", hq)
    await shop.put(b"live")
    await eventually(lambda: hq.store.spool.lanes.by_sender["shop"], "room for the shop")


async def test_the_first_shipment_after_a_move_tells_of_the_run_before(network):
    """Only by that one do the rules learn that messages are missing."""
    cut_off = await network.relay("old", f"http://127.0.0.1:{free_port()}")
    shop = await network.edge("shop", cut_off)
    await shop.put(b"held", b"too")
    await shop.is_empty()
    await shop.stop()
    await (await network.edge("shop", await network.relay("new"))).put(b"live")
    await network.kafka.has("shop", 1)
    first = network.kafka.edges["shop"].shipments[0]
    earlier = [it for epoch, it in first.ledgers.items() if epoch != first.epoch]
    assert [it["s"].delivered for it in earlier] == [2]


async def test_what_is_refused_under_a_former_id_waits_while_the_rest_goes_on(network, caplog):
    """As on a copied card that is given its own id, or after a first start with a wrong one."""
    hq = await network.relay("hq", auth=USERS)
    shop = await network.edge("shop-2", hq, spool="shop.db", token="wrong")
    await shop.put(*(kept := [(b"%d" % number).ljust(1000) for number in range(300)]))
    await shop.stop()
    shop = await network.edge("shop-1", hq, spool="shop.db", token="one")
    await shop.put(b"own")
    assert await network.kafka.has("shop-1", 1) == [b"own"]
    assert (await tells(shop, "only a copy of another edge's")).examples == ("shop-2",)
    assert "was that of the edge 'shop-2'" in caplog.text
    assert "shop-2" not in network.kafka.edges
    await hq.stop()
    await network.relay("hq", port=hq.port, auth=USERS, speaks_for={"shop-1": "shop-2"})
    assert await network.kafka.has("shop-2", 300) == kept
    await shop.is_empty()
    assert [network.kafka.edges[it].count("delivered") for it in ("shop-1", "shop-2")] == [1, 300]
    assert network.kafka.edges["shop-1"].shipments[0].via[0].peer == "127.0.0.1"


async def test_a_relay_that_drops_its_own_oldest_shuts_no_edge_out(network, monkeypatch):
    monkeypatch.setattr("edge.store.Store.is_draining", True)  # Slowly.
    network.kafka.up = False
    hq = await network.relay("hq", size="1MB", when_full="drop_oldest")
    while not hq.store.count("evicted"):
        await hq.put(bytes(9_000))
    shop = await network.edge("shop", hq)
    await shop.put(bytes(30_000))
    await eventually(lambda: hq.store.spool.lanes.by_sender["shop"], "room for the shop")
    assert hq.store.spool.used_bytes <= hq.store.spool.capacity + 16_384


async def test_what_the_next_relay_refuses_of_one_edge_holds_up_no_other(network):
    north = await network.relay("north", await network.relay("hq"))
    far = replace(parcel(), via=[Hop("shop-1", 0)] * (MAX_RELAYS - 1))
    assert await post(north, batch(far)) == (200, None)
    assert (await tells(north, f"at most {MAX_RELAYS} relays")).examples == ("shop-1",)
    await (await network.edge("van", north)).put(b"passed")
    assert await network.kafka.has("van", 1) == [b"passed"]


async def test_a_shipment_without_the_later_fields_is_forwarded(network):
    fields = msgpack.decode(parcel().shipment[1:])[:8]
    short = Parcel("shop-1", b"\1" + msgpack.encode(fields))
    assert await post(await network.relay("hq"), batch(short)) == (200, None)
    assert await network.kafka.has("shop-1", 1) == [b"m"]
    assert network.kafka.edges["shop-1"].shipments[0].relays == ["hq"]


async def test_a_stopped_edge_no_longer_says_that_it_reads_a_shared_place(network):
    """Or the edge that replaces it would be in conflict with it."""
    shop = await network.edge("shop", await network.relay("hq"))
    shop.lines["s"].place = "the broker"
    assert shop.lines["s"].beat(0).place == "the broker"
    await shop.stop()
    assert shop.lines["s"].beat(0).place is None


async def test_a_renamed_edge_does_not_claim_the_runs_of_its_former_name(network):
    """The workers would miss their messages, which they have under that name."""
    hq = await network.relay("hq")
    for name, count in (("old", 1), ("old", 2), ("new", 1)):
        shop = await network.edge(name, hq, spool="shop.db")
        await shop.put(b"m")
        await network.kafka.has(name, count)
        await shop.is_empty()
        await shop.stop()
    assert [network.kafka.edges[it].count("delivered") for it in ("old", "new")] == [2, 1]


async def test_an_edge_uploads_nothing_while_its_relay_is_full_and_cut_off(network):
    network.kafka.up = False
    hq = await network.relay("hq", size="1MB")
    await hq.says("it is down")
    large = [batch(parcel(bytes(300_000), sequence=n), number=n + 1) for n in range(2)]
    assert [(await post(hq, it))[0] for it in (*large, batch())] == [200, 503, 503]
    network.kafka.up = True
    await hq.is_empty()
    assert [(await post(hq, it))[0] for it in (batch(), large[1])] == [200, 200]
