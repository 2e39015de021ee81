"""The types of a reading's fields: the one definition that schemas and Records derive from."""

from typing import Literal, TypeAlias

Scalar: TypeAlias = Literal["int", "float", "str", "bool", "time", "bytes"]

# Any value may be None. A nested shape is a dict in the data; "any" is known only when it runs.
Type: TypeAlias = "Scalar | Literal['any'] | Shape"
Shape: TypeAlias = dict[str, Type]
# Each field that comes of `lookup` and `geofence` steps alone, with the first of those steps.
Enriched: TypeAlias = dict[str, frozenset[str]]
