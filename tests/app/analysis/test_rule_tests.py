import re
from pathlib import Path

import pytest

from app.analysis.compare import differences
from app.analysis.series import expand

MANUAL = (Path(__file__).parents[3] / "docs/testing.md").read_text()
CONFIG, TESTS, *MORE_TESTS = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
WARM = "{feed: fridge, every: 1m, data: {id: a}, series: {temp: 9x7}}"


@pytest.fixture
def run(write, headwater):
    write("fridges.yaml", CONFIG)
    write("limits.csv", "id,max\na,8\n")

    def run_tests(text, arguments="-c fridges.yaml"):
        write("fridges.test.yaml", text if "tests:" in text else f"tests:\n- {{name: t, {text}}}")
        return headwater(f"test {arguments}")

    return run_tests


@pytest.mark.parametrize("tests", [TESTS, *MORE_TESTS])
def test_the_manuals_examples_pass(run, tests):
    result = run(tests)
    assert result.exit_code == 0, result.stderr
    assert len(result.objects) == tests.count("- name:")


def test_a_broken_rule_fails_as_the_manual_shows(run, write):
    write("fridges.yaml", CONFIG.replace("for: 5m", "for: 4m"))
    result = run(TESTS)
    assert result.exit_code == 1
    assert re.search(r"```text\n(.*?)```", MANUAL, re.DOTALL)[1] == result.stderr


def test_a_config_given_in_place_of_its_tests_is_named_as_one(run):
    result = run(TESTS, "fridges.yaml")
    assert "run `headwater test -c fridges.yaml`" in result.stderr
    assert result.exit_code == 2


@pytest.mark.parametrize("arguments", ["fridges.test.yaml", ".", "-c fridges.yaml -k WARM"])
def test_ways_to_name_the_tests(run, arguments):
    assert run(TESTS, arguments).exit_code == 0


@pytest.mark.parametrize(
    ("alerts", "expected", "actual"),
    [
        ("[]", None, {"rule": "too_warm", "key": "a", "state": "firing", "time": "5m"}),
        ("[{time: 300s}, {state: resolved}]", {"state": "resolved"}, None),
        ("[{values: {temp: 8}}]", {"values": {"temp": 8}}, {"values": {"temp": 9}}),
    ],
)
def test_the_list_is_the_whole_of_what_is_expected(run, alerts, expected, actual):
    (report,) = run(f"rules: too_warm, input: [{WARM}], alerts: {alerts}").objects
    assert report["differences"] == [{"kind": "alert", "expected": expected, "actual": actual}]


def test_a_dead_letter_fails_a_test(run):
    result = run("input: [{feed: fridge, data: {temp: 1}}], alerts: []")
    assert result.exit_code == 1
    assert "has no key" in result.stderr


def test_tests_share_no_state(run):
    case = f"- {{name: t, rules: too_warm, input: [{WARM}], alerts: [{{state: firing}}]}}\n"
    assert run("tests:\n" + case * 2).exit_code == 0


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (f"input: [{WARM}]", "expects nothing"),
        ("rules: too_wram, alerts: []", "did you mean 'too_warm'"),
        ("alerts: [{stat: firing}]", "did you mean 'state'"),
        ("alerts: [{time: 5}]", "is not a time"),
        ("lookups: {limit: []}, alerts: []", "did you mean 'limits'"),
        (f"lookups: {{limits: [{{id: a, mx: 1}}]}}, input: [{WARM}], alerts: []", "mean 'max'"),
        ("input: [{feed: frige, data: {}}], alerts: []", "did you mean 'fridge'"),
        ("input: [{feed: fridge, data: {tmp: 1}}], alerts: []", "did you mean 'temp'"),
        (
            "input: [{feed: fridge, every: 1s, series: {temp: 1 x}}], alerts: []",
            "not of type float",
        ),
        ("input: [{feed: fridge, series: {temp: 1 2}}], alerts: []", "'every' is missing"),
        ("input: [{feed: fridge, every: 1s, series: {temp: 1x2, id: a}}], alerts: []", "differ"),
        (
            "input: [{feed: fridge, every: 1s, series: {temp: 1x99999999}}], alerts: []",
            "over 1,000",
        ),
        ("input: [{feed: fridge, reading: {}}], alerts: []", "go together"),
    ],
)
def test_a_faulty_test_is_refused_with_its_line(run, case, message):
    result = run(case)
    assert result.exit_code == 2
    assert result.stderr.startswith("fridges.test.yaml:2: ")
    assert message in result.stderr


def test_finding_no_test_is_not_a_pass(run, write, headwater):
    assert "has no tests" in headwater("test -c fridges.yaml").stderr
    assert run(TESTS, "-c fridges.yaml -k absent").exit_code == 2


@pytest.mark.parametrize(
    ("series", "values"),
    [
        ("5 9x2 _x2 null", ["5", "9", "9", "_", "_", None]),
        ("0.1+0.1x3 -1-1x2", ["0.1", "0.2", "0.3", "-1", "-2"]),
        ("box3 open  x2 truex2", ["box3", "open", "open", "true", "true"]),
        (["Lane Departure x2", None, 3], ["Lane Departure", "Lane Departure", None, 3]),
        (7, [7]),
    ],
)
def test_series(series, values):
    assert expand(series) == values


def test_a_vague_expectation_does_not_take_an_exact_ones_partner():
    actual = [{"rule": "r", "key": "a"}, {"rule": "r", "key": "b"}]
    assert differences("alert", [{"rule": "r"}, {"key": "a"}], actual, 0) == []
    assert len(differences("alert", [{"key": "a"}, {"key": "a"}], actual, 0)) == 1


@pytest.mark.parametrize(
    ("expected", "actual", "same"),
    [(0.3333333, 1 / 3, True), (0.33, 1 / 3, False), (1, True, False), (0, None, False)],
)
def test_how_values_compare(expected, actual, same):
    found = differences("window", [{"values": {"x": expected}}], [{"values": {"x": actual}}], 0)
    assert (not found) == same
