"""Makes readings that were stored under an earlier config look as today's feeds would give them."""

from bisect import bisect_right
from collections.abc import Container, Sequence
from contextlib import suppress
from datetime import datetime
from types import NoneType
from typing import Any

from feeds.feedset import FeedSet
from feeds.fields.converters import converter
from models.blocks import Block
from models.columns import Column, LazyColumns, mapped, rows_where, values_of
from models.expressions import Expression, key_text
from models.history import Deployment, FeedPart
from models.identities import Identities
from models.packs import Pack
from models.shapes import Type

_CLASSES = {"int": int, "float": float, "str": str, "bool": bool, "time": datetime, "bytes": bytes}


class Conformer:
    """Gives stored packs today's names, types and keys."""

    def __init__(
        self, feeds: FeedSet, identities: Identities, history: Sequence[Deployment]
    ) -> None:
        self._feeds, self._identities, self._history = feeds, identities, history
        self._differences = list(map(self._differences_of, history)) or [{}]
        self.lost: set[str] = set()  # The feeds that had readings whose keys cannot be worked out.

    def pack(self, pack: Pack, partition: int, offset: int) -> Pack:
        pack = self._identities.pack(pack)
        number = bisect_right(self._history, offset, key=lambda it: it.start_in(partition))
        if not (differing := self._differences[max(number - 1, 0)]):
            return pack
        blocks = (
            self._block(block, differing[block.feed]) if block.feed in differing else block
            for block in pack.blocks
        )
        return Pack([block for block in blocks if block], pack.notices)

    def can_rekey(self, feed: str, stored_fields: Container[str]) -> bool:
        key = self._key_of(feed)
        return key is not None and all(n == "meta" or n in stored_fields for n in key.names)

    def _differences_of(self, then: Deployment) -> dict[str, bool]:
        """The feeds whose readings may have been other than today's, and whether in their keys."""
        by_id = {it.id: it for it in then.parts.feed.values()} if then.parts else {}
        found = {}
        for name, part in self._identities.parts.feed.items():
            old = by_id.get(part.id, FeedPart(id=part.id, keying=part.keying))
            if (old.keying, old.shape) != (part.keying, part.shape):
                found[name] = old.keying != part.keying
        return found

    def _block(self, stored: Block, is_rekeyed: bool) -> Block | None:
        block, data, shape = stored.copy(), stored.data, self._feeds.shapes[stored.feed]
        block.data = LazyColumns(data, lambda name: _typed(data[name], shape.get(name, "any")))
        if not is_rekeyed or block.group is not None:
            return block
        if not (key := self._key_of(block.feed)) or not self.can_rekey(block.feed, data):
            self.lost.add(block.feed)
            return None
        block.keys = mapped(key_text, key.shortened(key.column(block)))
        return block.only(rows_where(block.keys))

    def _key_of(self, feed: str) -> Expression | None:
        plan = self._feeds.plans[feed]
        inherits = not plan.key and len(plan.parents) == 1
        return self._key_of(plan.parents[0]) if inherits else plan.key or plan.format_key


def _typed(column: Column, type_: Type) -> Column:
    if type_ == "any":
        return column
    if isinstance(type_, str) and set(map(type, values_of(column))) <= {_CLASSES[type_], NoneType}:
        return column
    return mapped(lambda value: _value(value, type_), column)


def _value(value: Any, type_: Type) -> Any:
    """What cannot be converted is None, as it would have been when it was decoded."""
    if value is None or type_ == "any":
        return value
    if isinstance(type_, dict):
        members = value if isinstance(value, dict) else None
        return members and {name: _value(members.get(name), it) for name, it in type_.items()}
    if type(value) is _CLASSES[type_]:
        return value
    with suppress(ValueError, ArithmeticError):
        return converter(type_)(value)
    return None
