"""`headwater backtest`"""

from contextlib import closing
from pathlib import Path

import click

from app.analysis.backtest.comparison import CHANGES, Comparison
from app.analysis.backtest.pairing import Side
from app.analysis.backtest.proposal import propose
from app.analysis.backtest.report import report
from app.analysis.backtest.running import Backtest, Files
from app.analysis.backtest.wording import (
    DIFF_COLUMNS,
    SUMMARY_COLUMNS,
    diff_row,
    noise_text,
    verdict,
)
from app.analysis.files import feed_files
from app.cli.garbage import collect_seldom
from app.cli.options import as_moment, chosen_rules, config_option, json_option, passage_options
from app.cli.running import run
from app.history.ranges import Passage
from app.output.progress import Progress
from app.output.terminal import cell_text, print_json, print_table, wants_json
from app.output.whole_file import whole_file
from app.project import load_project
from models.config.loader import Role

_MOST_ON_A_TERMINAL = 50


@click.command()
@config_option()
@click.argument("new_file", metavar="NEW.yaml", type=click.Path(path_type=Path))
@click.argument("inputs", metavar="[FEED=FILE]...", nargs=-1)
@passage_options
@click.option("--rule", "rules", metavar="RULE", multiple=True, help="Only this. May be repeated.")
@click.option("--now", metavar="TIME", callback=as_moment, help="For files, as in `eval`.")
@click.option(
    "--html",
    metavar="FILE",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write a report with a timeline.",
)
@click.option("--summary", is_flag=True, help="Print each rule's summary in place of the changes.")
@click.option("--check", is_flag=True, help="Exit with 1 if any alert is gained, lost or moved.")
@json_option
def command(
    config_file: Path,
    new_file: Path,
    inputs: tuple[str, ...],
    passage: Passage,
    rules: tuple[str, ...],
    now: int | None,
    html: Path | None,
    summary: bool,
    check: bool,
    as_json: bool,
) -> None:
    """List the alerts that NEW.yaml would gain, lose and move.

    It runs over all that Kafka has, over a range, or over files, for which --until is as in `eval`.
    A section that NEW.yaml leaves out stays as it is. If it changes feeds, lookups or plugins, both
    configs start from the raw messages.
    """
    _check_usage(inputs, passage, now, html)
    collect_seldom()
    proposal = propose(load_project(config_file, Role.OFFLINE if inputs else Role.CLIENT), new_file)
    with closing(Comparison()) as comparison:
        with Progress("readings") as progress:
            backtest = Backtest(
                proposal, chosen_rules(rules, proposal.status), comparison, progress
            )
            if inputs:
                feeds = proposal.current.config.feeds | proposal.new.config.feeds
                until = passage.span.end if isinstance(passage.span.end, int) else None
                backtest.over_files(Files(list(feed_files(inputs, feeds)), now, until))
            else:
                run(backtest.over_history(passage))
            if dead := comparison.dead:
                progress.note(
                    f"dead letters: {dead[Side.CURRENT]:,} under the current config, "
                    f"and {dead[Side.NEW]:,} under the new"
                )
        if html:
            with whole_file(html) as file:
                file.write(report(backtest, progress.notes).encode())
        (_print_objects if wants_json(as_json) else _print_tables)(backtest, summary)
        if dead or (check and comparison.total(*CHANGES)):
            raise SystemExit(1)


def _check_usage(
    inputs: tuple[str, ...], passage: Passage, now: int | None, html: Path | None
) -> None:
    span = passage.span
    if inputs and (span.start is not None or not isinstance(span.end, int | None)):
        raise click.UsageError("files are read whole; leave out --from, and give --until a time")
    if now is not None and not inputs:
        raise click.UsageError("--now is for files; give FEED=FILE, or leave it out")
    if html and not html.parent.is_dir():
        raise click.UsageError(f"there is no folder {html.parent} for the report; make it first")


def _print_objects(backtest: Backtest, only_summary: bool) -> None:
    summaries = backtest.summaries()
    print_json(summaries if only_summary else backtest.comparison.diffs())
    for summary in () if only_summary else summaries:
        counts = ", ".join(f"{summary[name]:,} {name}" for name in SUMMARY_COLUMNS[2:])
        noise = f"; noisiest keys: {noise_text(summary)}" if summary["noisiest"] else ""
        click.echo(cell_text(f"{summary['rule']} ({summary['status']}): {counts}{noise}"), err=True)
    click.echo(verdict(backtest.comparison), err=True)


def _print_tables(backtest: Backtest, only_summary: bool) -> None:
    comparison = backtest.comparison
    if (total := comparison.total(*CHANGES)) and not only_summary:
        print_table(DIFF_COLUMNS, map(diff_row, comparison.diffs(_MOST_ON_A_TERMINAL)))
        more = total - _MOST_ON_A_TERMINAL
        click.echo(f"and {more:,} more, which --json lists\n" if more > 0 else "")
    print_table(
        (*SUMMARY_COLUMNS, "noisiest keys"),
        ([*(s[name] for name in SUMMARY_COLUMNS), noise_text(s)] for s in backtest.summaries()),
    )
    click.echo(f"\n{verdict(comparison)}")
