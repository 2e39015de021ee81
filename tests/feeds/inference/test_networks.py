"""Models as PyTorch and Keras export them, and what is refused."""

import math
import subprocess
import sys

import numpy as np
import onnx
import pytest

from feeds.edge_filter import EdgeFilter, feeds_for_edge
from feeds.enrich.web import WebRequest
from feeds.messages import Messages
from models.extensions import Extensions
from tests.support.needs import ROOT
from tests.support.onnx_models import DARK, LIGHT, brightness, dense, echo, network, node, tensor
from tests.support.routing import Routing, message, parse_config

EYE = np.eye(3)
ROW = {"a": 0, "b": 2, "c": 1}
BEST = pytest.approx(math.exp(2) / (1 + math.exp(2) + math.e), abs=1e-6)
LOGISTIC = pytest.approx(1 / (1 + math.exp(-2)), abs=1e-6)


@pytest.mark.parametrize("last", ["Identity", "Softmax", "LogSoftmax"])
@pytest.mark.parametrize("shape", [["N", 3], [1, 3], [4, 3], [3], ["N", "M"], ["N", 3, 1]], ids=str)
def test_logits_and_probabilities_agree_in_batches_of_any_size(ask, last, shape):
    sent = [ROW, {"a": 2, "b": 1, "c": 0}] * 3
    answers = ask(dense(shape, EYE, last=last), "input: [a, b, c], labels: [x, y, z]", *sent)
    assert answers == [{"label": "y", "score": BEST}, {"label": "x", "score": BEST}] * 3


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
def test_one_score_is_that_of_the_second_class(ask, last):
    model = dense(["N", 1], [[1]], last=last)
    answers = ask(model, "input: a, labels: [shut, open]", {"a": 2}, {"a": -2})
    assert answers == [{"label": "open", "score": LOGISTIC}, {"label": "shut", "score": LOGISTIC}]


def test_one_number_with_no_labels_is_a_value_unless_it_is_a_sigmoid(ask):
    assert ask(dense(["N", 1], [[1]]), "input: a", {"a": 2}) == [{"value": 2}]
    squashed = dense(["N", 1], [[1]], last="Sigmoid")
    assert ask(squashed, "input: a", {"a": 2}) == [{"label": 1, "score": LOGISTIC}]
    assert ask(squashed, "input: a, gives: value", {"a": 2}) == [{"value": LOGISTIC}]


def test_lists_and_numbers_are_joined_in_order(routing):
    sent = [[[1, 2], [3, 4]], [1, 2, 3], "words", [1, None, 3, 4], [1, 2, 3, 1e39], {"x": 1}, None]
    feed = routing(echo(["N", 5]), "input: [xs, a + 1], gives: value")
    readings = feed.send(*({"xs": each, "a": 4} for each in sent)).readings
    assert readings[0].data["m"] == {"value": [1, 2, 3, 4, 5]}
    kinds = [each.flags[-1].partition(":")[0] for each in readings[1:]]
    assert kinds == ["unreadable", "unasked", "unasked", "unreadable", "unasked", "unasked"]


@pytest.mark.parametrize(
    "sent", [[1.5, 2], ["1.5", 2], [[1.5], [2]], "1.5,2", "[1.5, 2]", "1.5 2", "1,5; 2", "1,5 2"]
)
def test_a_list_as_devices_send_it(routing, sent):
    reading = routing(echo(["N", 2]), "input: xs, gives: value").one({"xs": sent, "a": 1})
    assert reading.data["xs"] == reading.data["m"]["value"] == [1.5, 2]


def test_a_list_may_be_gathered_from_objects():
    fields = '{xs: {type: list, from: "probes[*].t"}}'
    feed = Routing(f"feeds: {{f: {{from: line, fields: {fields}}}}}")
    assert feed.one({"probes": [{"t": 1}, {}, {"t": "3"}]}).data == {"xs": [1, None, 3]}
    assert feed.one({"probes": [{"t": "warm"}]}).flags[0] == "invalid:xs"


def test_an_answer_that_is_no_number_is_a_failure(routing):
    outcome = routing(dense(["N", 1], [[1]], last="Sqrt"), "input: a").send({"a": 4}, {"a": -4})
    assert [each["m"] for each in outcome.data] == [{"value": 2}, None]
    (problem,) = outcome.parts[0].problems
    assert (problem.rule, problem.key, problem.count) == ("model_failing", "f.m", 1)


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ([node("ReduceMax", ["x"], ["top"]), node("Div", ["x", "top"], ["y"])], {}),
        ([node("Reshape", ["x", "one"], ["z"]), node("Div", ["z", "z"], ["y"])], {"one": [1, 1]}),
    ],
    ids=["mixes rows", "only says that it takes batches"],
)
def test_a_model_that_is_unfit_for_batches_gets_each_reading_alone(ask, nodes, weights):
    model = network(nodes, [tensor("x", ["N", 1])], **weights)
    assert ask(model, "input: a", {"a": 2}, {"a": 8}) == [{"value": 1}, {"value": 1}]


def test_weights_in_another_file_are_listed_and_never_mapped(routing, refusal, tmp_path):
    model, file = dense(["N", 3], EYE), tmp_path / "m.onnx"
    onnx.save(model, file, save_as_external_data=True, location="m.data", size_threshold=30)
    feed = routing(None, "input: [a, b, c], gives: value")
    assert feed.config.model_files() == [file, tmp_path / "m.data"]
    (tmp_path / "m.data").write_bytes(b"")
    assert feed.one(ROW).data["m"] == {"value": [0, 2, 1]}
    assert "copy them again" in refusal(None, "input: [a, b, c], gives: value")
    (tmp_path / "m.data").unlink()
    assert "keeps its weights in m.data" in refusal(None, "input: [a, b, c], gives: value")


