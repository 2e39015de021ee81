"""A `records` path, and the walk along it through a sender's objects and lists."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from feeds.fields.cells import ABSENT, EACH, SenderRecord, follow, gather, path_steps, spellings
from feeds.formats.base import MAX_SHARED_FIELDS, excerpt, shared
from models.expressions.runtime import regex

VALUE = "value"  # The field of a record that was sent as a bare number or text.
MAX_STEPS = 16
MAX_LISTS = 16  # Directly within one another.
_LONGEST_REMEMBERED = 100
_BRACES = re.compile(r"\{([^{}]*)\}")


class Branch(Struct, gc=False):
    """Where a walk has come to, and what it has found on the way."""

    around: dict[str, Any]  # The outer fields.
    names: dict[str, str]  # What the braces stood for.
    trail: tuple[str, ...] = ()  # The members that it went through.
    wrappers: int = 0  # How many of the last of those were objects under a plain step.
    first: int = 0  # The position of its first item, in the nearest list.
    problem: str = ""  # Why its items are no records.


class _Step(NamedTuple):
    """One step of a path. One that has braces has the names in them, and a pattern."""

    text: str
    names: list[str]
    pattern: Any  # None if the braces are the whole step, or there are none.

    @classmethod
    def of(cls, text: str) -> "_Step":
        plain, names = (parts := _BRACES.split(text))[::2], parts[1::2]
        if set("{}") & set("".join(plain)) or not all(map(str.isidentifier, names)):
            raise ValueError("braces in `records` must hold a new field's name, as in {device}")
        if text == "*":
            raise ValueError("`records` walks an object's members by a name, as in {device}, not *")
        if not all(plain[1:-1]):
            raise ValueError("nothing in `records` separates two pairs of braces; remove one")
        pattern = "(?is)" + "(.+?)".join(map(re.escape, plain))
        return cls(text, names, regex(pattern) if names and any(plain) else None)

    def captures(self, member: str) -> dict[str, str] | None:
        if self.pattern is None:
            return {self.names[0]: member}
        is_short = len(member) <= _LONGEST_REMEMBERED
        parts = (_remembered_parts if is_short else _parts)(self.pattern, member)
        return parts and dict(zip(self.names, parts, strict=True))


def _parts(pattern: Any, member: str) -> Any:
    found = pattern.fullmatch(member.encode(errors="replace").decode())
    return found and found.groups()


_remembered_parts = lru_cache(maxsize=2**14)(_parts)  # The same names come in every message.


class RecordPath:
    """Walks to the items that are a feed's records."""

    def __init__(self, text: str, wanted: Sequence[str], zipped: Sequence[list[str]]) -> None:
        """`wanted` are the paths that the feed reads. Raises ValueError, with the way out."""
        self.text = text
        self._steps = [_Step.of(step) for step in path_steps(text) if text and step != EACH]
        if len(self._steps) > MAX_STEPS:
            raise ValueError(f"`records` has over {MAX_STEPS} steps")
        self.names = [name for step in self._steps for name in step.names]
        if len(set(self.names)) < len(self.names):
            raise ValueError("two pairs of braces in `records` hold the same name; rename one")
        paths = [path_steps(source) for source in wanted if source not in self.names]
        self._roots = {name.lower() for name in (*wanted, *(steps[0] for steps in paths))}
        self._roots.update(steps[0].lower() for steps in zipped)
        self._deep = [steps for steps in paths if len(steps) > 1]
        self._zipped = zipped
        self._is_open = not wanted  # As when the fields are being inferred.
        self.takes_values = not zipped and (self._is_open or VALUE in self._roots)
        self.row_width = max((int(n) + 1 for n in self._roots if n.isdecimal()), default=0)
        self.takes_rows = not zipped and self.row_width > 0
        self._keeps_lists = self.takes_rows or any(steps[0] == VALUE for steps in self._deep)

    def walk(self, outer: SenderRecord) -> Iterator[tuple[Branch, Sequence[Any]]]:
        """The items at the path's end. It gives nothing if no branch of the object gets there."""
        return self._walk(outer, 0, Branch({}, {}), 0)

    def outer_fields(self, fields: SenderRecord) -> dict[str, Any]:
        """The first of them, and any others that the feed reads."""
        if len(fields) <= MAX_SHARED_FIELDS:
            return dict(fields)
        read = {name: value for name, value in fields.items() if str(name).lower() in self._roots}
        return shared(fields) | shared(read)

    def _walk(
        self, value: Any, at: int, branch: Branch, lists: int
    ) -> Iterator[tuple[Branch, Sequence[Any]]]:
        is_list = isinstance(value, list)
        if is_list and lists == MAX_LISTS:
            yield replace(branch, problem=f"it has lists over {MAX_LISTS} deep"), [None]
        elif at == len(self._steps):
            yield from self._ends(value if is_list else [value], branch, lists)
        elif is_list and (text := self._steps[at].text).removeprefix("-").isdecimal():
            if (item := follow(value, [text])) is not ABSENT and item is not None:
                yield from self._walk(item, at + 1, _into(branch, text, wrappers=0), 0)
        elif is_list:
            if not value:
                yield branch, ()
            for first, item in enumerate(value):
                yield from self._walk(item, at, replace(branch, wrappers=0, first=first), lists + 1)
        elif isinstance(value, dict):
            yield from self._members(value, at, branch)
        elif value is not None:
            problem = f"has no list at {self.text!r}: {excerpt('.'.join(branch.trail))} is bare"
            yield replace(branch, problem=problem), [value]

    def _ends(
        self, items: list[Any], branch: Branch, lists: int
    ) -> Iterator[tuple[Branch, Sequence[Any]]]:
        """Lists within the last list are walked too, unless the feed reads them as rows."""
        if self._keeps_lists or list not in map(type, items):
            yield branch, items
            return
        for are_lists, numbered in groupby(enumerate(items), lambda it: type(it[1]) is list):
            places, alike = zip(*numbered, strict=True)
            for item in alike if are_lists else ():
                yield from self._walk(item, len(self._steps), branch, lists + 1)
            if not are_lists:
                yield replace(branch, first=places[0]), alike

    def _members(
        self, members: dict[Any, Any], at: int, branch: Branch
    ) -> Iterator[tuple[Branch, Sequence[Any]]]:
        step = self._steps[at]
        is_last = at + 1 == len(self._steps)
        walked = self._fitting(members, step, is_last) if step.names else _named(members, step.text)
        own = self.outer_fields({n: v for n, v in members.items() if n not in walked})
        # A wrapper's fields can also be read by their paths, and hide none from further out.
        if wrappers := branch.trail[len(branch.trail) - branch.wrappers :]:
            around = own | with_value(branch.around, wrappers, own)
        else:
            around = branch.around | own
        if step.names and not members:
            yield branch, ()
        depth = 0 if step.names else branch.wrappers + 1
        for name, captured in walked.items():
            value = members[name]
            trail = *branch.trail, str(name)
            inner = Branch(around, branch.names | captured, trail, depth, branch.first)
            if is_last and type(value) is dict:
                yield inner, [value]
                continue
            if isinstance(value, list):
                inner.first = 0
                value = [value] if step.names and is_last and self._is_row(value) else value
            yield from self._walk(value, at + 1, inner, 0)

    def _is_row(self, items: list[Any]) -> bool:
        return self._keeps_lists and bool(items) and not isinstance(items[0], list | dict)

    def _fitting(
        self, members: dict[Any, Any], step: _Step, is_last: bool
    ) -> dict[Any, dict[str, str]]:
        """The members that a step with braces walks. The others are outer fields."""
        fitting = {
            name: captured
            for name, value in members.items()
            if (captured := step.captures(str(name))) and not self._is_read(str(name), value)
        }
        nested = {n: c for n, c in fitting.items() if isinstance(members[n], list | dict)}
        if not (is_last and self.takes_values):
            # A bare member that fits by more than chance is to be refused, not passed over.
            bare = fitting if step.pattern and is_last else {}
            return {
                n: c for n, c in fitting.items() if n in nested or (bare and members[n] is not None)
            }
        has_records = any(self._is_open or _holds_values(members[name]) for name in nested)
        return nested if has_records and not step.pattern else fitting

    def _is_read(self, name: str, value: Any) -> bool:
        """Whether the feed reads this member as a field, which makes it no record."""
        if name.lower() not in self._roots:
            return False
        if not isinstance(value, list | dict):
            return name.lower() != VALUE
        member = {name: value}
        found = (gather(member, steps) for steps in self._deep)
        return any(isinstance(follow(member, steps), list) for steps in self._zipped) or any(
            each is not ABSENT and (not each or any(it is not ABSENT for it in each))
            for each in found
        )


def with_value(fields: Any, steps: Sequence[str], value: Any) -> dict[str, Any]:
    """A copy of an object, with this value at a path. A list on the way becomes an object."""
    if isinstance(fields, list):
        fields = {str(place): item for place, item in enumerate(fields[:MAX_SHARED_FIELDS])}
    elif not isinstance(fields, dict):
        fields = {}
    if len(steps) > 1:
        inner = follow(fields, steps[:1])
        value = with_value(shared(inner) if isinstance(inner, dict) else inner, steps[1:], value)
    return {**fields, steps[0]: value}


def _into(branch: Branch, name: str, wrappers: int) -> Branch:
    return replace(branch, trail=(*branch.trail, name), wrappers=wrappers, first=0)


def _named(members: dict[Any, Any], name: str) -> dict[Any, dict[str, str]]:
    found = [name] if name in members else spellings(name, members)
    return {found[0]: {}} if len(found) == 1 and members[found[0]] is not None else {}


def _holds_values(member: Any) -> bool:
    """Whether it has a `value` of its own, so that the bare members beside it are none."""
    first = member[0] if isinstance(member, list) and member else member
    return first is not None and follow(first, [VALUE]) is not ABSENT
