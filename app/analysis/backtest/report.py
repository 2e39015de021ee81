"""A backtest as one HTML file, which loads nothing and runs no script."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element, tostring

from app.analysis.backtest.comparison import CHANGES
from app.analysis.backtest.running import Backtest
from app.analysis.backtest.wording import DIFF_COLUMNS, SUMMARY_COLUMNS, diff_row, verdict
from app.output.yaml_text import definition_text
from models.times import format_duration, format_time, parse_duration

MOST_LISTED = 1_000
_MOST_BARS = 120
_STEPS = [parse_duration(text) for text in ("1s", "5s", "15s", "1m", "5m", "15m", "1h", "6h", "1d")]
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
# Each chart's side, and the changes that are coloured within its bars.
_CHARTS = {"current": ("lost",), "new": ("gained", "moved")}

Child = Element | str | None


def report(backtest: Backtest, notes: Sequence[str]) -> str:
    comparison, summaries = backtest.comparison, backtest.summaries()
    current, new = (
        project.loaded.document.file.name
        for project in (backtest.proposal.current, backtest.proposal.new)
    )
    title, timeline = f"Backtest of {new} against {current}", _Timeline(backtest)
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Element("meta", {"name": "viewport", "content": "width=device-width, initial-scale=1"}),
        _tag("title", title),
        _tag("style", (files(__package__) / "report.css").read_text()),
    )
    total = comparison.total(*CHANGES)
    body = _tag(
        "body",
        _tag("h1", title),
        _tag("p", verdict(comparison), kind="verdict"),
        *(_tag("p", f"Note: {note}.", kind="note") for note in notes),
        _section(
            "Rules", _table(SUMMARY_COLUMNS, ([s[c] for c in SUMMARY_COLUMNS] for s in summaries))
        ),
        *(_rule(backtest, summary, timeline) for summary in summaries),
        _section(
            "Changes"
            if total <= MOST_LISTED
            else f"The first {MOST_LISTED:,} of {total:,} changes",
            _table(DIFF_COLUMNS, map(diff_row, comparison.diffs(MOST_LISTED)), badges=True),
        )
        if total
        else None,
    )
    return f"<!doctype html>\n{tostring(_tag('html', head, body, lang='en'), 'unicode', 'html')}\n"


class _Timeline:
    """Draws the report's charts, in which all the rules share one axis of time."""

    def __init__(self, backtest: Backtest) -> None:
        first, last = backtest.comparison.period() or (0, 0)
        least = (last - first) // _MOST_BARS + 1
        self._step = next((s for s in _STEPS if s >= least), -(-least // _STEPS[-1]) * _STEPS[-1])
        self._start = first - first % self._step
        self._bars = (last - self._start) // self._step + 1
        self._counts: Counter[tuple[str, str, int]] = backtest.comparison.histogram(
            self._start, self._step
        )

    def figure(self, rule: str) -> Element:
        places = range(self._bars)
        most = max(self._counts[rule, side, place] for side in _CHARTS for place in places)
        ends = (format_time(self._start + n * self._step) for n in (0, self._bars))
        charts = (
            _tag("div", _tag("b", side), self._chart(rule, side, most), kind="chart")
            for side in _CHARTS
        )
        scale = f"Alerts in each {format_duration(self._step)}; the tallest bar is {most:,}."
        legend = (_tag("span", change, kind=f"badge {change}") for change in CHANGES)
        axis = _tag("div", *(_tag("span", end) for end in ends), kind="axis")
        return _tag("figure", *charts, axis, _tag("figcaption", _tag("span", scale), *legend))

    def _chart(self, rule: str, side: str, most: int) -> Element:
        chart = _tag("svg", viewBox=f"0 0 {self._bars} {most}", preserveAspectRatio="none")
        for place in range(self._bars):
            if not (total := self._counts[rule, side, place]):
                continue
            parts = {change: self._counts[rule, change, place] for change in _CHARTS[side]}
            told = ", ".join([f"{total:,} alerts", *(f"{n:,} {c}" for c, n in parts.items() if n)])
            bar = _tag(
                "g", _tag("title", f"{format_time(self._start + place * self._step)}: {told}")
            )
            top = most
            for kind, count in ({"same": total - sum(parts.values())} | parts).items():
                top -= count
                bar.append(_tag("rect", kind=kind, x=place + 0.1, y=top, width=0.8, height=count))
            chart.append(bar)
        return chart


def _rule(backtest: Backtest, summary: Mapping[str, Any], timeline: _Timeline) -> Element:
    name = summary["rule"]
    current, new = (
        definition_text(rule).splitlines() if rule else []
        for rule in backtest.proposal.as_written(name)
    )
    lines = (
        _tag("span", line, kind={"+": "gained", "-": "lost"}.get(line[0], "same"))
        for line in difflib.ndiff(current, new)
        if not line.startswith("?")
    )
    noisiest = _table(("noisiest keys", "current", "new"), map(dict.values, summary["noisiest"]))
    return _section(
        f"{name} ({summary['status']})",
        timeline.figure(name) if summary["noisiest"] else _tag("p", "No alerts.", kind="note"),
        _tag("div", _tag("pre", *lines), noisiest if summary["noisiest"] else None, kind="pair"),
    )


def _section(title: str, *children: Child) -> Element:
    return _tag("section", _tag("h2", title), *children)


def _table(columns: Sequence[str], rows: Iterable[Iterable[Any]], badges: bool = False) -> Element:
    table = _tag("table", _tag("tr", *(_tag("th", column) for column in columns)))
    for first, *rest in rows:
        cells = (_tag("td", f"{cell:,}" if isinstance(cell, int) else cell) for cell in rest)
        lead = _tag("span", first, kind=f"badge {first}") if badges else first
        table.append(_tag("tr", _tag("td", lead), *cells))
    return table


def _tag(name: str, /, *children: Child, kind: str = "", **attributes: object) -> Element:
    """Text is escaped as the tree is written, so no device can write markup."""
    element = Element(name, {"class": kind} if kind else {})
    element.attrib |= {attribute: str(value) for attribute, value in attributes.items()}
    element.text = "".join(child for child in children if isinstance(child, str))
    element.extend([child for child in children if isinstance(child, Element)])
    return element
