"""A Pi in a greenhouse. Most of its readings are dull, until the air turns damp."""

import struct
import uuid
import zlib
from collections.abc import Iterator

from app.demo.simulate.script import Message, Moment, Scenario, ScriptedFile, ScriptLine, to_json

_BACKLOG = 120
_WIDTH, _HEIGHT = 160, 120
_COAT_WIDTH = 24


def messages(now: Moment) -> Iterator[Message]:
    unique = f"{now.time:%Y%m%d%H%M%S}_{uuid.UUID(int=now.random.getrandbits(128), version=4)}"
    yield ScriptLine(_record(now, unique))
    if now.second >= 0 and now.every(5):
        content = picture(now, has_person=now.second % 30 == 5)
        yield ScriptedFile(f"data/breakout-garden/camera/bog_image_{unique}.png", content)


def _record(now: Moment, unique: str) -> str:
    temp = 23 + now.wave(200) + now.noise(0.1)
    humidity = 45 + 30 * now.swell(-60, 40, every=180) + now.noise(0.3)
    someone_near = now.during(-100, -96, every=110)
    return to_json(
        host="greenhouse-pi",
        ipaddress="192.0.2.17",
        uuid=unique,
        end=f"{now.epoch}.0",
        te=str(now.second + _BACKLOG),
        systemtime=f"{now.time:%m/%d/%Y %H:%M:%S}",
        starttime=f"{now.at(-_BACKLOG).time:%m/%d/%Y %H:%M:%S}",
        cputemp=float(round(52 + now.noise(2))),
        memory=34.5,
        diskusage="8700.2",
        bme680_tempc=f"{temp:.2f}",
        bme680_tempf=f"{temp * 1.8 + 32:.2f}",
        bme680_humidity=f"{humidity:.3f}",
        bme680_pressure=f"{1014 + now.wave(900):.2f}",
        ltr559_lux=f"{420 + 60 * now.wave(120):06.2f}",
        ltr559_prox="0340" if someone_near else "0000",
        BH1745_red="96.0",
        BH1745_green="181.0",
        BH1745_blue="74.0",
        BH1745_clear="203.0",
        VL53L1X_distance_in_mm=180 if someone_near else 800,
        lsm303d_accelerometer=f"{now.noise(0.05):+06.2f}g : -01.00g : +00.02g",
        lsm303d_magnetometer="+00.05 : +00.31 : -00.12",
        imgname=f"images/bog_image_{unique}.png",
        imgnamep=f"images/bog_image_p_{unique}.png",
    )


def picture(now: Moment, has_person: bool) -> bytes:
    """A PNG of sky over grass, whose light changes. A person is a red coat somewhere in it."""
    light = round(30 * now.wave(120))
    colours = [
        (90 + y, 150 + light, 230) if y < 80 else (40, y + light, 50) for y in range(_HEIGHT)
    ]
    rows = [bytearray(colour) * _WIDTH for colour in colours]
    left = now.random.randrange(_WIDTH - _COAT_WIDTH)
    for row in rows[40:105] if has_person else ():
        row[3 * left : 3 * (left + _COAT_WIDTH)] = bytes((170 + light, 40, 40)) * _COAT_WIDTH
    pixels = b"".join(b"\0" + row for row in rows)
    header = struct.pack(">IIBBBBB", _WIDTH, _HEIGHT, 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(pixels), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


SCENARIO = Scenario(messages, backlog=_BACKLOG)
