"""The store: what it keeps of Kafka, and what becomes of it when either is in trouble."""

import asyncio
import random
import sqlite3
import stat

import msgspec
import pytest
from confluent_kafka import Producer, TopicPartition

from app.dashboard.store import follower, index
from app.dashboard.store.database import ViewDatabase
from app.dashboard.store.errors import Loading, NotReady
from app.dashboard.store.follower import reading as for_a_command
from app.dashboard.views import history
from app.dashboard.views.alert_filters import AlertListing
from app.dashboard.views.alerts import AlertsView
from app.dashboard.views.dead import DeadListing
from app.dashboard.views.handling import Bulk
from app.dashboard.views.series import SeriesQuery
from app.dashboard.views.windows import KeyListing, WindowListing
from models.notices import Redrive
from models.outputs import Dead, WindowRow, to_json
from models.packs import Pack
from models.redriven import REDRIVEN_TABLE, RedrivenIds
from models.stored_packs import PACK
from models.times import HOUR_MS, format_time, now_ms
from rules.engine import Engine
from tests.sinks.making import alert
from tests.support import eventually
from tests.support.packs import packed
from tests.support.topics import admin_client, delete_topics
from tests.web.kept import CONFIG, MINUTE, T0, Kept, anew, every_page, query, reading

ALERTS = ("alerts", "open_alerts")


@pytest.fixture
def kept(kafka, write_config, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "SEGMENT_ENTRIES", 4)
    monkeypatch.setattr(index, "_ROWS_AN_ENTRY", 3)
    for patience in ("BRIEF_S", "PATIENCE_S"):
        monkeypatch.setattr(follower, patience, 120)
    return Kept(kafka, write_config, tmp_path)


def row(key, minute, top=1.0, revision=0, rule="r"):
    span = {"start": T0 + minute * MINUTE, "end": T0 + (minute + 1) * MINUTE}
    values = {"n": 1, "top": top}
    it = WindowRow(
        id=f"{key}{minute}", rule=rule, key=key, revision=revision, values=values, **span
    )
    return key, to_json(it)


async def temps(fleet, key="a", feed="fridge"):
    page = await fleet.devices.series(feed, key).answer(SeriesQuery(order="asc"))
    return [it["data"]["temp"] for it in page.items]


async def alert_ids(fleet):
    return sorted(it["id"] for it in (await fleet.alerts.page(AlertListing(), now_ms())).items)


async def test_any_period_of_a_key_comes_in_order_of_time_however_it_arrived(kept):
    chance, numbers = random.Random(1), iter(range(10**6))

    def pack(n):
        lateness = chance.choice([0, 0, 0, 3, 40])
        times = (T0 + (n + chance.randrange(2) - lateness) * MINUTE for _ in range(5))
        return [reading(chance.choice("abc"), time, float(next(numbers))) for time in times]

    kept.create("readings")
    sent = []
    async with kept.opened() as fleet:
        series = fleet.devices.series("fridge", "a")
        for part in (range(30), range(30, 33), range(33, 60)):  # So that a cached segment grows.
            packs = list(map(pack, part))
            sent += [it for each in packs for it in each if it.key == "a"]
            stored = [PACK.encode(Pack.of(each), chance.choice([1, 2])) for each in packs]
            kept.write("readings", [("a", it) for it in (b"junk", *stored)])
            for start, end in ((-99, 99), (7, 8), (10, 32), (70, 80)):
                start, end = T0 + start * MINUTE, T0 + end * MINUTE
                inside = sorted((it for it in sent if start <= it.time < end), key=lambda r: r.time)
                period = {"from": format_time(start), "to": format_time(end), "limit": 7}
                for order, step in (("asc", 1), ("desc", -1)):
                    items = await every_page(series.answer, SeriesQuery, order=order, **period)
                    assert [it["data"] for it in items] == [it.data for it in inside[::step]]


