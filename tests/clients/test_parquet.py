import pyarrow.parquet
import pytest

from agents.sinks.columns import ReadingColumns
from clients.parquet import GROUP_BYTES, ArrowSchema, ParquetWriter
from models.ordered import OrderedBlocks
from models.packs import Pack
from models.readings import Meta, Reading
from models.table_values import UnfitValue


def written(file, shape, *batches):
    with ParquetWriter(str(file), shape) as writer:
        for columns in batches:
            writer.add(columns)
    return pyarrow.parquet.read_table(file).to_pydict(), writer.misfits.columns


def test_columns_may_be_absent_or_extra_and_any_sequence(tmp_path):
    shape = {"n": "int", "more": "any"}
    batches = {"n": (1, 2), "other": (0, 0)}, {}, {"more": [{"a": [1]}]}
    assert written(tmp_path / "f", shape, *batches) == (
        {"n": [1, 2, None], "more": [None, None, '{"a":[1]}']},
        set(),
    )


def test_an_unfit_value_is_null_in_a_file_and_refused_in_a_batch(tmp_path):
    columns = {"n": [1, "2", "cold", 60.5]}
    assert written(tmp_path / "f", {"n": "int"}, columns) == ({"n": [1, 2, None, None]}, {"n"})
    with pytest.raises(UnfitValue, match="n does not fit"):
        ArrowSchema({"n": "int"}).batch(columns)


def test_many_images_at_once_make_several_row_groups(tmp_path):
    images = [bytes([number]) * (GROUP_BYTES // 4) for number in range(13)]
    assert written(tmp_path / "f", {"image": "bytes"}, {"image": images})[0] == {"image": images}
    assert pyarrow.parquet.ParquetFile(tmp_path / "f").num_row_groups == 3


def test_no_field_shares_a_column_with_a_part_of_the_reading():
    reading = Reading("f", "device", 0, {"key": "a", "_key": "b"}, Meta("e", "s", 0, 0))
    blocks = OrderedBlocks([Pack.of([reading])])
    columns = ReadingColumns({"key": "str", "_key": "str"}, ["key"]).of(blocks)
    assert columns == {"__key": ["device"], "key": ["a"], "_key": ["b"]}
