"""The types of a reading's fields: the one definition that schemas and Records derive from."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

Scalar: TypeAlias = Literal["int", "float", "str", "bool", "time", "bytes"]

# Any value may be None. A nested shape is a dict in the data; "any" is known only when it runs.
Type: TypeAlias = "Scalar | Literal['any'] | Shape"
Shape: TypeAlias = dict[str, Type]
# Each field that comes of `lookup` and `geofence` steps alone, with the first of those steps.
Enriched: TypeAlias = dict[str, frozenset[str]]


def merged_shape(shapes: Iterable[Shape], *, widen: bool = False) -> Shape:
    """Every field of any of the shapes. One whose types differ is "any", which alters no value.

    With `widen`, it keeps a type where one can hold both: an int joins a float as a float, and
    nested shapes are merged. That suits a table's columns, whose values are not read back.
    """
    merged: Shape = {}
    for shape in shapes:
        for name, type_ in shape.items():
            if (known := merged.setdefault(name, type_)) != type_:
                merged[name] = _widened(known, type_) if widen else "any"
    return merged


def _widened(first: Type, second: Type) -> Type:
    if isinstance(first, dict) and isinstance(second, dict):
        return merged_shape((first, second), widen=True)
    return "float" if first in ("int", "float") and second in ("int", "float") else "any"
