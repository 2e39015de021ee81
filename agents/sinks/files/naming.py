"""The names of a sink's folders and files."""

import functools
import mimetypes
import re
from collections.abc import Callable

from models.columns import Column, coded, mapped
from models.config.sinks import Partitioning
from models.readings import Reading
from models.shapes import Shape
from models.times import HOUR_MS, format_time

STAGING = ".headwater"
LOCK = f"{STAGING}/lock"
UNFINISHED = ".part"  # Keeps a staged file out of globs that look into hidden folders.

_PARTITION_COLUMNS: dict[Partitioning, tuple[str, ...]] = {
    "hour": ("dt", "hr"),
    "day": ("dt",),
    "month": ("month",),
    "none": (),
}

_DATED = re.compile(r"(?:event_)?(?:dt|month)=(\d{4}-\d\d(?:-\d\d)?)")
_LONGEST_NAME = 120
_UNSAFE = re.compile(r"[^\w.-]", re.ASCII)


def partition_columns(partitioning: Partitioning, shape: Shape) -> list[str]:
    """Readers would put a partition's value in place of a field of the same name."""
    fields = {name.lower() for name in shape}
    return [f"event_{n}" if n in fields else n for n in _PARTITION_COLUMNS[partitioning]]


def partition_folders(partitioning: Partitioning, shape: Shape) -> Callable[[Column], Column]:
    """From records' times to their folders, in Hive's style: dt=2026-01-31/hr=23."""
    columns = partition_columns(partitioning, shape)

    @functools.lru_cache(maxsize=1024)
    def folder(hour: int) -> str:
        time = format_time(hour * HOUR_MS)
        values = [time[:7]] if partitioning == "month" else [time[:10], time[11:13]]
        return "/".join(f"{name}={value}" for name, value in zip(columns, values, strict=False))

    return lambda times: mapped(folder, coded([ms // HOUR_MS for ms in times]))


def lies_outside(folder: str, first: int | None, last: int | None) -> bool:
    """Whether a folder's name shows that it holds no time from `first` to `last`."""
    if not (dated := _DATED.fullmatch(folder)):
        return False
    date = dated[1]
    since, until = (date if it is None else format_time(it)[: len(date)] for it in (first, last))
    return not since <= date <= until


def joined(*parts: str) -> str:
    return "/".join(filter(None, parts))


def is_staged(name: str) -> bool:
    return name.startswith(f"{STAGING}/")


def published_name(staged: str) -> str:
    """Of .headwater/FOLDER/NAME.part."""
    return staged.split("/", 2)[2].removesuffix(UNFINISHED)


def safe_name(text: str) -> str:
    """A name that leaves its folder on no system. A long one keeps its end, for the suffix."""
    return _UNSAFE.sub("_", text)[-_LONGEST_NAME:].strip(".")


def file_ending(name: Callable[[Reading], str] | None, reading: Reading) -> str:
    """What follows the id in a `raw` file's name. By default, the `raw` format's own fields."""
    safe = safe_name(name(reading) if name else str(reading.data.get("name") or ""))
    suffix = mimetypes.guess_extension(str(reading.data.get("media_type"))) or ".bin"
    return (f"-{safe}" if safe else "") + ("" if name or "." in safe else suffix)
