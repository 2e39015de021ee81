"""Small ONNX models and pictures, made as the usual exporters and cameras make them."""

from io import BytesIO

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

node = helper.make_node


def tensor(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def network(nodes, inputs, outputs=("y",), metadata=None, **weights):
    """An output that is given only by name is of floats."""
    kept = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    outputs = [tensor(each, None) if isinstance(each, str) else each for each in outputs]
    graph = helper.make_graph(nodes, "network", inputs, outputs, kept)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    return model


def dense(shape, weights, bias=0.0, last="Identity", dtype=np.float32, metadata=None, first=None):
    """One layer over all of a reading's values. `first` is what it multiplies them by before."""
    weights = np.asarray(weights, np.float32)
    nodes = [
        node("Cast", ["x"], ["floats"], to=onnx.TensorProto.FLOAT),
        node("Mul", ["floats", "by"], ["scaled"]),
        node("Reshape", ["scaled", "rows"], ["flat"]),
        node("MatMul", ["flat", "w"], ["sums"]),
        node("Add", ["sums", "b"], ["z"]),
        node(last, ["z"], ["y"]),
    ]
    constants = {"by": np.float32(first or 1), "w": weights, "b": np.asarray(bias, np.float32)}
    inputs = [tensor("x", shape, dtype)]
    return network(nodes, inputs, metadata=metadata, rows=[-1, len(weights)], **constants)


def echo(shape, **options):
    """With `gives: value`, its answer is its input."""
    size = int(np.prod([each for each in shape if isinstance(each, int)]))
    return dense(shape, np.eye(size), **options)


def brightness():
    """It tells `dark` from `light`, and says all that a step needs to know."""
    metadata = {"Image.NominalPixelRange": "Normalized_1_1", "labels": '["dark", "light"]'}
    return dense(["N", 1, 2, 2], np.ones((4, 1)), last="Sigmoid", metadata=metadata)


def save(model, folder, name="m.onnx"):
    (folder / name).write_bytes(model.SerializeToString())


def picture(pixels, format_="PNG", dtype=np.uint8, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.array(pixels, dtype))
    image.save(content := BytesIO(), format_, **options)
    return content.getvalue()


DARK, LIGHT = picture(np.zeros((4, 4))), picture(np.full((4, 4), 255))
