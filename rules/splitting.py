"""Shares the rules' stored state out among more partitions."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from rules import pieces
from rules.lines import Lines
from rules.moving import KeyMover
from rules.plan import RulePlan
from rules.state import Line

Pieces = Mapping[bytes, bytes]


def split_state(
    plans: Iterable[RulePlan], before: Sequence[Pieces], count: int, place: Callable[[str], int]
) -> list[dict[bytes, bytes]]:
    """The pieces of `count` engines, from those of fewer that have all taken the same heartbeats.

    `place` gives the new partition of a partition text. What is not a key's stays where it is.
    """
    texts = {plan.table.encode(): plan.partition_text for plan in plans}
    after: list[dict[bytes, bytes]] = [{} for _ in range(count)]
    lines = [Lines({}, {}) for _ in range(count)]
    for own, stored in zip(lines, before, strict=False):
        for line in _lines_in(stored):
            own.restore(line)
    for origin, stored in enumerate(before):
        known = {line.number: line for line in _lines_in(stored)}
        movers = [KeyMover(known, each) for each in lines]
        for name, piece in sorted(stored.items()):  # So that a replay numbers the lines alike.
            key = _key_of(name)
            text_of = None if key is None else texts.get(name.split(b"/", 2)[1])
            destination = place(text_of(key)) if text_of and key is not None else origin
            if destination != origin and name.startswith(pieces.KEY_PREFIX):
                states = pieces.KEY_STATES.decode(piece)
                for state in states:
                    movers[destination].move(state)
                piece = pieces.KEY_STATES.encode(states)
            # A key is in a second partition only if it was read with the wrong count.
            if name not in after[destination] or destination != origin:
                after[destination][name] = piece
    for stored, own in zip(after, lines, strict=True):
        stored.update((name, piece) for name, piece in own.changes() if piece)
    return after


def _lines_in(stored: Pieces) -> list[Line]:
    found = (piece for name, piece in stored.items() if name.startswith(pieces.LINE_PREFIX))
    return sorted(map(pieces.LINE.decode, found), key=lambda line: line.number)


def _key_of(name: bytes) -> str | None:
    return pieces.split_page(name)[2] if name.startswith(pieces.PAGE_PREFIX) else pieces.owner(name)
