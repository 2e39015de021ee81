"""What each release stored opens, whole, in this one."""

import base64
import json
import shutil
from collections import defaultdict

import pytest

from tests.stored import sample
from tests.support import wait_for
from tests.support.packs import packed
from tests.support.processes import json_lines
from tests.support.topics import create_topic, delete_topics, produce, read_json

VERSIONS = sorted(folder.name for folder in sample.HERE.glob("v*"))


@pytest.fixture(params=VERSIONS)
def stored(request, kafka, tmp_path):
    """That release's files in tmp_path, and its topics in Kafka. Gives its name."""
    name = f"stored-{request.param}"
    shutil.copytree(sample.HERE / request.param, tmp_path, dirs_exist_ok=True)
    topics = defaultdict(dict)
    for line in json_lines((tmp_path / "topics.jsonl").read_text()):
        pair = tuple(line[part] and base64.b64decode(line[part]) for part in ("key", "value"))
        topics[line["topic"]][line["offset"]] = pair
    readings = topics[f"{name}.readings"]
    # Stored offsets count the commit markers, so something must stand where those did.
    for offset in range(max(readings) + 2):
        readings.setdefault(offset, (None, packed([])))
    for topic in topics.keys() & {f"{name}.problems", f"{name}.workers"}:
        records = topics[topic]
        for offset in range(1, max(records) + 2):
            records.setdefault(offset, records[offset - 1])
    # An upgrade keeps the topics, so their stored ids must be those that they have here.
    listed = tmp_path / "topic-ids.json"
    old_ids = json.loads(listed.read_text()) if listed.exists() else {}
    for topic in topics.keys() | old_ids.keys():
        create_topic(kafka, topic, partitions=1)
    wait_for(lambda: sample.topic_ids(kafka, name).keys() >= old_ids.keys())
    new_ids = sample.topic_ids(kafka, name)

    def with_new_ids(value):
        for topic, old in old_ids.items() if value else ():
            value = value.replace(old.encode(), new_ids[topic].encode())
        return value

    for topic, records in topics.items():
        produce(kafka, topic, [(key, with_new_ids(it)) for _, (key, it) in sorted(records.items())])
    yield name
    delete_topics(kafka, name)


def test_rules_that_are_renamed_and_edited_at_the_upgrade_keep_their_incidents(
    stored, processes, kafka, tmp_path
):
    config, env = tmp_path / "headwater.yaml", sample.environment(kafka)
    [firing] = read_json(kafka, f"{stored}.alerts")
    edited = config.read_text().replace("too_warm:", "warm:").replace("sum(temp)", "sum(temp) * 2")
    config.write_text(edited)
    processes.worker(config, env)
    processes.edge(config, env).wait_for_output("is ready")

    sample.send(env, sample.AFTERWARDS)

    alerts = read_json(kafka, f"{stored}.alerts", at_least=4)
    assert [(a["id"], a["state"]) for a in alerts if a["rule"] == "warm"] == [
        (firing["id"], "resolved")
    ]
    [row] = read_json(kafka, f"{stored}.windows", at_least=1)
    assert row["values"] == {"total": 70.0, "kinds": 4}


def test_work_goes_on_from_its_spool_topics_and_tables(stored, processes, kafka, tmp_path):
    config, env = tmp_path / "headwater.yaml", sample.environment(kafka)
    [firing] = read_json(kafka, f"{stored}.alerts")
    processes.worker(config, env)
    processes.edge(config, env).wait_for_output("is ready")

    sample.send(env, sample.AFTERWARDS)

    alerts = read_json(kafka, f"{stored}.alerts", at_least=4)
    by_rule = {alert["rule"]: alert for alert in alerts}
    assert (by_rule["too_warm"]["id"], by_rule["too_warm"]["state"]) == (firing["id"], "resolved")
    assert by_rule["too_warm"]["values"]["peak"] == 12
    assert by_rule["rebound"]["steps"]["high"] == [{"id": "a", "n": 3, "temp": 12.0}]
    assert by_rule["recent"]["values"] == {"readings": 5}
    [row] = read_json(kafka, f"{stored}.windows", at_least=1)
    assert row["values"] == {"total": 35.0, "kinds": 4}
    numbered = read_json(kafka, f"{stored}.numbered", at_least=5)
    assert numbered == [{"n": n, "count": n} for n in range(1, 6)]

    def archived():
        lines = (json_lines(file.read_text()) for file in tmp_path.glob("archive/*.jsonl"))
        return sorted(line.get("data", line)["n"] for file in lines for line in file)

    wait_for(lambda: len(archived()) >= 5)
    assert archived() == [1, 2, 3, 4, 5]

    for source in ([], ["--from-raw"]):
        replayed = json_lines(processes.run("replay", *source, config=config, env=env).stdout)
        assert sorted(o["id"] for o in replayed) == sorted(o["id"] for o in [*alerts, row])


def test_it_can_be_repartitioned_before_any_worker_of_this_release_has_run(
    stored, processes, kafka, tmp_path
):
    config, env = tmp_path / "headwater.yaml", sample.environment(kafka)
    [firing] = read_json(kafka, f"{stored}.alerts")

    done = processes.run("repartition", 7, config=config, env=env)
    assert done.returncode == 0, done.stderr
    processes.worker(config, env)
    processes.edge(config, env).wait_for_output("is ready")
    sample.send(env, sample.AFTERWARDS)

    alerts = read_json(kafka, f"{stored}.alerts", at_least=4)
    assert [it["state"] for it in alerts if it["id"] == firing["id"]].count("resolved") == 1
    [row] = read_json(kafka, f"{stored}.windows", at_least=1)
    assert row["values"] == {"total": 35.0, "kinds": 4}
