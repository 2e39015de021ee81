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

MEMORY_CAP, CPU_SECONDS_CAP = 300 * 2**20, 10
DECODE_UNDER_CAPS = f"""
import json, pathlib, resource, sys
from feeds.formats import Undecodable, build_decoder
from models.config.formats import Decoding
from models.readings import Meta

resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP},) * 2)
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS_CAP},) * 2)
for file in pathlib.Path(sys.argv[1]).iterdir():
    decoder = build_decoder(Decoding(format=file.suffix[1:], fields={{"id": "str"}}))
    try:
        decoder.decode(file.read_bytes(), Meta("edge", "source", 0, 0))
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
}


@pytest.fixture(scope="module")
def reasons(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("bombs")
    for name, (make, _) in BOMBS.items():
        (folder / name).write_bytes(make())
    command = [sys.executable, "-c", DECODE_UNDER_CAPS, folder]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return dict(map(json.loads, ran.stdout.splitlines()))


@pytest.mark.parametrize("name", BOMBS)
def test_it_is_refused_with_its_cause(reasons, name):
    assert BOMBS[name][1] in reasons[name]
