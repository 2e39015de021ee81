"""Tells in words why an `unusual` rule fired or did not, and gives the band that it expected."""

from collections.abc import Iterator

from app.analysis.explain.explanation import Band, BandPoint
from app.analysis.explain.tracer import AlertTracer
from models.outputs import Alert
from models.times import DAY_MS, format_duration, format_time
from rules.unusual.findings import MEASURES, Finding, in_words
from rules.unusual.limits import DAYS, WEEK
from rules.unusual.signals import DAILY, LEVEL, VALUE, WEEKLY
from rules.unusual.standing import Standing

_SLOW_TO_LEARN = {DAILY: "its daily rhythm", LEVEL: "drift", WEEKLY: "its weekly rhythm"}


def cause_of(tracer: AlertTracer, alert: Alert) -> tuple[str, Band | None]:
    """Of an alert that the tracer has raised again."""
    episodes = (standing.episode for _, standing in tracer.standings if standing.episode)
    finding = next((finding for began, finding in episodes if began == alert.since), None)
    if finding is None:  # A long `wait` let the whole episode go at once.
        return alert.message, None
    points = {
        time: found
        for time, standing in tracer.standings
        if (found := standing.findings.get(finding.signal))
    }
    band = Band(
        MEASURES[finding.signal],
        [
            BandPoint(format_time(time), **found.values)
            for time, found in sorted((points | {alert.since: finding}).items())
        ],
    )
    return f"`{tracer.plan.rule.unusual}` {in_words(finding)}", band


def reasons_for_quiet(text: str, standing: Standing | None, at: int) -> Iterator[str]:
    """`text` is the rule's expression."""
    if standing is None:
        yield f"`{text}` had never been a number"
    elif standing.to_learn_ms:
        left = format_duration(standing.to_learn_ms)
        yield f"it was still learning what is normal for `{text}`, for another {left}"
    elif standing.episode:
        since, finding = standing.episode
        yield f"at {format_time(since)}, `{text}` {in_words(finding)}"
    else:
        findings = standing.findings
        yield f"`{text}` was {_inside(findings[VALUE])}"
        for signal in (LEVEL, WEEKLY if WEEKLY in findings else DAILY):
            if found := findings.get(signal):
                yield f"its {MEASURES[signal]} was {_inside(found)}"
        if unknown := [words for signal, words in _SLOW_TO_LEARN.items() if signal not in findings]:
            yield (
                f"it could not judge {' or '.join(unknown)}, for which it needs over {WEEK} days "
                "of readings, with one in most hours"
            )
        if at // DAY_MS - standing.accepted < DAYS:
            day = format_time(standing.accepted * DAY_MS)[:10]
            yield f"on {day} it had taken a lasting change as normal"


def _inside(finding: Finding) -> str:
    """An hour may be outside it for a change of the clocks, and then raises nothing."""
    where = "inside" if finding.low <= finding.value <= finding.high else "beside"
    return f"{finding.number(finding.value)}, {where} the expected band of {finding.band}"
