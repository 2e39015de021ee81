"""Windows, `group_by` and `take` on a real Kafka: exact under kills, rebalances and backlogs."""

import json
from collections import Counter
from functools import partial

from confluent_kafka import Producer

from app.demo.local.ports import free_port
from models.times import parse_time
from tests.support import wait_for, wait_until_equal
from tests.support.processes import PROGRAMS, get_json
from tests.support.topics import create_topic, partition_counts, read_json, read_topic
from tests.web.browser import new_tab

SALES = """
    import faust
    import helpers
    from app.plugin import app

    class Sale(faust.Record):
        shop: str
        at: int
        n: int

    def topic(name, **options):
        return app.topic(f"{app.conf.id}.{name}", **options)

    sales, minutes = topic("sales", value_type=Sale), topic("minutes")
    groups, hours = topic("groups"), topic("hours")

    def publish(to):
        return lambda key, count: to.send_soon(
            value=[key[0], key[1][0], count], timestamp=key[1][0], headers={"by": helpers.BY}
        )

    by_minute = app.Table("by_minute", default=int, on_window_close=publish(minutes))
    by_minute = by_minute.tumbling(60, expires=1)
    by_hour = app.Table("by_hour", default=int, on_window_close=publish(hours))
    by_hour = by_hour.tumbling(3600, expires=1)
    totals = app.Table("totals", default=int, help="Sales by shop.")

    @app.agent(sales)
    async def count(stream):
        async for sale in stream.group_by(Sale.shop):
            by_minute[sale.shop] += 1
            totals[sale.shop] += 1

    by_field = app.Table("by_field", default=int, on_window_close=publish(topic("resent")))
    by_field = by_field.tumbling(60, expires=1).relative_to_field(Sale.at)

    @app.agent(sales)
    async def resend(stream):
        async for sale in stream.filter(lambda it: it.n != 0):
            await recount.send(key=sale.shop, value=sale)

    @app.agent(value_type=Sale)
    async def recount(stream):
        async for sale in stream:
            by_field[sale.shop] += 1

    @app.agent(sales, sink=[groups])
    async def gather(stream):
        async for some in stream.take(7, within=0.5):
            yield [sale.n for sale in some]

    @app.agent(app.feed("fridge"))
    async def warmth(stream):
        async for fridge in stream.group_by(lambda it: str(it.temp > 5), name="warm"):
            by_hour[str(fridge.temp > 5)] += 1

    @app.page("/totals/{shop}")
    @app.table_route(table=totals, match_info="shop")
    async def total(view, request, shop):
        return view.json(totals[shop])
"""
SHOPS = [f"shop{n}" for n in range(5)]


def sell(kafka, name, partition, sales):
    producer = Producer({"bootstrap.servers": kafka})
    for sale in sales:
        value, time_ms = json.dumps(sale), sale["at"] * 1000
        producer.produce(f"{name}.sales", value, partition=partition, timestamp=time_ms)
    assert producer.flush(60) == 0


