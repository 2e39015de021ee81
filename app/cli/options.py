"""The options that several commands share."""

import functools
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click

from app.history.ranges import Bound, Passage, Range, parse_bound, parse_moment
from models.faults import UserError, suggest
from models.times import now_ms, parse_duration, parse_time

Command = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")

state_option = click.option(
    "--state",
    metavar="FOLDER",
    type=Path,
    default=".",
    envvar="HEADWATER_STATE",
    show_envvar=True,
    help="For a URL: where the edge keeps its copy, and where paths on the device start. "
    "By default, the working directory.",
)


def is_url(config_name: str) -> bool:
    return config_name.lower().startswith(("http://", "https://"))


def config_name_option(function: Command) -> Command:
    """Passes `config_name`, as given. The option may come before the subcommand or after it."""

    @click.option("-c", "--config", metavar="FILE", help="The config; or set HEADWATER_CONFIG.")
    @functools.wraps(function)
    def with_name(config: str | None, **arguments: Any) -> Any:
        earlier = click.get_current_context().find_root().params.get("config")
        name = config or earlier or os.environ.get("HEADWATER_CONFIG")
        return function(config_name=name, **arguments)

    return with_name


def config_file_of(name: str | None) -> Path:
    if not name:
        raise UserError("no config given; pass -c FILE, or set HEADWATER_CONFIG")
    if is_url(name):
        raise UserError("only an edge's own commands take a config's URL; pass -c FILE")
    return Path(name)


def config_option(required: bool = True) -> Callable[[Command], Command]:
    """Passes `config_file`."""

    def decorate(function: Command) -> Command:
        @config_name_option
        @functools.wraps(function)
        def with_file(config_name: str | None, **arguments: Any) -> Any:
            file = config_file_of(config_name) if config_name or required else None
            return function(config_file=file, **arguments)

        return with_file

    return decorate


def parsed_by(parse: Callable[[str], Any]) -> Callable[..., Any]:
    """An option's callback, from a function that raises ValueError."""

    def callback(context: click.Context, option: click.Parameter, text: str | None) -> Any:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _time(text: str) -> int:
    try:
        return parse_time(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a time; write it like 2026-01-31T08:00Z") from None


as_time = parsed_by(_time)
as_moment = parsed_by(lambda text: parse_moment(text, now_ms()))
_as_bound = parsed_by(lambda text: parse_bound(text, now_ms()))


def range_options(function: Command) -> Command:
    """Passes `span`, a Range."""

    @click.option(
        *("--from", "--since", "start"),
        metavar="WHEN",
        callback=_as_bound,
        help="When it reached Kafka: a time, a duration ago (2h), offsets (0:120,1:98) or `start`.",
    )
    @click.option(
        *("--to", "--until", "end"),
        metavar="WHEN",
        callback=_as_bound,
        help="Stop before this: the same forms, or `end`.",
    )
    @functools.wraps(function)
    def with_range(start: Bound | None, end: Bound | None, **arguments: Any) -> Any:
        if isinstance(start, int) and isinstance(end, int) and end < start:
            raise click.UsageError("the range ends before it starts; swap --from and --to")
        return function(span=Range(start, end), **arguments)

    return with_range


def passage_options(function: Command) -> Command:
    """A range, and how to run it again. Passes `passage`."""

    @range_options
    @click.option(
        "--from-raw",
        is_flag=True,
        help="Decode the messages again, and enrich them from today's lookups and web services.",
    )
    @click.option(
        "--warm",
        metavar="DURATION",
        callback=parsed_by(lambda text: None if text == "all" else parse_duration(text)),
        help="How much history before --from is read for the rules' state. By default, all.",
    )
    @functools.wraps(function)
    def with_passage(span: Range, from_raw: bool, warm: int | None, **arguments: Any) -> Any:
        return function(passage=Passage(span, from_raw, warm), **arguments)

    return with_passage


def chosen_rules(wanted: Collection[str], known: Collection[str]) -> set[str]:
    """What `--rule` names; by default, all."""
    for name in wanted:
        if name not in known:
            raise UserError(f"there is no rule {name!r}; {suggest(name, known)}")
    return set(wanted or known)
