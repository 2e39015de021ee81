import re

import pytest
from confluent_kafka import TopicPartition

from app.history.ranges import Earliest, Offsets, parse_bound
from app.output import progress as progress_module
from app.output.progress import Progress
from models.readings import Meta, Reading
from models.times import format_time, now_ms, parse_time
from tests.history.depot import headwater
from tests.support import wait_for
from tests.support.packs import packed
from tests.support.topics import admin_client, create_topic, produce

NOW = parse_time("2026-01-02T00:00Z")
CONFIG = """
    kafka: {partitions: 1}
    sources: {fridges: {type: tcp, listen: "127.0.0.1:1"}}
    feeds: {fridge: {from: fridges, key: id, fields: {id: str, n: int}}}
    rules: {odd: {from: fridge, when: n % 2 == 1}}
"""


@pytest.mark.parametrize(
    ("text", "bound"),
    [
        ("2026-01-01T22:00:00Z", NOW - 7_200_000),
        ("2026-01-01 23:00+01:00", NOW - 7_200_000),
        ("2026-01-01", NOW - 86_400_000),
        *((text, NOW - 7_200_000) for text in ("2h", "-2h", "2h ago", "now-2h", "1h60m")),
        ("99999d", 0),
        ("end", NOW),
        ("earliest", Earliest()),
        ("0", Offsets({None: 0})),
        ("0:120, 1:98", Offsets({0: 120, 1: 98})),
        ("offset:7", Offsets({None: 7})),
    ],
)
def test_a_bound_is_read_as_people_write_it(text, bound):
    assert parse_bound(text, NOW) == bound


def test_progress_gives_a_rate_and_the_time_left(capsys, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress_module.time, "monotonic", lambda: clock[0])
    with Progress("readings") as progress:
        progress.expect(100)
        progress.count, clock[0] = 50_000, 10.0
        progress.advance(10)
    assert capsys.readouterr().err.splitlines() == [
        "10%, 50,000 readings, 5,000/s, 1m 30s left",
        "read 50,000 readings in 10.0s, 5,000/s",
    ]


@pytest.mark.parametrize("terminal", ["xterm", "dumb"])
def test_a_terminal_that_can_redraw_gets_a_bar_which_makes_way(capsys, monkeypatch, terminal):
    clock = [0.0]
    monkeypatch.setattr(progress_module.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(progress_module.sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", terminal)
    progress = Progress("readings")
    progress.expect(100)
    progress.count, clock[0] = 50_000, 10.0
    progress.advance(10)
    drawn = capsys.readouterr().err
    assert "10%, 50,000 readings, 5,000/s, 1m 30s left" in drawn
    assert ("━" in drawn) == (terminal == "xterm")
    assert drawn.rfind("\x1b[?25h") >= drawn.rfind("\x1b[?25l")  # The cursor is shown.
    progress.note("look")
    erased = "\x1b[2K" if terminal == "xterm" else ""
    assert capsys.readouterr().err.endswith(f"{erased}note: look\n")


@pytest.fixture
def ten_packs(write_config, kafka, name):
    """Reading N is at offset N. Gives the config, and a time before the first was written."""
    config = write_config(CONFIG)
    create_topic(kafka, f"{name}.readings", 1)
    before = now_ms()
    wait_for(lambda: now_ms() > before)
    readings = (Reading("fridge", "a", n, {"n": n}, Meta("e", "fridges", n, n)) for n in range(10))
    produce(kafka, f"{name}.readings", [packed([each]) for each in readings])
    return config, format_time(before)


def numbers(result):
    return [each["data"]["n"] for each in result.objects]


@pytest.mark.parametrize(
    "options",
    [
        "--from 3 --to 6",
        "--since 0:3 --until 0:6",
        "--since 3 --until 6",
        "--from 0:3 --limit 3",
    ],
)
def test_offsets_run_up_to_the_end_given_and_not_through_it(ten_packs, options):
    assert numbers(headwater(ten_packs[0], "tail", "fridge", *options.split())) == [3, 4, 5]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--from yesterday", "is not a time"),
        ("--from 1h --to 2h", "ends before it starts"),
        ("--from 10:30", "has no partition 10"),
        ("--from 1767225600000", "past the end, which is 0:10"),
    ],
)
def test_a_wrong_range_is_refused_with_the_way_out(ten_packs, options, problem):
    assert problem in headwater(ten_packs[0], "replay", *options.split(), status=2).err


def test_a_range_of_stamps_is_not_silently_empty(ten_packs):
    result = headwater(ten_packs[0], "replay", "--from", "1970-01-01", "--to", "1970-01-02")
    assert not result.objects
    assert "times are of arrival" in result.err


def test_a_range_that_retention_has_removed_is_reported_and_not_skipped(ten_packs, kafka, name):
    config, before = ten_packs
    admin = admin_client(kafka)
    for deletion in admin.delete_records([TopicPartition(f"{name}.readings", 0, 4)]).values():
        deletion.result()

    for command in (["replay"], ["tail", "fridge"], ["backtest", config]):
        by_offset = headwater(config, *command, "--from", "2", status=2)
        assert "retention has removed offsets 2 to 3" in by_offset.err
        by_time = headwater(config, *command, "--from", before, status=2)
        assert re.search(r"retention has removed .* before 20.*--from start", by_time.err)
        assert by_offset.out == by_time.out == ""

    rest = headwater(config, "replay", "--readings")
    assert [each["data"]["n"] for each in rest.objects if "data" in each] == [4, 5, 6, 7, 8, 9]
    assert "retention has removed" in rest.err
    assert "may differ from the live run: incidents that began earlier (odd)" in rest.err


def test_foreign_records_and_missing_topics_are_told_of(ten_packs, kafka, name):
    produce(kafka, f"{name}.readings", [b"not ours"])
    result = headwater(ten_packs[0], "tail", "fridge", "--no-follow")
    assert numbers(result) == list(range(10))
    assert "did not write" in result.err
    assert "has no topic" in headwater(ten_packs[0], "tail", "late", "--no-follow", status=2).err


def test_a_devices_text_in_a_note_cannot_steer_the_terminal(capsys):
    Progress().note("\x1b[2J")
    assert capsys.readouterr().err == "note: \\x1b[2J\n"
