"""Sinks are added, renamed, widened and removed under a real worker."""

import sqlite3
from contextlib import closing

from tests.support import wait_for
from tests.support.processes import json_lines


def told(receiver, path):
    """What an `http` sink has sent."""
    alerts = (request.json for request in receiver.accepted(f"/{path}"))
    return sorted(f"{it['rule']} {it['key']} {it['state']}" for it in alerts)


def paged(receiver):
    return sorted(request.json["title"] for request in receiver.accepted("/pager"))


def hook(receiver, path, origin="alerts", **more):
    return {"type": "http", "from": origin, "url": f"http://{receiver.address}/{path}", **more}


def pager(receiver, origin="alerts"):
    url = f"json://{receiver.address}/pager"
    return {"type": "notify", "from": origin, "url": url, "title": "{rule} {key} {state}"}


def rows(file, table):
    with closing(sqlite3.connect(file)) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        found = database.execute(f"SELECT key FROM `{table}`") if table in tables else ()
        return sorted(key for (key,) in found)


def test_a_sink_that_starts_now_is_told_of_the_open_incidents_once(
    site, shop, receiver, follow, tmp_path
):
    alerts = follow(f"{site.name}.alerts")

    def send(count, **temperatures):
        site.send(**temperatures)
        wait_for(lambda: len(alerts.json()) == count, f"{count} alerts")

    site.run(shop({}))
    send(4, a=9, b=9, c=30)
    send(5, b=1)
    sinks = {
        "hook": hook(receiver, "hook", "warm"),
        "page": pager(receiver),
        "all": hook(receiver, "all", start="earliest"),
        "table": {"type": "sql", "from": "alerts", "url": "sqlite:///a.db", "start": "now"},
        "kept": {
            "type": "files",
            "from": "alerts",
            "path": "kept",
            "start": "now",
            "max_age": "1ms",
        },
    }
    site.run(shop(sinks))
    send(6, d=9)
    warm = ["warm a firing", "warm c firing", "warm d firing"]
    wait_for(lambda: told(receiver, "hook") == warm and len(told(receiver, "all")) == 6)
    wait_for(lambda: paged(receiver) == ["hot c firing", *warm])

    site.run(shop({name: sinks[name] for name in ("table", "kept")}))
    send(9, a=1, e=9, f=9)
    send(10, f=1)
    site.run(shop(sinks | {"hook": hook(receiver, "hook", "alerts")}))
    send(11, d=1)
    news = ["warm d resolved", "warm e firing"]
    wait_for(lambda: paged(receiver) == ["hot c firing", *warm, *news])
    again = ["hot c firing", "warm c firing", "warm d firing"]
    wait_for(lambda: told(receiver, "hook") == sorted([*warm, *again, *news]))
    wait_for(lambda: len(told(receiver, "all")) == 11)

    def archived():
        files = (tmp_path / "kept").glob("[!.]*/*.jsonl")
        return sorted(it["key"] for file in files for it in json_lines(file.read_text()))

    wait_for(lambda: rows(tmp_path / "a.db", "table") == archived() == list("aaccddeff"))


def test_a_widened_sink_is_told_only_of_what_is_new_to_it_through_a_crash(site, shop, receiver):
    site.run(shop({"hook": hook(receiver, "hook", "warm"), "page": pager(receiver, "warm")}))
    site.send(a=30, b=30)
    site.send(b=10)
    before = ["warm a firing", "warm b firing"]
    wait_for(lambda: told(receiver, "hook") == paged(receiver) == before)
    wait_for(lambda: site.api("alerts?state=resolved")["items"])
    receiver.answer = lambda request: 503
    site.run(shop({"hook": hook(receiver, "hook"), "page": pager(receiver)}))
    wait_for(lambda: len({it.path for it in receiver.requests if it.status == 503}) == 2)
    site.restart()  # Before the mend, or a request of the killed worker might be accepted.
    receiver.answer = lambda request: 200
    site.send(a=1)
    after = sorted([*before, "hot a firing", "hot a resolved", "warm a resolved"])
    wait_for(lambda: told(receiver, "hook") == paged(receiver) == after)


