"""Whether a device's stamps keep pace with their receipt, as those of a backlog do not."""

MESSAGES_TO_DECIDE = 3
SHORTEST_EVIDENCE_MS = 200


def pace_error(stamped: int, passed: int) -> float:
    """By how much more than is usual the stamps' advance differs from the time that has passed."""
    return abs(stamped - passed) - min(0.35 * max(stamped, passed), 2_000 + 0.1 * stamped)


def shows_a_step(messages: int, stamped: int, passed: int) -> bool:
    """Of a run of late messages: whether they are live ones, from a clock that has stepped back."""
    is_enough = messages >= MESSAGES_TO_DECIDE and stamped >= SHORTEST_EVIDENCE_MS
    return is_enough and pace_error(stamped, passed) <= 0
