"""Columns as public JSON: what `plain` and `public` give, for many rows at once."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from models.blocks import Block
from models.columns import Column, Columns, Constant, mapped, values_of, with_values
from models.outputs import PLAIN_TYPES, READING_MEMBERS, plain
from models.times import format_time

_SECONDS = [f"{second:02}." for second in range(60)]
_MILLISECONDS = [f"{ms:03}Z" for ms in range(1000)]
_encode = msgspec.json.Encoder().encode


def time_texts(times: Column) -> Column:
    """`format_time` of each, which is called once for each minute."""
    values = values_of(times)
    minutes = [ms // 60_000 for ms in values]
    starts = {minute: format_time(minute * 60_000)[:-7] for minute in set(minutes)}
    texts = [
        f"{starts[minute]}{_SECONDS[ms // 1000 % 60]}{_MILLISECONDS[ms % 1000]}"
        for minute, ms in zip(minutes, values, strict=True)
    ]
    return with_values(times, texts)


def types_in(column: Column) -> set[type]:
    return set(map(type, values_of(column)))


def plain_column(column: Column) -> Column:
    return column if types_in(column) <= PLAIN_TYPES else mapped(plain, column)


def objects(members: Columns, size: int) -> list[Any]:
    """Each row as a value that msgspec encodes as an object, without the members that are UNSET."""
    return list(map(_object_type(tuple(members)), *members.values())) if members else [{}] * size


def json_texts(members: Columns, size: int) -> list[bytes]:
    """Each row as a JSON object."""
    return list(map(_encode, objects(members, size)))


def public_data(block: Block) -> list[Any]:
    """Each reading's data, for msgspec to encode."""
    return objects({name: plain_column(column) for name, column in block.data.items()}, len(block))


def public_members(block: Block) -> dict[str, Column]:
    """The members of each reading's public object, for `objects`."""
    members: dict[str, Column] = {
        "feed": Constant(block.feed, len(block)),
        "key": block.keys,
        "time": time_texts(block.times),
        "data": public_data(block),
        "flags": block.flags,
        "stamp": mapped(_stamp_text, block.stamps),
    }
    return {"type": Constant("reading", len(block))} | {n: members[n] for n in READING_MEMBERS}


def _stamp_text(stamp: int | None) -> Any:
    return msgspec.UNSET if stamp is None else format_time(stamp)


@lru_cache(maxsize=256)
def _object_type(names: tuple[str, ...]) -> Callable[..., Any]:
    fields = {f"member{number}": name for number, name in enumerate(names)}
    try:
        return msgspec.defstruct("Object", list(fields), rename=fields, gc=False)
    except ValueError:  # A Struct takes no name that JSON must escape.
        return lambda *row: {
            n: v for n, v in zip(names, row, strict=True) if v is not msgspec.UNSET
        }
