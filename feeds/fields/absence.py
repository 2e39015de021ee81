"""Keeps a field that was not sent apart from one that was sent as null, for `hold`.

Both are None in a block. So a feed that holds, and each that it derives from, has a hidden column
beside every field, which is true where the field was absent. No reading leaves the feeds with one.
"""

from collections.abc import Collection, Iterable

from models.blocks import Block
from models.columns import Column, Columns, Constant, mapped

_PREFIX = "\0absent:"  # No field's name is like it.


def mark_of(field: str) -> str:
    """The name of a field's hidden column."""
    return _PREFIX + field


def absent_in(block: Block, field: str) -> Column:
    """Where it has no mark, a field that the block lacks is absent, and any other is not."""
    mark = block.data.get(mark_of(field))
    return Constant(field not in block.data, len(block)) if mark is None else mark


def marks(block: Block, fields: Iterable[str]) -> dict[str, Column]:
    return {mark_of(field): absent_in(block, field) for field in fields}


def final_marks(block: Block, fields: Iterable[str]) -> dict[str, Column]:
    """To the next feed, a field that got its `default` was sent."""
    return {mark_of(field): _and_none(block, field, absent_in(block, field)) for field in fields}


def mark_computed(block: Block, field: str, inputs: Collection[str]) -> Columns:
    """A computed field is absent where it has no value, and one that it rests on is absent."""
    known = [block.data[mark_of(name)] for name in inputs if mark_of(name) in block.data]
    lacking = mapped(lambda *absent: any(absent), *known) if known else Constant(False, len(block))
    return {mark_of(field): _and_none(block, field, lacking)}


def without_marks(block: Block) -> Block:
    plain = block.copy()
    plain.data = {n: column for n, column in block.data.items() if not n.startswith(_PREFIX)}
    return plain


def _and_none(block: Block, field: str, absent: Column) -> Column:
    if isinstance(absent, Constant) and not absent.value:
        return absent
    return mapped(lambda is_absent, value: is_absent and value is None, absent, block.data[field])
