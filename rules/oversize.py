"""State that Kafka would refuse costs one key its long values, and stops no other."""

from models.oversize import shortened_record
from models.problems import Reporter
from models.shares import Changes
from rules import pieces
from rules.problems import TOO_LARGE, trouble_with

_SHARE_OF_BLAME = 100  # A rule is named if it has one part in so many of the piece.


def within_limit(changes: Changes, limit: int, reporter: Reporter) -> Changes:
    """Only what is stored is cut. The running engine goes on with the whole of it."""
    for number, (key, piece) in enumerate(changes):
        if piece and len(key) + len(piece) > limit:
            short = shortened_record(piece)
            fits = len(key) + len(short) <= limit
            changes[number] = key, short if fits else None
            lost = "cuts its long values short" if fits else "loses it"
            what = f"has state too large for Kafka, so a restart {lost}"
            for rule, device in _owners(key, piece):
                reporter.note(trouble_with(rule.split()[0], device, TOO_LARGE, what))
    return changes


def _owners(key: bytes, piece: bytes) -> list[tuple[str, str]]:
    if key.startswith(pieces.PAGE_PREFIX):
        prefix, _, device = pieces.split_page(key)
        return [(prefix.split(b"/")[2].decode(), device)]
    return [
        (state.rule, state.key)
        for state in pieces.KEY_STATES.decode(piece)
        if len(pieces.KEY_STATES.encode([state])) * _SHARE_OF_BLAME >= len(piece)
    ]
