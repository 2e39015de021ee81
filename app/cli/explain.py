"""`headwater explain`"""

from pathlib import Path

import click
import msgspec

from app.analysis.explain.as_test import incident_as_test, moment_as_test
from app.analysis.explain.explanation import Explanation
from app.analysis.explain.gathering import Budget
from app.analysis.explain.incidents import find_incident
from app.analysis.explain.inquiry import Inquiry
from app.analysis.explain.text import print_explanation
from app.cli.options import as_moment, config_option, json_option
from app.cli.running import run
from app.dashboard.store.follower import reading
from app.dashboard.views.alerts import AlertsView
from app.output.progress import Progress
from app.output.terminal import print_json, wants_json
from app.output.whole_file import whole_file
from app.project import load_project
from models.config.loader import Role
from models.faults import UserError
from models.times import now_ms


@click.command()
@config_option()
@click.argument("alert_id", required=False)
@click.option("--rule", metavar="RULE", help="With --key: say why this rule did not fire.")
@click.option("--key", metavar="KEY")
@click.option(
    "--at",
    metavar="TIME",
    callback=as_moment,
    help="By the readings' stamps: a time, or a duration ago. By default, now.",
)
@click.option("--as-test", is_flag=True, help="Print it as a case for `headwater test`.")
@click.option("-o", "--output", metavar="FILE", help="Write that case to a new file.")
@json_option
def command(
    config_file: Path,
    alert_id: str | None,
    rule: str | None,
    key: str | None,
    at: int | None,
    as_test: bool,
    output: str | None,
    as_json: bool,
) -> None:
    """Say why an alert fired, given its id or the start of it; or why a rule did not."""
    prefix = (alert_id or "").strip().lower()
    asks_why = prefix and (rule, key, at) == (None, None, None)
    asks_why_not = rule is not None and key is not None and alert_id is None
    if not (asks_why or asks_why_not):
        raise click.UsageError("give either an alert's id, or --rule RULE --key KEY [--at TIME]")
    file = Path(output) if output not in (None, "-") else None
    if file and file.is_file() and file.stat().st_size:
        raise UserError(f"{file} exists already; name a new file")
    project = load_project(config_file, Role.CLIENT)
    as_test = as_test or output is not None
    inquiry = Inquiry(project, Budget(), Progress())
    try:
        if rule is not None and key is not None:
            answer = run(_why_not(inquiry, rule, key, now_ms() if at is None else at, as_test))
        else:
            answer = run(_why(inquiry, prefix, as_test))
    finally:
        inquiry.progress.clear()
    _deliver(answer, file, as_json)


def _deliver(answer: Explanation | str, file: Path | None, as_json: bool) -> None:
    if isinstance(answer, Explanation) and wants_json(as_json):
        print_json([msgspec.to_builtins(answer)])
    elif isinstance(answer, Explanation):
        print_explanation(answer)
    else:
        with whole_file(file) as case:
            case.write(answer.encode())


async def _why(inquiry: Inquiry, prefix: str, as_test: bool) -> Explanation | str:
    incident = await find_incident(inquiry.project.config, prefix, inquiry.progress)
    explanation, tracer = await inquiry.why(incident)
    if as_test:
        return await incident_as_test(inquiry, incident, tracer)
    async with reading(AlertsView, inquiry.project.config) as alerts:
        explanation.story = await alerts.story(incident.history, now_ms())
    return explanation


async def _why_not(
    inquiry: Inquiry, rule: str, key: str, at: int, as_test: bool
) -> Explanation | str:
    explanation, tracer = await inquiry.why_not(rule, key, at)
    return await moment_as_test(inquiry, tracer) if as_test else explanation
