import textwrap

import pytest

from models.config.loader import Role, load_config
from models.faults import ConfigError
from models.times import format_duration, parse_duration
from models.versioned import Codec, NewerFormat, UnreadableRecord


@pytest.fixture
def load(tmp_path):
    def load(text, role=Role.ALL, **environ):
        file = tmp_path / "c.yaml"
        file.write_bytes(
            text if isinstance(text, bytes) else textwrap.dedent(text).lstrip().encode()
        )
        return load_config(file, role, environ)

    return load


def faults(load, *arguments, **environ):
    with pytest.raises(ConfigError) as raised:
        load(*arguments, **environ)
    return [(fault.line, f"{fault.problem}; {fault.remedy}") for fault in raised.value.faults]


def test_every_fault_has_its_line_and_remedy(load):
    found = faults(
        load,
        """
        nam: x
        kafka:
          retention: 5
        sources:
          a: {type: mqt}
          b: {type: tcp, listn: "5005"}
        """,
    )

    assert found[0] == (1, "unknown key 'nam'; did you mean 'name'?")
    assert found[1][0] == 3
    assert "write it like 250ms" in found[1][1]
    assert found[2] == (5, "unknown type 'mqt'; did you mean 'mqtt'?")
    assert (6, "unknown key 'listn'; did you mean 'listen'?") in found


SECRETS = """
    kafka: {servers: "${KAFKA:-here:1}", partitions: "${PARTITIONS:-3}"}
    sources:
      noaa: {type: poll, url: "${NOAA_URL}", every: "${EVERY}"}
    sinks:
      pager: {type: notify, from: alerts, url: "${SLACK_URL}"}
"""


def test_a_process_needs_only_its_own_variables(load):
    worker = load(SECRETS, Role.WORKER, SLACK_URL="json://localhost")
    assert (worker.config.kafka.servers, worker.config.kafka.partitions) == ("here:1", 3)
    assert list(worker.config.sources) == ["noaa"]

    edge = load(SECRETS, Role.EDGE, NOAA_URL="http://localhost/", EVERY="1h")
    assert edge.config.sources["noaa"].every == 3_600_000
    assert edge.fingerprint == worker.fingerprint

    [(line, text)] = faults(load, SECRETS, Role.WORKER)
    assert line == 5
    assert "SLACK_URL is not set" in text


def test_a_variable_is_text_and_never_yaml(load):
    loaded = load('edge: {tags: {a: "${A}", b: "$${A}"}}', A="x\nname: {y}")

    assert loaded.config.edge.tags == {"a": "x\nname: {y}", "b": "${A}"}


def test_paths_start_at_the_file(load, tmp_path):
    assert load("plugins: [site.py]").config.plugins == [tmp_path / "site.py"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(load, encoding):
    text = "edge:\r\n  tags: {site: Zürich, door: 007, shift: 20:00, lit: no}\r\nrules:\r\n"

    tags = load(text.encode(encoding)).config.edge.tags

    assert tags == {"site": "Zürich", "door": "007", "shift": "20:00", "lit": "no"}


def test_a_key_written_twice_is_refused(load):
    assert faults(load, "name: a\nname: b") == [(2, "'name' appears twice; rename or remove one")]


def test_aliases_cannot_make_a_small_file_huge(load):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]

    [(_, text)] = faults(load, "\n".join(["a0: &a0 x", *levels]))

    assert "holds over 500,000 values" in text


@pytest.mark.parametrize(
    ("text", "ms"), [("250ms", 250), ("30s", 30_000), ("90m", 5_400_000), ("7d", 604_800_000)]
)
def test_durations_read_and_print(text, ms):
    assert (parse_duration(text), format_duration(ms)) == (ms, text)


def test_a_newer_format_stops_the_reader_but_garbage_does_not():
    codec = Codec("number", int)
    assert codec.decode(codec.encode(7)) == 7

    with pytest.raises(NewerFormat, match="upgrade"):
        codec.decode(Codec("number", int, version=2).encode(7))
    for garbage in (b"", b"{}", b"\x01\xc1"):
        with pytest.raises(UnreadableRecord):
            codec.decode(garbage)


@pytest.mark.filterwarnings("error")
def test_a_patterns_counts_are_part_of_the_fingerprint(load):
    rule = "rules: {r: {from: f, within: 1m, pattern: [{step: a, when: x, times: %s}]}}"
    assert len({load(rule % times).fingerprint for times in ("2", "[2, 3]", "[2, null]")}) == 3
