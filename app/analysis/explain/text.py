"""An explanation, for a terminal."""

import textwrap

import click

from app.analysis.explain.conditions import value_text
from app.analysis.explain.explanation import Check, Explanation
from app.output.terminal import cell_text, print_table

_MOST_READINGS = 20


def print_explanation(explanation: Explanation) -> None:
    click.echo(textwrap.fill(cell_text(explanation.summary), 100, break_on_hyphens=False))
    for record in filter(None, (explanation.alert, explanation.resolved)):
        parts = (record[name] for name in ("time", "state", "id", "message"))
        click.echo("  " + "  ".join(map(cell_text, parts)))
    _section("What was done", [f"{each.time}  {each.text}" for each in explanation.story])
    rule = explanation.rule
    deployed = f", as deployed at {rule.deployed}" if rule.deployed else ""
    edited = " (it has been edited since)" if rule.edited_since else ""
    _section(f"Rule {rule.name}{deployed}{edited}", (rule.definition or "").splitlines())
    _section("Conditions", [line for check in explanation.conditions for line in _outline(check)])
    _section(
        "Windows",
        [
            f"{row['start']} to {row['end']}  {cell_text(row['values'])}"
            + ("  (open)" if row.get("open") else "")
            for row in explanation.rows
        ],
    )
    _section(
        "Enrichment",
        [
            f"{each.name} ({each.kind} {each.source or 'service'})  {cell_text(each.value)}"
            for each in explanation.enrichment
        ],
    )
    _print_readings(explanation)


def _section(title: str, lines: list[str]) -> None:
    if lines:
        click.secho(f"\n{cell_text(title)}", bold=True)
        click.echo("\n".join(f"  {cell_text(line)}" for line in lines))


def _outline(check: Check) -> list[str]:
    time = f" at {check.time}" if check.time else ""
    return [
        f"{check.setting}{time}: {check.text}  =>  {value_text(check.value)}",
        *(f"{'  ' * part.depth}{part.text}  =>  {part.shown}" for part in check.parts),
    ]


def _print_readings(explanation: Explanation) -> None:
    readings = explanation.readings
    if not readings:
        return
    shown = [r for n, r in enumerate(readings) if r["role"] or n >= len(readings) - _MOST_READINGS]
    enriched = {each.name for each in explanation.enrichment}
    click.secho("\nReadings", bold=True)
    print_table(
        ("time", "role", "key", "offset", "edge", "data"),
        (
            (
                r["time"],
                r["role"] or "",
                r["key"],
                None if r["offset"] is None else f"{r['partition']}:{r['offset']}",
                r["edge"] and f"{r['edge']}/{r['source']}",
                [{n: v for n, v in r["data"].items() if n not in enriched}, *r["flags"]],
            )
            for r in shown
        ),
    )
    if left_out := explanation.readings_left_out + len(readings) - len(shown):
        click.echo(f"  and {left_out:,} more")
