"""Running workers, and a partition count that changes by `repartition` or behind their back."""

import pytest

from tests.support import wait_for
from tests.support.processes import is_ready, json_lines
from tests.support.topics import add_partitions, partition_counts, read_json, read_topic

KEYS = [f"k{n}" for n in range(16)]
WARM = {"from": "fridge", "when": "temp > 8"}


def alerts_in(kafka, name, rule, state):
    found = read_json(kafka, f"{name}.alerts")
    return [it for it in found if (it["rule"], it["state"]) == (rule, state)]


def ids_of_all(kafka, name, rule, state):
    wait_for(lambda: len(alerts_in(kafka, name, rule, state)) >= len(KEYS), f"{rule} {state}")
    return sorted(alert["id"] for alert in alerts_in(kafka, name, rule, state))


def test_running_workers_pause_and_follow_and_silence_goes_on_counting(
    fridges, send, processes, kafka, name, web
):
    rules = {"warm": WARM, "quiet": {"from": "fridge", "silent_for": "5s"}}
    config = fridges(rules=rules, edge={"heartbeat": "500ms"})
    worker = processes.worker(config).wait_ready(web)
    send(*((key, 0, 9) for key in KEYS))
    fired = ids_of_all(kafka, name, "warm", "firing")

    done = processes.run("repartition", 6, config=config)

    assert (done.returncode, done.stderr) == (0, "")
    assert "Now set kafka.partitions to 6" in done.stdout
    silent = ids_of_all(kafka, name, "quiet", "firing")
    send(*((key, 1, 1) for key in KEYS))
    assert ids_of_all(kafka, name, "warm", "resolved") == fired
    assert ids_of_all(kafka, name, "quiet", "resolved") == silent
    worker.stop()
    replayed = json_lines(
        processes.run("replay", "--from", "start", "--json", config=config).stdout
    )
    live = read_json(kafka, f"{name}.alerts")
    assert sorted((it["id"], it["state"]) for it in replayed) == sorted(
        (it["id"], it["state"]) for it in live
    )
    fewer = processes.run("repartition", 4, config=config)
    assert fewer.returncode == 2 and "cannot take any away" in fewer.stderr


def test_partitions_added_in_kafka_are_refused_by_name_and_can_be_taken_up(
    fridges, send, processes, kafka, name, web
):
    def configure(partitions):
        settings = {"servers": kafka, "partitions": partitions}
        return fridges(rules={"warm": WARM}, problems={"after": "1s"}, kafka=settings)

    config = configure(2)
    worker = processes.worker(config).wait_ready(web)
    send(*((key, 0, 9) for key in KEYS))
    fired = ids_of_all(kafka, name, "warm", "firing")

    for topic in partition_counts(kafka, name).keys() - {f"{name}.in"}:
        add_partitions(kafka, topic, 5)

    wait_for(lambda: "headwater repartition 5" in str(read_json(kafka, f"{name}.open-alerts")))
    assert len(alerts_in(kafka, name, "stage_stuck", "firing")) == 1
    worker.stop()
    configure(5)
    assert worker.start().wait() == 2
    assert "headwater repartition 5" in worker.output()

    assert processes.run("repartition", 5, config=config).returncode == 0
    send(*((key, 1, 1) for key in KEYS))
    worker.start()
    assert ids_of_all(kafka, name, "warm", "resolved") == fired
    wait_for(lambda: is_ready(web))


@pytest.mark.chaos
def test_an_interrupted_move_keeps_workers_paused_and_a_frozen_one_wakes_to_the_new_count(
    fridges, send, processes, kafka, name, web
):
    config = fridges(rules={"warm": WARM})
    worker = processes.worker(config).wait_ready(web)
    send(*((key, 0, 9) for key in KEYS))
    fired = ids_of_all(kafka, name, "warm", "firing")

    processes.headwater("repartition", 3, config=config).wait_for_output("Moving").kill()
    wait_for(
        lambda: "repartition 3` again" in processes.run("status", "--json", config=config).stdout
    )
    assert not is_ready(web)
    assert processes.run("repartition", 2, config=config).returncode == 0
    worker.wait_ready(web).pause()
    assert processes.run("repartition", 7, config=config).returncode == 0
    send(*((key, 1, 1) for key in KEYS))
    worker.resume()

    assert ids_of_all(kafka, name, "warm", "resolved") == fired
    assert len(read_topic(kafka, f"{name}.feed.fridge")) == 2 * len(KEYS)
