"""An installation at work goes to more partitions, and the command is killed on the way."""

import json
from collections import Counter, defaultdict
from datetime import UTC, datetime

import psycopg
import pytest

from tests.repartition.chain import EDGES, WINDOW_STEPS, Chain
from tests.support import wait_for
from tests.support.processes import get_json, is_ready, json_lines
from tests.support.sinks import wait_until_committed
from tests.support.topics import partition_counts, read_topic


@pytest.mark.parametrize(
    ("old", "new", "fridges", "warm_every"),
    [(3, 5, 120, 4), pytest.param(4, 12, 100_000, 500, marks=pytest.mark.chaos)],
)
def test_nothing_is_lost_or_doubled(
    old, new, fridges, warm_every, write_config, tmp_path, processes, follow, kafka, kafka_link,
    postgres, receiver, name, web,
):  # fmt: skip
    def stored():
        with psycopg.connect(postgres) as database:
            if database.execute("SELECT to_regclass('readings')").fetchone()[0]:
                return Counter(database.execute("SELECT key, step FROM readings").fetchall())
        return Counter()

    def told(path):
        return [request.json for request in receiver.accepted(path)]

    def run(*arguments):
        done = processes.run(*arguments, config=config)
        assert done.returncode == 0, done.stderr
        return done

    pager = {"type": "notify", "from": "warm", "url": f"json://{receiver.address}/pager"}
    sinks = {
        "readings": {"type": "sql", "from": "fridge", "url": postgres},
        "hook": {"type": "http", "from": "warm", "url": f"{receiver.url}/hook"},
        "pager": pager | {"digest": {"over": 10_000}, "repeat": "1d"},
    }
    sections = {"sinks": sinks, "problems": {"after": "10m"}}
    chain = Chain(fridges, warm_every, write_config, tmp_path, sections)
    alerts, windows = follow(f"{name}.alerts"), follow(f"{name}.windows")
    config = chain.config(kafka, old)
    receiver.answer = lambda request: 503 if "hook" in request.path else 200
    worker = processes.worker(config).wait_ready(web)
    for edge, servers in zip(EDGES, (kafka, kafka_link.address), strict=True):
        processes.edge(chain.config(servers, old, edge), {"PORT": chain.ports[edge]})
    chain.send_step()
    chain.send_step()
    wait_for(lambda: len(told("/pager")) == len(chain.warm))
    wait_until_committed(kafka, name, "pager")

    # Step 2 is cut off in the middle of the stages, 3 waits in Kafka, and 4 in a spool.
    chain.send_step()
    worker.kill()
    chain.send_step()
    kafka_link.cut()
    chain.send_step()
    for said in ("No worker is working", "Gave"):
        processes.headwater("repartition", new, config=config).wait_for_output(said).kill()
    run("repartition", new)
    kafka_link.mend()
    worker.start().wait_ready(web)  # Its config, like the edges', still has the old count.
    chain.send_step(2)
    while chain.steps <= WINDOW_STEPS:
        chain.send_step()
    wait_for(lambda: len(alerts.json()) >= 2 * len(chain.warm))
    wait_until_committed(kafka, name, "pager")
    chain.config(kafka, new)
    # Only then is the hook mended, since the restart could cut a delivery short.
    wait_for(lambda: worker.output().count("is ready") == 2 and is_ready(web))
    receiver.answer = lambda _: 200

    def sums():
        return {(row["rule"], row["key"]): row["values"]["sum"] for row in windows.json()}

    wait_for(lambda: stored().total() >= chain.readings().total(), timeout=600)
    wait_for(lambda: sums() == chain.first_rows(), "the rows")
    wait_for(lambda: min(len(told("/in/hook")), len(told("/pager"))) >= 2 * len(chain.warm))
    assert stored() == chain.readings()
    assert max(Counter((it["id"], it["revision"]) for it in windows.json()).values()) == 1
    live = {(it["id"], it["key"], it["state"]) for it in alerts.json()}
    assert len(live) == len(alerts.json()) == 2 * len({id_ for id_, _, _ in live})
    assert {key for _, key, _ in live} == set(chain.warm)
    in_order = dict.fromkeys(chain.warm, ("firing", "resolved"))
    assert by_key((it["key"], it["state"]) for it in told("/in/hook")) == in_order
    titles = (it["title"].split() for it in told("/pager"))
    assert by_key((key, state.strip("[]").lower()) for state, _, key, _ in titles) == in_order
    counted = read_topic(kafka, f"{name}.counts", at_least=fridges // 10 * chain.steps)
    assert Counter(tuple(json.loads(it.value())) for it in counted) == Counter(
        (key, step, step + 1) for key, step in chain.readings() if key.endswith("0")
    )
    counts = partition_counts(kafka, name)
    assert {counts[f"{name}.{it}"] for it in ("raw", "readings", "alerts", "feed.fridge")} == {new}

    wait_for(lambda: processes.run("status", "--check", config=config).returncode == 0)
    assert wait_for(lambda: get_json(web, "/api/alerts?state=firing"))["items"] == []
    replayed = json_lines(run("replay", "--from", "start", "--rule", "warm", "--json").stdout)
    assert {(it["id"], it["key"], it["state"]) for it in replayed} == live
    for id_, key, _ in sorted(it for it in live if it[2] == "firing")[:3]:
        explained = json.loads(run("explain", id_, "--json").stdout)
        assert explained["reproduced"]
        assert "resolved" in [reading["role"] for reading in explained["readings"]]
        assert charted(web, key, chain.start) == list(reversed(range(chain.steps)))
        last = wait_for(lambda: get_json(web, f"/api/devices/fridge/{key}"))  # noqa: B023
        assert last["data"]["step"] == chain.steps - 1


def by_key(pairs):
    states = defaultdict(tuple)
    for key, state in pairs:
        states[key] += (state,)
    return states


def charted(web, key, since):
    start, steps, cursor = datetime.fromtimestamp(since, UTC).strftime("%FT%TZ"), [], ""
    while cursor is not None:
        page = get_json(web, f"/api/readings/fridge/{key}?from={start}&cursor={cursor}")
        steps += [reading["data"]["step"] for reading in page["items"]]
        cursor = page["next"]
    return steps
