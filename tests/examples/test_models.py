"""The examples' models are what their script makes, and do what their configs say."""

import pytest

from app.demo.local.example import copy_example
from app.demo.simulate.scenarios.breakout_garden import picture
from app.demo.simulate.script import Moment
from scripts.example_models import train_garden, train_pumps
from tests.support.routing import Routing


def example(name, folder):
    return Routing(copy_example(name, folder, {}).read_text(), folder)


@pytest.mark.parametrize("trained_again", [False, True])
def test_the_garden_model_tells_pictures_that_it_was_not_trained_on(tmp_path, trained_again):
    routing = example("breakout-garden", tmp_path)
    if trained_again:
        train_garden(tmp_path / "breakout-garden/visitors.onnx")
        routing = Routing((tmp_path / "breakout-garden.yaml").read_text(), tmp_path)
    truth = [second % 3 == 0 for second in range(120)]
    pictures = (picture(Moment(1_800_000_000, 1000 + n), it) for n, it in enumerate(truth))
    seen = [each["seen"]["label"] for each in routing.send(*pictures, source="camera").data]
    assert seen == ["person" if each else "nobody" for each in truth]


def test_the_pumps_model_is_trained_on_what_query_prints(tmp_path):
    config = copy_example("scoring", tmp_path, {})
    (file := tmp_path / "scoring/healthy.onnx").unlink()
    train_pumps(file)
    routing = Routing(config.read_text(), tmp_path)
    reading = routing.one({"id": "a", "amps": 15, "vibration": 5}, source="pumps")
    assert reading.data["excess"] == 1
