"""What can be said of every example with no server."""

import re

import pytest

from app.demo.local.example import EXAMPLES_FOLDER, copy_example
from app.demo.simulate.catalog import EXAMPLES, load_scenario
from app.demo.simulate.script import Moment
from tests.support.needs import ROOT


def test_every_config_is_an_example_in_the_manual():
    assert {file.name.partition(".")[0] for file in EXAMPLES_FOLDER.glob("*.yaml")} == {*EXAMPLES}
    manual = (ROOT / "docs/examples.md").read_text()
    assert set(re.findall(r"\(\.\./config/(.+?)\.yaml\)", manual)) == {*EXAMPLES}


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_checks_without_a_warning_and_passes_its_rule_tests(name, processes):
    for command in ("check", "test"):
        done = processes.run(command, config=EXAMPLES_FOLDER / f"{name}.yaml")
        assert done.returncode == 0, done.stdout + done.stderr
        assert "warning:" not in done.stderr


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_demo_reaches_only_loopback_whatever_the_environment_says(name, tmp_path):
    settings = re.sub(r"(^|\s)#.*", "", copy_example(name, tmp_path, {}).read_text())
    assert "${" not in settings
    assert set(re.findall(r"\w+://([^/:]+)", settings)) <= {"127.0.0.1"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_scenario_repeats_exactly_and_runs_for_a_day(name):
    scenario = load_scenario(name)

    def messages():
        seconds = (*range(-scenario.backlog, 60), *range(60, 86_400, 870))
        return [list(scenario.messages(Moment(1_767_225_600, second))) for second in seconds]

    assert messages() == messages()