def _two_outputs(*names):
    return network([node("Identity", ["x"], [it]) for it in names], [tensor("x", [1, 3])], names)


@pytest.mark.parametrize(
    ("model", "step", "words"),
    [
        (echo(["N", 3]), "input: [a, b, c]", "add `labels` or `gives: logits`"),
        (echo(["N", 3]), "input: [a, b]", "takes 3 values, not 2"),
        (echo(["N", 3]), "input: [a, b, kind]", "'kind' is not a number"),
        (echo(["N", 3]), "input: [a, b, d]", "input: "),
        (echo(["N", 3]), "input: [a, b, c], size: 8", "size: this is for a picture"),
        (echo(["N", 3]), "input: [a, b, c], labels: [x, y]", "2 names, and the model has 3"),
        (echo(["N", 3]), "input: [a, b, c], labels: none.txt", "cannot read"),
        (echo(["N", 3]), "input: [a, b, c], labels: [x], gives: value", "has no classes"),
        (echo(["N", 3], last="Softmax"), "input: [a, b, c], gives: logits", "already"),
        (echo(["N", 3], last="Unheard"), "input: [a, b, c]", "cannot load it"),
        (_two_outputs("y", "z"), "input: [a, b, c]", "name the one to read in `output`"),
        (_two_outputs("y", "z"), "input: [a, b, c], output: w", "has no output 'w'"),
        (_two_outputs("boxes", "scores"), "input: content", "it is a detector"),
        (echo([1, 3, 2, 2], metadata={"task": "detect"}), "input: content", "it is a detector"),
        (
            network([node("Identity", ["x"], ["y"])], [tensor("x", [1, 3, 6, 6])]),
            "input: content, pixels: [0, 1]",
            "the shape [1, 3, 6, 6], as a detector's has",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_work_is_refused_with_the_way_out(refusal, model, step, words):
    assert words in refusal(model, step)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "check the path"),
        (b"", "not a whole ONNX model"),
        (b"\x80\x04\x95 a pickle", "convert it with skl2onnx"),
        (brightness().SerializeToString()[:150], "not a whole ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["absent", "empty", "pickle", "cut", "pointer"],
)
def test_a_file_that_is_no_model(refusal, tmp_path, content, words):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    assert words in refusal(None, "input: content")


def test_a_label_that_the_model_never_gives_is_refused_in_a_feed(refusal):
    fault = refusal(brightness(), "input: content", "edge_filter: m.label == 'Light'")
    assert fault.endswith("`m.label` is never 'Light'; did you mean 'light'?")
    assert "value" in refusal(brightness(), "input: content", "where: m.value > 1")


def test_and_is_a_warning_in_a_rule(routing, tmp_path):
    routing(brightness(), "input: content")
    text = """
        feeds: {f: {from: line, format: raw, enrich: {m: {model: m.onnx, input: content}}}}
        rules: {r: {from: f, when: "m.label in ('dark', 'grey')"}}
    """
    (warning,) = (it for it in Routing(text, tmp_path).feeds.warnings if it.path[0] == "rules")
    assert (warning.problem, warning.remedy) == (
        "`m.label` is never 'grey'",
        "it gives 'dark', 'light'",
    )


def test_an_edge_filter_sends_on_what_its_model_cannot_read(routing):
    feed = routing(brightness(), "input: content", "edge_filter: m.label == 'light' and size > 9")
    sent = list(map(message, (DARK, LIGHT, LIGHT[:50], b"?", DARK)))
    wanted = EdgeFilter(feed.feeds, feed.references).wanted("line", sent)
    assert wanted == [False, True, True, True, False]


def test_an_edge_needs_only_the_models_that_it_filters_by(routing, tmp_path):
    routing(brightness(), "input: content")
    text = """
        sources:
          here: {type: file, path: a/}
          there: {type: file, path: b/, edges: [another]}
        feeds:
          f:
            from: here
            format: raw
            enrich: {m: {model: m.onnx, input: content}, big: {model: no.onnx, input: content}}
            edge_filter: m.label == 'light'
            where: big.score > 0.5
          g:
            from: there
            format: raw
            enrich: {m: {model: no.onnx, input: content}}
            edge_filter: m.label == 'cat'
    """
    feeds = feeds_for_edge(parse_config(text, tmp_path), Extensions())
    assert [bool(it.model) for plan in feeds.plans.values() for it in plan.steps] == [
        True,
        False,
        False,
    ]


def test_a_caller_that_takes_turns_is_told_what_to_wait_for(routing, tmp_path):
    routing(brightness(), "input: content")
    text = """
        feeds:
          f:
            from: line
            format: raw
            enrich:
              m: {model: m.onnx, input: content}
              advice: {http: "http://127.0.0.1:1/{m.label}", fields: {text: str}}
    """
    feed, requests = Routing(text, tmp_path, turn_s=60), set()
    assert list(feed.router.rehearse(Messages.of([message(DARK)]), requests, 0, None, None))
    assert requests == {WebRequest("f", "advice", "http://127.0.0.1:1/dark")}
    outcome = feed.send(DARK, LIGHT)
    assert outcome.parts[0].waiting and not outcome.parts[0].readings
    assert [each["m"]["label"] for each in outcome.data] == ["dark", "light"]


def test_feeds_load_no_runtime_by_themselves_and_turn_its_telemetry_off_first():
    program = """if True:
        import os, sys
        os.environ.pop("ORT_DISABLE_TELEMETRY", None)
        import edge.filtering
        print(os.environ["ORT_DISABLE_TELEMETRY"], {"numpy", "onnxruntime"} & sys.modules.keys())
    """
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert printed == "1 set()\n"
