"""Rules' state outside any engine."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

from rules import pieces
from rules.state import KeyState, Line


@dataclass(slots=True)
class Saved:
    """Some rules' short states and stored pages, with the lines that those states count by."""

    states: list[KeyState] = field(default_factory=list)
    pages: dict[bytes, bytes] = field(default_factory=dict)
    lines: Mapping[int, Line] = field(default_factory=dict)

    def of(self, ids: Container[str]) -> "Saved":
        return self.only(lambda id_, _: id_ in ids)

    def only(self, keeps: Callable[[str, str], bool]) -> "Saved":
        """`keeps` is given a rule's id and a key."""
        return Saved(
            [state for state in self.states if keeps(pieces.rule_id(state.rule), state.key)],
            {name: page for name, page in self.pages.items() if keeps(*pieces.page_owner(name))},
            self.lines,
        )
