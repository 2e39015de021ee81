"""A worker with a model that is slow, that fails, and that is replaced."""

import pytest

from tests.support import wait_for
from tests.support.onnx_models import dense, save
from tests.support.processes import http_get
from tests.support.topics import produce

# The model's own thread stays in the call that has the reading 999, for as long as a file exists.
GATE = """
    import time
    from pathlib import Path

    from feeds.inference.model import Model

    answers, gate = Model.answers, Path(__file__).with_name("gate")

    def slowly(model, columns):
        if 4 in columns[0]:
            time.sleep(1.1)
        while 999 in columns[0] and gate.exists():
            time.sleep(0.05)
        return answers(model, columns)

    Model.answers = slowly
"""


@pytest.mark.parametrize("is_replaced", [False, pytest.param(True, marks=pytest.mark.chaos)])
def test_a_slow_model_holds_up_neither_commits_nor_the_web_and_can_be_replaced(
    with_plugin, processes, kafka, name, web, tmp_path, told, follow, is_replaced
):
    save(dense(["N", 1], [[1]], last="Sqrt"), tmp_path)
    (gate := tmp_path / "gate").touch()
    feed = {"from": "fridges", "key": "'a'", "fields": {"temp": "float"}}
    feed |= {"enrich": {"root": {"model": "m.onnx", "input": "temp"}}}
    rules = {
        n: {"from": "fridge", "when": f"root.value == {v}"} for n, v in (("two", 2), ("six", 6))
    }
    config = with_plugin(GATE, feeds={"fridge": feed}, rules=rules)
    temps = [4, 1, 999, *[-1] * 20, 9]
    produce(kafka, f"{name}.in", [("a", f'{{"temp": {each}}}') for each in temps])
    worker = processes.worker(config).wait_ready(web)

    told("two")  # The rest of its batch is still with the model.
    assert http_get(web, "/api/status")
    readings = follow(f"{name}.feed.fridge")
    assert len(readings.records()) == 1

    gate.unlink()
    alert = told("model_failing")
    assert alert["key"] == "fridge.root" and "not a number (20 readings" in alert["message"]

    new = tmp_path / "new"
    new.mkdir()
    save(dense(["N", 1], [[4]], last="Sqrt"), new)
    (new / "headwater.yaml").write_text(config.read_text())
    (new / "site.py").write_text((tmp_path / "site.py").read_text())
    plan = processes.run("plan", str(new / "headwater.yaml"), config=config)
    assert "the model or labels of `root` change" in plan.stdout
    assert "rebuilt" not in plan.stdout
    if not is_replaced:
        return

    (tmp_path / "m.onnx").write_bytes(b"half a file")
    worker.wait_for_output("is not a whole ONNX model")
    (new / "m.onnx").replace(tmp_path / "m.onnx")
    worker.wait_for_output("restarting with it")
    produce(kafka, f"{name}.in", [("a", '{"temp": 9}')])
    told("six")
    wait_for(lambda: len(readings.records()) >= len(temps) + 1, "the readings")
    assert len(readings.records()) == len(temps) + 1
