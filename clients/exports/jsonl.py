"""An export in JSON lines."""

import codecs
import re
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from models.exports import MARK, DamagedExport, Exported, check_version, exported
from models.raw import MAX_PAYLOAD_BYTES

_LONGEST_LINE = 2 * MAX_PAYLOAD_BYTES  # The largest payload in base64, and its envelope.
_HEAD_BYTES = 2**16
# We write the mark second. `jq --sort-keys` moves it, but not off the first line.
_MARKED = re.compile(rb'\s*(?=\{)[^\n]*?[{,] ?"%s" ?:' % MARK.encode())
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def is_export(file: IO[bytes]) -> bool:
    return bool(_MARKED.match(file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)))


def read(file: IO[bytes]) -> Iterator[Exported | DamagedExport]:
    while line := file.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise ValueError(f"a line is over {_LONGEST_LINE >> 20} MiB long")
        if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        try:
            record = _decode(line)
        except (ValueError, RecursionError) as error:
            yield DamagedExport(str(error), line)
            continue
        check_version(record.get(MARK))
        try:
            yield exported(record)
        except (ValueError, OverflowError, RecursionError) as error:
            yield DamagedExport(str(error), line)
