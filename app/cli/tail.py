"""`headwater tail`"""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path

import click

from app.cli.options import config_option, json_option, range_options
from app.cli.outline import Outline
from app.cli.running import run
from app.history.ranges import Range
from app.history.tailing import TailSubject, subject_of, tail
from app.output.progress import Progress
from app.output.terminal import print_outputs
from models.config import Config
from models.faults import suggest
from models.problems import BUILT_IN_RULES
from models.times import now_ms


@click.command()
@config_option()
@click.argument("name", metavar="[FEED|RULE|alerts|windows|late|dead]", required=False)
@range_options
@click.option("--key", "keys", metavar="KEY", multiple=True, help="Only this key. May be repeated.")
@click.option("--rule", "rules", metavar="RULE", multiple=True, help="Only this rule's. Likewise.")
@click.option(
    *("-n", "--limit", "limit"),
    type=click.IntRange(min=1),
    help="Stop after printing this many.",
)
@click.option(
    "--follow/--no-follow", "-f", default=True, help="--no-follow stops at the present end."
)
@click.option("--with-offsets", is_flag=True, help="Add each one's partition and offset.")
@json_option
def command(
    config_file: Path,
    name: str | None,
    span: Range,
    keys: tuple[str, ...],
    rules: tuple[str, ...],
    limit: int | None,
    follow: bool,
    with_offsets: bool,
    as_json: bool,
) -> None:
    """Follow a feed, a rule or an output (by default, alerts) from now on.

    Given --to or --no-follow, and no --from, it starts with the oldest that Kafka has.
    """
    now, progress = now_ms(), Progress()
    outline = Outline(config_file)
    name = name or (rules[0] if len(rules) == 1 else "alerts")
    subject = subject_of(outline, name, progress)
    if rules and subject.feeds is not None:
        raise click.UsageError(f"{name} holds readings, which belong to no rule; leave out --rule")
    known = {*outline.entries("rules"), *BUILT_IN_RULES}
    for rule in sorted(set(rules) - known):  # Not an error: history may still hold its output.
        progress.note(f"the config has no rule {rule!r}; {suggest(rule, known)}")
    subject = replace(subject, keys=keys, rules=rules or subject.rules, with_offsets=with_offsets)
    stop_at = span.end if follow and isinstance(span.end, int) and span.end > now else None
    follow = follow and (span.end is None or stop_at is not None)
    if follow and span.start is None:
        progress.note(f"following {name} from now; --from 1h or --from start goes back")
        span = replace(span, start=now)
    span = replace(span, end=None) if follow else span

    async def show() -> None:
        try:
            async with asyncio.timeout(stop_at and (stop_at - now_ms()) / 1000) as deadline:
                await _print(outline.config, subject, span, follow, limit, as_json, progress)
        except TimeoutError:
            if not deadline.expired():
                raise

    with suppress(KeyboardInterrupt):
        run(show())
    progress.clear()


async def _print(
    config: Config,
    subject: TailSubject,
    span: Range,
    follow: bool,
    left: int | None,
    as_json: bool,
    progress: Progress,
) -> None:
    async with aclosing(tail(config, subject, span, follow, progress)) as batches:
        async for batch in batches:
            progress.clear()
            print_outputs(batch[:left], as_json, follow=True)
            if left is not None and (left := left - len(batch)) <= 0:
                return
