"""The variables that compiled expressions read, and how each is had from a reading or a block.

An expression is compiled once. A function of one reading sets its variables from that reading, and
a loop over a block sets them from the block's columns.
"""

import ast
from collections.abc import Callable
from functools import lru_cache

from models.blocks import Block
from models.columns import Column, Constant, mapped

FIELD, META, CONTEXT = "d", "m", "c"

_PARTS: dict[str, tuple[str, Callable[[Block], Column]]] = {
    "t": ("r.time", lambda block: block.times),
    "key": ("r.key", lambda block: block.keys),
    "data": ("r.data", lambda block: block.records()),
    "feed": ("r.feed", lambda block: Constant(block.feed, len(block))),
    "device": ("r.device or r.key", lambda b: mapped(lambda old, k: old or k, b.devices, b.keys)),
}
_NAMED_PARTS = {FIELD: "r.data.get({!r})", META: "r.meta.{}", CONTEXT: "r.context.get({!r})"}


def variable(kind: str, name: str) -> str:
    """For a field, a part of the envelope, or a name in a rule's context. A name is any text."""
    is_plain = name.isascii() and name.isidentifier()
    return f"{kind}_{name}" if is_plain else f"{kind}_0{name.encode(errors='surrogatepass').hex()}"


@lru_cache(maxsize=64)  # Every partition's engine writes the same loops, which may be long.
def variables_in(source: str) -> list[str]:
    """Those that this source reads and never sets."""
    names = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)]
    unset = {n.id for n in names} - {n.id for n in names if isinstance(n.ctx, ast.Store)}
    return sorted(n for n in unset if n in _PARTS or (n[0] in _NAMED_PARTS and n[1:2] == "_"))


def source_in_reading(variable: str) -> str:
    """Source that gives its value for the reading `r`."""
    if variable in _PARTS:
        return _PARTS[variable][0]
    return _NAMED_PARTS[variable[0]].format(_name(variable))


def column_in_block(variable: str, block: Block) -> Column:
    """A block that stands for a rule's context has those columns beside its envelope's."""
    if variable in _PARTS:
        return _PARTS[variable][1](block)
    return block.field(_name(variable)) if variable[0] == FIELD else block.meta[_name(variable)]


def _name(variable: str) -> str:
    name = variable[2:]
    return bytes.fromhex(name[1:]).decode(errors="surrogatepass") if name[0] == "0" else name
