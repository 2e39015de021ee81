"""Several workers, and what the views say while they are killed."""

from models.times import now_ms
from tests.support import wait_for
from tests.support.processes import json_lines
from tests.web.rig import MINUTE, call, get, new_rig, path, van

VIEWS = (
    "/api/alerts",
    "/api/windows/hourly?limit=1000",
    "/api/windows/lately?sort=values.top",
    "/api/devices/van",
    "/api/devices/van/v7",
    "/api/readings/van/v7",
    "/api/map/van",
)


def answers(web):
    status = get(web, "/api/status")
    ledgers = [edge["sources"]["vans"]["ledger"] for edge in status["edges"]]
    return [*(get(web, view) for view in VIEWS), status["feeds"], ledgers]


def owners(web):
    """The live workers that have a share of both stages, once every share has just one."""
    status = get(web, "/api/status")
    live = [worker for worker in status["workers"] if worker["live"] and status["complete"]]
    shares = [(task["stage"], task["partition"]) for worker in live for task in worker["tasks"]]
    if len(set(shares)) < len(shares):  # One of them has yet to report that it gave a share up.
        return []
    return [w["worker"] for w in live if {"route", "rules"} <= {t["stage"] for t in w["tasks"]}]


def test_three_workers_give_the_same_answers_before_and_after_a_kill(kafka, tmp_path):
    def send(hour, temp):
        stamps = [now - (5 - hour) * 60 * MINUTE + n for n in range(2)]
        rig.send(*(van(f"v{n}", temp + n % 4, ts) for n in range(30) for ts in stamps))
        counts = lambda: [r["values"]["n"] for r in get(rig.web, VIEWS[1])["items"]]  # noqa: E731
        wait_for(lambda: sum(counts()) == 60 * hour and owners(rig.web))
        wait_for(
            lambda: {d["data"]["temp"] // 4 for d in get(rig.web, VIEWS[3])["items"]} == {temp / 4}
        )

    now = now_ms()
    with new_rig(kafka, tmp_path, partitions=3) as rig:
        first, second, third = rig.start(workers=3).workers
        wait_for(lambda: len(owners(first)) == 3)
        send(hour=1, temp=8)
        before = answers(first)
        assert before[0]["total"] == 22
        assert answers(second) == answers(third) == before

        target = path("alerts", before[0]["items"][0]["id"])
        ack = call(third, f"{target}/ack", "POST", {"by": "ana"})[1]
        rig.workers[third].kill()
        send(hour=2, temp=12)
        wait_for(lambda: len(owners(first)) == 2)
        after = answers(first)
        assert (after[0]["total"], after[0]["complete"]) == (30, True)
        assert answers(second) == after
        assert get(second, target)["ack"] == ack


def test_answers_say_which_share_is_missing_until_it_is_taken_over(kafka, tmp_path):
    def workers():
        return get(survivor, "/api/status")["workers"]

    with new_rig(kafka, tmp_path) as rig:
        survivor, doomed = rig.start(workers=2, session="2m").workers
        rig.send(*(van(f"v{n}", 1) for n in range(10)))
        wait_for(lambda: len(owners(survivor)) == 2)
        wait_for(lambda: get(survivor, "/api/devices/van")["total"] == 10)
        rig.workers[doomed].kill()
        (dead,) = wait_for(lambda: [worker for worker in workers() if not worker["live"]])
        page, status = get(survivor, "/api/devices/van"), get(survivor, "/api/status")
    shares = [{"stage": task["stage"], "partition": task["partition"]} for task in dead["tasks"]]
    assert [share["stage"] for share in shares][:2] == ["route", "rules"]
    assert page["missing"] == status["missing"] == shares
    assert (page["total"], page["complete"], status["ok"]) == (10, False, False)


def test_the_ledger_adds_up_after_kills_filtering_garbage_and_eviction(
    kafka, kafka_link, follow, tmp_path
):
    def batch(size):
        """Of each ten, one is filtered by the edge, one garbage, one dropped and one has no key."""
        odd = [van("test", 1), "garbage", van("v1", -200), van(None, 1)]
        lines = [*odd, *(van(f"v{n}", 1) for n in range(2, 8))] * (size // 10)
        rig.send(*lines)
        return len(lines)

    def ledger(status):
        found = [e["sources"]["vans"]["ledger"] for e in status["edges"] if "vans" in e["sources"]]
        return found[0] if found else dict.fromkeys(("received", "spooled", "waiting"))

    def from_command():
        return json_lines(rig.run("status").stdout)[0]

    def settled(status):
        counts = ledger(status)
        return (counts["received"], counts["spooled"], counts["waiting"]) == (sent, 0, 0) and status

    with new_rig(kafka, tmp_path, edge={"spool": {"path": "spool.db", "max_size": "200kB"}}) as rig:
        worker = rig.start(KAFKA=kafka_link.address).workers[rig.web]
        sent = batch(500)
        wait_for(lambda: settled(get(rig.web, "/api/status")))

        worker.kill()
        sent += batch(500)
        backlog = wait_for(
            lambda: (c := ledger(from_command()))["received"] == sent and not c["spooled"] and c
        )
        assert (backlog["waiting"], backlog["taken"] + backlog["dead"]) == (450, 450)

        kafka_link.cut()
        sent += batch(10_000)
        wait_for(lambda: f'"received":{sent}' in rig.run("status", "--edge").stdout)
        rig.edge.restart()
        wait_for(lambda: from_command()["missing"])
        kafka_link.mend()
        worker.start().wait_ready(rig.web)
        rig.edge.wait_for_output("is ready")
        sent += batch(500)
        worker.restart().wait_ready(rig.web)
        status = wait_for(lambda: settled(get(rig.web, "/api/status")))

        counts, readings = ledger(status), status["feeds"]["van"]
        kept = len(follow(f"{status['name']}.feed.van").records())
        dead = follow(f"{status['name']}.dead").json()
        garbage = sum(letter["reason"].startswith("not valid JSON") for letter in dead)
        keyless, dropped = len(dead) - garbage, readings["dropped"]
        assert min(counts["evicted"], garbage, keyless, dropped) > 0
        assert (counts["filtered"], counts["expired"]) == (sent // 10, 0)
        assert (counts["dead"], counts["taken"]) == (garbage, kept + dropped + keyless)
        assert counts["delivered"] == counts["taken"] + counts["dead"]
        assert sent == counts["filtered"] + counts["evicted"] + counts["delivered"]
        assert (readings["kept"], readings["dead"]) == (kept, keyless)
