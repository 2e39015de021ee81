"""A `model` step's work on a block: it asks the model, and flags the readings with no answer."""

from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from functools import partial
from typing import Any

from feeds.enrich.steps import EnrichStep
from feeds.fields.typers import flagged
from feeds.inference.faults import NoAnswer
from feeds.work.steps import FeedStep, Pauses, StepOutput, with_fields
from models.blocks import Block
from models.columns import Column
from models.problems import MAX_EXAMPLES, MODEL_FAILING, Problem, edge_labels

_WORDS = {
    "unreadable": ("cannot read its input", "mend what the devices send, or the step's `input`"),
    "failed": ("keeps failing", "check the step's `input`, or replace the model"),
}


def model_step(feed: str, step: EnrichStep, is_emitted: bool) -> FeedStep:
    return FeedStep(partial(_add, feed, step.name, is_emitted), step.inputs, partial(_ask, step))


def _ask(
    step: EnrichStep, pauses: Pauses, columns: Sequence[Column]
) -> Generator[None, None, Column]:
    """Where its caller has other work, the model's own thread does this, a little at a time."""
    model = step.model
    assert model
    values, answers = list(map(list, columns)), list[Any]()
    while len(answers) < len(values[0]):
        rows = slice(len(answers), len(answers) + model.batch.items)
        answers += yield from pauses.call(model.thread, model.answers, [it[rows] for it in values])
    return answers


def _add(
    feed: str, step: str, is_emitted: bool, block: Block, out: StepOutput, answers: Column
) -> Block:
    unanswered: defaultdict[str, list[int]] = defaultdict(list)
    found = list(answers)
    for row in [row for row, each in enumerate(found) if type(each) is NoAnswer]:
        unanswered[found[row].kind].append(row)
        found[row] = None
    for kind, rows in unanswered.items():
        block.flags = flagged(block.flags, rows, f"missing:{step}", f"{kind}:{step}")
        if kind in _WORDS and is_emitted:
            out.problems.append(_problem(feed, step, answers[rows[-1]], block, rows))
    return with_fields(block, {step: found})


def _problem(feed: str, step: str, last: NoAnswer, block: Block, rows: list[int]) -> Problem:
    (what, remedy), meta = _WORDS[last.kind], block.meta
    edges = {meta["edge"][row] for row in rows}
    labels = edge_labels(edges.pop(), meta["tags"][rows[0]]) if len(edges) == 1 else {}
    senders = (_sender(meta, row) for row in rows[-MAX_EXAMPLES:])
    return Problem(
        rule=MODEL_FAILING,
        key=f"{feed}.{step}",
        cause=last.kind,
        what=f"the model of {feed}.{step} {what}: {last.reason}",
        remedy=f"{remedy}; those readings go on, flagged `{last.kind}:{step}`",
        labels=labels | {"feed": feed},
        count=len(rows),
        unit="reading",
        examples=tuple(senders),
        since=meta["received"][rows[0]],
        last=meta["received"][rows[-1]],
    )


def _sender(meta: Mapping[str, Column], row: int) -> str:
    """A feed's key may rest on the model, so this is all that is known of the device."""
    topic = meta["topic"][row]
    device = topic if topic and topic != "/" else meta["peer"][row]
    return " at ".join(filter(None, (device, meta["edge"][row])))
