"""From MQTT to alerts, nothing is lost and nothing is counted twice, whatever is killed."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.support import fleet, free_port, wait_for
from tests.support.topics import produce
from tests.support.workers import working_tasks


def test_kills_a_pause_and_a_kafka_restart_change_no_output(
    own_kafka, mosquitto, processes, write_config, follow, tmp_path, name
):
    trucks = fleet.drive(100_000)
    wanted = fleet.expected(trucks)
    config = write_config(
        {
            "kafka": {"servers": own_kafka.address, "partitions": 4},
            "web": {"listen": "${WEB:-127.0.0.1:1}"},
            "worker": {"id": "${ID:-w}", "session_timeout": "6s"},
            "edge": {"id": "depot", "silent_after": "1h"},
            "sources": {"trucks": {"type": "mqtt", "url": mosquitto.url, "topics": ["trucks/#"]}},
            "feeds": {"truck": fleet.truck_feed(tmp_path, "trucks")},
            "rules": fleet.RULES,
        }
    )
    webs = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    edge = processes.edge(config)
    workers = [
        processes.worker(config, env={"WEB": webs[0], "ID": "w0"}),
        processes.faust_worker(config, env={"WEB": webs[1], "ID": "w1"}),
    ]
    edge.wait_for_output("is ready")
    for worker, web in zip(workers, webs, strict=True):
        worker.wait_ready(web)
    results = fleet.Results(partial(follow, servers=own_kafka.address), name)

    reports = follow(f"{name}.workers", own_kafka.address)

    def pause_past_the_session_timeout(worker, other):
        worker.pause()
        wait_for(lambda: len(working_tasks(reports, other)) == 8, "the other to take every task")
        worker.resume()
        wait_for(lambda: len(working_tasks(reports, other)) < 8, "the paused worker to rejoin")

    def restart_kafka():
        own_kafka.kill()
        own_kafka.start()

    faults = [victim.restart for victim in [*workers, edge] * 7]
    faults += [partial(pause_past_the_session_timeout, workers[0], "w1"), restart_kafka]
    random.Random(3).shuffle(faults)
    size = -(-len(trucks) // len(faults))
    with ThreadPoolExecutor(1) as publisher:
        for number, fault in enumerate(faults):
            sent, part = number * size, trucks[number * size : (number + 1) * size]
            publishing = publisher.submit(mosquitto.publish, "trucks/all", *(t.line for t in part))
            # Strike once this part has begun to come out, while the rest of it is on its way.
            wait_for(lambda sent=sent: results.readings_so_far() > sent, "output after a fault")
            fault()
            publishing.result()

    wait_for(lambda: results.has_at_least(wanted), "all the output")
    assert [it.wait_ready(web).stop() for it, web in zip(workers, webs, strict=True)] == [0, 0]
    assert fleet.Results(partial(follow, servers=own_kafka.address), name).differences(wanted) == {}
    assert results.built_in_alerts() == []


def test_the_comparison_notices_a_commit_that_leaves_the_offsets_out(
    kafka, processes, write_config, follow, tmp_path, name, web
):
    (tmp_path / "sabotage.py").write_text(
        "from agents.runtime import task\ntask.OFFSETS.encode = lambda offsets: b''\n"
    )
    trucks = fleet.drive(3_000)
    wanted = fleet.expected(trucks)
    config = write_config(
        {
            "plugins": ["sabotage.py"],
            "sources": {"trucks": {"type": "kafka", "topic": f"{name}.in"}},
            "feeds": {"truck": fleet.truck_feed(tmp_path, "trucks")},
            "rules": fleet.RULES,
        }
    )
    worker = processes.worker(config).wait_ready(web)
    produce(kafka, f"{name}.in", [(str(truck.driver), truck.line) for truck in trucks])
    results = fleet.Results(follow, name)
    wait_for(lambda: results.has_at_least(wanted))
    assert results.differences(wanted) == {}

    worker.restart()

    wait_for(lambda: results.readings_so_far() >= 6_000)
    assert results.differences(wanted)["feed"] == {"lost": 0, "extra": 3_000}
