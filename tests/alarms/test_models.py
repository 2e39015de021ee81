"""An edge's own rule that rests on a model."""

from tests.support.onnx_models import dense, save


async def test_a_rule_fires_by_a_model_and_the_edge_needs_no_model_of_the_workers(shop):
    save(dense(["N", 1], [[1]], last="Sqrt"), shop.folder)
    feeds = {
        "door": {"enrich": {"root": {"model": "m.onnx", "input": "n"}}},
        "study": {"from": "door", "enrich": {"deep": {"model": "absent.onnx", "input": "n"}}},
    }
    rules = {
        "ajar": {"when": "root.value > 2", "for": None},
        "odd": {"from": "study", "when": "deep.value > 1"},
    }
    await shop.start(feeds=feeds, rules=rules)
    await shop.send({"id": "a", "n": 4}, {"id": "b", "n": 9}, {"id": "c", "n": -1})
    await shop.hears(("b", "firing"))
    assert "its answer is not a number" in (await shop.problem("model_failing")).what
