import gzip
import io
import zipfile

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from feeds.formats import Undecodable, flowfile
from tests.support.decoding import data, decode, has, outline, refusal

FIELDS = {"id": "str"}


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_containers_open_within_each_other_and_name_their_files():
    archive = zipped({"a.json.gz": gzip.compress(b'{"id":"a"}'), "__MACOSX/._a": b"\0", "d/": b""})
    package = flowfile.pack({"site": "north", "http.user": "forged"}, archive)
    (row,) = decode(package, fields=FIELDS, attributes={"http.user": "jo"})
    assert row.data == {"id": "a"}
    assert row.meta.attributes == {"http.user": "jo", "site": "north", "filename": "a.json.gz"}


def test_one_bad_file_does_not_cost_the_good_ones():
    files = {
        "a": '{"id":"a"}',
        "notes.txt": "hello",
        "b.gz": gzip.compress(b"{}")[:-4],
        "c": '{"id":"c"}',
    }
    rows = decode(zipped(files), fields=FIELDS)
    assert outline(rows, "id") == ["a", "bad", "bad", "c"]
    assert (rows[1].reason, rows[1].payload) == ("notes.txt: not valid JSON: 'hello'", b"hello")


def test_refusals_name_their_cause():
    assert "zip is damaged or cut short" in refusal(zipped({"a": "{}"})[:-30], fields=FIELDS)
    assert "save it as CSV" in refusal(zipped({"xl/workbook.xml": ""}), "csv", fields=FIELDS)
    nested = b"{}"
    for _ in range(5):
        nested = gzip.compress(nested)
    assert "nested over 4 deep" in refusal(nested, fields=FIELDS)


def test_raw_keeps_a_file_whole():
    archive = zipped({"a.jpg": b"\xff\xd8"})
    has(
        data(archive, "raw", topic="day.zip")[0], name="day.zip", content=archive, size=len(archive)
    )
    (inner,) = data(archive, {"raw": {"unpack": True}})
    has(inner, name="a.jpg", content=b"\xff\xd8", media_type="image/jpeg")


def test_nifis_own_packages(samples):
    def rows(name):
        return decode((samples / f"flowfile-v3/{name}.pkg").read_bytes(), "raw")

    files = [(row.data["name"], row.data["size"]) for row in rows("two_files")]
    assert files == [("cal.txt", 139), ("date.txt", 29)]
    (hello,) = rows("hello")
    assert (hello.meta.attributes, hello.data["size"]) == ({"abc": "cba"}, 13)
    assert len(rows("article_sense_hat")[0].meta.attributes) == 43
    assert {65_534, 65_535} <= set(map(len, rows("long_attribute")[0].meta.attributes.values()))


def test_packing_gives_nifis_bytes(samples):
    for file in (samples / "flowfile-v3").glob("*.pkg"):
        package = file.read_bytes()
        assert b"".join(flowfile.pack(*each) for each in flowfile.unpack(package)) == package


_FILES = st.lists(
    st.tuples(st.dictionaries(st.text(), st.text(), min_size=1, max_size=3), st.binary()),
    min_size=1,
    max_size=3,
)


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(_FILES, st.data())
def test_a_package_reads_back_and_a_cut_one_gives_only_whole_files(files, choices):
    packed = [flowfile.pack(*file) for file in files]
    package = b"".join(packed)
    assert list(flowfile.unpack(package)) == files
    lost = choices.draw(st.integers(1, len(packed[-1]) - 1))
    whole = []
    with pytest.raises(Undecodable):
        whole.extend(flowfile.unpack(package[:-lost]))
    assert whole == files[:-1]