async def test_rows_come_in_their_last_revisions_and_outlast_a_restart_and_a_rename(kept):
    async def tops(fleet, rule, **given):
        items = await every_page(lambda it: fleet.windows.page(rule, it), WindowListing, **given)
        return [(it["key"], it["values"]["top"]) for it in items]

    kept.create("readings", "windows", "rule_state")
    rows = [row(key, minute, float(minute)) for minute in range(300) for key in "ab"]
    junk = [("a", b"{"), ("a", b'{"values":' + b"[" * 100_000), row("a", 400, rule="other")]
    kept.write("windows", [*rows, *junk, row("a", 5, -5.0, revision=1)])
    async with kept.opened() as fleet:
        items = await every_page(fleet.windows.series("r", "a").answer, KeyListing, limit=70)
        assert [it["values"]["top"] for it in items] == [*range(299, 5, -1), -5, *range(4, -1, -1)]
        kept.write("windows", [row("b", 300, 7.0)])
        assert await tops(fleet, "r", latest=True) == [("a", 299), ("b", 7)]

    period = {"from": format_time(T0 + 4 * MINUTE), "to": format_time(T0 + 6 * MINUTE)}
    renamed = {"s": CONFIG["rules"]["r"] | {"was": "r"}}
    for name, sections in (("r", {}), ("s", {"rules": renamed})):
        async with kept.opened(**sections) as fleet:
            assert await tops(fleet, name, latest=True) == [("a", 299), ("b", 7)]
            assert await tops(fleet, name, latest=True, **period) == [("a", -5), ("b", 5)]
            whole = [("a", -5), ("a", 4), ("b", 5), ("b", 4)]
            for limit in (1, 2, 3):
                assert await tops(fleet, name, limit=limit, **period) == whole


async def test_a_renamed_feed_and_rule_show_their_past_under_their_new_names(kept):
    kept.create("readings", *ALERTS)
    kept.write("readings", [("a", packed([reading("a", T0)]))])
    kept.write("alerts", [("a", to_json(alert("matched")))])
    async with kept.opened() as fleet:
        assert (await temps(fleet), await alert_ids(fleet)) == ([1], ["a1"])
    feeds = {"cooler": CONFIG["feeds"]["fridge"] | {"was": "fridge"}}
    rules = {"hot": {"from": "cooler", "when": "temp > 8", "was": "warm"}}
    async with kept.opened(feeds=feeds, rules=rules) as fleet:
        assert await temps(fleet, feed="cooler") == [1]
        [shown] = (await fleet.alerts.page(AlertListing(rule="hot", feed="cooler"), T0)).items
        assert shown["rule"] == "hot"


async def test_it_goes_on_from_where_it_was_unless_the_topics_are_others(kept, monkeypatch):
    def write(*numbers):
        kept.write("readings", [("a", packed([reading("a", T0 + n, float(n))])) for n in numbers])
        kept.write("alerts", [("a", to_json(alert("matched", f"a{n}"))) for n in numbers])

    async def wipe():
        await asyncio.to_thread(delete_topics, kept.kafka, kept.config.name)
        kept.create("readings", *ALERTS)

    outlined, outline = [], PACK.outline
    monkeypatch.setattr(PACK, "outline", lambda it: outlined.append(it) or outline(it))
    kept.create("readings", *ALERTS)
    for numbers in ((1,), (1, 2)):
        write(numbers[-1])
        async with kept.opened() as fleet:
            assert await temps(fleet) == list(numbers)
            assert await alert_ids(fleet) == [f"a{n}" for n in numbers]
    assert len(outlined) == 2

    await wipe()
    write(3, 4, 5)  # Its offsets are now past those that were read.
    async with kept.opened() as fleet:
        assert (await temps(fleet), await alert_ids(fleet)) == ([3, 4, 5], ["a3", "a4", "a5"])
        await wipe()
        write(6)

        async def shows_only_the_new():
            anew()
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(follower, "CHECK_S", 0)
                found = await asyncio.gather(temps(fleet), alert_ids(fleet), return_exceptions=True)
            return found == [[6], ["a6"]]

        await eventually(shows_only_the_new)


