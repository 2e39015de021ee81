"""What each release stored opens, whole, in this one."""

import pytest

from tests.stored import depot
from tests.stored.sample import HERE, VERSIONS
from tests.support import wait_for
from tests.support.processes import json_lines, write_yaml
from tests.support.topics import read_json


@pytest.fixture(params=VERSIONS)
def stored(request, restore):
    return restore(f"stored-{request.param}", HERE / request.param)


def test_rules_that_are_renamed_and_edited_at_the_upgrade_keep_their_incidents(
    stored, processes, kafka, tmp_path
):
    config, env = tmp_path / "headwater.yaml", depot.environment(kafka)
    [firing] = read_json(kafka, f"{stored}.alerts")
    edited = config.read_text().replace("too_warm:", "warm:").replace("sum(temp)", "sum(temp) * 2")
    config.write_text(edited)
    processes.worker(config, env)
    processes.edge(config, env).wait_for_output("is ready")

    depot.send(env, depot.AFTERWARDS)

    alerts = read_json(kafka, f"{stored}.alerts", at_least=4)
    assert [(a["id"], a["state"]) for a in alerts if a["rule"] == "warm"] == [
        (firing["id"], "resolved")
    ]
    [row] = read_json(kafka, f"{stored}.windows", at_least=1)
    assert row["values"] == {"total": 70.0, "kinds": 4}


def test_work_goes_on_from_its_spool_topics_and_tables(stored, processes, kafka, tmp_path):
    config, env = tmp_path / "headwater.yaml", depot.environment(kafka)
    [firing] = read_json(kafka, f"{stored}.alerts")
    processes.worker(config, env)
    processes.edge(config, env).wait_for_output("is ready")

    depot.send(env, depot.AFTERWARDS)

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


def test_it_can_be_repartitioned_before_any_worker_has_run_and_its_spool_relayed(
    stored, processes, kafka, tmp_path
):
    config, env = tmp_path / "headwater.yaml", depot.environment(kafka, "RELAY")
    [firing] = read_json(kafka, f"{stored}.alerts")

    done = processes.run("repartition", 7, config=config, env=env)
    assert done.returncode == 0, done.stderr
    processes.worker(config, env)
    relay = {"name": stored, "kafka": {"servers": kafka}, "edge": {"id": "hq"}}
    relay["sources"] = {"depots": {"type": "relay", "listen": env["RELAY"]}}
    processes.edge(write_yaml(tmp_path / "relay.yaml", relay)).wait_for_output("is ready")
    uplink = {"edge": {"uplink": {"url": f"http://{env['RELAY']}"}}}
    relayed = write_yaml(tmp_path / "relayed.yaml", config.read_text(), uplink)
    processes.edge(relayed, env).wait_for_output("is ready")
    depot.send(env, depot.AFTERWARDS)

    alerts = read_json(kafka, f"{stored}.alerts", at_least=4)
    assert [it["state"] for it in alerts if it["id"] == firing["id"]].count("resolved") == 1
    [row] = read_json(kafka, f"{stored}.windows", at_least=1)
    assert row["values"] == {"total": 35.0, "kinds": 4}
