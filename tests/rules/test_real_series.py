"""Series from the Numenta Anomaly Benchmark, against DuckDB's answers."""

import csv
import json

import duckdb
import pytest

from models.outputs import WindowRow
from models.times import parse_time
from tests.rules.harness import evaluate, lates, reading, seconds

HOUR = 3_600_000
MACHINE = "nab_machine_temperature_system_failure.csv"
AGGREGATES = {
    "count()": "count(*) {}",
    "sum(temp)": "fsum(value) {}",
    "mean(temp)": "avg(value) {}",
    "min(temp)": "min(value) {}",
    "max(temp)": "max(value) {}",
    "stddev(temp)": "stddev_samp(value) {}",
    "first(temp)": "arg_min(value, time * 100000 + line) {}",
    "last(temp)": "arg_max(value, time * 100000 + line) {}",
    "distinct(temp)": "count(DISTINCT value) {}",
    "percentile(temp, 75)": "quantile_disc(value, 0.75) {}",
}
GROUPED = ", ".join(AGGREGATES.values()).replace("{}", "")
RUNNING = ", ".join(AGGREGATES.values()).replace("{}", "OVER recent")


@pytest.fixture(scope="module", params=[MACHINE, "nab_speed_t4013.csv"])
def series(request, samples):
    """The readings, and a database in which `newest` is the newest time up to each line."""
    path = samples / "timeseries" / request.param
    with path.open() as file:
        readings = [
            reading(seconds(parse_time(line["timestamp"])), temp=float(line["value"]))
            for line in csv.DictReader(file)
        ]
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute(
            """
            CREATE TABLE series AS SELECT *, max(time) OVER (ORDER BY line) AS newest FROM (
                SELECT row_number() OVER () AS line, epoch_ms(timestamp) AS time,
                    value::DOUBLE AS value
                FROM read_csv(?))
            """,
            [str(path)],
        )
        yield readings, database


def assert_same(series, settings, query, late_query):
    readings, database = series
    compute = {f"v{number}": formula for number, formula in enumerate(AGGREGATES)}
    outputs = evaluate(
        json.dumps({"r": {"from": "fridge", "compute": compute} | settings}), readings
    )
    made = [(o.start, o.end, *o.values.values()) for o in outputs if isinstance(o, WindowRow)]
    expected = database.sql(query).fetchall()
    assert made
    for row, wanted in zip(made, expected, strict=True):
        assert row == wanted or (row[:2] == wanted[:2] and close(row, wanted)), wanted
    late = database.sql(f"SELECT time FROM series WHERE {late_query} ORDER BY line").fetchall()
    assert [time for _, time, _ in lates(outputs)] == [seconds(time) for (time,) in late]
    return len(late)


def close(row, wanted):
    return all(
        a == b or abs(a - b) < 1e-9 * max(1, abs(b)) for a, b in zip(row, wanted, strict=True)
    )


def repeats_an_hour(series):
    return len(series[0]) == 22_695


@pytest.mark.parametrize(("size", "late"), [(HOUR, 0), (HOUR // 4, 9)])
def test_tumbling_windows_take_the_repeated_hour_unless_a_stamp_has_passed_them(series, size, late):
    passed = f"time // {size} < newest // {size}"
    query = f"""
        SELECT time // {size} * {size} AS start, start + {size}, {GROUPED}
        FROM series WHERE NOT {passed} GROUP BY start ORDER BY start
    """
    found = assert_same(series, {"window": {"tumbling": f"{size}ms"}}, query, passed)
    assert found == late * repeats_an_hour(series)


def test_hopping_windows_with_a_wait_take_every_reading(series):
    query = f"""
        SELECT (time // {HOUR} - back) * {HOUR} AS start, start + {3 * HOUR}, {GROUPED}
        FROM series, range(3) hops(back) GROUP BY start ORDER BY start
    """
    assert_same(series, {"window": {"hopping": "3h", "every": "1h"}, "wait": "1h"}, query, "false")


def test_sessions(series):
    gap = HOUR // 6
    query = f"""
        SELECT min(time), max(time) + {gap}, {GROUPED} FROM (
            SELECT *, count(*) FILTER (pause >= {gap}) OVER (ORDER BY time) AS session FROM (
                SELECT *, time - lag(time) OVER (ORDER BY time) AS pause FROM series))
        GROUP BY session ORDER BY session
    """
    assert_same(series, {"window": {"session": "10m"}}, query, "false")


def test_the_last_twelve_report_the_repeated_hour_as_late(series):
    query = f"""
        SELECT min(time) OVER recent, time, {RUNNING} FROM series WHERE time = newest
        WINDOW recent AS (ORDER BY line ROWS 11 PRECEDING) ORDER BY line OFFSET 11
    """
    late = assert_same(series, {"window": {"last": 12}}, query, "time < newest")
    assert late == 11 * repeats_an_hour(series)


def test_sliding_windows(series):
    # No reading sees a later one with the same stamp, so the line breaks ties.
    query = f"""
        SELECT time - {HOUR}, time, {RUNNING} FROM series WHERE time = newest
        WINDOW recent AS (ORDER BY time * 100000 + line RANGE {HOUR * 100000 - 50000} PRECEDING)
        ORDER BY line
    """
    assert_same(series, {"window": {"sliding": "1h"}}, query, "time < newest")
