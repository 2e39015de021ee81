"""What only the health stage can tell of the edges behind relays, which lie in many partitions."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from models.problems import EDGE_SILENT, Problem

MANY_EDGES = 10  # So many do not fall silent together by chance.
UNREACHED = "unreached"  # The cause of a relay's `edge_silent` while the relay itself is heard.


def is_excused(
    silence: Problem, silent: Mapping[str, Sequence[str]], told: Collection[str]
) -> bool:
    """Whether one of its relays is silent too.

    `silent` has each silent edge's relays, and `told` those whose alerts are open. Two that were
    each last heard through the other must not excuse each other.
    """
    relays = silence.behind.relays if silence.behind else ()
    return any(it in told or len(silent.get(it, relays)) < len(relays) for it in relays)


def crowds(silences: Iterable[Problem]) -> dict[str, list[Problem]]:
    """By relay, the silences of its own edges, where those are many."""
    by_relay = defaultdict[str, list[Problem]](list)
    for silence in silences:
        if silence.behind:
            by_relay[silence.behind.relays[0]].append(silence)
    return {relay: each for relay, each in by_relay.items() if len(each) >= MANY_EDGES}


def unreached(relay: str, silences: Sequence[Problem]) -> Problem:
    return Problem(
        rule=EDGE_SILENT,
        key=relay,
        cause=UNREACHED,
        what=f"many edges behind the relay {relay} have fallen silent",
        remedy="check what lies before it, such as a proxy, its certificate and its `auth`",
        labels={"edge": relay},
        count=len(silences),
        unit="edge",
        examples=tuple(sorted(it.key for it in silences)),
        values={"edge": relay},
        since=min(it.since for it in silences),
        at_once=True,
    )


def conflict(readers: Problem) -> list[Problem]:
    """`readers` is the sum of the reports of the edges that read one place."""
    is_unsettled = readers.count > 1 and readers.values.get("relayed")
    return [replace(readers, cause="relayed", is_evidence=False)] if is_unsettled else []
