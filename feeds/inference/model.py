"""A step's model, opened and checked: columns of values in, and an answer for each row out."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from feeds.batch_size import BatchSize
from feeds.inference.answers import Answer, chosen_outputs, decoder_for, refuse_detectors
from feeds.inference.faults import UNASKED, NoAnswer, Unfit
from feeds.inference.graph import Array, Graph
from feeds.inference.numbers import InputExpression, Numbers, check_names
from feeds.inference.picture_form import picture_form
from feeds.inference.pictures import Pictures
from feeds.inference.session import ModelSession, brief
from feeds.inference.tensors import Encoder
from models.config.enrichment import PICTURE_KEYS, Enrichment
from models.shapes import Type

_TURN_S = 0.2  # For the readings that the thread is given at once.


class Model:
    """An ONNX model with the encoder of its inputs and the decoder of its outputs."""

    def __init__(self, config: Enrichment, types: Sequence[Type]) -> None:
        """`types` are those of the expressions in `input`. Raises Unfit or UserError."""
        assert config.model
        graph = Graph(config.model)
        refuse_detectors(graph, config)
        self._encoder = _encoder(graph, config, types)
        self._session = ModelSession(graph, self._encoder, outputs := chosen_outputs(graph, config))
        self._decoder = decoder_for(graph, config, self._session.trial)
        self._order = [outputs.index(name) for name in self._decoder.outputs]
        self.shape, self.labels = self._decoder.shape, self._decoder.labels
        encoder = self._encoder
        self.assumed_pixels = encoder.assumed_pixels if isinstance(encoder, Pictures) else None
        self.batch = BatchSize(_TURN_S, self._session.stride)
        # One each, so that a slow model neither takes every core nor holds up another model.
        self.thread = ThreadPoolExecutor(1, "model")

    def answers(self, columns: Sequence[Sequence[Any]]) -> list[Answer]:
        """There is a column for each expression in `input`."""
        size, step, found = len(columns[0]), self._session.most_rows, []
        with self.batch.timing(size):
            for start in range(0, size, step):
                found += self._isolating([each[start : start + step] for each in columns])
        return found

    def _isolating(self, columns: Sequence[Sequence[Any]]) -> list[Answer]:
        """A batch that fails is halved, so that it costs only the readings that are to blame."""
        try:
            return self._batch(columns)
        except Exception as error:
            if not (half := len(columns[0]) // 2):
                return [NoAnswer("failed", brief(error))]
        halves = [each[:half] for each in columns], [each[half:] for each in columns]
        return [answer for each in halves for answer in self._isolating(each)]

    def _batch(self, columns: Sequence[Sequence[Any]]) -> list[Answer]:
        arrays, refused = self._encoder.encode(columns)
        if not refused:
            return self._run(arrays)
        usable = np.delete(np.arange(size := len(columns[0])), list(refused))
        answers = iter(self._run([each[usable] for each in arrays]) if len(usable) else ())
        return [refused.get(row) or next(answers) for row in range(size)]

    def _run(self, arrays: Sequence[Array]) -> list[Answer]:
        tables = self._session.run(arrays)
        return self._excused(self._decoder.decode([tables[n] for n in self._order]), arrays)

    def _excused(self, answers: list[Answer], arrays: Sequence[Array]) -> list[Answer]:
        """A model that fills in some missing numbers is not at fault for lacking the others."""
        for row in (row for row, each in enumerate(answers) if type(each) is NoAnswer):
            if any(each.dtype.kind == "f" and np.isnan(each[row]).any() for each in arrays):
                answers[row] = UNASKED
        return answers


def _encoder(graph: Graph, config: Enrichment, types: Sequence[Type]) -> Encoder:
    if not graph.inputs:
        raise Unfit("model", "it has no input", "export it again")
    given = [
        InputExpression(*each, n)
        for n, each in enumerate(zip(config.expressions, types, strict=True))
    ]
    named: Mapping[str, Sequence[InputExpression]] | None = None
    if isinstance(config.input, dict):
        each = iter(given)
        named = {name: [next(each) for _ in texts] for name, texts in config.input.items()}
        check_names(graph, named)
    options = [key for key in PICTURE_KEYS if key in config.model_fields_set]
    is_picture = {
        "bytes": True,
        "str": graph.inputs[0].dtype.kind != "O",
        "any": bool(options),
    }
    if len(given) == 1 and is_picture.get(str(given[0].type)):
        return Pictures(picture_form(graph, config))
    if options:
        raise Unfit(options[0], "this is for a picture, and `input` is none", "leave it out")
    return Numbers(graph, named or given)
