"""The options by which a command is given a range."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import click

from app.history.ranges import (
    Bound,
    Earliest,
    Passage,
    Range,
    parse_bound,
    parse_moment,
    parse_offsets,
)
from models.faults import UserError, suggest
from models.times import now_ms, parse_duration

Command = Callable[..., Any]


def parsed_by(parse: Callable[[str], Any]) -> Callable[..., Any]:
    """An option's callback, from a function that raises ValueError."""

    def callback(context: click.Context, option: click.Parameter, text: str | None) -> Any:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


as_moment = parsed_by(lambda text: parse_moment(text, now_ms()))
_as_bound = parsed_by(lambda text: parse_bound(text, now_ms()))
_as_offsets = parsed_by(parse_offsets)

_OPTIONS = (
    click.option(
        *("--from", "--since", "start"),
        metavar="WHEN",
        callback=_as_bound,
        help="When it reached Kafka: a time, a duration ago (2h), offsets (0:120,1:98) or `start`.",
    ),
    click.option(
        *("--to", "--until", "end"),
        metavar="WHEN",
        callback=_as_bound,
        help="Stop before this: the same forms, or `end`.",
    ),
    # Spellings that users of other Kafka tools will try.
    click.option("--start", "--from-time", "start_time", callback=_as_bound, hidden=True),
    click.option("--end", "--to-time", "end_time", callback=_as_bound, hidden=True),
    click.option(
        *("--from-offsets", "--from-offset", "--offsets", "--offset", "start_offsets"),
        callback=_as_offsets,
        hidden=True,
    ),
    click.option("--to-offsets", "--to-offset", "end_offsets", callback=_as_offsets, hidden=True),
    click.option("--from-beginning", "--from-start", "earliest", is_flag=True, hidden=True),
    click.option("--to-end", "latest", is_flag=True, hidden=True),
)


def range_options(function: Command) -> Command:
    """Passes `span`, a Range."""

    @functools.wraps(function)
    def with_range(earliest: bool, latest: bool, **arguments: Any) -> Any:
        starts, ends = (
            [arguments.pop(side + form) for form in ("", "_time", "_offsets")]
            for side in ("start", "end")
        )
        start = _only("start", *starts, Earliest() if earliest else None)
        end = _only("end", *ends, now_ms() if latest else None)
        if isinstance(start, int) and isinstance(end, int) and end < start:
            raise click.UsageError("the range ends before it starts; swap --from and --to")
        return function(span=Range(start, end), **arguments)

    for option in reversed(_OPTIONS):
        option(with_range)
    return with_range


def _only(side: str, *bounds: Bound | None) -> Bound | None:
    given = [bound for bound in bounds if bound is not None]
    if len(given) > 1:
        raise click.UsageError(f"the range's {side} is given twice; keep one")
    return given[0] if given else None


def passage_options(function: Command) -> Command:
    """A range, and how to run it again. Passes `passage`."""

    @range_options
    @click.option(
        "--from-raw",
        "--raw",
        is_flag=True,
        help="Decode and enrich the messages again, in place of using the stored readings.",
    )
    @click.option(
        "--warm",
        metavar="DURATION",
        callback=parsed_by(lambda text: None if text == "all" else parse_duration(text)),
        help="How much history before --from is read for the rules' state. By default, all.",
    )
    @click.option("--no-warm", is_flag=True, hidden=True)
    @functools.wraps(function)
    def with_passage(
        span: Range, from_raw: bool, warm: int | None, no_warm: bool, **arguments: Any
    ) -> Any:
        return function(passage=Passage(span, from_raw, 0 if no_warm else warm), **arguments)

    return with_passage


def chosen_rules(wanted: Collection[str], known: Collection[str]) -> set[str]:
    """What `--rule` names; by default, all."""
    for name in wanted:
        if name not in known:
            raise UserError(f"there is no rule {name!r}; {suggest(name, known)}")
    return set(wanted or known)
