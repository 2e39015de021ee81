"""The form in which a model takes a picture: from the step's options, or else from the model."""

import re
from dataclasses import dataclass
from math import isqrt

import numpy as np

from feeds.inference.faults import Unfit
from feeds.inference.graph import Array, Graph, InputTensor
from feeds.inference.tensors import Slot
from models.config.enrichment import Enrichment

_CHANNELS = {"rgb": 3, "bgr": 3, "grey": 1}
_COLORS = {"rgb8": "rgb", "bgr8": "bgr", "gray8": "grey"}
_RANGES = {
    "nominalrange_0_255": (0, 255),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (-1, 1),
    "nominalrange_16_235": (16, 235),
}
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_IMAGENET_CLASSES = 1000
_USUAL_RANGE = 0, 1
_MAX_SIDE = 4096

_Sizes = tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class PictureForm:
    """How a picture becomes a tensor. Each value, of 0 to 255, is scaled and then offset."""

    slot: Slot
    size: tuple[int, int]  # Width and height.
    colors: str
    channels_first: bool
    fit: str
    scale: Array  # For each channel, as is the next.
    offset: Array
    assumed: str | None  # The `pixels` that it gets, if neither it nor its step says any.


def picture_form(graph: Graph, config: Enrichment) -> PictureForm:
    """Raises Unfit."""
    tensor, *others = graph.inputs
    if others or tensor.dtype.kind not in "fiu" or not 2 <= len(tensor.dims) <= 4:
        problem = f"the model takes {', '.join(map(str, graph.inputs))}, which is not one picture"
        raise Unfit("input", problem, "give it numbers, or export it with a single image input")
    colors = config.colors or _stated_colors(graph)
    dims, batch = tensor.dims[1:], tensor.dims[0]
    if len(tensor.dims) == 3 and (batch == 3 or tensor.dims[2] == 3):
        dims, batch = tensor.dims, 0
    if len(dims) == 1:
        width, height, channels, first = _flat(tensor, config, colors)
        shape: tuple[int, ...] = (width * height * channels,)
    else:
        first = len(dims) == 2 or _has_channels_first(tensor, dims, config)
        found, *sides = (1, *dims) if len(dims) == 2 else dims if first else (dims[2], *dims[:2])
        channels = found or _CHANNELS[colors or "rgb"]
        width, height = _size(tensor, (sides[1], sides[0]), config, graph)
        shape = (channels, height, width) if first else (height, width, channels)
        shape = shape[-len(dims) :]
    colors = colors or ("grey" if channels == 1 else "rgb")
    if _CHANNELS[colors] != channels:
        problem = f"the model's input {tensor} has {channels} channels, which is not `{colors}`"
        raise Unfit("colors", problem, "`grey` has one, and `rgb` and `bgr` have three")
    is_cropped = _is_ultralytics(graph) and "fit" not in config.model_fields_set
    slot, fit = Slot(tensor.name, tensor.dtype, shape, batch), "crop" if is_cropped else config.fit
    assumed = None
    if not (config.pixels or config.mean or config.std or _stated_range(graph)):
        assumed = "imagenet" if first and colors == "rgb" and _is_imagenets(graph) else "[0, 1]"
    if assumed == "imagenet":
        config = config.model_copy(update={"pixels": assumed})
    scaling = _scaling(graph, config, colors)
    return PictureForm(slot, (width, height), colors, first, fit, *scaling, assumed)


def _is_imagenets(graph: Graph) -> bool:
    """Whether it is like the classifiers of torchvision, timm and the ONNX Model Zoo."""
    return _IMAGENET_CLASSES in graph.output_sizes and graph.convolves_at_once(graph.inputs[0].name)


def _is_ultralytics(graph: Graph) -> bool:
    return graph.metadata.get("author") == "Ultralytics"


def _stated_colors(graph: Graph) -> str | None:
    stated = graph.metadata.get("image.bitmappixelformat")
    if stated and stated.lower() not in _COLORS:
        problem = f"the model takes its pictures as {stated}"
        raise Unfit("model", problem, "export it for Rgb8, Bgr8 or Gray8")
    return _COLORS[stated.lower()] if stated else None