def test_a_lopsided_backlog_is_counted_exactly_through_kills_and_a_repartition(
    with_plugin, send, start, processes, kafka, follow, name, web, tmp_path, chromium
):
    (tmp_path / "helpers.py").write_text("BY = b'helper'")
    config = with_plugin(SALES, worker={"session_timeout": "6s"})
    create_topic(kafka, f"{name}.sales")
    # One partition covers the two hours in a few records, and so is read long before the other.
    few = [{"shop": SHOPS[n % 5], "at": start + n * 72, "n": -1 - n} for n in range(100)]
    many = [{"shop": SHOPS[n % 5], "at": start + n // 3, "n": n} for n in range(21_600)]
    sell(kafka, name, 0, few)
    sell(kafka, name, 1, many)
    send(*((f"f{n % 4}", n * 60, n % 10) for n in range(130)))
    minutes, groups, hours = (follow(f"{name}.{it}") for it in ("minutes", "groups", "hours"))

    first = processes.worker(config)
    wait_for(groups.records)
    first.restart()
    other = f"127.0.0.1:{free_port()}"
    second = processes.faust_worker(config, "--web-port", other.split(":")[1])
    wait_for(minutes.records)
    first.restart()

    # The last minute of each shop stays open, as no later event has come.
    expected = Counter((it["shop"], it["at"] // 60 * 60) for it in few + many)
    closed = {key: count for key, count in expected.items() if key[1] < start + 7140}
    wait_for(lambda: len(minutes.records()) >= len(closed) and len(hours.records()) >= 4)
    assert sorted(map(tuple, minutes.json())) == sorted((*k, n) for k, n in closed.items())
    resent = read_json(kafka, f"{name}.resent", at_least=len(closed))
    assert Counter({(k, at): n for k, at, n in resent}) == Counter(closed) - Counter(
        [(SHOPS[0], start)]
    )
    by_hour = [
        [warm, start + at, n] for warm, n in (("False", 36), ("True", 24)) for at in (0, 3600)
    ]
    assert sorted(hours.json()) == by_hour
    record = minutes.records()[0]
    assert record.headers() == [("by", b"helper")]
    assert record.timestamp()[1] == json.loads(record.value())[1] * 1000
    wait_for(lambda: sum(map(len, groups.json())) >= len(few + many))
    assert sorted(n for group in groups.json() for n in group) == list(range(-100, 21_600))
    assert max(map(len, groups.json())) == 7
    for worker, address in ((first, web), (second, other)):
        worker.wait_ready(address)
        for shop in SHOPS:
            wait_until_equal(partial(get_json, address, f"/totals/{shop}"), 4340)
    assert read_topic(kafka, f"{name}.dead") == []
    tables = {it["name"]: it["rows"] for it in get_json(web, "/api/tables")["items"]}
    assert tables == {"by_field": 5, "by_hour": 2, "by_minute": 5, "totals": 5}
    page = get_json(web, "/api/tables/totals?limit=3&order=desc")
    rest = get_json(web, f"/api/tables/totals?limit=3&order=desc&cursor={page['next']}")
    found = [(it["key"], it["value"]) for it in page["items"] + rest["items"]]
    assert found == [(shop, 4340) for shop in reversed(SHOPS)]
    [row] = get_json(web, "/api/tables/by_minute/shop1")["items"]
    assert (parse_time(row["end"]), row["value"]) == ((start + 7200) * 1000, 36)
    with new_tab(chromium, site=f"http://{web}/") as tab:
        page = tab.open()
        tab.section("Tables")
        page.get_by_role("link", name="totals").click()
        page.get_by_role("link", name="shop3").click()
        page.wait_for_selector("main:has(h1:text('shop3')) td:has-text('4340')")
        tab.open("tables", "by_minute").wait_for_selector("td:has-text('shop4')")
        assert tab.errors == []

    assert second.stop() == 0
    done = processes.run("repartition", 3, config=config)
    assert done.returncode == 0, done.stderr
    assert set(partition_counts(kafka, f"{name}.count-").values()) == {3}
    last = [{"shop": shop, "at": start + at, "n": 0} for at in (0, 9000) for shop in SHOPS]
    sell(kafka, name, 2, last)

    wait_for(lambda: len(minutes.records()) >= len(expected))
    assert sorted(map(tuple, minutes.json())) == sorted((*k, n) for k, n in expected.items())
    letters = read_json(kafka, f"{name}.dead", at_least=5)
    assert [it["reason"].partition(" 20")[0] for it in letters] == [
        "late: not counted in by_minute's closed window"
    ] * 5


COMMANDS = """
    import faust
    import helpers
    from app.plugin import app

    out = app.topic(f"{app.conf.id}.out")

    @app.agent(value_type=str, isolated_partitions=True)
    async def shout(words):
        '''Repeats words.'''
        async for word in words.through(f"{app.conf.id}.between"):
            await out.send(value=word + helpers.MARK)
            recent[word] += 1

    def publish(key, count):
        out.send_soon(value=f"{key[0]} {count}")

    recent = app.Table("recent", default=int, on_window_close=publish).tumbling(1, expires=1)
    ticks = app.topic(f"{app.conf.id}.ticks", partitions=app.conf.topic_partitions)

    @app.timer(0.5, on_leader=True)
    async def tick():
        for partition in range(ticks.partitions):
            await ticks.send(partition=partition)

    @app.agent(ticks)
    async def pass_time(stream):
        async for _ in stream:
            recent.relative_to_stream().get_timestamp()

    class Word(faust.Record):
        text: str

    @app.page("/mine/{word}")
    @app.topic_route(shout.channel, match_info="word")
    async def mine(view, request, word):
        return view.json(word)

    @app.command()
    async def greet():
        await shout.send(value="command")

    @app.task(on_leader=True)
    async def lead():
        await out.send(value="leader")

    @app.timer(0.2)
    async def fail():
        raise KeyError("secret")

    @app.on_rebalance_complete.connect
    async def rebalanced(sender, **_):
        await out.send(value="rebalanced")

    if __name__ == "__main__":
        app.main()
"""


def test_commands_tasks_ticks_and_an_edited_helper(
    with_plugin, processes, follow, told, name, web, tmp_path
):
    (helpers := tmp_path / "helpers.py").write_text("MARK = '!'")
    config = with_plugin(COMMANDS)
    worker, out = processes.worker(config), follow(f"{name}.out")

    def run(*command):
        process = processes.spawn(*command, env={"HEADWATER_CONFIG": config})
        return process.wait(), process.output()

    def faust(*arguments):
        return run(PROGRAMS / "faust", "-A", "app", *arguments)

    _, agent = json.loads(faust("--json", "agents")[1])
    assert agent == {"name": "@shout", "topic": f"{name}-shout", "help": "Repeats words."}
    assert faust("send", agent["name"], "sent")[0] == 0
    wait_for(lambda: {"sent!", "leader", "rebalanced"} <= set(out.json()))
    assert get_json(web, "/mine/any") == "any"
    assert "text" in faust("model", "Word")[1]
    message = told("rule_failed")["message"]
    assert "fail()" in message
    assert "secret" not in message

    wait_for(lambda: "sent 1" in out.json())  # Only the ticks came after it.

    helpers.write_text("MARK = '?'")
    worker.wait_for_output("has changed; restarting")
    wait_for(lambda: out.json().count("rebalanced") == 2)
    assert run(PROGRAMS / "python", tmp_path / "site.py", "greet") == (0, "")
    wait_for(lambda: "command?" in out.json())

    (tmp_path / "models.py").write_text("")
    status, said = faust("worker")
    assert (status, said.count("\n")) == (2, 1)
    assert "models.py has the name of Headwater's own package" in said
