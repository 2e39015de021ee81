"""What is plotted for a rule, from readings that are given to it directly."""

from bisect import bisect_left
from itertools import repeat

import msgspec
import pytest

from app.analysis.explain.conditions import check_setting
from app.dashboard.charts.view import ChartQuery, ChartsView
from app.project import load_project
from models.config.loader import Role
from models.history import Deployment
from models.packs import Pack
from models.times import format_time
from rules.state import in_context
from tests.rules.harness import Worker, compiled, ms, reading
from tests.support.processes import write_yaml

FIELDS = {"id": "str", "temp": "float", "mode": "str"}


class Listed:
    """In place of the history of one key."""

    def __init__(self, readings):
        [self.block] = Pack.of(readings).blocks

    async def readings(self, feeds, key, period, group):
        first, stop = (bisect_left(self.block.times, time) for time in period)
        yield list(zip(self.block.times[first:stop], repeat(self.block), range(first, stop)))


def charts_of(folder, rule, readings):
    tree = {
        "sources": {"in": {"type": "tcp", "listen": "127.0.0.1:1"}},
        "feeds": {"fridge": {"from": "in", "key": "id", "fields": FIELDS}},
        "rules": {"r": {"from": "fridge"} | rule},
    }
    project = load_project(write_yaml(folder / "c.yaml", tree), Role.WORKER)
    return ChartsView(project, Listed(readings))


@pytest.fixture
def chart(tmp_path):
    async def make(rule, readings, deployments=(), **query):
        view = charts_of(tmp_path, rule, readings)
        found = await view.answer("r", "a", ChartQuery(order="asc", **query), deployments, [], 0)
        shown = msgspec.to_builtins(found)
        return shown | {"values": [item["values"] for item in shown["items"]]}

    return make


async def test_a_long_incident_is_drawn_with_half_its_length_on_each_side(tmp_path):
    hour, readings = 3_600, [reading(n * 240, temp=9.0) for n in range(90)]
    since, end = format_time(ms(2 * hour)), format_time(ms(4 * hour))
    records = [
        {"state": state, "since": since, "time": time, "written": time}
        for state, time in (("firing", since), ("resolved", end))
    ]
    view = charts_of(tmp_path, {"when": "temp > 8"}, readings)
    found = await view.answer("r", "a", ChartQuery(order="asc"), [], records, ms(9 * hour))
    drawn = found.items[0]["time"], found.items[-1]["time"]
    assert drawn == (format_time(ms(hour)), format_time(ms(5 * hour)))


async def test_one_reading_has_its_limit(chart):
    found = await chart({"when": "temp > 8"}, [reading(0, temp=8.004)], points=100)
    assert (found["values"], found["gaps"]) == ([{"temp": 8.004, "8": 8}], [])


@pytest.mark.parametrize(
    "when",
    [
        "mode == 'ice' and temp > -15 or mode != 'ice' and temp > 8",
        "temp > -15 if mode == 'ice' else temp > 8",
    ],
)
async def test_only_the_limit_that_applied_is_drawn(chart, when):
    readings = [reading(0, temp=1.0, mode="ice"), reading(1, temp=2.0, mode="milk")]
    found = await chart({"when": when}, readings)
    assert [(it["-15"], it["8"]) for it in found["values"]] == [(-15, None), (None, 8)]
    found = await chart({"when": when}, readings[:1])
    assert found["panels"] == [{"value": "temp", "limits": ["-15"], "clear_limits": []}]


async def test_prev_is_the_last_reading_that_where_let_through(chart):
    readings = [reading(n, temp=temp) for n, temp in enumerate([1.0, 99.0, 2.0, 4.0])]
    rule = {"where": "prev.temp is None or temp < prev.temp + 50", "when": "prev.temp + 1 < temp"}
    found = await chart(rule, readings)
    assert [(it["temp"], it["prev.temp + 1"]) for it in found["values"]] == [
        (1, None),
        (2, 2),
        (4, 3),
    ]


async def test_a_windows_limit_may_come_from_its_last_reading(chart):
    rule = {
        "window": {"last": 2},
        "compute": {"avg": "mean(temp)"},
        "when": "avg > (0 if mode == 'ice' else 8)",
    }
    modes = ["ice", "ice", "milk"]
    found = await chart(rule, [reading(n, temp=2.0 * n, mode=mode) for n, mode in enumerate(modes)])
    assert [sorted(it.values()) for it in found["values"]] == [[0, 1], [3, 8]]


async def test_each_stretch_has_the_limit_of_its_time(chart):
    def deployed(second, limit):
        rules = {"r": {"from": "fridge", "when": f"temp > {limit}"}}
        return Deployment(ms(second), "", rules, {}, {})

    readings = [reading(second, temp=9.0) for second in (0, 10, 20)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("app.analysis.explain.inquiry.read_aliases", no_aliases)
        deployments = [deployed(5, 8), deployed(7, 8), deployed(15, 10)]
        found = await chart({"when": "temp > 10"}, readings, deployments, points=10)
    assert found["values"] == [{"temp": 9, "8": 8}, {"temp": 9, "8": 8}, {"temp": 9, "10": 10}]
    assert found["notes"] == [f"the rule was edited at {format_time(ms(15))}"]


async def no_aliases(project, until):
    return {}


async def test_a_long_chart_keeps_the_extremes_of_what_was_compared(chart):
    temps = [float(n % 100) for n in range(20_000)]
    temps[12_345] += 3  # Neither the highest nor the lowest, but the greatest rise.
    readings = [reading(n, temp=temp) for n, temp in enumerate(temps)]
    found = await chart({"when": "temp - prev.temp > 3"}, readings, points=50)
    assert (found["total"], found["thinned"]) == (20_000, True) and len(found["items"]) < 300
    assert max(it["temp - prev.temp"] or 0 for it in found["values"]) == 4


@pytest.mark.parametrize(
    ("when", "temp", "shown"),
    [
        ("temp > 8", 8.004, "8.004"),
        ("temp > 0.3", 0.1 + 0.2, "0.30000000000000004"),
        ("temp < -8", -8.00000000001, "-8.00000000001"),
        ("temp > 0", 0.1 + 0.2, "0.3"),
    ],
)
def test_rounding_never_makes_a_comparison_false(when, temp, shown):
    rules = f"warm: {{from: fridge, when: {when}}}"
    [alert] = Worker(rules).take([taken := reading(0, temp=temp)])
    assert alert.message == f"a: {when} (temp {shown})"
    check = check_setting(compiled(rules).plans["warm"], "when", in_context(taken, {}))
    assert [part.shown for part in check.parts] == [shown]
