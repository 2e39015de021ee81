"""Opens the model of a `model` step, and checks what expressions expect of its labels."""

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from feeds.inference.faults import Unfit
from models.config.enrichment import Enrichment
from models.expressions import ExpressionError
from models.expressions.syntax import parse
from models.extras import require
from models.faults import ConfigError, Fault, KeyPath, UserError, closest
from models.onnx_files import file_digest
from models.shapes import Shape, Type

if TYPE_CHECKING:
    from feeds.inference.model import Model

# Of a model that this process does not run, and so need not have.
ANY_ANSWER: Shape = {"label": "any", "score": "float", "value": "any"}
_LISTED_LABELS = 12


def open_model(config: Enrichment, types: Sequence[Type], path: KeyPath) -> "Model":
    """A config is compiled several times over, and its models are loaded once."""
    scalars = tuple("nested" if isinstance(each, dict) else each for each in types)
    try:
        for module in ("numpy", "onnx", "onnxruntime", "PIL"):
            require(module, "model")
        settings = config.model_dump_json(exclude_unset=True)
        return _opened(settings, scalars, tuple(map(file_digest, config.files())))
    except Unfit as error:
        place = error.key if error.key in config.model_fields_set else "model"
        raise ConfigError(Fault((*path, place), error.problem, error.remedy)) from None
    except UserError as error:
        raise ConfigError(Fault((*path, "model"), str(error))) from None


@lru_cache(32)
def _opened(settings: str, types: tuple[Any, ...], digests: tuple[str, ...]) -> "Model":
    from feeds.inference.model import Model

    return Model(Enrichment.model_validate_json(settings), types)


def model_warnings(model: "Model", path: KeyPath) -> Iterator[Fault]:
    if model.assumed_pixels:
        problem = (
            "the model does not say which numbers are black and white, so it gets "
            f"`pixels: {model.assumed_pixels}`, and gives wrong answers if that guess is wrong"
        )
        remedy = (
            "add those that it was trained on: `pixels: [0, 1]`, `[0, 255]` or `[-1, 1]`, "
            "or `pixels: imagenet` for most of torchvision and timm"
        )
        yield Fault((*path, "model"), problem, remedy, warning=True)


def label_faults(
    text: str, step: str, labels: Sequence[int | str], path: KeyPath, warning: bool = False
) -> Iterator[Fault]:
    """For each label that an expression looks for, and the step's model never gives."""
    for sought in _sought(text, step) if labels else ():
        if sought not in labels:
            close = closest(sought, map(str, labels)) if isinstance(sought, str) else None
            listed = ", ".join(map(repr, labels[:_LISTED_LABELS]))
            listed += " and more" * (len(labels) > _LISTED_LABELS)
            remedy = f"did you mean {close!r}?" if close in labels else f"it gives {listed}"
            yield Fault(path, f"`{step}.label` is never {sought!r}", remedy, warning=warning)


def _sought(text: str, step: str) -> Iterator[int | str]:
    try:
        nodes = list(ast.walk(parse(text)))
    except ExpressionError:
        return
    for node in nodes:
        match node:
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
                sides = [left, right]
            case ast.Compare(left, [ast.In() | ast.NotIn()], [ast.List(items) | ast.Tuple(items)]):
                sides = [left, *items]
            case _:
                continue
        if f"{step}.label" in map(ast.unparse, sides):
            values = (each.value for each in sides if isinstance(each, ast.Constant))
            yield from (each for each in values if isinstance(each, int | str))
