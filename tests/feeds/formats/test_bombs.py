"""Hostile input is refused by a process that the system holds to little memory and CPU time."""

import gzip
import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib

import fastavro
import pytest
import xlsxwriter

from tests.support.protobuf import field

MEMORY_CAP, CPU_SECONDS_CAP = 300 * 2**20, 10
DECODE_UNDER_CAPS = f"""
import json, pathlib, resource, sys
from feeds.formats import Undecodable, build_decoder
from models.config.formats import Decoding
from models.readings import Meta

resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP},) * 2)
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS_CAP},) * 2)
for file in pathlib.Path(sys.argv[1]).iterdir():
    format_ = file.suffix[1:]
    if format_ == "protobuf":
        format_ = {{format_: {{"schema": sys.argv[2]}}}}
    decoder = build_decoder(Decoding(format=format_, fields={{"id": "str"}}))
    try:
        decoder.decode(file.read_bytes(), Meta("edge", "source", 0, 0, topic="spBv1.0/a/NBIRTH/b"))
    except Undecodable as error:
        print(json.dumps([file.name, error.reason]), flush=True)
"""


def deflated_zeros(mebibytes):
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    piece = packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)
    return piece * mebibytes + packer.flush()


def zip_of(deflated, claimed_size):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a", deflated)
    packed = bytearray(file.getvalue())
    entry = packed.rindex(b"PK\x01\x02")
    struct.pack_into("<H", packed, entry + 10, zipfile.ZIP_DEFLATED)
    struct.pack_into("<I", packed, entry + 24, claimed_size)
    return bytes(packed)


def avro_of(deflated):
    file = io.BytesIO()
    schema = {"type": "record", "name": "R", "fields": [{"name": "id", "type": "string"}]}
    fastavro.writer(file, schema, [], codec="deflate", sync_marker=bytes(16))
    file.write(b"\x02")
    fastavro.schemaless_writer(file, "bytes", deflated)
    return file.getvalue() + bytes(16)


def entities(root):
    levels = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    return f'<!DOCTYPE r [<!ENTITY e0 "ha">{levels}]><{root}><id>&e9;</id></{root}>'.encode()


def workbook_of(cells, strings=""):
    """The parts of a real one, with this sheet and these shared strings."""
    real, file = io.BytesIO(), io.BytesIO()
    with xlsxwriter.Workbook(real, {"in_memory": True}) as book:
        book.add_worksheet().write(0, 0, "id")
    parts = {
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{cells}</sheetData></worksheet>",
        "xl/sharedStrings.xml": f"<sst><si><t>{strings}</t></si></sst>",
    }
    with zipfile.ZipFile(real) as old, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, parts.get(name) or old.read(name))
    return file.getvalue()


def nested(number, depth, around=lambda inner: inner):
    message = b""
    for _ in range(depth):
        message = field(number, around(message))
    return message


