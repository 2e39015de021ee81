"""The problems that a task notes when it passes records by."""

from models.problems import DATA_LOST, DEAD_LETTERS, SOURCE_DOWN, Problem


def quarantined(stage: str, topic: str, reason: str, is_ours: bool) -> Problem:
    """A record of one of our own topics holds many messages or readings, so one is a loss."""
    return Problem(
        rule=DATA_LOST if is_ours else DEAD_LETTERS,
        key=f"agent:{stage}",
        what=f"the {stage} stage skipped records of {topic} that made it fail",
        remedy="`headwater dead` has them, and the worker's log has the error to report",
        labels={"stage": stage},
        count=1,
        unit="record",
        examples=(reason,),
    )


def made_anew(topic: str) -> Problem:
    return Problem(
        rule=DATA_LOST,
        key=topic,
        cause="made anew",
        what=f"{topic} was deleted or cut short, with whatever of it was still unread",
        remedy="it is read from its new start; send again what is missing",
    )


def missing_input(topic: str) -> Problem:
    return Problem(
        rule=SOURCE_DOWN,
        key=topic,
        what=f"the topic {topic} was deleted",
        remedy="make it again, and it is read from its start; its devices do not count as silent",
    )
