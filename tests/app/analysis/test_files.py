import gzip
import json
import os
import threading
from pathlib import Path

import pytest

from app.analysis import decoding, files
from app.analysis.decoding import parse_format
from app.analysis.files import InputFile
from app.output.terminal import TABLE_ROWS, print_outputs

CONFIG = """
    sources: {net: {type: tcp, listen: "5005"}}
    feeds: {probe: {from: net, key: id, time: ts, fields: {id: str, n: int}}}
    rules: {high: {from: probe, when: n > 1}}
"""
RECORDS = [{"id": "a", "ts": 1_767_225_600 + n, "n": n} for n in range(200)]
LINES = [json.dumps(record) for record in RECORDS]


@pytest.fixture
def in_pieces(monkeypatch):
    def shrink():
        monkeypatch.setattr(files, "PIECE_BYTES", 300)
        monkeypatch.setattr(decoding, "PIECE_BYTES", 300)
        monkeypatch.setattr(files, "MAX_WHOLE_BYTES", 2_000)

    return shrink


@pytest.fixture
def pipe(tmp_path):
    """As a shell's <(...) gives: it can be read only once."""
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=["\n".join(LINES)], daemon=True).start()
    return path


@pytest.mark.parametrize(
    ("format_", "content"),
    [
        ("json", "\n".join(LINES)),
        ("json", "\ufeff" + "\r\n".join(LINES) + "\r\n"),
        ("json", "\n".join(json.dumps(record, indent=1) for record in RECORDS)),
        ("json", "\n".join(line[:9] if n % 30 == 29 else line for n, line in enumerate(LINES))),
        ("json", "\n".join(json.dumps({"topic": "t", "payload": each}) for each in RECORDS)),
        ("text", "\n".join(LINES) + "\n"),
    ],
    ids=["lines", "windows", "indented", "bad lines", "capture", "text"],
)
def test_a_file_in_pieces_gives_what_it_gives_whole(write, headwater, in_pieces, format_, content):
    def decoded():
        found = headwater(f"decode --format {format_} --now 2026-01-02 f").objects
        dead = [(each["reason"], each["payload"]) for each in found if each["type"] == "dead"]
        return [each for each in found if each["type"] == "reading"], dead

    Path("f").write_bytes(content.encode())
    whole = decoded()
    assert sum(map(len, whole)) == len(RECORDS)
    in_pieces()
    assert len(list(InputFile("f").messages(parse_format(format_), "", 0))) > 10
    assert decoded() == whole


@pytest.mark.parametrize(
    ("format_", "content"),
    [
        ("csv", b"id,n\n" + b"a,1\n" * 600),
        ("json", ("[\n" + ",\n".join(LINES) + "\n]").encode()),
        ("json", ('{"rows": [\n' + ",\n".join(LINES) + "\n]}").encode()),
        ("text", "\n".join(LINES).encode("utf-16")),
        ("text", gzip.compress("\n".join(LINES).encode(), 0)),
    ],
    ids=["csv", "array", "wrapper", "utf-16", "gzip"],
)
def test_what_cannot_be_cut_is_refused_past_a_limit(write, headwater, in_pieces, format_, content):
    Path("f").write_bytes(content)
    in_pieces()
    result = headwater(f"decode --format {format_} f")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "split it" in result.stderr


def test_both_sides_of_a_backtest_read_all_of_a_pipe(write, headwater, pipe):
    write("site.yaml", CONFIG)
    write("new.yaml", "rules: {high: {from: probe, when: n > 2}}")
    (diff,) = headwater(f"backtest -c site.yaml new.yaml probe={pipe}").objects
    assert (diff["change"], diff["moved_ms"]) == ("moved", 1000)


def test_a_query_reads_all_of_a_pipe(write, headwater, pipe):
    sql = "SELECT count(*) AS n FROM pipe JOIN files USING (n)"
    assert headwater(["query", sql, str(pipe)]).objects == [{"n": len(RECORDS)}]


def test_a_terminal_gets_long_output_as_it_comes(monkeypatch, capsys):
    def lates():
        for n in range(TABLE_ROWS + 2):
            yield {"type": "late", "rule": "r", "key": "a", "time": "t", "behind_ms": n}
        assert capsys.readouterr().out.count("ms behind") == TABLE_ROWS + 2

    monkeypatch.setattr("app.output.terminal.wants_json", lambda _: False)
    print_outputs(lates(), as_json=False)


def test_json_among_csv_files_is_not_read_as_rows(write, headwater):
    write("a.csv", "id,n\na,1\n")
    write("b.jsonl", RECORDS)
    result = headwater(["query", "FROM files", "a.csv", "b.jsonl"])
    assert (result.exit_code, result.stdout) == (2, "")
    assert "b.jsonl like json" in result.stderr


def test_a_name_may_start_with_a_tilde(write, headwater):
    write("site.yaml", CONFIG)
    write("~$day", RECORDS)
    assert len(headwater("eval -c site.yaml probe=~$day").objects) == 1
