"""What the other process finds wrong with an edge's edit."""

import pytest
from msgspec import msgpack

from app.edge.checking import answer
from models.faults import ConfigError, UserError

PLAIN = """
sources: {s: {type: tcp, listen: 5005}}
lookups: {limits: {file: limits.csv, key: id, fields: {max: float}}}
feeds:
  f: {from: s, key: id, fields: {id: str, temp: float}, enrich: {l: {lookup: limits, by: id}}}
rules: {warm: {from: f, when: temp > 8}}
"""
FILTERING = PLAIN.replace("key: id, fields: {id", "edge_filter: temp > l.max, key: id, fields: {id")
ROWS = "id,max\na,8\n"


def problem_with(folder, edited, running=PLAIN, rows=None):
    for name, content in (("running", ROWS), ("staged", rows)):
        (folder / name).mkdir()
        if content is not None:
            (folder / name / "limits.csv").write_text(content)
    request = {"content": edited.encode(), "running": running.encode()}
    request |= {"file": str(folder / "site.yaml"), "data_folder": str(folder / "staged")}
    try:
        return answer(msgpack.encode(request))
    except (ConfigError, UserError) as error:
        return str(error)


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("temp > 8", "temp > 9", None),
        ("temp > 8", "tmep > 8", "did you mean 'temp'?"),
        ("temp > 8}}", "mine(temp)}}\nplugins: [only_on_workers.py]", None),
        ("temp > 8", "'temp > ${ONLY_ON_WORKERS}'", None),
        ("5005", "'${UNSET_HERE}'", "UNSET_HERE is not set"),
        ("5005", "5005, tls: {cert: absent.pem}", "absent.pem"),
        ("rules:", "kafka: {tls: {ca: absent.pem}}\nrules:", "absent.pem"),
    ],
)
def test_it_refuses_what_would_not_run_and_asks_for_nothing_of_the_workers(tmp_path, old, new, why):
    found = problem_with(tmp_path, PLAIN.replace(old, new))
    assert why in found if why else found is None


def test_a_fault_that_the_running_config_has_too_refuses_nothing(tmp_path):
    running = PLAIN.replace("temp > 8", "tmep > 8")
    assert problem_with(tmp_path, running.replace("5005", "5006"), running) is None


@pytest.mark.parametrize(
    ("rows", "why"),
    [
        (ROWS + "b,9\n", None),
        (None, "limits.csv"),
        ("id,max\n", "had 1 rows"),
        ("di,max\na,8\n", "'id'"),
    ],
)
def test_a_fetched_lookup_must_load_and_not_be_emptied(tmp_path, rows, why):
    found = problem_with(tmp_path, FILTERING, FILTERING, rows)
    assert why in found if why else found is None