def test_renames_keep_backlogs_letters_and_mutes_and_page_nobody(site, shop, receiver, tmp_path):
    def config(feed, rule, suffix):
        sinks = {
            f"table{suffix}": {"type": "sql", "from": feed, "url": "sqlite:///a.db"},
            f"hook{suffix}": hook(receiver, "hook", feed),
            f"page{suffix}": pager(receiver, rule),
            "kept": {"type": "files", "from": rule, "path": "kept", "max_age": "1ms"},
        }
        tree = shop(sinks, feed, rule)
        tree["rules"][rule]["was"] = "warm" if suffix else None
        return tree

    def hooked():
        return sorted((it.json["feed"], it.json["key"]) for it in receiver.accepted("/hook"))

    receiver.answer = lambda it: 422 if it.json.get("key") == "bad" else 200
    site.run(config("fridge", "warm", ""))
    site.command("alerts", "mute", "--rule", "warm", "--key", "m", "--by", "me")
    site.send(a=9, bad=1)
    wait_for(lambda: paged(receiver) == ["warm a firing"])
    site.send(m=9, n=1, o=1, p=1)
    wait_for(lambda: site.command("dead") and len(hooked()) == 5)
    site.wait_until_committed("hook", "readings")
    [opened] = site.command("alerts", "--key", "a")
    site.command("alerts", "ack", opened["id"], "--by", "me")
    receiver.answer = lambda it: 503 if it.path == "/hook" else 200
    site.send(x=1, y=1)
    wait_for(lambda: len(rows(tmp_path / "a.db", "table")) == 8)

    assert "has yet to deliver 2 records" in site.plan(shop({}))["hook"]
    assert site.plan(config("cooler", "too_warm", "2"))["table2"] == "it keeps the table table"
    assert "consumers of" in site.plan(config("cooler", "too_warm", "2"))["cooler"]

    site.run(config("cooler", "too_warm", "2"))
    receiver.answer = lambda it: 200
    [letter] = site.command("dead", "--source", "sink:hook2")
    assert letter["feed"] == "cooler"
    assert site.command("dead", "redrive")[0]["redriven"] == 1
    wait_for(lambda: len(hooked()) == 8)
    assert hooked()[:3] == [("cooler", "bad"), ("cooler", "x"), ("cooler", "y")]

    listed = {it["key"]: it for it in site.command("alerts", "--rule", "too_warm")}
    assert (listed["a"]["ack"]["by"], listed["m"]["mute"]["rule"]) == ("me", "too_warm")
    assert {it["rule"] for it in site.api("alerts")["items"]} == {"too_warm"}
    assert {it["feed"] for it in site.api("devices/cooler")["items"]} == {"cooler"}
    assert site.api("readings/cooler/a")["items"][0]["feed"] == "cooler"
    assert len(site.command("tail", "cooler", "--no-follow")) == len(site.command("export")) == 8
    assert len(site.command("tail", "too_warm", "--no-follow")) == 2
    counts = "SELECT (SELECT count(*) FROM cooler) AS n, (SELECT count(*) FROM too_warm) AS alerts"
    assert site.command("query", counts) == [{"n": 8, "alerts": 2}]
    assert site.command("query", "SELECT DISTINCT rule FROM kept") == [{"rule": "too_warm"}]

    site.send(a=1, z=1)
    wait_for(lambda: len(paged(receiver)) > 1 and len(rows(tmp_path / "a.db", "table")) >= 10)
    assert paged(receiver) == ["too_warm a resolved", "warm a firing"]
    assert rows(tmp_path / "a.db", "table") == ["a", "a", "bad", *"mnopxyz"]
    [replaced] = site.command("replay", "--from", "start", "--replace", "table2")
    assert (replaced["removed"], replaced["written"]) == (10, 10)
    site.command("alerts", "unmute", "--rule", "too_warm", "--key", "m")
    assert site.command("alerts", "mutes") == []
    wait_for(lambda: "too_warm m firing" in paged(receiver))
