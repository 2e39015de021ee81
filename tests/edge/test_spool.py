import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from edge.spool.database import size_on_disk
from edge.spool.queue import Spool, Work
from edge.status import read_status
from models.faults import UserError
from models.raw import EdgeCounts, Message
from tests.edge.harness import Received, configure

FRESH = {"when_full": "drop_oldest"}


def open_spool(folder, name="fleet", edge="e", **settings):
    return Spool(name, configure(folder, **settings).edge.model_copy(update={"id": edge}))


def add(spool, payloads, **more):
    entries = [Message("s", 0, 0, payload) for payload in payloads]
    spool.commit(Work(entries, sum(len(payload) + 64 for payload in payloads), **more))


def drain(spool, kafka=None):
    kafka = kafka or Received()
    offer = spool.commit(Work(offer_bytes=2**16))
    while offer:
        kafka.take(offer.shipment)
        offer = spool.commit(Work(delivered=[offer], offer_bytes=2**16))
    return kafka


def numbered(numbers, size=100):
    return [(b"%d " % number).ljust(size, b"x") for number in numbers]


def test_messages_and_cursors_outlast_a_restart_in_their_own_epoch(tmp_path):
    with closing(open_spool(tmp_path)) as spool:
        add(spool, [b"a", b"b"], cursors={("s", "at"): b"2"}, filtered=Counter(s=3))
    with closing(open_spool(tmp_path)) as spool:
        assert spool.cursors == {"s": {"at": b"2"}}
        add(spool, [b"c"])
        kafka = drain(spool)
        assert spool.totals == {"s": EdgeCounts(received=6, filtered=3, delivered=3)}
    assert kafka.payloads == [b"a", b"b", b"c"]
    old, new = kafka.shipments
    assert old.epoch != new.epoch
    assert [(each.sequence, each.same_clock) for each in (old, new)] == [(0, False), (0, True)]


def test_f18_the_cap_holds_by_evicting_the_oldest_and_delivery_frees_the_space(tmp_path):
    sent = numbered(range(2000), 1000)
    with closing(open_spool(tmp_path, max_size="1MB", **FRESH)) as spool:
        for start in range(0, 2000, 10):
            add(spool, sent[start : start + 10])
            assert size_on_disk(spool.path) <= 1_000_000
        kafka = drain(spool)
        kept = len(kafka.payloads)
        assert kept > 600
        assert kafka.payloads == sent[-kept:]
        assert (kafka.count("evicted"), kafka.count("delivered")) == (2000 - kept, kept)
    with closing(open_spool(tmp_path, max_size="1MB", **FRESH)) as spool:
        spool.commit(Work())
        assert size_on_disk(spool.path) < 100_000


def test_what_may_be_in_kafka_is_never_evicted_even_after_a_crash(tmp_path):
    kafka = Received()
    with closing(open_spool(tmp_path, max_size="200kB", **FRESH)) as spool:
        add(spool, [b"first"])
        kafka.take(spool.commit(Work(offer_bytes=1000)).shipment)
    with closing(open_spool(tmp_path, max_size="200kB", **FRESH)) as spool:
        for number in range(50):
            add(spool, numbered([number], 10_000))
        drain(spool, kafka)
    assert kafka.repeats == 1
    assert kafka.count("delivered") == len(kafka.messages) == 51 - kafka.count("evicted") < 51


@pytest.mark.parametrize("seed", range(4))
def test_the_ledger_adds_up_through_restarts_lost_acks_parts_and_eviction(tmp_path, seed):
    generator, kafka, sent = random.Random(seed), Received(), []
    spool, delivered = open_spool(tmp_path, max_size="2MB", **FRESH), []
    for _ in range(150):
        size = generator.choice([20, 20, 3000, 3000, 600_000])
        payloads = numbered(range(len(sent), len(sent) + (1 if size > 9999 else 9)), size)
        sent += payloads
        add(spool, payloads, delivered=delivered)
        delivered = []
        if generator.random() < 0.4:
            offer = spool.commit(Work(offer_bytes=generator.choice([1, 2**20])))
            if generator.random() < 0.8:
                kafka.take(offer.shipment)
                delivered = [offer] if generator.random() < 0.8 else []
        if generator.random() < 0.1:
            spool.close()
            spool, delivered = open_spool(tmp_path, max_size="2MB", **FRESH), []
    drain(spool, kafka)
    spool.close()
    numbers = [int(payload.split()[0]) for payload in kafka.payloads]
    assert numbers == sorted(set(numbers))
    assert kafka.payloads == [sent[number] for number in numbers]
    evicted = len(sent) - len(numbers)
    assert evicted
    assert spool.totals == {"s": EdgeCounts(len(sent), 0, evicted, len(numbers))}
    reported = [kafka.count(fate) for fate in ("received", "evicted", "delivered")]
    assert reported == [len(sent), evicted, len(numbers)]


def fill(folder, count, per_commit):
    sent = numbered(range(count))
    with closing(open_spool(folder)) as spool:
        for start in range(0, count, per_commit):
            add(spool, sent[start : start + per_commit], cursors={("s", "at"): b"%d" % start})
    return sent, folder / "spool.db"


def recover(folder, sent):
    with closing(open_spool(folder)) as spool:
        add(spool, [b"after"])
        kafka = drain(spool)
    *saved, last = kafka.payloads
    assert last == b"after"
    assert saved == [payload for payload in sent if payload in set(saved)]
    return saved, kafka


