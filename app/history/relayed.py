"""Explains why a search by a relay's name has found nothing."""

from collections.abc import Collection

from app.output.progress import Progress


def note_relays(
    relays: Collection[str], sources: Collection[str], edges: Collection[str], progress: Progress
) -> None:
    """`relays` are the config's `relay` sources. The others are what was asked for."""
    if relays and (edges or not set(relays).isdisjoint(sources)):
        progress.note(
            "what a relay passes on keeps the edge and the source that first took it, so give "
            "those; `headwater status` shows which edges are behind each relay"
        )