FAR_CELLS = '<row><c r="A1"><v>1</v></c></row><row><c r="XFD1048576"><v>1</v></c></row>'
SHARED_CELLS = '<row><c t="s"><v>0</v></c></row>' * 10_000
ZEROS, ENDLESS = deflated_zeros(2000), 30 * 2**20
BOMBS = {
    "zip.json": (lambda: zip_of(ZEROS, 2000 * 2**20), "over 128 MiB"),
    "lying-zip.json": (lambda: zip_of(ZEROS, 100), "cannot be unzipped"),
    "many-files.json": (lambda: b"PK\x03\x04" + b"PK\x01\x02" * 60_000, "over 50,000 files"),
    "gzip.json": (lambda: gzip.compress(b"")[:10] + ZEROS, "over 128 MiB"),
    "block.avro": (lambda: avro_of(ZEROS), "over 32 MiB"),
    "entities.xml": (lambda: entities("r"), "entities"),
    "entities.noaa": (lambda: entities("current_observation"), "entities"),
    "entities.rss": (lambda: entities("rss"), "entities"),
    "deep.xml": (lambda: b"<a>" * 10**6, "nested over 200"),
    "deep-arrays.json": (lambda: b"[" * 10**6, "nested too deeply"),
    "deep-objects.json": (lambda: b'{"a":' * 10**6 + b"1" + b"}" * 10**6, "nested too deeply"),
    "tiny-items.json": (lambda: b"[" + b"0," * (ENDLESS // 2) + b"0]", "JSON"),
    "wide.json": (lambda: b'{"a":[' + b"[]," * (ENDLESS // 3) + b"0]}", "over 4,000,000 values"),
    "endless.json": (lambda: b'{"id":"' + b"x" * ENDLESS, "cut short"),
    "endless.csv": (lambda: b"id\n" + b"," * ENDLESS, "characters long"),
    "header.csv": (lambda: b"id" + b",x" * (ENDLESS // 2), "header is over"),
    "endless.text": (lambda: b"x" * ENDLESS, "characters long"),
    "quotes.csv": (lambda: b"id\n" + b'a","b\n' * 10**6, "(and 999 more)"),
    "deep.cbor": (lambda: b"\x81" * 10**6, "nested over 200"),
    "tags.cbor": (lambda: b"\xd9\x03\xe8" * 10**5, "nested over 200"),
    "claim.cbor": (lambda: b"\x9b" + b"\x0f" * 8, "cut short"),
    "references.cbor": (lambda: bytes.fromhex("d81c82d81d00d81d00"), "shared references"),
    "wide.cbor": (lambda: b"\x9f" + b"\x80" * (2**21 - 2) + b"\xff", "(and 999 more)"),
    "large.cbor": (lambda: b"\x9f" + b"\xa0" * ENDLESS, "at most 2 MiB"),
    "deep.msgpack": (lambda: b"\x91" * 10**6, "nested over 200"),
    "claim.msgpack": (lambda: b"\xdd\x7f\xff\xff\xff", "cut short"),
    "claims.msgpack": (lambda: b"\xdd\x00\x1f\x00\x00" * 900 + bytes(2**21 - 4500), "MessagePack"),
    "deep.senml": (lambda: b"[" * 10**6, "nested too deeply"),
    "large.senml": (lambda: b"[" + b"{}," * (ENDLESS // 3) + b"{}]", "at most 4 MiB"),
    "nameless.senml": (lambda: b"[" + b"{}," * 10**6 + b"{}]", "over 1,000 bad records"),
    "endless.influx": (lambda: b"m " + b"a=1," * (ENDLESS // 4), "characters long"),
    "escapes.influx": (lambda: b"m a=1,b" + b"\\" * 10**6, "not line protocol"),
    "digits.influx": (lambda: b"m a=" + b"1" * 10**6 + b"x", "not line protocol"),
    "many.form": (lambda: b"a=1&" * 10**5, "over 1,000 parameters"),
    "endless.value": (lambda: b"1" * ENDLESS, "characters long"),
    "deep.protobuf": (lambda: nested(1, 500), "nested over 100"),
    "wide.protobuf": (lambda: field(1, b"") * 2**19, "over 1,000,000 values"),
    "deep.sparkplug": (lambda: field(2, nested(18, 200, lambda it: field(2, it))), "damaged"),
    "wide.sparkplug": (lambda: field(2, b"") * 2**21, "over 100,000 metrics"),
    "packed.sparkplug": (
        lambda: field(4, "SPBV1.0_COMPRESSED") + field(5, b"\x78\x9c" + ZEROS),
        "at most 4 MiB",
    ),
    "large.xlsx": (lambda: workbook_of(" " * 2**27), "over 128 MiB"),
    "far-cell.xlsx": (lambda: workbook_of(FAR_CELLS), "far from the table"),
    "shared.xlsx": (lambda: workbook_of(SHARED_CELLS, "x" * 10**6), "over 512 MiB"),
}


@pytest.fixture(scope="module")
def reasons(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("bombs")
    for name, (make, _) in BOMBS.items():
        (folder / name).write_bytes(make())
    schema = tmp_path_factory.mktemp("schema") / "tree.proto"
    schema.write_text('syntax = "proto3"; message Tree { repeated Tree id = 1; int32 n = 2; }')
    command = [sys.executable, "-c", DECODE_UNDER_CAPS, folder, schema]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return dict(map(json.loads, ran.stdout.splitlines()))


@pytest.mark.parametrize("name", BOMBS)
def test_it_is_refused_with_its_cause(reasons, name):
    assert BOMBS[name][1] in reasons[name]