@pytest.mark.parametrize("per_commit", [1, 100])
def test_f18_seven_bytes_cut_off_cost_one_message_at_most(tmp_path, per_commit):
    sent, file = fill(tmp_path, 100, per_commit)
    file.write_bytes(file.read_bytes()[:-7])
    saved, kafka = recover(tmp_path, sent)
    assert len(saved) >= 99
    assert kafka.count("evicted") == 100 - len(saved)


def test_a_changed_byte_costs_its_message_and_is_never_delivered(tmp_path, caplog):
    sent, file = fill(tmp_path, 100, 100)
    file.write_bytes(file.read_bytes().replace(b"42 xxx", b"43 xxx"))
    saved, kafka = recover(tmp_path, sent)
    assert saved == sent[:42] + sent[43:]
    assert (kafka.count("received"), kafka.count("evicted")) == (101, 1)
    assert "100 messages were saved, and 1 lost" in caplog.text
    with closing(open_spool(tmp_path)) as spool:
        assert spool.cursors == {"s": {"at": b"0"}}


def test_half_a_file_gives_up_its_first_half(tmp_path):
    sent, file = fill(tmp_path, 2000, 10)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    saved, kafka = recover(tmp_path, sent)
    assert len(saved) > 800
    assert kafka.count("evicted") == 2000 - len(saved)


def test_any_page_may_be_ruined_and_the_loss_is_counted_or_declared(tmp_path):
    sent, file = fill(tmp_path, 200, 10)
    whole = file.read_bytes()
    for start in range(0, len(whole), 4096):
        file.write_bytes(
            whole[:start] + random.Random(start).randbytes(4096) + whole[start + 4096 :]
        )
        saved, kafka = recover(tmp_path, sent)
        declared = any(shipment.damaged for shipment in kafka.shipments)
        assert declared or kafka.count("evicted") == 200 - len(saved)
        assert start < 4 * 4096 or len(saved) >= 160


@pytest.mark.parametrize(("file", "cut"), [("", 0), ("spool.db-wal", 7), ("spool.db", 10**6)])
def test_a_cut_that_sqlite_cannot_see_is_declared_and_a_plain_crash_is_not(tmp_path, file, cut):
    crashed, sent = tmp_path / "crashed", numbered(range(100))
    with closing(open_spool(tmp_path / "running")) as spool:
        for payload in sent:
            add(spool, [payload])
        shutil.copytree(tmp_path / "running", crashed)
    if cut:
        (crashed / file).write_bytes((crashed / file).read_bytes()[:-cut])
    saved, kafka = recover(crashed, sent)
    assert len(saved) == {0: 100, 7: 99}.get(cut, 0)
    assert kafka.shipments[-1].damaged == bool(cut)


def test_a_large_message_with_a_damaged_part_is_lost_whole(tmp_path):
    with closing(open_spool(tmp_path)) as spool:
        add(spool, [b"before", b"x" * 400_000 + b"middle" + b"x" * 400_000, b"behind"])
    file = tmp_path / "spool.db"
    file.write_bytes(file.read_bytes().replace(b"middle", b"muddle"))
    saved, kafka = recover(tmp_path, [b"before", b"behind"])
    assert (len(saved), kafka.count("evicted")) == (2, 1)


def test_a_renamed_edge_settles_its_old_account_under_the_old_name(tmp_path):
    with closing(open_spool(tmp_path, edge="old")) as spool:
        add(spool, [b"a"])
    with closing(open_spool(tmp_path, edge="older")) as spool:
        add(spool, [], filtered=Counter(s=2))
    with closing(open_spool(tmp_path, edge="new")) as spool:
        add(spool, [b"b"])
        kafka = drain(spool)
    shipped = [(each.edge, len(each.entries), len(each.ledgers)) for each in kafka.shipments]
    assert sorted(shipped) == [("new", 1, 1), ("old", 1, 1), ("older", 0, 1)]
    assert kafka.count("filtered") == 2


def test_one_process_to_a_spool(tmp_path):
    with closing(open_spool(tmp_path)), pytest.raises(UserError, match="another edge is using"):
        open_spool(tmp_path)


def test_a_backlog_is_not_sent_to_another_configs_topic(tmp_path):
    fill(tmp_path, 3, 3)
    with pytest.raises(UserError, match="holds 3 messages for the config named 'fleet'"):
        open_spool(tmp_path, name="other")
    with closing(open_spool(tmp_path)) as spool:
        drain(spool)
    with closing(open_spool(tmp_path, name="other")) as spool:
        assert (spool.totals, spool.cursors) == ({}, {})


@pytest.mark.parametrize(
    ("change", "refusal"),
    [("user_version = 3", "upgrade Headwater"), ("application_id = 7", "another program's")],
)
def test_a_file_that_is_not_ours_to_change_is_left_alone(tmp_path, change, refusal):
    _, file = fill(tmp_path, 3, 3)
    with closing(sqlite3.connect(file)) as database:
        database.execute(f"PRAGMA {change}")
    before = file.read_bytes()
    with pytest.raises(UserError, match=refusal):
        open_spool(tmp_path)
    assert file.read_bytes() == before


def test_status_of_a_stopped_edge_and_of_one_that_never_ran(tmp_path):
    config = configure(tmp_path, {"type": "tcp", "listen": 5005})
    assert read_status(config)["sources"]["s"]["received"] == 0
    assert not list(tmp_path.iterdir())
    fill(tmp_path, 7, 7)
    status = read_status(config)
    assert (status["running"], status["healthy"], status["spool"]["messages"]) == (False, False, 7)
    assert status["sources"]["s"]["problem"] == "the edge is not running"
