"""A model's output tensors as answers: a `label` and a `score`, or a `value`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from feeds.inference.faults import NoAnswer, Unfit
from feeds.inference.graph import Array, Graph
from feeds.inference.labels import has_names, names_of
from models.config.enrichment import Enrichment
from models.faults import suggest
from models.shapes import Shape

Answer = dict[str, Any] | NoAnswer

_SCORE_DIGITS = 6  # Beyond them, a float32 has only noise.
_NOT_A_NUMBER = NoAnswer("failed", "its answer is not a number")
_NO_PROBABILITY = NoAnswer("failed", "its answer is not a probability; write `gives: logits`")
_ONLY_WHOLE = "only classifiers and regressors can run here; use one, or call this from a plugin"


class OutputDecoder(Protocol):
    """Makes answers of a model's outputs."""

    outputs: list[str]
    shape: Shape
    labels: Sequence[int | str]  # All that it can give, or none if those are not known.

    def decode(self, tables: Sequence[Array]) -> list[Answer]:
        """There is a table for each of `outputs`, with a row for each reading."""


def refuse_detectors(graph: Graph, config: Enrichment) -> None:
    """Those that say what they are. Others show it by the shape of their output."""
    has_boxes = any(re.search("box|detection", name.lower()) for name in graph.outputs)
    is_other = graph.metadata.get("task") in ("detect", "segment", "pose", "obb")
    if is_other or (has_boxes and config.output is None and len(graph.outputs) > 1):
        raise Unfit("model", "it is a detector, which finds many things in a picture", _ONLY_WHOLE)