async def test_it_drops_what_retention_has_deleted_but_no_open_alert(kept, monkeypatch):
    kept.create("readings", "dead", *ALERTS)
    kept.write("readings", [("a", packed([reading("a", T0 + n, float(n))])) for n in range(10)])
    firing = to_json(alert(id="open"))
    kept.write("alerts", [("a", firing), *(("a", to_json(alert("matched", n))) for n in "123456")])
    kept.write("open_alerts", [("open", firing)])
    kept.write("dead", [("a", to_json(Dead(source="in", reason="bad", payload=b"x")))] * 6)
    async with kept.opened() as fleet:
        assert len(await temps(fleet)) == 10
        assert len(await alert_ids(fleet)) == 7
        assert (await fleet.dead.page(DeadListing())).letters == 6

        admin, topics = admin_client(kept.kafka), kept.topics
        names = (topics.readings.name, topics.alerts.name, topics.dead.name)
        for done in admin.delete_records([TopicPartition(it, 0, 6) for it in names]).values():
            done.result()
        monkeypatch.setattr(follower, "CHECK_S", 0)
        anew()
        assert await temps(fleet) == [6, 7, 8, 9]
        assert await alert_ids(fleet) == ["6", "open"]
        assert (await fleet.dead.page(DeadListing())).letters == 0
        assert fleet.store.db.run("SELECT first FROM segments") == [(4,), (8,)]


async def test_an_alert_whose_end_has_expired_before_its_beginning_is_not_open(kept):
    """A repartition leaves the two in different partitions, which retention cuts separately."""
    kept.create(*ALERTS)
    producer, long_ago = Producer({"bootstrap.servers": kept.kafka}), now_ms() - 2 * HOUR_MS
    for id_ in ("ended", "open"):
        producer.produce(kept.topics.alerts.name, to_json(alert(id=id_)), timestamp=long_ago)
    assert producer.flush(60) == 0
    kept.write("open_alerts", [("open", to_json(alert(id="open")))])
    for _restart in range(2):
        async with kept.opened(kafka={"servers": kept.kafka, "retention": "1h"}) as fleet:
            assert await alert_ids(fleet) == ["open"]


async def test_rows_whose_indexing_failed_are_read_again_after_a_restart(kept):
    kept.create("windows", "rule_state")
    kept.write("windows", [row("a", minute) for minute in range(20)])
    async with kept.opened() as fleet:
        await fleet.history.row_index.read()
        # As if that write had failed, and another partition's had then saved the snapshot.
        for table in ("segments", "positions"):
            fleet.store.db.run(f"DELETE FROM {table}")
        fleet.store.db.run("INSERT INTO positions VALUES (?, 0, 0)", kept.topics.windows.name)
    async with kept.opened() as fleet:
        assert (await fleet.windows.series("r", "a").answer(KeyListing())).total == 20


async def test_a_list_of_windows_counts_only_the_keys_that_have_rows(kept):
    rules = CONFIG["rules"] | {"r": CONFIG["rules"]["r"] | {"where": "temp > 5"}}
    engine = Engine(kept.project(rules=rules).rules, owns=bool)
    list(engine.take(Pack.of([reading("cold", T0, 1.0), reading("hot", T0, 9.0)])))
    kept.create("readings", "windows", "rule_state")
    kept.write("rule_state", [(b"rules/" + key, piece) for key, piece in engine.changes()])
    kept.write("windows", [row("gone", -5)])
    async with kept.opened(rules=rules) as fleet:
        for state, keys in ((None, ["gone", "hot"]), ("open", ["hot"]), ("closed", ["gone"])):
            for sort in ("key", "end"):
                page = await fleet.windows.page("r", WindowListing(state=state, sort=sort))
                assert ([it["key"] for it in page.items], page.total) == (keys, len(keys))


