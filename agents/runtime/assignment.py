"""Which worker runs which task. Pure."""

from collections.abc import Collection, Mapping


def share_out(tasks: Collection[int], held: Mapping[str, Collection[int]]) -> dict[str, list[int]]:
    """Evenly, and moving as few as that allows, since a task that moves must be restored."""
    members = sorted(held, key=lambda member: (-len(held[member]), member))
    each, extra = divmod(len(tasks), len(members))
    quota = {member: each + (rank < extra) for rank, member in enumerate(members)}
    free = set(tasks)
    shares = {}
    for member in members:
        shares[member] = sorted(free.intersection(held[member]))[: quota[member]]
        free.difference_update(shares[member])
    remaining = iter(sorted(free))
    for member, share in shares.items():
        share.extend(next(remaining) for _ in range(quota[member] - len(share)))
    return shares
