"""A `file` source and a real spool, with the test in Kafka's place."""

import os
import random
import subprocess
import sys

import pytest

from tests.data.making import FORMATS, export
from tests.edge.harness import running
from tests.support import eventually
from tests.support.routing import Routing, message

SOURCE = {"type": "file", "path": "inbox/*", "every": "20ms", "settle": "0"}


def drop(folder, format_, count, size):
    noise = random.Random(1)
    payloads = [noise.randbytes(size) for _ in range(count)]
    (folder / "inbox").mkdir()
    content = export(Routing("feeds: {}"), format_, map(message, payloads))
    (folder / "inbox/saved").write_bytes(content)
    return payloads


@pytest.mark.parametrize("format_", FORMATS)
async def test_an_export_larger_than_a_message_and_than_the_spool_loses_nothing(format_, tmp_path):
    payloads = drop(tmp_path, format_, 400, 100_000)
    async with running(tmp_path, SOURCE | {"after": "delete"}, max_size="8MB") as source:
        assert await source.has(400) == payloads
        await eventually(lambda: not (tmp_path / "inbox/saved").exists())
        await eventually(lambda: not source.line.cursors)
    assert source.count("evicted") == 0


async def test_a_restart_goes_on_where_it_was_and_a_touch_loads_nothing(tmp_path):
    payloads = drop(tmp_path, "jsonl", 600, 10_000)
    async with running(tmp_path, SOURCE, max_size="1MB") as first:
        await first.has(1)
    assert len(first.payloads) < len(payloads)
    saved = (tmp_path / "inbox/saved").rename(tmp_path / "inbox/renamed")
    async with running(tmp_path, SOURCE) as second:
        await second.until(payloads[-1])
        os.utime(saved, (1, 1))
        (tmp_path / "inbox/later").write_bytes(b"later")
        await second.until(b"later")
    assert first.payloads + second.payloads == [*payloads, b"later"]


async def test_a_damaged_line_is_a_dead_letter_among_the_others(tmp_path):
    payloads = drop(tmp_path, "jsonl", 3, 10)
    saved = tmp_path / "inbox/saved"
    lines = saved.read_bytes().splitlines(keepends=True)
    saved.write_bytes(b"".join([lines[0], b"oops\n", lines[2]]))
    async with running(tmp_path, SOURCE) as source:
        assert await source.has(3) == [payloads[0], b"oops", payloads[2]]
    assert source.messages[1].refused.startswith("record 2 of the export")


def test_only_a_parquet_export_makes_an_edge_import_pyarrow(tmp_path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"a": [1]}), tmp_path / "other")
    drop(tmp_path, "flowfile", 1, 1)
    program = """if True:
        import sys
        from edge.sources.drop import open_export
        assert open_export(open("other", "rb")) is None
        assert len(list(open_export(open("inbox/saved", "rb")))) == 1
        assert "pyarrow" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
