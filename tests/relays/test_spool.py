"""A relay's spool: lanes, offers in flight, restarts and damage."""

import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from edge.clock import Clock, Instant
from edge.parcels import Parcel
from edge.spool.lanes import HeldParcel
from edge.spool.queue import Work
from edge.status import read_status
from models.faults import UserError
from models.raw import Message
from tests.edge.harness import Received, configure
from tests.edge.test_spool import add, numbered, open_spool

HOUR = 3_600_000


def parcels(edge, numbers, size=100):
    sent = Instant("boot", 0, 0)
    return [HeldParcel(Parcel(edge, it), edge, sent) for it in numbered(numbers, size)]


def drain(spool, most_bytes=2**16, window=3):
    """The offers, each of which is delivered only once the window is full."""
    offers, in_flight, delivered = [], [], []
    while True:
        work = Work(delivered=delivered, in_flight=in_flight, offer_bytes=most_bytes)
        if offer := spool.commit(work):
            offers.append(offer)
            in_flight.append(offer)
        elif not in_flight:
            return offers
        delivered = [in_flight.pop(0)] if not offer or len(in_flight) == window else []


def forwarded(offers):
    each = (it.held.parcel for offer in offers for it in offer.parcels)
    return [(parcel.edge, int(parcel.shipment.split()[0])) for parcel in each]


def test_offers_in_flight_are_counted_in_the_ledgers_of_those_behind(tmp_path):
    for run in range(3):
        with closing(open_spool(tmp_path)) as spool:
            add(spool, numbered(range(run * 100, run * 100 + 100), 1000))
    with closing(open_spool(tmp_path)) as spool:
        kafka = Received()
        for offer in drain(spool, 1):
            kafka.take(offer.shipment)
            assert kafka.count("delivered") == len(kafka.messages)
        assert (kafka.payloads, kafka.repeats) == (numbered(range(300), 1000), 0)
        assert spool.totals["s"].delivered == 300


def test_lanes_keep_their_order_and_share_the_uplink_by_bytes(tmp_path):
    with closing(open_spool(tmp_path)) as spool:
        spool.commit(Work(parcels=parcels("bulk", range(20), 30_000) + parcels("live", range(300))))
        add(spool, [b"own"])
    config = configure(tmp_path).model_copy(update={"name": "fleet"})
    assert read_status(config)["spool"]["relayed"] == 320
    with closing(open_spool(tmp_path)) as spool:
        offers = drain(spool)
        assert (len(spool.lanes), spool.lanes.size, spool.lanes.by_sender) == (0, 0, Counter())
    order = forwarded(offers)
    assert sorted(order, key=lambda it: it[0]) == sorted(order)
    assert (len(order), order.index(("live", 299)) <= 302) == (320, True)
    assert offers[0].shipment.entries == [Message("s", 0, 0, b"own")]


def test_drop_oldest_evicts_no_other_edges_shipments(tmp_path):
    with closing(open_spool(tmp_path, max_size="300kB", when_full="drop_oldest")) as spool:
        spool.commit(Work(parcels=parcels("shop", range(10), 10_000)))
        for number in range(50):
            add(spool, numbered([number], 10_000))
        assert spool.totals["s"].evicted > 0
        assert forwarded(drain(spool)) == [("shop", number) for number in range(10)]


def test_a_damaged_parcel_costs_only_itself(tmp_path):
    with closing(open_spool(tmp_path)) as spool:
        spool.commit(Work(parcels=parcels("shop", range(10))))
    with closing(sqlite3.connect(spool.path)) as database, database:
        database.execute("UPDATE parcels SET body = substr(body, 2) WHERE id = 4")
    with closing(open_spool(tmp_path)) as spool:
        assert [number for _, number in forwarded(drain(spool))] == [0, 1, 2, *range(4, 10)]
        assert spool.damaged == 1


def test_another_config_does_not_empty_a_relays_spool(tmp_path):
    with closing(open_spool(tmp_path)) as spool:
        spool.commit(Work(parcels=parcels("shop", range(2))))
    with pytest.raises(UserError, match="holds 2 messages"):
        open_spool(tmp_path, name="other")


def test_time_held_is_by_uptime_unless_the_machine_has_restarted():
    clock = Clock()
    now = clock.instant()

    def hours(boot, uptime, wall):
        ms, is_sure = clock.since(Instant(boot, uptime, wall), {"earlier": 2 * HOUR})
        return round(ms / HOUR), is_sure

    assert hours(now.boot, now.uptime - HOUR, now.wall + 9 * HOUR) == (1, True)
    assert hours("earlier", HOUR, now.wall - 5 * HOUR) == (5, False)
    assert hours("earlier", HOUR, now.wall + 9 * HOUR) == hours("earlier", HOUR, 0) == (1, False)