def as_table(name: str, output: Any, rows: int) -> Array:
    """One output with a row for each reading. Raises Unfit."""
    if not isinstance(output, np.ndarray):
        raise Unfit("model", f"its output {name!r} is not a tensor", "name another in `output`")
    if output.shape[1:] == (1,) and not len(output) % rows:
        output = output.reshape(rows, len(output) // rows)  # skl2onnx stacks a network's targets.
    lacks_batch = rows == 1 and output.ndim < 2
    sizes = output.shape if lacks_batch else output.shape[1:]
    has_rows = lacks_batch or output.shape[:1] == (rows,)
    if not (has_rows and output.size) or sum(size > 1 for size in sizes) > 1:
        problem = f"its output {name!r} has the shape {list(output.shape)}, as a detector's has"
        raise Unfit("model", problem, _ONLY_WHOLE)
    return np.reshape(output, (rows, -1))


def chosen_outputs(graph: Graph, config: Enrichment) -> list[str]:
    if config.output is not None and config.output not in graph.outputs:
        problem = f"the model has no output {config.output!r}"
        raise Unfit("output", problem, suggest(config.output, graph.outputs))
    return graph.outputs if config.output is None else [config.output]


def decoder_for(graph: Graph, config: Enrichment, trial: Mapping[str, Array]) -> OutputDecoder:
    """`trial` has the chosen outputs, for some made-up inputs. Raises Unfit."""
    floats = [name for name, table in trial.items() if table.dtype.kind == "f"]
    whole = [name for name in trial if name not in floats]
    if wide := [name for name in whole if trial[name].shape[1] > 1]:
        problem = f"its output {wide[0]!r} is several whole numbers or words"
        raise Unfit("model", problem, "export it with scores as floats, or name those in `output`")
    if len(whole) > 1 or len(floats) > 1:
        problem = f"the model has the outputs {', '.join(trial)}"
        raise Unfit("output", problem, "name the one to read in `output`")
    if whole and not (config.gives == "value" and not floats):
        return _OwnLabel(graph, config, [*whole, *floats], trial)
    (name,) = trial
    gives = _meaning(graph, config, name, trial[name])
    if gives != "value":
        return _BestScore(graph, config, name, trial[name].shape[1], gives == "logits")
    if config.labels is not None:
        raise Unfit("labels", "the model gives a value, and has no classes", "leave `labels` out")
    return _Value(name, trial[name].shape[1])


def _meaning(graph: Graph, config: Enrichment, name: str, trial: Array) -> str:
    last = graph.last_operator(name)
    is_squashed = last in ("Softmax", "Sigmoid") or _add_up(trial)
    if config.gives == "logits" and is_squashed:
        raise Unfit("gives", "the model gives probabilities already", "leave `gives` out")
    if config.gives:
        return config.gives
    if last.endswith("Regressor") or (graph.is_from_sklearn and name == "variable"):
        return "value"
    if is_squashed:
        return "probabilities"
    is_named = config.labels is not None or has_names(graph.metadata)
    if is_named or last == "LogSoftmax" or "logit" in name.lower():
        return "logits"
    if trial.shape[1] == 1:
        return "value"
    problem = f"the model gives {trial.shape[1]} numbers, and does not say what they are"
    remedy = "for a classifier, add `labels` or `gives: logits`; for a regression, `gives: value`"
    raise Unfit("gives", problem, remedy)


def _add_up(table: Array) -> bool:
    """Whether each row is the probabilities of several classes."""
    sums = table.sum(axis=1, dtype=np.float64)
    return bool(table.shape[1] > 1 and table.min() >= 0 and np.allclose(sums, 1, atol=2e-3))


def _softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def _except(answers: list[Answer], wrong: Array, instead: NoAnswer) -> list[Answer]:
    for row in np.flatnonzero(wrong).tolist():
        answers[row] = instead
    return answers


class _Value:
    """A regression. With several targets, its value is a list."""

    labels: Sequence[int | str] = ()

    def __init__(self, output: str, width: int) -> None:
        self.outputs, self._is_list = [output], width > 1
        self.shape: Shape = {"value": "any" if self._is_list else "float"}

    def decode(self, tables: Sequence[Array]) -> list[Answer]:
        table = tables[0].astype(np.float64)
        values = (table if self._is_list else table[:, 0]).tolist()
        wrong = ~np.asarray(np.isfinite(table).all(axis=1))
        return _except([{"value": each} for each in values], wrong, _NOT_A_NUMBER)


class _BestScore:
    """A network, which scores each class. A single score is that of the second of two."""

    def __init__(self, graph: Graph, config: Enrichment, output: str, width: int, logits: bool):
        self.outputs, self._are_logits = [output], logits
        own = graph.classes if len(graph.classes) == max(width, 2) else range(max(width, 2))
        self.labels: Sequence[int | str] = _named(own, graph, config)
        is_text = isinstance(self.labels[0], str)
        self.shape: Shape = {"label": "str" if is_text else "int", "score": "float"}

    def decode(self, tables: Sequence[Array]) -> list[Answer]:
        table = tables[0].astype(np.float64)
        if table.shape[1] == 1:
            table = np.hstack([np.zeros_like(table) if self._are_logits else 1 - table, table])
        with np.errstate(all="ignore"):
            table = _softmax(table) if self._are_logits else table
        best, scores = table.argmax(axis=1).tolist(), table.max(axis=1).round(_SCORE_DIGITS)
        pairs = zip(map(self.labels.__getitem__, best), scores.tolist(), strict=True)
        answers: list[Answer] = [{"label": label, "score": score} for label, score in pairs]
        _except(answers, (scores > 1.01) | (table.min(axis=1) < -0.01), _NO_PROBABILITY)
        return _except(answers, ~np.isfinite(scores), _NOT_A_NUMBER)


class _OwnLabel:
    """A model that chooses the label itself, as scikit-learn's do. It may give scores too."""

    def __init__(
        self, graph: Graph, config: Enrichment, outputs: list[str], trial: Mapping[str, Array]
    ) -> None:
        self.outputs = outputs
        scores = trial[outputs[1]] if outputs[1:] else None
        width = 0 if scores is None else scores.shape[1]
        is_text = trial[outputs[0]].dtype.kind in "OU"
        if config.gives and (not width or config.gives == "value"):
            problem = f"the model chooses a label itself, in its output {outputs[0]!r}"
            raise Unfit("gives", problem, "leave `gives` out, or name another in `output`")
        self._are_logits = config.gives == "logits" or (
            width > 1 and not config.gives and "logit" in outputs[1].lower()
        )
        classes: Sequence[Any] = graph.classes
        if classes and isinstance(classes[0], str) != is_text:
            classes = ()
        if not classes and not is_text:
            if width == 1:  # An outlier detector, or else one score for two classes.
                classes = (-1, 1) if graph.is_from_sklearn else (0, 1)
            elif width and not (graph.is_from_sklearn and outputs[1] != "scores"):
                classes = range(width)
        self.labels: Sequence[int | str] = _named(classes, graph, config) if classes else ()
        if config.labels is not None and not self.labels:
            problem = "the model chooses a label itself, and does not list its classes"
            raise Unfit("labels", problem, "leave `labels` out, or export it with its scores")
        self._names = dict(zip(classes, self.labels, strict=True))
        self._columns = {each: n for n, each in enumerate(classes)} if len(classes) == width else {}
        is_text = is_text or any(isinstance(each, str) for each in self.labels)
        self.shape: Shape = {"label": "str" if is_text else "int", "score": "float"}

    def decode(self, tables: Sequence[Array]) -> list[Answer]:
        chosen = tables[0][:, 0]
        own = (chosen.astype(int) if chosen.dtype.kind == "b" else chosen).tolist()
        labels = list(map(self._names.get, own)) if self._names else own
        if len(tables) == 1:
            scores, wrong = [None] * len(own), np.zeros(len(own), bool)
        else:
            table = self._scores(tables[1].astype(np.float64), own)
            scores, wrong = table.round(_SCORE_DIGITS).tolist(), ~np.isfinite(table)
        answers: list[Answer] = [
            {"label": label, "score": score} for label, score in zip(labels, scores, strict=True)
        ]
        if None in labels:
            unknown = NoAnswer("failed", "it gives a class that has no label")
            _except(answers, np.array([each is None for each in labels]), unknown)
        return _except(answers, wrong, _NOT_A_NUMBER)

    def _scores(self, table: Array, own: list[Any]) -> Array:
        with np.errstate(all="ignore"):
            table = _softmax(table) if self._are_logits and table.shape[1] > 1 else table
        if not self._columns:
            return np.asarray(table.max(axis=1))
        return table[np.arange(len(own)), [self._columns.get(each, 0) for each in own]]


def _named(classes: Sequence[Any], graph: Graph, config: Enrichment) -> list[Any]:
    """The label of each class."""
    if isinstance(classes[0], str):
        if config.labels is not None:
            problem = f"the model names its classes itself: {', '.join(classes)[:200]}"
            raise Unfit("labels", problem, "leave `labels` out")
        return list(classes)
    names = names_of(classes, config.labels, graph.metadata)
    return [names.get(each, each) for each in classes]