async def test_redriven_letters_are_no_longer_listed(kept):
    def redrive(*numbers):
        taken = RedrivenIds()
        for letter in map(letters.__getitem__, numbers):
            taken.take(Redrive(letter, 0, 0), now_ms())
            taken.finish(letter.id)
        pieces = dict(taken.changes()).items()
        kept.write("route_state", [(f"{REDRIVEN_TABLE}/".encode() + k, it) for k, it in pieces])

    async def listed(fleet):
        page = await fleet.dead.page(DeadListing())
        senders = [it for cause in page.items for it in cause.devices]
        shown = {it.device: (it.count, [one.id for one in it.letters]) for it in senders}
        return page.letters, page.redriven, shown

    letters = [
        Dead(id=f"d{n}", source="in", reason="bad", payload=b"x", topic=topic)
        for n, topic in enumerate("aab")
    ]
    kept.create("dead", "route_state")
    kept.write("dead", [("in", to_json(it)) for it in letters])
    async with kept.opened() as fleet:
        assert (await listed(fleet))[:2] == (3, 0)
        redrive(1, 2)
        assert await listed(fleet) == (1, 2, {"a": (1, ["d0"])})
    async with kept.opened() as fleet:
        assert await listed(fleet) == (1, 2, {"a": (1, ["d0"])})
        redrive(0)
        assert await listed(fleet) == (0, 3, {})
    fleet.store.db.file.unlink()
    async with kept.opened() as fleet:
        assert await listed(fleet) == (0, 3, {})


@pytest.mark.parametrize("cache_bytes", [history.CACHE_BYTES, 2_000])
async def test_a_page_is_told_how_far_a_long_past_has_been_read(kept, monkeypatch, cache_bytes):
    monkeypatch.setattr(history, "CACHE_BYTES", cache_bytes)
    monkeypatch.setattr(history, "SLOW_S", 0)
    kept.create("readings")
    kept.write("readings", [("a", packed([reading("a", T0 + n)])) for n in range(100)])
    async with kept.opened() as fleet:
        told, page = [], None
        while page is None and len(told) < 25:
            anew().wants_progress = True
            try:
                page = await fleet.devices.series("fridge", "a").answer(SeriesQuery(points=600))
            except Loading as loading:
                told.append(loading.progress)
    assert page.total == 100
    assert told
    assert told == sorted(set(told))


async def test_a_download_comes_in_parts_so_that_others_get_their_turns(kept):
    kept.create("readings")
    kept.write("readings", [("a", packed([reading("a", T0 + n) for n in range(5_000)]))])
    async with kept.opened() as fleet:
        file = await fleet.devices.series("fridge", "a").answer(SeriesQuery(format="csv"))
        lines = [chunk.count(b"\n") async for chunk in file.chunks]
    assert sum(lines) == 5_001
    assert max(lines) < 2_500


@pytest.mark.parametrize("name", ["limit", "cursor", "order"])
def test_a_bulk_action_refuses_a_page_since_it_would_take_all_that_match(name):
    with pytest.raises(msgspec.ValidationError, match=f"unknown field `{name}`"):
        query(Bulk, by="ana", filter={name: 1})


async def test_a_full_disk_is_named_and_then_nothing_is_missing(kept, monkeypatch):
    monkeypatch.setattr(follower, "FRESH_S", 0)
    kept.create(*ALERTS)
    async with kept.opened() as fleet:
        assert await alert_ids(fleet) == []
        fleet.store.db.run("PRAGMA max_page_count = 1")
        kept.write("alerts", [("a", to_json(alert("matched", f"{n:02}"))) for n in range(90)])
        with pytest.raises(NotReady, match=r"t\.0\.sqlite .*disk is full.*make room"):
            await alert_ids(fleet)
        fleet.store.db.run("PRAGMA max_page_count = 100000")
        anew()
        assert await alert_ids(fleet) == [f"{n:02}" for n in range(90)]


async def test_in_an_outage_it_says_how_old_it_is_then_refuses_and_then_recovers(
    kept, kafka_link, monkeypatch
):
    kept.create("dead")
    async with kept.opened(kafka={"servers": kafka_link.address}) as fleet:
        await fleet.dead.page(DeadListing())
        kafka_link.cut()
        monkeypatch.setattr(follower, "FRESH_S", 3600)
        monkeypatch.setattr(follower, "BRIEF_S", 0.01)
        asked = anew()
        assert (await fleet.dead.page(DeadListing())).letters == 0 < asked.age_s
        monkeypatch.setattr(follower, "FRESH_S", 0)
        with pytest.raises(NotReady, match=r"cannot read \w+\.dead"):
            await fleet.dead.page(DeadListing())
        kept.write("dead", [to_json(Dead(source="in", reason="bad", payload=b"x"))])
        kafka_link.mend()

        async def counted():
            anew()
            [page] = await asyncio.gather(fleet.dead.page(DeadListing()), return_exceptions=True)
            return getattr(page, "letters", 0) == 1

        await eventually(counted)


