"""Runs a model in ONNX Runtime, so that a reading's answer is the same in any batch.

ONNX Runtime picks its arithmetic by the size of a batch, and the last bits of a result differ with
that. So a batch is filled up to a multiple of `_STRIDE` rows, for which the arithmetic is the same,
and one thread does it all. A model in which one row sways another gets each reading alone.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from feeds.inference.answers import as_table
from feeds.inference.faults import Unfit
from feeds.inference.graph import Array, Graph
from feeds.inference.tensors import Encoder, Slot

_STRIDE = 16
_MOST_ROWS = 4096
_MOST_VALUES = 2**22
_MIXING = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_FATAL_ONLY = 4  # Its errors are raised too, and are reported as problems.


class ModelSession:
    """A loaded model that has been tried on made-up inputs."""

    def __init__(self, graph: Graph, encoder: Encoder, outputs: list[str]) -> None:
        """Raises Unfit."""
        self._slots, self._outputs = encoder.slots, outputs
        if len(fixed := {slot.batch or 1 for slot in self._slots if slot.batch is not None}) > 1:
            problem = "its inputs have batches of different sizes"
            raise Unfit("model", problem, "export it with the batch as each one's first axis")
        own_size = min(fixed, default=1)
        self.stride = own_size if fixed or encoder.runs_alone else _STRIDE
        values = sum(int(np.prod(slot.shape)) for slot in self._slots)
        most = min(_MOST_ROWS, _MOST_VALUES // values // _STRIDE * _STRIDE)
        self.most_rows = self.stride if fixed or encoder.runs_alone else max(most, _STRIDE)
        has_categories = "OneHotEncoder" in graph.operators
        self._runtime = _load(graph.serialized(any_category=has_categories))
        if graph.operators & _MIXING or not (trial := self._trial_together()):
            self.stride, self.most_rows = own_size, 1
            trial = self._trial(1, 0)
        self.trial = dict(zip(outputs, trial, strict=True))
        if has_categories:
            self._runtime = _load(graph.serialized())

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """For at most `most_rows` readings. It gives a table for each output, or raises."""
        rows = len(arrays[0])
        size = -(-rows // self.stride) * self.stride
        if size > rows:
            filled = np.minimum(np.arange(size), rows - 1)
            arrays = [each[filled] for each in arrays]
        tensors = {
            slot.name: np.asarray(each[0], each.dtype) if slot.batch == 0 else each
            for slot, each in zip(self._slots, arrays, strict=True)
        }
        outputs = zip(self._outputs, self._runtime.run(self._outputs, tensors), strict=True)
        return [as_table(name, output, size)[:rows] for name, output in outputs]

    def _trial_together(self) -> list[Array] | None:
        """None if it cannot take a batch after all, or if one row's answer rests on the others."""
        if self.stride == 1:
            return None
        try:
            mixed, again = self._trial(self.stride, 0), self._trial(self.stride, 1)
        except Unfit:
            return None
        pairs = zip(mixed, again, strict=True)
        return mixed if all(_is_same(one[0], other[0]) for one, other in pairs) else None

    def _trial(self, rows: int, seed: int) -> list[Array]:
        """The first row is the same for every seed."""
        arrays = [
            np.concatenate([_made_up(slot, 1, 0), _made_up(slot, rows - 1, seed + 1)])
            for slot in self._slots
        ]
        try:
            return self.run(arrays)
        except Unfit:
            raise
        except Exception as error:  # ONNX Runtime's errors have no base of their own.
            problem = f"it fails on a trial input: {brief(error)}"
            raise Unfit("model", problem, "check `input` and `size`, or export it again") from None


def brief(error: Exception) -> str:
    """ONNX Runtime's message, without the places in its own source."""
    text = " ".join(str(error).split())
    text = text.rpartition("Status Message: ")[2].rpartition(" : ")[2] or type(error).__name__
    return text if len(text) <= 300 else f"...{text[-300:]}"


def _load(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        problem = f"ONNX Runtime {onnxruntime.__version__} cannot load it: {brief(error)}"
        remedy = "export it for an older opset and with standard operators, or upgrade onnxruntime"
        raise Unfit("model", problem, remedy) from None


def _made_up(slot: Slot, rows: int, seed: int) -> Array:
    values = np.random.default_rng(seed).random((rows, *slot.shape)) * (seed or 1)
    if slot.dtype.kind == "f":
        return values.astype(slot.dtype)
    return (
        (values > 0.5).astype(int).astype(str if slot.dtype.kind == "O" else int).astype(slot.dtype)
    )


def _is_same(one: Array, other: Array) -> bool:
    return np.array_equal(one, other, equal_nan=one.dtype.kind == "f")
