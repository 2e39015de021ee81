import io
import json
from datetime import UTC, datetime

import cramjam
import fastavro
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from feeds.formats import Undecodable
from feeds.formats.avro_framing import read_frame, write_header
from feeds.formats.avro_schema import parse_schema
from models.faults import ConfigError
from tests.support.decoding import data, decode, decoder_for, envelope, outline, refusal

AT = datetime(2026, 1, 1, tzinfo=UTC)
RECORDS = [{"id": f"s{n}", "at": AT, "temp": n / 2 if n else None} for n in range(3)]
FIELDS = {"id": "str", "at": "time", "temp": "float"}


def record(name="R", **fields):
    listed = [{"name": field, "type": type_} for field, type_ in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


SCHEMA = record(
    id="string", at={"type": "long", "logicalType": "timestamp-millis"}, temp=["null", "double"]
)


def container(codec="null"):
    file = io.BytesIO()
    fastavro.writer(file, SCHEMA, RECORDS, codec=codec, sync_interval=1)
    return file.getvalue()


def body(one):
    file = io.BytesIO()
    fastavro.schemaless_writer(file, SCHEMA, one)
    return file.getvalue()


@pytest.fixture
def schema(tmp_path):
    (file := tmp_path / "r.avsc").write_text(json.dumps(SCHEMA))
    return file


def test_every_registrys_framing(samples):
    for vector in json.loads((samples / "avro-framing/vectors.json").read_text()):
        message, ids = bytes.fromhex(vector["hex"]), list(vector["header"].values())
        schemas = {".".join(map(str, ids)): samples / f"trucking/schemas/{vector['schema']}.avsc"}
        assert data(message, {"avro": {"schemas": schemas}}) == vector["records"]
        assert message.startswith(write_header(int(vector["framing"][-1]), *ids))


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "bzip2", "xz"])
def test_container_files(codec):
    assert data(container(codec), "avro", fields=FIELDS) == RECORDS


def test_a_zstandard_container():
    file = io.BytesIO()
    fastavro.writer(file, SCHEMA, [], sync_marker=bytes(16))
    header = file.getvalue().replace(b"\x08null", b"\x12zstandard")
    block = bytes(cramjam.zstd.compress(body(RECORDS[1])))
    whole = header + bytes([2, 2 * len(block)]) + block + bytes(16)
    assert data(whole, "avro", fields=FIELDS) == RECORDS[1:2]


def test_a_container_that_is_cut_short_keeps_its_whole_blocks():
    rows = decode(container()[:-20], "avro", fields=FIELDS)
    assert outline(rows, "id") == ["s0", "s1", "bad"]


def test_a_row_can_be_cut_out():
    decoder = decoder_for("avro", fields=FIELDS)
    _, row, _ = decoder.records(container(), envelope())
    assert data(decoder.original(row, 0), "avro", fields=FIELDS) == RECORDS[1:2]


def test_bare_records_and_the_json_protocol(schema):
    assert data(body(RECORDS[1]), {"avro": {"schema": schema, "framed": False}}) == RECORDS[1:2]
    as_json = write_header(4, 9) + b'{"id":"s1","at":1767225600000,"temp":{"double":0.5}}'
    assert data(as_json, {"avro": {"schema": schema}}) == RECORDS[1:2]


def test_refusals_name_the_way_out(schema):
    known = {"avro": {"schemas": {7: schema}}}
    assert 'schemas: {"8": FILE}' in refusal(write_header(0, 8) + body(RECORDS[1]), known)
    assert "does not fit" in refusal(write_header(0, 7) + body(RECORDS[1]) + b"\x02", known)
    assert "framed: false" in refusal(b'{"id":1}', known)
    with pytest.raises(ConfigError, match="cannot read"):
        decoder_for({"avro": {"schema": schema.with_name("none.avsc")}})


@pytest.mark.parametrize(
    "endless",
    [
        record(next=["null", "R"]),
        record(many={"type": "array", "items": "null"}),
        record(many={"type": "array", "items": record("Empty")}),
        record(many={"type": "array", "items": {"type": "fixed", "name": "F", "size": 0}}),
    ],
)
def test_a_schema_that_could_be_read_for_ever_is_refused(endless):
    with pytest.raises(ValueError, match=r"holds|positive"):
        parse_schema(json.dumps(endless).encode())


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(st.integers(0, 4), st.integers(0, 2**31 - 1), st.integers(0, 2**31 - 1), st.binary())
def test_a_header_reads_back_and_no_part_of_one_does(protocol, id_, version, tail):
    ids = (id_, version) if protocol == 1 else (id_,)
    header = write_header(protocol, *ids)
    assert len(header) == {1: 13, 2: 9}.get(protocol, 5)
    assert read_frame(header + tail) == (protocol, ids, tail)
    with pytest.raises(Undecodable):
        read_frame(header[: id_ % len(header)])


@pytest.mark.parametrize(
    ("first", "second"), [((0, 7), (0, 8)), ((1, 3, 1), (1, 3, 2)), ((3, 7), (0, 7))]
)
def test_s14_one_schema_file_reads_one_id(schema, first, second):
    decoder = decoder_for({"avro": {"schema": schema}})
    with pytest.raises(Undecodable, match="does not fit"):
        decoder.decode(write_header(*second) + b"\xff", envelope())
    for _ in range(2):
        assert len(list(decoder.decode(write_header(*first) + body(RECORDS[1]), envelope()))) == 1
        with pytest.raises(Undecodable, match="give its file"):
            decoder.decode(write_header(*second) + body(RECORDS[1]), envelope())


def test_s14_a_listed_file_reads_no_other_id_or_version(schema):
    both = {"avro": {"schema": schema, "schemas": {7: schema}}}
    assert "id 8 is not known" in refusal(write_header(0, 8) + body(RECORDS[1]), both)
    decoder = decoder_for({"avro": {"schemas": {3: schema}}})
    decoder.decode(write_header(1, 3, 1) + body(RECORDS[1]), envelope())
    with pytest.raises(Undecodable, match=r"id 3\.2 is not known"):
        decoder.decode(write_header(1, 3, 2) + body(RECORDS[1]), envelope())
