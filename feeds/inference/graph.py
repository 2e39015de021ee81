"""What an ONNX file says of itself: its inputs, its metadata, and how its outputs are made."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from feeds.inference.faults import Unfit
from models.onnx_files import read_graph, weight_files

MAX_BYTES = 2**30
Array = NDArray[Any]

# These move or convert numbers, and leave their meaning as it is.
_PASSING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
_PASSING |= {"QuantizeLinear", "DequantizeLinear"}
_CLASS_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


class InputTensor(NamedTuple):
    """One input tensor of a model."""

    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | None, ...]  # None where any size will do.
    denotations: tuple[str, ...]  # Of each dimension, such as DATA_CHANNEL. Often empty.

    def __str__(self) -> str:
        return f"{self.name!r} [{', '.join(str(size or '?') for size in self.dims)}]"


class Graph:
    """A model's file, read whole, since ONNX Runtime would map weights that an edit overwrites."""

    def __init__(self, file: Path) -> None:
        """Raises Unfit or UserError."""
        self._proto = _with_weights(file)
        self._graph = graph = self._proto.graph
        self.metadata = {each.key.lower(): each.value for each in self._proto.metadata_props}
        self.is_from_sklearn = self._proto.producer_name == "skl2onnx"
        weights = {each.name for each in graph.initializer}
        self.inputs = [_input(each) for each in graph.input if each.name not in weights]
        self.classes = self._classes()
        self._drop_zip_maps()
        self.outputs: list[str] = [each.name for each in graph.output]
        self._makers = {name: node for node in graph.node for name in node.output}
        self.operators: set[str] = {node.op_type for node in graph.node}

    def serialized(self, any_category: bool = False) -> bytes:
        """With `any_category`, it takes made-up inputs, which a one-hot encoder would refuse."""
        proto = onnx.ModelProto() if any_category else self._proto
        if any_category:
            proto.CopyFrom(self._proto)
            for node in (each for each in proto.graph.node if each.op_type == "OneHotEncoder"):
                for attribute in (each for each in node.attribute if each.name == "zeros"):
                    attribute.i = 1
        return bytes(proto.SerializeToString())

    def last_operator(self, output: str) -> str:
        """The one that gives an output its meaning, such as Softmax."""
        node = self._makers.get(output)
        while node and node.op_type in _PASSING:
            node = self._makers.get(node.input[0])
        return str(node.op_type) if node else ""

    def scales_bytes(self, name: str) -> bool:
        """Whether all that it first does to an input is to bring 0 to 255 down, as Keras may."""
        name, node = self._first_step(name)
        if node is None or node.op_type not in ("Mul", "Div"):
            return False
        by = self._constant(node.input[node.input[0] == name])
        return by is not None and any(
            np.allclose(by, 1 / top if node.op_type == "Mul" else top, rtol=1e-3)
            for top in (255, 127.5)
        )

    def convolves_at_once(self, name: str) -> bool:
        """Whether an input meets a convolution first, and so is not normalised in the model."""
        _, node = self._first_step(name)
        return node is not None and node.op_type == "Conv"

    @property
    def output_sizes(self) -> set[int]:
        """The lengths of its outputs' dimensions. One that it does not state is 0."""
        shapes = (each.type.tensor_type.shape for each in self._graph.output)
        return {dim.dim_value for shape in shapes for dim in shape.dim}

    @property
    def takes_missing(self) -> bool:
        """Whether it has an imputer, or trees that were taught where NaN goes."""
        ways = self._attributes("nodes_missing_value_tracks_true")
        return bool(self.operators & {"Imputer", "IsNaN"}) or any(map(np.any, ways))

    def _first_step(self, name: str) -> tuple[str, Any]:
        """The one node that first works on a tensor, or None, and the name by which it has that."""
        while True:
            takers = [n for n in self._graph.node if name in n.input and n.op_type != "Shape"]
            if len(takers) != 1 or takers[0].op_type not in _PASSING:
                return name, takers[0] if len(takers) == 1 else None
            name = takers[0].output[0]

    def _classes(self) -> list[int] | list[str]:
        """In the order of its scores. A ZipMap comes last, and has the whole model's."""
        lists = [found for name in _CLASS_LISTS for found in self._attributes(name, "ZipMap")]
        if not lists and self.is_from_sklearn and (kept := self._constant("classes")) is not None:
            lists = [kept.ravel().tolist()]
        lists = lists or [found for name in _CLASS_LISTS for found in self._attributes(name)]
        only = lists[0] if len(lists) == 1 else []
        return [each.decode() if isinstance(each, bytes) else each for each in only]

    def _drop_zip_maps(self) -> None:
        """A ZipMap only makes a dict of each row of scores, which costs more than most models."""
        outputs = {each.name: each for each in self._graph.output}
        for node in self._graph.node:
            if node.op_type == "ZipMap" and (output := outputs.get(node.output[0])):
                node.op_type, node.domain = "Cast", ""
                del node.attribute[:]
                node.attribute.append(onnx.helper.make_attribute("to", onnx.TensorProto.DOUBLE))
                table = onnx.helper.make_tensor_type_proto(onnx.TensorProto.DOUBLE, None)
                output.type.CopyFrom(table)
                if not any(each.domain in ("", "ai.onnx") for each in self._proto.opset_import):
                    self._proto.opset_import.add(domain="", version=13)

    def _attributes(self, name: str, operator: str | None = None) -> Iterator[Any]:
        for node in (each for each in self._graph.node if operator in (None, each.op_type)):
            found = (each for each in node.attribute if each.name == name)
            yield from map(onnx.helper.get_attribute_value, found)

    def _constant(self, name: str) -> Array | None:
        tensors = [each for each in self._graph.initializer if each.name == name]
        for node in self._graph.node:
            if node.op_type == "Constant" and name in node.output:
                tensors += (each.t for each in node.attribute if each.name == "value")
        return np.asarray(onnx.numpy_helper.to_array(tensors[0])) if tensors else None


def _with_weights(file: Path) -> Any:
    files = [file, *weight_files(file)] if _size(file) <= MAX_BYTES else [file]
    if sum(map(_size, files)) > MAX_BYTES:
        raise Unfit("model", f"{file.name} is over 1 GiB", "use a smaller or a quantized model")
    proto = read_graph(file)
    if absent := [each for each in files if not each.is_file()]:
        problem = f"{file.name} keeps its weights in {absent[0].name}, which is not there"
        raise Unfit("model", problem, "copy that file to the model's folder too")
    try:
        onnx.load_external_data_for_model(proto, str(file.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        problem = f"the weights of {file.name} cannot be read: {error}"
        raise Unfit("model", problem, "copy them again, as plain files in its folder") from None
    return proto


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0


def _input(info: Any) -> InputTensor:
    tensor = info.type.tensor_type
    if not tensor.elem_type:
        problem = f"its input {info.name!r} is a map or a sequence"
        raise Unfit("model", problem, "export it with tensors for inputs")
    if not tensor.HasField("shape"):
        raise Unfit("model", f"its input {info.name!r} has no shape", "export it with one")
    return InputTensor(
        info.name,
        np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)),
        tuple(each.dim_value if each.dim_value > 0 else None for each in tensor.shape.dim),
        tuple(each.denotation.upper() for each in tensor.shape.dim),
    )