async def test_a_large_load_tells_its_progress(kept, monkeypatch):
    monkeypatch.setattr(follower, "LARGE_BYTES", 0)
    monkeypatch.setattr(follower, "BRIEF_S", 0)
    monkeypatch.setattr(follower, "_LONG_STEP_S", -1)
    kept.create("dead")
    letter = to_json(Dead(source="in", reason="bad", payload=b"x" * 100_000))
    kept.write("dead", [("in", letter)] * 200)
    async with kept.opened() as fleet:
        told, page = [], None
        while page is None:
            try:
                page = await fleet.dead.page(query(DeadListing))
            except Loading as loading:
                told.append(loading.progress)
                await asyncio.sleep(0)
    assert told == sorted(told)
    assert any(0 < progress < 1 for progress in told)
    [letter, *_] = page.items[0].devices[0].letters
    assert (page.letters, letter.size, len(letter.payload)) == (200, 100_000, 2_048)


async def test_a_missing_topic_is_named(kept):
    with pytest.raises(NotReady, match=rf"{kept.config.name}\..*no such topic"):
        async with for_a_command(AlertsView, kept.config) as alerts:
            await alerts.page(AlertListing(), now_ms())


def stamped(folder):
    db = ViewDatabase.claim(folder, "t", True)
    db.run("INSERT INTO stamps VALUES ('a', 'b')")
    return db


def test_each_worker_has_a_private_file_and_takes_a_free_one_again(tmp_path):
    folder = tmp_path / "views"
    assert ViewDatabase.claim(folder, "t", False) is None
    first, second = stamped(folder), ViewDatabase.claim(folder, "t", True)
    assert [it.file.name for it in (first, second)] == ["t.0.sqlite", "t.1.sqlite"]
    assert {stat.S_IMODE(it.stat().st_mode) for it in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert ViewDatabase.claim(folder, "t", False) is None
    first.close()
    assert ViewDatabase.claim(folder, "t", False).run("SELECT * FROM stamps") == [("a", "b")]


@pytest.mark.parametrize("fault", ["not a database", "cut short", "another version"])
def test_a_file_that_cannot_be_used_is_made_anew(tmp_path, fault):
    (db := stamped(tmp_path)).close()
    if fault == "another version":
        sqlite3.connect(db.file).execute("PRAGMA user_version = 7").connection.close()
    else:
        db.file.write_bytes(db.file.read_bytes()[:5_000] if fault == "cut short" else b"x" * 9_000)
    again = ViewDatabase.claim(tmp_path, "t", True)
    assert (again.file, again.run("SELECT * FROM stamps")) == (db.file, [])


def test_damage_that_is_found_later_deletes_the_file(tmp_path):
    [(page,)] = (db := stamped(tmp_path)).run("SELECT rootpage FROM sqlite_master LIMIT 1")
    db.close()
    with db.file.open("r+b") as file:
        file.seek((page - 1) * 4_096)
        file.write(b"\xff" * 4_096)
    db, told = ViewDatabase.claim(tmp_path, "t", True), []
    db.on_damage = lambda: told.append(db.file.exists())
    with pytest.raises(NotReady, match="being rebuilt"):
        db.run("SELECT * FROM stamps")
    assert told == [False]


def test_without_a_folder_to_write_in_it_says_so_and_still_works(tmp_path):
    (tmp_path / "taken").touch()
    db = stamped(tmp_path / "taken" / "views")
    assert (db.file, db.run("SELECT * FROM stamps")) == (None, [("a", "b")])
    assert "taken/views" in db.problem
    assert "set web.store" in db.problem