def _has_channels_first(tensor: InputTensor, dims: _Sizes, config: Enrichment) -> bool:
    denoted = tensor.denotations[-3:]
    fitting = {"nchw": dims[0], "nhwc": dims[2]}
    if config.layout:
        if fitting[config.layout] not in (None, 1, 3):
            problem = f"the model's input {tensor} is not `{config.layout}`"
            raise Unfit("layout", problem, "leave `layout` out")
        return config.layout == "nchw"
    if "DATA_CHANNEL" in denoted:
        return denoted[0] == "DATA_CHANNEL"
    if len(layouts := [name for name, size in fitting.items() if size in (1, 3)]) == 1:
        return layouts == ["nchw"]
    if not layouts and None not in fitting.values():
        problem = f"the model's input {tensor} has neither one channel nor three"
        raise Unfit("model", problem, "export it for grey or colour pictures")
    problem = f"the model's input {tensor} does not show where the channels are"
    raise Unfit("layout", problem, "write `layout: nchw`, as for PyTorch, or `nhwc`, as for Keras")


def _size(tensor: InputTensor, own: _Sizes, config: Enrichment, graph: Graph) -> tuple[int, int]:
    stated = [int(each) for each in re.findall(r"\d{1,5}", graph.metadata.get("imgsz", ""))][::-1]
    given = config.size or stated or [0]
    width, height = own[0] or given[0], own[1] or given[-1]
    if not (width and height):
        problem = f"the model's input {tensor} takes pictures of any size"
        raise Unfit("size", problem, "give the one that it was trained on, as in `size: 224`")
    if config.size and (width, height) != (given[0], given[-1]):
        problem = f"the model takes pictures of {width} by {height} pixels"
        raise Unfit("size", problem, "leave `size` out")
    if max(width, height) > _MAX_SIDE:
        raise Unfit(
            "model", f"its pictures are over {_MAX_SIDE} pixels a side", "use a smaller one"
        )
    return width, height


def _flat(
    tensor: InputTensor, config: Enrichment, colors: str | None
) -> tuple[int, int, int, bool]:
    """A picture as one row of numbers, as scikit-learn has it."""
    count = tensor.dims[1]
    if not config.size:
        side = isqrt(count or 0)
        example = f"[{side}, {side}]" if count == side * side else "[WIDTH, HEIGHT]"
        problem = f"the model's input {tensor} is a row of numbers, and `input` is not numbers"
        raise Unfit("size", problem, f"if they are a picture's pixels, write `size: {example}`")
    width, height = config.size[0], config.size[-1]
    channels = count / (width * height) if count else _CHANNELS[colors or "grey"]
    if channels not in (1, 3):
        problem = f"{width} by {height} pixels do not make the {count} numbers of {tensor}"
        raise Unfit("size", problem, "give the size that the model was trained on")
    if channels == 3 and not config.layout:
        problem = f"the model's input {tensor} does not show the order of the colours"
        remedy = "write `layout: nhwc` if each pixel's three are together, and otherwise `nchw`"
        raise Unfit("layout", problem, remedy)
    return width, height, int(channels), config.layout == "nchw"


def _scaling(graph: Graph, config: Enrichment, colors: str) -> tuple[Array, Array]:
    pixels, channels = config.pixels, _CHANNELS[colors]
    mean, std = config.mean or [0.0], config.std or [1.0]
    if pixels == "imagenet":
        if config.mean or config.std or channels == 1:
            problem = "`imagenet` is for colour, and has its own `mean` and `std`"
            raise Unfit("pixels", problem, "write `pixels: [0, 1]`, with your `mean` and `std`")
        pixels, (mean, std) = (0, 1), (each[:: -1 if colors == "bgr" else 1] for each in _IMAGENET)
    for key, values in (("mean", mean), ("std", std)):
        if len(values) not in (1, channels):
            raise Unfit(key, f"the model's pictures have {channels} channels", "give one for each")
    black, white = pixels or _stated_range(graph) or _USUAL_RANGE
    if black == white:
        raise Unfit("pixels", "black and white are the same", "write it like [0, 1]")
    scale, offset = (white - black) / 255 / np.array(std), (black - np.array(mean)) / np.array(std)
    if (dtype := graph.inputs[0].dtype).kind != "f":
        ends, limits = np.concatenate([offset, offset + 255 * scale]).round(), np.iinfo(dtype)
        if ends.min() < limits.min or ends.max() > limits.max or np.ptp(ends) < 2:
            problem = f"the model takes whole numbers, as {dtype}, which cannot hold such pixels"
            raise Unfit("pixels", problem, "leave `pixels`, `mean` and `std` out")
    return scale, offset


def _stated_range(graph: Graph) -> tuple[float, float] | None:
    tensor = graph.inputs[0]
    if stated := _RANGES.get(graph.metadata.get("image.nominalpixelrange", "").lower()):
        return stated
    if tensor.dtype == np.uint8 or graph.scales_bytes(tensor.name):
        return 0, 255
    return (0, 1) if _is_ultralytics(graph) else None
