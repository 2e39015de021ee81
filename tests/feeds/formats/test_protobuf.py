import random
import sys
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from feeds.formats import Undecodable
from feeds.formats.protobuf_schema import _compiled
from models.faults import ConfigError
from tests.support.decoding import (
    assert_read_at_once_as_alone,
    data,
    decode,
    decoder_for,
    envelope,
    has,
    refusal,
    times,
)
from tests.support.protobuf import field, float_field

SCHEMA = """
syntax = "proto3";
package plant;
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "sample.proto";

message Report {
  enum State { IDLE = 0; RUNNING = 1; }
  string id = 1;
  float temp = 2;
  optional sint32 offset = 3;
  State state = 4;
  google.protobuf.Timestamp at = 5;
  google.protobuf.FloatValue level = 6;
  repeated Sample samples = 7;
  map<string, int32> counts = 8;
  int64 total = 9;
}
"""
SAMPLE = 'syntax = "proto3"; package plant; message Sample { int64 ts = 1; double rpm = 2; }'
REPORT = field(1, "p-1") + float_field(2, 8.1) + field(3, 3) + field(4, 1) + field(9, -7)
REPORT += field(5, field(1, 1772445600) + field(2, 500_000_000)) + field(6, b"")
REPORT += field(7, field(1, 1772445600) + field(2, 900.0)) + field(7, field(1, 1772445660))
REPORT += field(8, field(1, "jams") + field(2, 2))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schemas")
    (folder / "report.proto").write_text(SCHEMA)
    (folder / "sample.proto").write_text(SAMPLE)
    (folder / "report.desc").write_bytes(_compiled(folder / "report.proto", ()))
    return folder


@pytest.fixture
def format_(folder):
    return {"protobuf": {"schema": folder / "report.desc"}}


@pytest.mark.parametrize("file", ["report.proto", "report.desc"])
def test_without_fields_the_schema_s_plain_ones_are_kept(folder, file):
    at = datetime(2026, 3, 2, 10, 0, 0, 500_000, UTC)
    assert data(REPORT, {"protobuf": {"schema": folder / file}}) == [
        {
            "id": "p-1",
            "temp": 8.1,
            "offset": -2,
            "state": "RUNNING",
            "at": at,
            "level": 0.0,
            "total": -7,
        }
    ]


def test_what_is_left_out_is_zero_unless_the_schema_can_tell(format_):
    (found,) = data(field(1, "p-1"), format_)
    has(found, temp=0.0, state="IDLE", total=0, offset=None, at=None, level=None)


def test_paths_lists_maps_and_an_enum_s_number(format_):
    fields = {"state": "int", "jams": {"type": "int", "from": "counts.jams"}}
    fields["top"] = {"type": "float", "from": "samples[*].rpm", "reduce": "max"}
    assert data(REPORT, format_, fields=fields) == [{"state": 1, "jams": 2, "top": 900.0}]


def test_records_makes_a_reading_of_each_repeated_message(format_):
    format_["protobuf"] |= {"records": "samples", "message": "Report"}
    feed = {"fields": {"id": "str", "rpm": "float"}, "time": "ts"}
    assert data(REPORT, format_, **feed) == [{"id": "p-1", "rpm": 900.0}, {"id": "p-1", "rpm": 0.0}]
    assert times(REPORT, format_, **feed) == [
        "2026-03-02T10:00:00.000Z",
        "2026-03-02T10:01:00.000Z",
    ]


def test_newer_fields_are_skipped_and_an_impossible_stamp_flags_its_field(format_):
    (row,) = decode(
        field(1, "a") + field(99, "new") + field(4, 7) + field(5, field(1, 2**60)), format_
    )
    assert (row.data["state"], row.flags) == ("7", ("invalid:at",))


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (REPORT[:-2], "cut short"),
        (b'{"id": "a"}', "looks like JSON"),
        (b"\0\0\0\0\1\0" + REPORT, "registry's header"),
        (field(1, "a") + field(2, 8.1), "plant.Report.temp was sent as another type"),
        (field(7, field(2, 900)), "plant.Sample.rpm was sent as another type"),
        (field(20, 1), "only fields that the schema lacks"),
    ],
)
def test_a_message_of_another_type_is_never_read_as_zeros(format_, sent, cause):
    assert cause in refusal(sent, format_)


@pytest.mark.parametrize(
    ("file", "content", "more", "told"),
    [
        ("a.proto", 'syntax = "proto3";\nmessage A { flaot t = 1; }', {}, 'a.proto:2:13: "flaot"'),
        ("a.proto", 'syntax = "proto3"; import "b/c.proto";', {}, "under `imports`"),
        ("a.proto", "message A {} message B {}", {}, "say under `message`"),
        ("a.proto", "message Alpha {}", {"message": "Alpah"}, "did you mean 'Alpha'"),
        ("a.txt", "message A {}", {}, "no descriptor set"),
        ("a.proto", None, {}, "cannot read"),
    ],
)
def test_a_bad_schema_is_a_fault_of_the_config(tmp_path, file, content, more, told):
    if content:
        (tmp_path / file).write_text(content)
    with pytest.raises(ConfigError) as caught:
        decoder_for({"protobuf": {"schema": tmp_path / file, **more}})
    assert told in str(caught.value)


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("protobuf", "google.protobuf"),
        ("sparkplug", "google.protobuf"),
        ("xlsx", "python_calamine"),
    ],
)
def test_a_missing_library_names_its_extra(monkeypatch, name, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ConfigError, match=rf"pip install '.\[{name}\]'"):
        decoder_for(name)


def test_damage_is_a_letter_and_many_messages_give_what_each_gives_alone(format_):
    rng, decoder, sent = random.Random(1), decoder_for(format_, time="at"), []
    for _ in range(2000):
        message = bytearray(REPORT)
        message[rng.randrange(len(message))] = rng.randrange(256)
        sent.append(bytes(message))
        with suppress(Undecodable):
            list(decoder.decode(sent[-1], envelope()))
    assert assert_read_at_once_as_alone(decoder, sent) > 500
