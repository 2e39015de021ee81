"""Rounds numbers for people to read, but never so that a comparison looks false."""

import ast
from collections.abc import Iterable
from typing import Any

from models.expressions.syntax import parse

_ALL_DIGITS = 17


def rounded_among(value: float, others: Iterable[Any], fewest: int = 10) -> float:
    """With the digits that set it apart from each other number, when those are rounded too."""
    if float(f"{value:.{fewest}g}") == value:
        return value
    apart = [it for it in others if type(it) in (int, float) and it != value]
    for digits in range(fewest, _ALL_DIGITS):
        if all(f"{it:.{digits}g}" != f"{value:.{digits}g}" for it in apart):
            return float(f"{value:.{digits}g}")
    return value


def numbers_in(*texts: str | None) -> list[float]:
    """Those that are written in these expressions, with either sign."""
    nodes = (node for text in texts if text for node in ast.walk(parse(text)))
    written: list[Any] = [node.value for node in nodes if isinstance(node, ast.Constant)]
    return [sign * it for it in written if type(it) in (int, float) for sign in (1, -1)]
