"""A feed's fields as a msgspec Struct, so that a clean record is checked and typed in C."""

import sys
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from feeds.fields import MAX_FLOAT, is_plain, path_steps
from models.config.formats import FieldSpec

_TYPES: dict[str, Any] = {
    "int": Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
    "float": Annotated[float, msgspec.Meta(ge=-MAX_FLOAT, le=MAX_FLOAT)],
    "str": str,
    "bool": bool,
}
# msgspec reads a cell such as "60.0" through a float, which is exact only so far.
_CELL_TYPES = _TYPES | {"int": Annotated[int, msgspec.Meta(gt=-(2**53), lt=2**53)]}
# Stands among the fields for a stamp that is not one of them, and is wanted as it was sent.
STAMP = FieldSpec(type="str")


def clean_record_type(specs: Mapping[str, FieldSpec], *, cells: bool = False) -> Any:
    """A Struct that needs every field, or None if some field takes more than a type check.

    With `cells` it is read from a list, in order, and takes no nulls.
    """
    sources = {name: spec.from_ or name for name, spec in specs.items()}
    simple = all(spec.type in _TYPES and is_plain(spec) for spec in specs.values())
    flat = all(path_steps(source) == [source] for source in sources.values())
    if not simple or not flat or len(set(sources.values())) < len(sources):
        return None
    if any(name.startswith("__") or not name.isidentifier() for name in specs):
        return None
    # Interned, as generated code's names are, so that a look-up need not compare their letters.
    fields = [(sys.intern(name), _type(spec, cells)) for name, spec in specs.items()]
    try:
        return msgspec.defstruct(
            "Clean", fields, rename=sources, array_like=cells, forbid_unknown_fields=cells, gc=False
        )
    except ValueError:  # A sender's name with a quote or a control character in it.
        return None


def _type(spec: FieldSpec, cells: bool) -> Any:
    if spec is STAMP:
        return int | float | str
    if cells:
        return _CELL_TYPES[spec.type]
    return _TYPES[spec.type] | None if spec.default is None else _TYPES[spec.type]
