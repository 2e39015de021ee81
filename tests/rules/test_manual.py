"""In the manual, each block of rules is followed by a block of tests, which must pass."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from app.cli.test import command

DOCS = Path(__file__).parents[2] / "docs"
FEED = """
sources:
  fridges: {type: tcp, listen: "127.0.0.1:5005"}
feeds:
  fridge:
    {from: fridges, format: json, key: id, time: ts,
     fields: {id: str, temp: float, site: str, gateway: str}}
"""


def examples(page):
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    pairs = zip(blocks[::2], blocks[1::2], strict=True)
    return [pytest.param(*pair, id=f"{page} {number}") for number, pair in enumerate(pairs, 1)]


@pytest.mark.parametrize(
    ("rules", "tests"), examples("rules.md") + examples("time.md") + examples("unusual.md")
)
def test_example(tmp_path, rules, tests):
    (tmp_path / "fridges.yaml").write_text(FEED + rules)
    (tmp_path / "fridges.test.yaml").write_text(tests)
    result = CliRunner().invoke(command, ["-c", str(tmp_path / "fridges.yaml")])
    assert result.exit_code == 0, (result.output, result.exception)
    assert f"{tests.count('- name:')} passed, 0 failed" in result.output
